"""Matplotlib figures. Each function draws on `ax=` or on a new figure, and returns the figure.

`paths` always creates a new figure. `episode` and `film` return an `Animation`.
"""

from windy_grid_gym.extras import require_extra
lazy from windy_agents.plots.animations import Animation, episode, film
lazy from windy_agents.plots.curves import (
    episodes_against_steps,
    evaluation_curve,
    learning_curve,
    regret_curve,
    sensitivity,
)
lazy from windy_agents.plots.layouts import paths
lazy from windy_agents.plots.maps import action_values, path, policy, values, versus_optimal, visits

require_extra("agents")

__all__ = [
    "Animation",
    "action_values",
    "episode",
    "episodes_against_steps",
    "evaluation_curve",
    "film",
    "learning_curve",
    "path",
    "paths",
    "policy",
    "regret_curve",
    "sensitivity",
    "values",
    "versus_optimal",
    "visits",
]  # fmt: skip
