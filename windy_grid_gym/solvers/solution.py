"""The result of `solve`."""

from dataclasses import InitVar, dataclass

import numpy as np

from windy_grid_gym import validation
from windy_grid_gym.render.text import render_values
from windy_grid_gym.worlds.world import World
lazy from windy_grid_gym.render import notebook


@dataclass(frozen=True, repr=False)
class Solution:
    """Optimal values and actions. Arrays are indexed by state, as in the "index" observation.

    On an env with layouts, the first axis is the layout's index among them.

    Attributes:
        values: State values: 0 where no agent acts, and -inf where every policy risks an infinite undiscounted cost.
        q: Action values, likewise. They are also -inf for an action that a toy-text state does not list.
        optimal_actions: `[state, action]`, true for every action that ties for the highest value.
        policy: One optimal action for each state. Ties are broken in favour of short episodes.
        start_value: The mean of `values` over the initial state distribution.
    """

    values: np.ndarray
    q: np.ndarray
    optimal_actions: np.ndarray
    policy: np.ndarray
    start_value: float
    world: InitVar[World | None] = None

    def __post_init__(self, world: World | None) -> None:
        vars(self)["_world"] = world

    def grid(self, phase: int = 0, digits: int | None = None) -> str:
        """Format the values in the layout of the map; for a large map, the region around the first start.

        Args:
            phase: The phase of the patrols.
            digits: The number of decimals; by default chosen from the values.

        Returns:
            One line for each row of the map.

        Raises:
            TypeError: If the solution is of a toy-text env or of several layouts.
            InputError: If `phase` or `digits` is out of range.
        """
        if (world := vars(self).get("_world")) is None:
            raise TypeError("grid() needs the solution of one gridworld, got that of a toy-text env or of layouts")
        phase = validation.validate_int("phase", phase, 0, world.model.phase_count - 1)
        digits = None if digits is None else validation.validate_int("digits", digits, 0, 17)
        return render_values(world, self.values, phase, digits).rstrip("\n")

    def __repr__(self) -> str:
        return f"<Solution: start value {self.start_value:.6g}, {self.values.size:,} states>"

    def _repr_html_(self) -> str:
        rows = {"start_value": self.start_value, "states": f"{self.values.size:,}", "actions": self.q.shape[-1]}
        if (world := vars(self).get("_world")) is None:
            return notebook.render_table_html("Solution", rows)
        grid = notebook.render_values_html(world, self.values, self.optimal_actions)
        return notebook.join_horizontally(grid, notebook.render_table_html(world.name or "Solution", rows))
