"""The compiler front end, which runs plain classes and functions under numba."""

from windy_grid_gym.extras import require_extra

require_extra("agents")
