"""Making a vector env from what the user gives, and stepping it the same way in every autoreset mode."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from windy_agents.core.action_masks import validate_masks
from windy_agents.vector.observations import ObservationEncoder
from windy_grid_gym.envs.grid_env import GridEnv
from windy_grid_gym.envs.vector_env import GridVectorEnv
from windy_grid_gym.envs.wrapper_inspection import (
    DEFAULT_WRAPPERS,
    copy_env,
    get_time_limit,
    list_layers,
    list_shared_attributes,
)

# `gym.make_vec` records these in the spec, beside the env's own keywords.
MAKE_VEC_KEYWORDS = frozenset({"num_envs", "vectorization_mode", "vector_kwargs", "wrappers", "max_episode_steps"})


class SingleEnvSpaces(gym.Env):
    """The spaces and the spec of one sub-env of a vector env. It cannot be stepped."""

    def __init__(self, envs: VectorEnv) -> None:
        self.observation_space, self.action_space = envs.single_observation_space, envs.single_action_space
        if spec := envs.unwrapped.spec:
            kwargs = {key: value for key, value in spec.kwargs.items() if key not in MAKE_VEC_KEYWORDS}
            self.spec = replace(spec, kwargs=kwargs)


def get_single_env(envs: gym.Env | VectorEnv) -> gym.Env:
    """Return an env that describes one sub-env, to choose defaults and to identify the env in a saved agent."""
    if isinstance(envs, gym.Env):
        return envs
    if not isinstance(envs, VectorEnv):
        raise TypeError(f"envs must be a Gymnasium VectorEnv, an Env or an id, got {type(envs).__name__}")
    base = envs.unwrapped
    if not isinstance(base, GridVectorEnv | SyncVectorEnv):
        return SingleEnvSpaces(envs)
    single_env = gym.Wrapper(base.make_single_env() if isinstance(base, GridVectorEnv) else base.envs[0])
    single_env.observation_space, single_env.action_space = envs.single_observation_space, envs.single_action_space
    return single_env


def make_copies(env: gym.Env, num_envs: int) -> VectorEnv:
    """Return a vector env of independent copies of `env`."""
    if env.render_mode == "human":
        raise ValueError(f"render_mode='human' would render num_envs={num_envs} copies; train without it")
    if any(
        isinstance(layer, gym.wrappers.NormalizeObservation | gym.wrappers.RecordVideo) for layer in list_layers(env)
    ):
        raise ValueError(
            f"each of num_envs={num_envs} copies would have its own NormalizeObservation or RecordVideo; "
            "remove the wrapper (the agent scales observations itself), or pass a vector env"
        )
    grid = env.unwrapped
    is_plain = all(
        type(layer) in (GridEnv, *DEFAULT_WRAPPERS) and not {"step", "reset"} & vars(layer).keys()
        for layer in list_layers(env)
    )
    if is_plain and isinstance(grid, GridEnv):
        return GridVectorEnv(
            num_envs, get_time_limit(env) or -1, AutoresetMode.SAME_STEP, **grid.get_constructor_kwargs()
        )
    if num_envs > 1 and (names := list_shared_attributes(env, copy_env(env))):
        raise ValueError(
            f"num_envs={num_envs} copies would share the attributes {names}, which cannot be pickled; pass a vector env"
        )
    return SyncVectorEnv([partial(copy_env, env)] * num_envs, copy=False, autoreset_mode=AutoresetMode.SAME_STEP)


class ObservationBatch(NamedTuple):
    components: list[np.ndarray]
    action_masks: np.ndarray


class VectorStep(NamedTuple):
    """The result of one step of all envs.

    Attributes:
        batch: What the next actions are chosen from.
        valid: False where the step only reset the env, as in `NEXT_STEP` mode.
        episode_starts: Whether `batch` holds the first observation of an episode.
        final_indices: The envs that were truncated and are already reset in `batch`.
        final_batch: The final observations of those envs; None if there are none.
    """

    batch: ObservationBatch
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    valid: np.ndarray
    episode_starts: np.ndarray
    final_indices: np.ndarray
    final_batch: ObservationBatch | None


class AutoresetAdapter:
    """Steps a vector env in any of Gymnasium's three autoreset modes. Actions count from 0."""

    def __init__(self, envs: VectorEnv, encoder: ObservationEncoder, use_action_mask: bool) -> None:
        assert isinstance(envs.single_action_space, gym.spaces.Discrete)
        self.envs, self.encoder, self.use_action_mask = envs, encoder, use_action_mask
        self.first_action = int(envs.single_action_space.start)
        self.mode = AutoresetMode(envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._all_allowed = np.ones((envs.num_envs, int(envs.single_action_space.n)), bool)
        self._resetting = np.zeros(envs.num_envs, bool)

    def reset(self, seed: int) -> ObservationBatch:
        observations, info = self.envs.reset(seed=seed)
        self._resetting = np.zeros(self.envs.num_envs, bool)
        return ObservationBatch(self.encoder.encode(observations)[0], self._read_masks(info, ~self._resetting))

    def step(self, actions: np.ndarray) -> VectorStep:
        observations, rewards, terminated, truncated, info = self.envs.step(actions + self.first_action)
        rewards, terminated, truncated = np.array(rewards, float), np.array(terminated, bool), np.array(truncated, bool)
        components = self.encoder.encode(observations)[0]
        ended, valid = terminated | truncated, ~self._resetting
        needs_bootstrap = truncated & ~terminated
        indices, final_batch = np.flatnonzero(needs_bootstrap), None

        if self.mode is AutoresetMode.NEXT_STEP:  # the final observation is returned, and the next step resets
            episode_starts, self._resetting, indices = self._resetting, ended, indices[:0]
            masks = self._read_masks(info, ~terminated)
        elif self.mode is AutoresetMode.SAME_STEP:  # the first observation is returned, and the final one is in info
            episode_starts, masks = ended, self._read_masks(info, valid)
            if len(indices):
                final_masks = self._read_masks(info.get("final_info", {}), needs_bootstrap)[indices]
                final_batch = ObservationBatch(self.encoder.encode(list(info["final_obs"][indices]))[0], final_masks)
        else:  # the final observation is returned, and resetting is up to us
            episode_starts, masks = ended, self._read_masks(info, ~terminated)
            if len(indices):
                final_batch = ObservationBatch([component[indices] for component in components], masks[indices])
            if ended.any():
                observations, info = self.envs.reset(options={"reset_mask": ended.copy()})
                components = self.encoder.encode(observations)[0]
                masks = np.where(ended[:, None], self._read_masks(info, ended), masks)
        batch = ObservationBatch(components, masks)
        return VectorStep(batch, rewards, terminated, truncated, valid, episode_starts, indices, final_batch)

    def _read_masks(self, info: Mapping[str, Any], required: np.ndarray) -> np.ndarray:
        """Return `info["action_mask"]` for the `required` envs, and allow every action in the others."""
        if not (self.use_action_mask and required.any()):
            return self._all_allowed
        if "action_mask" not in info:
            raise ValueError(f"use_action_mask=True needs info['action_mask'], got the keys {sorted(info)}")
        masks, rows = self._all_allowed.copy(), np.asarray(info["action_mask"])[required]
        masks[required] = validate_masks("info['action_mask']", list(rows), masks[required].shape)
        return masks
