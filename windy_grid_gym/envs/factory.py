"""Creation of an env from an id, a spec, a path, a map or a `World`."""

import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from windy_grid_gym.envs.keywords import ENV_KEYS, is_map
from windy_grid_gym.validation import suggest_choice
from windy_grid_gym.worlds.built_in import IDS
from windy_grid_gym.worlds.world import World

type EnvName = str | PathLike[str] | World | EnvSpec | Sequence[Any] | np.ndarray

MODULE_AND_ID_PATTERN = re.compile(r"[\w.]+:[\w-][\w./-]*")


def is_env_id(name: object) -> bool:
    """Return whether `name` is a registered id, with or without its version, or has the form `module:id`."""
    if not isinstance(name, str):
        return False
    is_partial_id = MODULE_AND_ID_PATTERN.fullmatch(name) or any(spec.name == name for spec in gym.registry.values())
    return name in gym.registry or (bool(is_partial_id) and not Path(name).is_file())


def make_env(env: EnvName, **kwargs: Any) -> gym.Env:
    """Call `gym.make` for an id, a spec, the path of a world or map file, a map or a `World`."""
    kwargs = {key.lower() if key.lower() in ENV_KEYS else key: value for key, value in kwargs.items()}
    if isinstance(env, EnvSpec) or (isinstance(env, str) and is_env_id(env)):
        return gym.make(env, **kwargs)
    if isinstance(env, str) and not is_map(env) and not Path(env).is_file():
        raise ValueError(f"{env!r} is neither an env id nor a file; {suggest_choice(env, IDS)}")
    return gym.make("WindyGrid-v0", world=env, **kwargs)
