"""The transitions of a world, computed once for every state."""

from collections import defaultdict
from functools import cached_property

import numpy as np

from windy_grid_gym.mdp.motion import get_outcome_probabilities, list_moves
from windy_grid_gym.mdp.nodes import JUMP_TO_START, Nodes, build_nodes, is_goal_reachable
from windy_grid_gym.mdp.step_rules import advance_patrols
from windy_grid_gym.mdp.world_arrays import Cell, WorldArrays
from windy_grid_gym.validation import InputError

type Outcome = tuple[float, int, float, bool]  # probability, next state, reward, terminated


class Model:
    """The transitions of one or more layouts, as read-only arrays.

    A state is `phase * joint_cell_count + layout_index * cell_count + row * width + col`.

    A step leads to a node. The first `n_states` nodes are the states. The others are transitions with a different
    reward or effect, such as a bump. Every state and action has the same random outcomes.

    Attributes:
        next_node: The node for each `[state, action, outcome]`.
        probability: The probability of each outcome, always positive.
        thresholds: Their cumulative sums. A uniform sample's outcome is the number of thresholds at or below it.
        reward: The reward of each node.
        terminal: Whether each node terminates the episode.
        goal: Whether each node terminates the episode at a goal.
        pool_index: For each node, -1 if it is itself the next state. Otherwise the next state is sampled uniformly
            from `pool_states[pool_offsets[pool] : pool_offsets[pool + 1]]`. Pool `i` holds the starts of layout `i`.
        is_decision_state: Whether an agent can act in each state.
        is_goal_state: Whether an episode that terminates in each state has reached a goal.

    Raises:
        InputError: If a single world has goals, and none is reachable from a start.
    """

    def __init__(self, arrays: WorldArrays) -> None:
        self.moves = list_moves(arrays)
        self.n_actions = arrays.moves
        self.n_layouts, height, self.width = arrays.symbols.shape
        self.cell_count = height * self.width
        self.joint_cell_count = arrays.symbols.size
        self.phase_count = arrays.phase_count
        self.n_states = self.phase_count * self.joint_cell_count
        self.starts = np.flatnonzero(arrays.start)
        self.probability = np.array(list(get_outcome_probabilities(arrays).values()))
        self.thresholds = np.cumsum(self.probability)[:-1]
        self.stochastic = len(self.probability) > 1 or len(self.starts) > 1
        self.is_decision_state = np.tile(arrays.mask_decision_cells().ravel(), self.phase_count)
        self.is_goal_state = np.tile(arrays.mask_terminals("goal").ravel(), self.phase_count)

        next_node, nodes = build_nodes(arrays)
        needs_path = self.n_layouts == 1 and self.is_goal_state.any()
        if needs_path and not is_goal_reachable(next_node, nodes, self.starts, self.width):
            raise InputError("no goal can be reached from a start: check the walls, hazards, wind and moves")
        self._extra_node_cells = nodes.landing_cell[self.joint_cell_count :].copy()
        self.next_node = self._expand_next_nodes(next_node)
        self.terminal = self._flatten_phases(nodes.terminal)
        self.goal = self._flatten_phases(nodes.goal)
        self.reward = self._flatten_phases(self._compute_rewards(arrays, nodes))
        self.pool_index, self.pool_offsets, self.pool_states = self._build_pools(nodes)
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False

    def get_cell(self, state: int | np.integer) -> Cell:
        """Return the `(row, col)` of `state`."""
        return divmod(int(state) % self.cell_count, self.width)

    def list_next_states(self, node: int) -> list[int]:
        """Return the equally probable states that follow `node`."""
        pool = self.pool_index[node]
        return [node] if pool < 0 else self.pool_states[self.pool_offsets[pool] : self.pool_offsets[pool + 1]].tolist()

    def list_outcomes(self, state: int, action: int) -> list[Outcome]:
        """Return the distinct outcomes of `action` in `state`. A state in which no agent acts is absorbing."""
        if not self.is_decision_state[state]:
            return [(1.0, state, 0.0, True)]
        probabilities: dict[tuple[int, float, bool], float] = defaultdict(float)
        for probability, node in zip(self.probability.tolist(), self.next_node[state, action].tolist(), strict=True):
            next_states = self.list_next_states(node)
            for next_state in next_states:
                transition = next_state, self.reward.item(node), self.terminal.item(node)
                probabilities[transition] += probability / len(next_states)
        return [(probability, *transition) for transition, probability in probabilities.items()]

    @cached_property
    def landing_cell(self) -> np.ndarray:
        """For each node, the joint cell on which the move landed, which is where collisions are counted."""
        return self._flatten_phases(np.append(np.arange(self.joint_cell_count, dtype=np.int32), self._extra_node_cells))

    def _flatten_phases(self, values: np.ndarray) -> np.ndarray:
        """Convert `values[phase, node]`, or one row for all phases, to node order: the states, then the extra nodes."""
        if self.phase_count == 1:
            return values.ravel()
        values = np.broadcast_to(values, (self.phase_count, values.shape[-1]))
        return np.append(values[:, : self.joint_cell_count], values[:, self.joint_cell_count :])

    def _expand_next_nodes(self, next_node: np.ndarray) -> np.ndarray:
        """Repeat `next_node` for each phase, with every entry leading into the following phase."""
        if self.phase_count == 1:
            return next_node
        is_extra = next_node >= self.joint_cell_count
        phase_stride = np.where(is_extra, np.int32(len(self._extra_node_cells)), np.int32(self.joint_cell_count))
        expanded = np.roll(np.arange(self.phase_count, dtype=np.int32), -1)[:, None, None, None] * phase_stride
        expanded += next_node + is_extra * np.int32(self.n_states - self.joint_cell_count)
        return expanded.reshape(self.n_states, *next_node.shape[1:])

    def _compute_rewards(self, arrays: WorldArrays, nodes: Nodes) -> np.ndarray:
        """Return the reward of each `[phase, node]` with collisions, or one row if there are no patrols."""
        if not arrays.has_patrols:
            return nodes.reward
        previous_offsets = np.roll(np.arange(0, self.n_states, self.joint_cell_count, dtype=np.int32), 1)[:, None]
        _, collision_rewards = advance_patrols(
            previous_offsets, nodes.landing_cell, count_patrols(arrays).ravel(), self.joint_cell_count, arrays.collision
        )
        return nodes.reward + collision_rewards

    def _build_pools(self, nodes: Nodes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Build, for each phase, a pool of each layout's starts and then a pool for each jump target."""
        pool_index = np.full(len(nodes.landing_cell), -1, np.int32)
        is_restart, is_jump = nodes.jump_target == JUMP_TO_START, nodes.jump_target >= 0
        pool_index[is_restart] = nodes.landing_cell[is_restart] // self.cell_count
        targets, target_indices = np.unique(nodes.jump_target[is_jump], return_inverse=True)
        pool_index[is_jump] = self.n_layouts + target_indices
        sizes = np.append(np.bincount(self.starts // self.cell_count), np.ones(len(targets), int))
        phases = np.arange(self.phase_count, dtype=np.int32)[:, None]
        return (
            self._flatten_phases(np.where(pool_index < 0, pool_index, pool_index + phases * len(sizes))),
            np.append(0, np.tile(sizes, self.phase_count).cumsum()).astype(np.int32),
            (np.append(self.starts, targets).astype(np.int32) + phases * self.joint_cell_count).ravel(),
        )


def count_patrols(arrays: WorldArrays) -> np.ndarray:
    """Return the number of patrols at each `[phase, joint_cell]`."""
    cells = arrays.tracks.current_cells
    max_count = np.bincount(cells[0] // arrays.symbols[0].size).max(initial=0)
    counts = np.zeros((arrays.phase_count, arrays.symbols.size), np.min_scalar_type(max_count))
    np.add.at(counts, (np.arange(arrays.phase_count)[:, None], cells), 1)
    return counts
