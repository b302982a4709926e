"""The entry point `run` and the report, which use both `experiments` and `plots`."""

from windy_grid_gym.extras import require_extra

require_extra("agents")
