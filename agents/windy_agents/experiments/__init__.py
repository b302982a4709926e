"""Configure, execute, store and summarize runs over agents, envs, settings and seeds."""

from windy_grid_gym.extras import require_extra

require_extra("agents")
