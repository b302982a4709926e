"""Classification of wrappers by the `step` and `reset` that they inherit, and copying of wrapped envs."""

import io
import pickle
import sys
from collections.abc import Iterable
from typing import Any

import cloudpickle
import gymnasium as gym
from gymnasium import wrappers

from windy_grid_gym.envs.grid_env import GridEnv

DEFAULT_WRAPPERS = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)  # what `gym.make` adds
PASSIVE_WRAPPERS = (
    gym.Wrapper,
    wrappers.RecordEpisodeStatistics,
    wrappers.HumanRendering,
    wrappers.RecordVideo,
    wrappers.RenderCollection,
)
OBSERVATION_WRAPPERS = (
    gym.ObservationWrapper,
    wrappers.FrameStackObservation,
    wrappers.DelayObservation,
    wrappers.TimeAwareObservation,
)


class PassiveWrapper(gym.Wrapper):
    """A base class for wrappers that change no observation, action, reward, termination or truncation."""


def list_layers(env: gym.Env) -> list[gym.Env]:
    """Return the wrappers from the outermost inwards, followed by the unwrapped env."""
    return [env, *list_layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


def get_loaded_classes(module: str, *names: str) -> tuple[type, ...]:
    """Return the classes `names` of `module`, without importing it. If it is not loaded, they have no instances."""
    classes = (getattr(sys.modules.get(module), name, None) for name in names)  # A thread may still be importing it.
    return tuple(filter(None, classes))


def inherits_dynamics(layer: object, classes: Iterable[type], methods: Iterable[str] = ("step", "reset")) -> bool:
    """Return whether `layer` is an instance of one of `classes` and uses that class's `methods` unchanged."""
    return any(
        isinstance(layer, cls) and all(getattr(type(layer), name) is getattr(cls, name) for name in methods)
        for cls in classes
    ) and not find_replaced_method(layer, methods)


def find_replaced_method(layer: object, methods: Iterable[str] = ("step", "reset")) -> str | None:
    """Return the first of `methods` that an assignment on the instance `layer` has replaced, or None."""
    for name in methods:
        # Bound methods are equal if their functions and instances are. `vars(layer)` would slow its attribute access.
        if hasattr(type(layer), name) and getattr(layer, name) != getattr(type(layer), name).__get__(layer):
            return name
    return None


def is_passive_wrapper(layer: object) -> bool:
    """Return whether `layer` leaves observations, actions and rewards unchanged."""
    if isinstance(layer, PassiveWrapper):
        return not find_replaced_method(layer)
    sb3_wrappers = get_loaded_classes("stable_baselines3.common.monitor", "Monitor")
    return inherits_dynamics(layer, [*DEFAULT_WRAPPERS, *PASSIVE_WRAPPERS, *sb3_wrappers])


def is_observation_wrapper(layer: object) -> bool:
    """Return whether `layer` changes only observations."""
    return inherits_dynamics(layer, OBSERVATION_WRAPPERS)


def has_world_dynamics(env: gym.Env, *allowed_wrappers: type) -> bool:
    """Return whether `env` is a GridEnv whose rewards and actions no wrapper changes, except `allowed_wrappers`."""
    *outer_layers, inner = list_layers(env)
    return inherits_dynamics(inner, [GridEnv]) and all(
        is_passive_wrapper(layer) or is_observation_wrapper(layer) or inherits_dynamics(layer, allowed_wrappers)
        for layer in outer_layers
    )


def get_time_limit(env: gym.Env) -> int | None:
    """Return the smallest limit of the `TimeLimit` wrappers of `env`, or None if it has none."""
    limits = [layer._max_episode_steps for layer in list_layers(env) if isinstance(layer, wrappers.TimeLimit)]
    return min(limits, default=None)


def copy_for_rollouts(env: gym.Env, keep_time_limit: bool = False) -> gym.Env:
    """Return a copy that is safe to step: without passive wrappers or a window, and with frozen running statistics."""
    kept_types = (wrappers.TimeLimit,) if keep_time_limit else ()
    copy = copy_env(
        env, [layer for layer in list_layers(env) if is_passive_wrapper(layer) and not isinstance(layer, kept_types)]
    )
    if copy.unwrapped.render_mode == "human":
        copy.unwrapped.render_mode = None
    for layer in list_layers(copy):
        if isinstance(layer, wrappers.NormalizeObservation | wrappers.NormalizeReward):
            layer.update_running_mean = False
    return copy


def list_shared_attributes(env: gym.Env, copy: gym.Env) -> list[str]:
    """Return the attributes that `copy_env` could not copy, such as a simulator's handle, and so left shared."""
    if isinstance(env.unwrapped, GridEnv):
        return []
    copied_values = vars(copy.unwrapped)
    return [
        name
        for name, value in vars(env.unwrapped).items()
        if name != "P" and copied_values.get(name) is value and not _is_picklable(value)
    ]


def copy_env(env: gym.Env, omitted_layers: Iterable[gym.Env] = ()) -> gym.Env:
    """Copy `env` through cloudpickle, so that a wrapper's closure over the env refers to the copy."""
    data, shared = _serialize_env(env, omitted_layers)

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key: int) -> object:
            return shared[key]

    return Unpickler(io.BytesIO(data)).load()


def have_same_state_after_reset(first: gym.Env, second: gym.Env) -> bool:
    """Whether equal seeds bring copies of two envs to the same state. A counter or a private generator prevents it."""
    copies = [copy_env(env) for env in (first, second)]
    for copy in copies:
        copy.reset(seed=0)
    return _serialize_env(copies[0])[0] == _serialize_env(copies[1])[0]


def _serialize_env(env: gym.Env, omitted_layers: Iterable[gym.Env] = ()) -> tuple[bytes, dict[int, object]]:
    """Return a pickle, and by id the objects that it only refers to."""
    inner = env.unwrapped
    omitted_ids = set(map(id, omitted_layers))
    if isinstance(inner, GridEnv):
        shared_values: list[object] = [inner.world, *filter(None, [inner.layouts])]
    else:
        shared_values = [value for name, value in vars(inner).items() if name == "P" or not _is_picklable(value)]
    shared = {id(value): value for value in shared_values}

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, item: object) -> int | None:
            if isinstance(item, type):  # Unpickling a class by value would modify the user's class.
                shared[id(item)] = item
            return id(item) if id(item) in shared else None

        def reducer_override(self, item: Any) -> Any:
            return (_return_env, (item.env,)) if id(item) in omitted_ids else super().reducer_override(item)

    try:
        Pickler(data := io.BytesIO()).dump(env)
    except (TypeError, pickle.PicklingError) as error:
        raise TypeError(f"env must be picklable, and {env} cannot be copied: {error}") from None
    return data.getvalue(), shared


def _return_env(env: gym.Env) -> gym.Env:
    return env


def _is_picklable(value: object) -> bool:
    try:
        cloudpickle.dumps(value)
    except TypeError, pickle.PicklingError:  # such as a pygame Surface
        return False
    return True
