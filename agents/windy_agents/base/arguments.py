"""Validate the arguments of agents' methods."""

import secrets

import gymnasium as gym
import numpy as np

from windy_grid_gym import validation


def validate_action_space(env: gym.Env, caller: str) -> int:
    """Return the number of actions of `env`, or raise a TypeError that names `caller`."""
    if not isinstance(env, gym.Env):
        raise TypeError(f"{caller} needs env to be one Gymnasium env, as from gym.make, got {type(env).__name__}")
    if not isinstance(env.action_space, gym.spaces.Discrete):
        raise TypeError(f"{caller} needs an env with Discrete actions, got {type(env.action_space).__name__}")
    return int(env.action_space.n)


def choose_seed(seed: int | None) -> int:
    """Validate `seed`, or draw one if it is None."""
    if seed is not None and (not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63):
        raise ValueError(f"seed must be an integer from 0 to 2^63 - 1, got {seed!r}")
    return secrets.randbits(32) if seed is None else int(seed)


def validate_count(name: str, value: object, low: int = 0) -> int:
    """Validate a number of steps or episodes. A plain int skips `validate_int`, whose cost shows in short runs."""
    return value if type(value) is int and low <= value <= 10**15 else validation.validate_int(name, value, low, 1e15)
