"""The sub-envs of a Gymnasium or Stable-Baselines3 vector env, and the observation transforms of its wrappers."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import vector, wrappers
from gymnasium.vector.utils import concatenate, create_empty_array, iterate
from gymnasium.wrappers import vector as vector_wrappers

from windy_grid_gym.envs import wrapper_inspection
from windy_grid_gym.envs.vector_env import GridVectorEnv
from windy_grid_gym.envs.wrapper_inspection import get_loaded_classes, inherits_dynamics, list_layers
from windy_grid_gym.solvers.mdp import NotExactError

SB3_MODULE = "stable_baselines3.common.vec_env"
PASSIVE_WRAPPERS = vector.VectorWrapper, vector_wrappers.RecordEpisodeStatistics, vector_wrappers.DictInfoToList
OBSERVATION_WRAPPERS = (
    vector.VectorObservationWrapper,
    vector_wrappers.VectorizeTransformObservation,
    vector_wrappers.NormalizeObservation,
)


class ObservationTransform(NamedTuple):
    """The class of a vector wrapper that changes observations, and a function that does the same to a single env."""

    wrapper_type: type
    wrap: Callable[[gym.Env], gym.Env]


class _UnsupportedWrapperType(type):
    def __instancecheck__(cls, wrapper: Any) -> bool:
        if isinstance(wrapper, wrappers.TimeLimit) and wrapper_inspection.get_time_limit(wrapper.env) is not None:
            return True  # the parent process can read only the outermost limit
        is_supported = wrapper_inspection.is_passive_wrapper(wrapper) or type(wrapper) is wrappers.FlattenObservation
        return not (is_supported and wrapper_inspection.has_world_dynamics(wrapper))


class UnsupportedWrapper(metaclass=_UnsupportedWrapperType):
    """Matches every wrapper that `_rebuild_worker_envs` cannot rebuild. `env_is_wrapped` runs the test in a worker."""


def is_vector_env(env: object) -> bool:
    return isinstance(env, (vector.VectorEnv, *get_loaded_classes(SB3_MODULE, "VecEnv")))


def list_sub_envs(envs: Any) -> list[gym.Env]:
    """Return the single envs inside. Those of other processes are rebuilt here, if that gives equal envs."""
    envs = envs.unwrapped
    if inherits_dynamics(envs, [GridVectorEnv]):
        return [envs.make_single_env()]
    if inherits_dynamics(envs, [vector.SyncVectorEnv]) or _is_sb3_instance(envs, "DummyVecEnv"):
        return list(envs.envs)
    if inherits_dynamics(envs, [vector.AsyncVectorEnv]):
        sub_envs = [make_env() for make_env in envs.env_fns]
        if not any(isinstance(layer, wrappers.NormalizeObservation) for env in sub_envs for layer in list_layers(env)):
            return sub_envs
    # A worker dies if it cannot pickle a reply, so only gridworlds are requested, and without their wrappers.
    elif (
        _is_sb3_instance(envs, "SubprocVecEnv")
        and envs.has_attr("observation_mode")
        and not any(envs.env_is_wrapped(UnsupportedWrapper))
    ):
        return _rebuild_worker_envs(envs)
    raise NotExactError(
        f"cannot read the sub-envs of this {type(envs).__name__}; "
        "pass one such env, or the same vector env made in this process"
    )


def list_active_wrappers(envs: Any) -> list[Any]:
    """Return the wrappers of a vector env that are not passive, from the innermost to the outermost."""
    layers: list[Any] = []
    while isinstance(envs, (vector.VectorWrapper, *get_loaded_classes(SB3_MODULE, "VecEnvWrapper"))):
        if not _is_passive(envs):
            layers.insert(0, envs)
        envs = getattr(envs, "env" if isinstance(envs, vector.VectorWrapper) else "venv")
    if layers and _is_sb3_instance(layers[-1], "VecTransposeImage"):
        layers.pop()  # a model adds this itself, and its `predict` accepts either channel order
    return layers


def create_transform(wrapper: Any) -> ObservationTransform | None:
    """Return None unless `wrapper` changes only observations. Its running statistics are not updated."""
    space, frame_count = wrapper.observation_space, 0
    if _is_sb3_instance(wrapper, "VecNormalize"):
        function = wrapper.normalize_obs
        space = gym.spaces.Box(-np.inf, np.inf, space.shape) if isinstance(space, gym.spaces.Box) else space
    elif _is_sb3_instance(wrapper, "VecTransposeImage"):
        function = wrapper.transpose_observations
    elif _is_sb3_instance(wrapper, "VecFrameStack") and isinstance(space, gym.spaces.Box):
        function = partial(np.concatenate, axis=0 if wrapper.stacked_obs.channels_first else -1)
        frame_count = wrapper.stacked_obs.n_stack
    elif inherits_dynamics(wrapper, OBSERVATION_WRAPPERS):
        function, space = partial(_transform_as_batch, wrapper), wrapper.single_observation_space
    else:
        return None

    def wrap_env(env: gym.Env) -> gym.Env:
        if frame_count:
            env = wrappers.FrameStackObservation(env, frame_count, padding_type="zero")
        # The wrapper deep-copies its arguments, which for a bound method would copy the whole vector env.
        return wrappers.TransformObservation(env, lambda observation: function(observation), space)

    return ObservationTransform(type(wrapper), wrap_env)


def _is_sb3_instance(layer: object, *class_names: str) -> bool:
    return inherits_dynamics(layer, get_loaded_classes(SB3_MODULE, *class_names), ("step_wait", "reset"))


def _is_passive(wrapper: Any) -> bool:
    """`VecNormalize` scales rewards only for learning, so evaluation uses the env's own."""
    return (
        inherits_dynamics(wrapper, PASSIVE_WRAPPERS)
        or _is_sb3_instance(wrapper, "VecMonitor", "VecCheckNan", "VecVideoRecorder")
        or (_is_sb3_instance(wrapper, "VecNormalize") and not wrapper.norm_obs)
    )


def _rebuild_worker_envs(envs: Any) -> list[gym.Env]:
    sub_envs = envs.get_attr("unwrapped")
    for index in np.flatnonzero(envs.env_is_wrapped(wrappers.TimeLimit)).tolist():
        sub_envs[index] = wrappers.TimeLimit(sub_envs[index], *envs.get_attr("_max_episode_steps", index))
    for index in np.flatnonzero(envs.env_is_wrapped(wrappers.FlattenObservation)).tolist():
        sub_envs[index] = wrappers.FlattenObservation(sub_envs[index])
    return sub_envs


def _transform_as_batch(wrapper: Any, observation: Any) -> Any:
    space = wrapper.env.single_observation_space
    buffer: Any = create_empty_array(space, wrapper.num_envs)
    batch = concatenate(space, [observation] * wrapper.num_envs, buffer)
    if is_updating := getattr(wrapper, "update_running_mean", False):
        wrapper.update_running_mean = False
    try:
        return deepcopy(next(iterate(wrapper.observation_space, wrapper.observations(batch))))
    finally:
        if is_updating:
            wrapper.update_running_mean = True
