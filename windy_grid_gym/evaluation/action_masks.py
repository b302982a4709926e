"""Read an env's action masks: at one step of an episode, or for every state of a toy-text env."""

from typing import Any

import gymnasium as gym
import numpy as np

from windy_grid_gym.envs.wrapper_inspection import copy_for_rollouts
from windy_grid_gym.evaluation.task import Task
from windy_grid_gym.solvers.graph_search import build_predecessor_graph, find_reachable
from windy_grid_gym.solvers.mdp import NotExactError

MISSING_MASK_MESSAGE = 'use_action_mask=True needs info["action_mask"], action_masks() or action_mask(state)'
MAX_STEPS_PER_PAIR = 100  # for each state and action, in the search for every state's mask
RESET_INTERVAL = 100  # steps


def get_action_mask(env: gym.Env, info: dict[str, Any]) -> np.ndarray | None:
    """Return the mask of the env's current state, or None if it has none."""
    base_env: Any = env.unwrapped
    if env.has_wrapper_attr("action_masks"):
        return np.asarray(env.get_wrapper_attr("action_masks")(), bool)
    if "action_mask" in info:
        return np.asarray(info["action_mask"], bool)
    if callable(getattr(base_env, "action_mask", None)) and hasattr(base_env, "s"):
        return np.asarray(base_env.action_mask(base_env.s), bool)
    return None


def read_action_masks(task: Task) -> np.ndarray | None:
    """Return the masks `[state, action]`, or None if the env has none. An unreachable state may allow all actions."""
    env: Any = copy_for_rollouts(task.env.unwrapped)
    if task.env.has_wrapper_attr("action_masks") and (task.grid or not hasattr(env, "action_masks")):
        raise NotExactError("exact answers need a toy-text env's own action masks, got another action_masks() method")
    if task.grid or get_action_mask(env, env.reset(seed=0)[1]) is None:
        return None
    if callable(getattr(env, "action_mask", None)):
        masks = np.array([env.action_mask(state) for state in range(task.mdp.n_states)], bool)
    else:
        masks = _collect_masks(env, task)
    return masks | ~masks.any(axis=1, keepdims=True)


def _collect_masks(env: Any, task: Task) -> np.ndarray:
    """Take random steps until every reachable state has reported its mask. If the env has `s`, from random states."""
    mdp, generator = task.mdp, np.random.default_rng(0)
    states = np.flatnonzero(find_reachable(build_predecessor_graph(mdp).T, mdp.starts) & mdp.is_decision_state)
    masks, missing_states, terminated = np.ones((mdp.n_states, mdp.n_actions), bool), set(states.tolist()), True
    state = 0
    for step in range(MAX_STEPS_PER_PAIR * len(states) * mdp.n_actions):
        if terminated or step % RESET_INTERVAL == 0:
            (state, info), terminated = env.reset(), False
        else:
            if hasattr(env, "s"):
                env.s = state = int(states[generator.integers(len(states))])
            actions = np.arange(mdp.n_actions) if mdp.is_available is None else np.flatnonzero(mdp.is_available[state])
            state, _, terminated, _, info = env.step(int(actions[generator.integers(len(actions))]))
        if terminated:
            continue
        mask = get_action_mask(env, info)
        if mask is None or (state not in missing_states and not np.array_equal(mask, masks[state])):
            raise NotExactError(f"exact answers need one action mask for each state, got another for state {state}")
        masks[state] = mask
        missing_states.discard(state)
        if not missing_states and step > RESET_INTERVAL:
            return masks
    raise NotExactError(f"exact answers need the action mask of state {min(missing_states)}; define action_mask(state)")
