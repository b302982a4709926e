"""All that exists only for speed. Nothing here changes what an agent learns, beyond a network's rounding."""

from windy_grid_gym.extras import require_extra

require_extra("agents")
