"""The Gymnasium ids."""

import sys
from copy import copy

import gymnasium as gym
from gymnasium.envs import registration

from windy_grid_gym.worlds.built_in import IDS
lazy from windy_grid_gym.envs.specs import make_spec_portable, make_spec_worlds


class DefaultTimeLimit(int):
    """The registered time limit of an id. Its type distinguishes it from an equal limit that a user chose."""


class GridSpec(registration.EnvSpec):
    """A spec whose time limit follows the world that was actually built.

    Gymnasium registers one limit for an id, but with `world=` or `size=` the goal can be further away than that.
    It has no hook for this, so `max_episode_steps` inspects the caller's frame. The alternatives fail:

    - `gym.make` passes neither its keywords nor the env to the spec.
    - It does not pass `max_episode_steps=` to the entry point, so a limit applied there would override a larger one.
    - An entry in `additional_wrappers` could replace the limit, but `gym.make_vec` rejects such a spec.
    """

    @property
    def max_episode_steps(self) -> int | None:
        caller = sys._getframe(1)
        if self._time_limit is None and caller.f_code is registration.make_vec.__code__:
            return -1  # `make_vec` omits None, and GridVectorEnv would then apply its default.
        if not isinstance(self._time_limit, DefaultTimeLimit):
            return self._time_limit
        if caller.f_globals is vars(registration):
            # `make` has built the env by now. `make_vec` has not, and GridVectorEnv determines its own limit.
            env = caller.f_locals.get("env")
            return None if env is None else env.unwrapped.world.time_limit
        if "vectorization_mode" in self.kwargs:  # This is the copy that `make_vec` assigns to the vector env.
            if (limit := self.kwargs.get("max_episode_steps")) is None:
                return make_spec_worlds(self)[0].time_limit
            return None if limit == -1 else limit
        return self._time_limit

    @max_episode_steps.setter
    def max_episode_steps(self, limit: int | None) -> None:
        self._time_limit = limit

    def to_json(self) -> str:
        """Serialize a portable copy, because a vector env's spec holds the caller's keywords, which may name a file."""
        portable = copy(self)
        make_spec_portable(portable, *make_spec_worlds(self))
        return registration.EnvSpec.to_json(portable)


def register_envs() -> None:
    """Add every id to Gymnasium's registry. The specs hold no paths, so they are valid on any machine."""
    for env_id, (file_stem, time_limit, _) in IDS.items():
        gym.registry[env_id] = GridSpec(
            env_id,
            entry_point="windy_grid_gym:GridEnv",
            vector_entry_point="windy_grid_gym:GridVectorEnv",
            max_episode_steps=DefaultTimeLimit(time_limit),
            kwargs={"world": env_id if file_stem else None},
            # GridEnv checks call order and actions itself, at a fraction of these wrappers' cost.
            order_enforce=False,
            disable_env_checker=True,
        )
