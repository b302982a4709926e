"""Teaching tools: `watch` replays training in a browser, and `diagnosis` checks a user's training loop."""

from windy_grid_gym.extras import require_extra

require_extra("agents")
