"""The rules of a step that are applied at run time, because tabulating them would take too much memory.

Each function works on Python numbers, on NumPy arrays and in compiled code, so every implementation of `step` calls it.
"""

from typing import Any

MAX_VISIT_COUNT = 8


def advance_patrols(
    phase_offset: Any, landing_cell: Any, patrol_counts: Any, joint_cell_count: int, collision_reward: float
) -> tuple[Any, Any]:
    """Advance the patrols by one phase, and return the new phase offset and the reward for collisions.

    The agent collides with each patrol that is on `landing_cell` after both have moved.

    Args:
        phase_offset: `phase * joint_cell_count`, before the step.
        landing_cell: The joint cell on which the agent's move landed, before any jump.
        patrol_counts: The number of patrols at each `phase_offset + joint_cell`.
        joint_cell_count: The number of cells in all layouts.
        collision_reward: The reward for one collision.
    """
    next_offset = phase_offset + joint_cell_count
    next_offset *= next_offset < len(patrol_counts)  # Wrap to 0. On arrays, this is several times faster than `%`.
    return next_offset, collision_reward * patrol_counts[next_offset + landing_cell]


def record_visit(visit_counts: Any, index: Any) -> None:
    """Increment `visit_counts[index]`, saturating at MAX_VISIT_COUNT."""
    visit_counts[index] += visit_counts[index] < MAX_VISIT_COUNT


def to_layout_state(joint_state: Any, joint_cell_count: int, cell_count: int) -> Any:
    """Convert `phase * joint_cell_count + layout_index * cell_count + cell` to `phase * cell_count + cell`."""
    return joint_state // joint_cell_count * cell_count + joint_state % cell_count
