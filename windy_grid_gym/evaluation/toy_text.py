"""The MDP of any env that has a table `P`, as Gymnasium's toy-text envs do."""

import math
import reprlib
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import cycle, islice, product
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from scipy import sparse

from windy_grid_gym import validation
from windy_grid_gym.envs.wrapper_inspection import copy_for_rollouts
from windy_grid_gym.mdp.world_arrays import MAX_ENTRIES
from windy_grid_gym.solvers.graph_search import find_reachable
from windy_grid_gym.solvers.mdp import Mdp, NotExactError

MIN_PROBE_STEPS = 300  # in which `step` is compared with the table
MAX_PROBE_STEPS = 3000
LONG_EPISODE_STEPS = 1001  # further steps, which reveal a built-in time limit


class Arrival(NamedTuple):
    state: int
    reward: float
    terminated: bool


type Row = frozendict[Arrival, float]  # the probability of each; empty for an unavailable action
type Table = tuple[tuple[Row, ...], ...]  # [state][action]

_BUILD_LOCK = threading.Lock()


def read_mdp(env: gym.Env, goal_states: Iterable[int] | None = None) -> Mdp:
    """Read `env.P`, and check that `env.step` follows it. A state that only terminations enter is terminal."""
    listed_table = _read_table(env)
    # A state that lists no action is terminal.
    table = tuple(
        rows if any(rows) else (frozendict({Arrival(state, 0.0, True): 1.0}),) * len(rows)
        for state, rows in enumerate(listed_table)
    )
    probe = copy_for_rollouts(env)
    start_probabilities = _read_start_probabilities(probe, len(table))
    is_decision_state = _find_decision_states(table, np.flatnonzero(start_probabilities))
    _check_steps(probe, listed_table, start_probabilities, is_decision_state)
    goals = _find_goal_arrivals(env, table, is_decision_state, goal_states)
    with _BUILD_LOCK:
        return _build_mdp(table, tuple(start_probabilities.tolist()), tuple(is_decision_state.tolist()), goals)


def get_map_shape(env: Any) -> tuple[int, ...] | None:
    """The shape of the env's `desc`, or else its `shape`, if that has one cell for each state."""
    if (cells := _get_cells(env)) is not None:
        return cells.shape
    shape = getattr(env, "shape", None)
    return shape if isinstance(shape, tuple) and math.prod(shape) == env.observation_space.n else None


def _get_cells(env: Any) -> np.ndarray | None:
    """The env's `desc` as an array of strings, if it has one cell for each state."""
    if not isinstance(desc := getattr(env, "desc", None), list | tuple | np.ndarray):
        return None
    rows = [list(row) if isinstance(row, str) else np.ravel(row).astype(str).tolist() for row in desc]
    has_one_cell_per_state = {len(row) * len(rows) for row in rows} == {env.observation_space.n}
    return np.array(rows) if has_one_cell_per_state else None


def _find_goal_arrivals(
    env: gym.Env, table: Table, is_decision_state: np.ndarray, goal_states: Iterable[int] | None
) -> frozenset[Arrival]:
    """The terminations that count as reaching a goal."""
    terminations = {
        (state, arrival)
        for state in np.flatnonzero(is_decision_state)
        for row in table[state]
        for arrival in row
        if arrival.terminated
    }
    if goal_states is not None:
        goals = _validate_goal_states(goal_states, table)
    elif (cells := _get_cells(env)) is not None and (cells == "G").any():
        goals = set(np.flatnonzero(cells == "G").tolist())
    else:
        candidates = {arrival for state, arrival in terminations if arrival.state != state}
        candidates = candidates or {arrival for _, arrival in terminations}
        best_reward = max((reward for _, reward, _ in candidates), default=0)
        goals = {next_state for next_state, reward, _ in candidates if reward == best_reward}
        # Wins and losses may share one terminal state, and then only the reward distinguishes them.
        losses = {arrival for arrival in candidates if arrival.reward <= 0 < best_reward}
        terminations = {(state, arrival) for state, arrival in terminations if arrival not in losses}
    return frozenset(arrival for _, arrival in terminations if arrival.state in goals)


def _validate_goal_states(goal_states: Iterable[int], table: Table) -> set[int]:
    if not isinstance(goal_states, Iterable) or isinstance(goal_states, str):
        raise TypeError(f"goal_states must be a list of states, got {reprlib.repr(goal_states)}")
    goals = {validation.validate_int("goal_states", state, 0, len(table) - 1) for state in goal_states}
    terminal_states = {state for rows in table for row in rows for state, _, terminated in row if terminated}
    if invalid_states := sorted(goals - terminal_states):
        raise ValueError(f"goal_states must be states in which P terminates an episode, got {invalid_states}")
    return goals


@lru_cache(maxsize=4)  # equal tables share one Mdp, and so its cached optima
def _build_mdp(
    table: Table, start_probabilities: tuple[float, ...], is_decision_state: tuple[bool, ...], goals: frozenset[Arrival]
) -> Mdp:
    # A node has one reward. A state gets its most common one, and every other arrival gets an extra node.
    decision_states = np.flatnonzero(is_decision_state)
    arrivals = Counter(arrival for state in decision_states for row in table[state] for arrival in row)
    rewards = {state: reward for (state, reward, terminated), _ in reversed(arrivals.most_common()) if not terminated}
    extra_nodes = [arrival for arrival in arrivals if arrival.terminated or arrival.reward != rewards[arrival.state]]
    nodes = [(state, rewards.get(state, 0.0), not acts) for state, acts in enumerate(is_decision_state)] + extra_nodes
    node_index = {arrival: index for index, arrival in enumerate(extra_nodes, len(table))}
    state_of_node, reward, terminal = map(np.array, zip(*nodes, strict=True))

    shape = len(nodes), len(table[0]), max(len(row) for rows in table for row in rows)
    if math.prod(shape) > MAX_ENTRIES:
        raise ValueError(f"P must have at most {MAX_ENTRIES:,} entries, got {shape} states, actions and outcomes")
    next_node, probability = np.zeros(shape, np.int32), np.full(shape, 1 / shape[2])
    is_available = np.ones(shape[:2], bool)
    for state, action in product(decision_states, range(shape[1])):
        is_available[state, action] = bool(table[state][action])
        row = table[state][action] or next(filter(None, table[state]))
        (mode, mode_probability), *others = sorted(row.items(), key=lambda outcome: -outcome[1])
        copy_count = shape[2] - len(others)  # the most probable outcome is split to fill the row
        outcomes = [(mode, mode_probability / copy_count)] * copy_count + others
        next_node[state, action] = [node_index.get(arrival, arrival.state) for arrival, _ in outcomes]
        probability[state, action] = [outcome[1] for outcome in outcomes]

    is_extra = np.arange(len(nodes)) >= len(table)
    relays, starts = np.flatnonzero(is_extra & ~terminal), np.flatnonzero(start_probabilities)
    return Mdp(
        n_states=len(table),
        next_node=next_node,
        probability=probability,
        reward=reward,
        terminal=terminal,
        goal=is_extra & np.array([node in goals for node in nodes]),
        is_decision_state=np.pad(is_decision_state, (0, len(extra_nodes))),
        starts=starts,
        start_probabilities=np.take(start_probabilities, starts),
        relays=relays,
        pool_index=np.arange(len(relays)),
        pools=sparse.eye_array(len(nodes), format="csr")[state_of_node[relays]],
        step_reward=float(np.median(list(rewards.values()) or 0)),
        is_available=None if is_available.all() else is_available,
        state_of_node=state_of_node,
    )


def _read_table(env: Any) -> Table:
    name, spaces = type(env).__name__, (env.observation_space, env.action_space)
    if not all(isinstance(space, gym.spaces.Discrete) and space.start == 0 for space in spaces):
        raise NotExactError(f"exact answers need Discrete states and actions that start at 0, and {name} has {spaces}")
    state_count, action_count = int(spaces[0].n), int(spaces[1].n)
    table = tuple(
        tuple(_read_row(env, state, action, state_count) for action in range(action_count))
        for state in range(state_count)
    )
    if not any(map(any, table)):
        raise NotExactError(f"{name}'s P lists no outcome for any of its {state_count} states: {reprlib.repr(env.P)}")
    return table


def _read_row(env: Any, state: int, action: int, state_count: int) -> Row:
    label = f"{type(env).__name__}'s P[{state}][{action}]"
    row: dict[Arrival, float] = defaultdict(float)
    try:
        outcomes = list(_get_entry(_get_entry(env.P, state), action))
        for probability, next_state, reward, terminated in outcomes:
            if probability:
                row[Arrival(int(next_state), float(reward), bool(terminated))] += float(probability)
    except (LookupError, TypeError, ValueError) as error:
        expected = "a list of (probability, next_state, reward, terminated)"
        raise NotExactError(f"{label} must be {expected}: {error!r}") from None
    total = sum(row.values())
    is_valid = all(0 <= s < state_count and math.isfinite(reward) and p > 0 for (s, reward, _), p in row.items())
    if outcomes and not (is_valid and abs(total - 1) < 1e-6):
        raise ValueError(
            f"{label} must have valid states, finite rewards and probabilities that sum to 1, got {outcomes}"
        )
    return frozendict({arrival: probability / total for arrival, probability in row.items()})


def _get_entry(container: Any, index: int) -> Any:
    """`container[index]` of a mapping or a sequence, or an empty tuple if it has no such entry."""
    if isinstance(container, Mapping):
        return container.get(index, ())
    return container[index] if index < len(container) else ()


def _read_start_probabilities(probe: gym.Env, state_count: int) -> np.ndarray:
    weights = getattr(probe, "initial_state_distrib", getattr(probe, "isd", None))
    if weights is None:
        starts = [probe.reset(seed=None if index else 0)[0] for index in range(MAX_PROBE_STEPS)]
        if len(set(starts)) > 1:
            raise NotExactError(f"{type(probe).__name__} has several starts, so it must define initial_state_distrib")
        weights = np.bincount(starts, minlength=state_count)
    return np.ravel(weights) / np.sum(weights)


def _find_decision_states(table: Table, starts: np.ndarray) -> np.ndarray:
    edges = [(state, end.state, end.terminated) for state, rows in enumerate(table) for row in rows for end in row]
    source, target, terminated = np.array(edges, np.int32).T
    graph = sparse.csr_array((1.0 - terminated, (source, target)), shape=(len(table), len(table)))
    graph.eliminate_zeros()
    return find_reachable(graph, starts) | ~np.isin(np.arange(len(table)), target[terminated == 1])


def _check_steps(probe: Any, table: Table, start_probabilities: np.ndarray, is_decision_state: np.ndarray) -> None:
    """`P` can be incomplete, as for Taxi's fickle passenger. Try each pair if `s` can be set, or else a random walk."""
    name, generator = type(probe).__name__, np.random.default_rng(0)
    is_listed = np.array([[bool(row) for row in rows] for rows in table])
    pairs = generator.permutation(np.argwhere(is_listed & is_decision_state[:, None])).tolist()
    state, terminated = probe.reset(seed=0)[0], False
    can_set_state = hasattr(probe, "s")
    step_count = min(max(len(pairs), MIN_PROBE_STEPS), MAX_PROBE_STEPS) if can_set_state else MAX_PROBE_STEPS
    for step, (pair_state, action) in enumerate(islice(cycle(pairs), step_count + LONG_EPISODE_STEPS)):
        if terminated or (can_set_state and step % 10 == 0 and step < step_count):
            state, terminated = probe.reset()[0], False
            if not start_probabilities[state]:
                raise NotExactError(f"{name} started in state {state}, whose initial_state_distrib entry is 0")
        if can_set_state:
            probe.s = state = pair_state
        elif len(actions := np.flatnonzero(is_listed[state])):
            action = int(actions[generator.integers(len(actions))])
        else:
            terminated = True
            continue
        if step >= step_count:  # one long episode
            safe_actions = [a for a, row in enumerate(table[state]) if row and not any(end.terminated for end in row)]
            if can_set_state and not safe_actions:
                continue
            action = safe_actions[step % len(safe_actions)] if safe_actions else action
        next_state, reward, terminated, truncated, _ = probe.step(action)
        if truncated:
            raise NotExactError(f"{name} has a time limit of its own, which its P cannot show; use a TimeLimit wrapper")
        if not any(
            (arrival.state, arrival.terminated) == (next_state, terminated) and math.isclose(arrival.reward, reward)
            for arrival in table[state][action]
        ):
            raise NotExactError(
                f"exact answers need an env that steps as its P says, and {name} returned "
                f"{(next_state, reward, terminated)} for action {action} in state {state}"
            )
        state = next_state
