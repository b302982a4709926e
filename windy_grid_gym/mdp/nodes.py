"""The reward and the effect of each transition. Goals, holes, cliffs, jumps and bumps are converted to arrays here."""

from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from windy_grid_gym.mdp.motion import BUMP, DIAGONAL, compute_landing_cells
from windy_grid_gym.mdp.world_arrays import TileEffect, WorldArrays

NO_JUMP, JUMP_TO_START = -1, -2  # jump targets that are not cells


class Nodes(NamedTuple):
    """The results that a step can have, ignoring patrols. The first nodes are the joint cells, entered by a plain move.

    Attributes:
        landing_cell: The joint cell on which the move lands.
        jump_target: The joint cell to which the agent then moves, or NO_JUMP or JUMP_TO_START.
    """

    landing_cell: np.ndarray
    reward: np.ndarray
    terminal: np.ndarray
    goal: np.ndarray
    jump_target: np.ndarray


def build_nodes(arrays: WorldArrays) -> tuple[np.ndarray, Nodes]:
    """Return the node index for each `[joint_cell, action, outcome]`, and the nodes."""
    next_node, move_types = compute_landing_cells(arrays)
    cells = np.arange(len(next_node), dtype=np.int32)
    entry_effects = {symbol: effect for symbol, effect in arrays.effects.items() if effect.on == "enter"}
    groups = [_apply_effects(arrays, entry_effects, cells, arrays.step)]

    def add_nodes(mask: np.ndarray, effects: dict[str, TileEffect], move_reward: float) -> None:
        """Redirect `next_node[mask]` to new nodes, one for each distinct landing cell."""
        landing_cells = next_node[mask]
        is_used = np.zeros(len(cells), bool)
        is_used[landing_cells] = True
        node_count = sum(len(group.reward) for group in groups)
        next_node[mask] = node_count + is_used.cumsum(dtype=np.int32)[landing_cells] - 1
        group = _apply_effects(arrays, effects, cells[is_used], move_reward)
        # These nodes are not states, so each needs a jump target.
        jump_target = np.where(group.jump_target == NO_JUMP, group.landing_cell, group.jump_target)
        groups.append(group._replace(jump_target=jump_target))

    has_plain_moves = arrays.mask_decision_cells().ravel()
    for symbol, effect in arrays.effects.items():
        if effect.on == "leave":
            has_symbol = arrays.mask_symbols([symbol]).ravel()
            has_plain_moves &= ~has_symbol
            if effect.ends or effect.jump:
                next_node[has_symbol] = cells[has_symbol, None, None]
                add_nodes(has_symbol, {symbol: effect}, arrays.step)
            else:
                add_nodes(has_symbol, entry_effects, arrays.step if effect.reward is None else effect.reward)
    for move_type, reward in [(BUMP, arrays.bump), (DIAGONAL, arrays.diagonal)]:
        if reward is not None:
            add_nodes((move_types == move_type) & has_plain_moves[:, None, None], entry_effects, reward)
    return next_node, Nodes(*map(np.concatenate, zip(*groups, strict=True))) if len(groups) > 1 else groups[0]


def _apply_effects(arrays: WorldArrays, effects: dict[str, TileEffect], cells: np.ndarray, move_reward: float) -> Nodes:
    """Build the nodes of moves onto `cells`. A tile's reward replaces the step reward's share of `move_reward`."""
    _, height, width = arrays.symbols.shape
    reward = np.full(256, move_reward)  # These four tables are indexed by ASCII code.
    jump_target = np.full(256, NO_JUMP, np.int32)
    terminal, goal = np.zeros((2, 256), bool)
    for symbol, effect in effects.items():
        code = ord(symbol)
        terminal[code] = effect.ends is not None
        goal[code] = effect.ends == "goal"
        if effect.reward is not None:
            reward[code] = effect.reward + (move_reward - arrays.step)
        if effect.jump is not None:
            jump_target[code] = JUMP_TO_START if effect.jump == "start" else effect.jump[0] * width + effect.jump[1]
    codes = arrays.symbols.ravel()[cells]
    jump_target = jump_target[codes]
    jumps = np.flatnonzero(jump_target >= 0)
    jump_target[jumps] += cells[jumps] - cells[jumps] % (height * width)  # A jump stays within its layout.
    return Nodes(cells, reward[codes], terminal[codes], goal[codes], jump_target)


def is_goal_reachable(next_node: np.ndarray, nodes: Nodes, starts: np.ndarray, width: int) -> bool:
    """Search best first towards one goal, in plain Python, because importing SciPy takes longer than most searches."""
    successors, degree, node_count = next_node.ravel().data, next_node[0].size, len(nodes.goal)
    goal, jump_target = nodes.goal.data, nodes.jump_target.data
    is_closed = bytearray((nodes.terminal & ~nodes.goal | (nodes.jump_target == JUMP_TO_START)).tobytes())
    goal_row, goal_col = divmod(nodes.landing_cell.item(nodes.goal.argmax()), width)
    rows, cols = np.divmod(nodes.landing_cell, width)
    keys = (abs(rows - goal_row) + abs(cols - goal_col)) * np.int64(node_count) + np.arange(node_count)
    heap, key_by_node = np.sort(keys[starts]).tolist(), keys.data
    while heap:
        node = heappop(heap) % node_count
        if goal[node]:
            return True
        target = jump_target[node]
        for successor in successors[node * degree : (node + 1) * degree] if target == NO_JUMP else [target]:
            if not is_closed[successor]:
                is_closed[successor] = True
                heappush(heap, key_by_node[successor])
    return False
