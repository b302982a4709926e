"""Greedy episodes for plots."""

from collections.abc import Callable

import numpy as np

from windy_grid_gym import GridEnv, World

type EpisodePolicy = Callable[[np.ndarray, bool], int]  # (observation, is_episode_start) -> action


def run_episode(
    grid: GridEnv,
    policy: np.ndarray | EpisodePolicy,
    seed: int = 0,
    phase: int = 0,
    time_limit: int | None = None,
    start_state: int | None = None,
) -> tuple[list[int], list[int]]:
    """Return the states and actions of an episode, until it terminates, times out or enters a deterministic cycle.

    `policy` has an action for each row of the env's observation table, or is a function. A function may have memory,
    so its episode does not stop at a cycle. The episode runs on a new env, not on `grid`.
    """
    world = grid.world
    env = GridEnv(world, **grid.observation_config._asdict()) if callable(policy) else GridEnv(world)
    start_cell = None if start_state is None else world.model.get_cell(start_state)
    observation, _ = env.reset(seed=seed, options={"phase": phase, "cell": start_cell})
    states = [env.state]
    row = states[0] if phase else states[0] + grid.observations.initial_offset
    actions, visited_rows = list[int](), set[int]()
    for _ in range(time_limit or world.time_limit):
        if callable(policy):
            actions.append(policy(observation, not actions))
        else:
            visited_rows.add(row)
            actions.append(int(policy[row]))
        observation, _, terminated, _, _ = env.step(actions[-1])
        row = env.state
        states.append(row)
        if terminated or (row in visited_rows and not world.model.stochastic):
            break
    return states, actions


def find_likely_path(grid: GridEnv, q: np.ndarray) -> tuple[list[int], bool]:
    """Follow the greedy actions from the first start, by each step's most probable outcome.

    Returns the states, and whether the path terminates. Otherwise it ends where it enters a cycle.
    """
    model = grid.world.model
    states = [int(model.starts[0])]
    row = states[0] + grid.observations.initial_offset
    visited_rows, terminated = set(), False
    while not terminated and row not in visited_rows:
        visited_rows.add(row)
        outcomes = model.list_outcomes(states[-1], int(q[row].argmax()))
        _, row, _, terminated = max(outcomes, key=lambda outcome: round(outcome[0], 9))
        states.append(row)
    return states, terminated


def has_goal_reward_only(world: World | None) -> bool:
    """Return whether all terminating episodes have the same return, so that only their length shows progress."""
    if world is None or not (model := world.model).goal.any():
        return False
    return not (
        model.reward[~model.goal].any() or model.terminal[~model.goal].any() or np.ptp(model.reward[model.goal])
    )
