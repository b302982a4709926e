"""`VectorDeepSarsa`: its settings, and acting outside of learning."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from os import PathLike
from typing import Any, Self, Unpack

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv
from numpy.typing import ArrayLike
lazy import torch

from windy_agents.base.arguments import choose_seed, validate_action_space
from windy_agents.base.base_agent import BaseAgent
from windy_agents.base.tensorboard_logging import Samples
from windy_agents.core.action_masks import validate_batch_masks
from windy_agents.core.guards import ThreadGuard
from windy_agents.core.schedules import PerVisit
from windy_agents.core.settings import Settings, validate_option, validate_settings
from windy_agents.core.write_guards import ReadOnlySettings, lock_attributes
from windy_agents.storage import serialization
from windy_agents.storage.env_description import describe_env, find_env_mismatch
from windy_agents.values.spaces import Observation
from windy_agents.vector.defaults import TARGETS, Target, VectorConfig, get_default_config
from windy_agents.vector.environments import AutoresetAdapter, get_single_env, make_copies
from windy_agents.vector.exploration import BatchExploration, sample_actions
from windy_agents.vector.observations import ObservationEncoder
from windy_grid_gym import validation
from windy_grid_gym.extras import require_extra
lazy from windy_agents.vector.trainer import VectorSource, VectorTrainer
lazy from windy_agents.vector.values import QFunction

# Reading a signature evaluates its annotations, but not these aliases, so torch stays unloaded.
type TorchNetwork = torch.nn.Module | Callable[[], torch.nn.Module]
type TorchDevice = torch.device | str

MAX_ROLLOUT_BYTES = 8 * 10**9
MAX_HIDDEN_UNITS = 16_384
PREDICT_BATCH_SIZE = 4096


class VectorDeepSarsa(BaseAgent):
    """On-policy SARSA(lambda) in torch, on rollouts from a vector env, with no replay buffer and no target network.

    A setting that is left out follows from the env, and `agent.settings` shows it.

    Args:
        envs: A Gymnasium `VectorEnv` in any autoreset mode; or one env or an id, which is copied `num_envs` times.
        num_envs: The number of envs that are stepped together.
        target: The next state's value: "sarsa" for that of the next action, "expected" for its expectation under the
            policy, or "max", which is deep Q-learning (Peng's Q(lambda)).
        trace_decay: Lambda.
        rollout_steps: The steps in each env between two updates.
        minibatch_count: The gradient steps in one pass over a rollout.
        epoch_count: The passes over each rollout.
        hidden: The widths of the default network's hidden layers.
        convolution: Pass images through convolutions before the default network's first dense layer.
        recurrent: Add a GRU to the default network.
        network: A `torch.nn.Module` from a batch of scaled observations to action values, or a function that returns
            one, which is called under the agent's seed.
        device: The torch device of the network and of the rollout's observations.
        **settings: `seed`, `budget`, `learning_rate`, `epsilon`, `exploration`, `gamma`, `initial_q` and
            `use_action_mask`, as for `Agent`. Steps are counted over all envs.

    Raises:
        ImportError: If torch is not installed.
        TypeError: If the env's spaces, `exploration` or `network` have an unsupported type.
        ValueError: If a setting is out of range, or contradicts another.
    """

    uses_network = True
    unsaved_settings = ("network",)
    _env_parameter = "envs"
    _trainer: VectorTrainer

    def __init__(
        self,
        envs: VectorEnv | gym.Env | str,
        *,
        num_envs: int | None = None,
        target: Target | None = None,
        trace_decay: float | None = None,
        rollout_steps: int | None = None,
        minibatch_count: int | None = None,
        epoch_count: int | None = None,
        hidden: int | Sequence[int] | None = None,
        convolution: bool | None = None,
        recurrent: bool | None = None,
        network: TorchNetwork | None = None,
        device: TorchDevice = "cpu",
        **settings: Unpack[Settings],
    ) -> None:
        if find_spec("torch") is None:
            require_extra("torch")
        name = type(self).__name__
        self.env = gym.make(envs) if isinstance(envs, str) else envs
        single_env = get_single_env(self.env)
        self.n_actions, self._thread_guard = validate_action_space(single_env, name), ThreadGuard()
        self._encoder = ObservationEncoder(single_env.observation_space, name)

        given: dict[str, Any] = dict(validate_settings(name, settings, self.own_settings, self.max_learning_rate))
        seed = given.pop("seed", None)
        if given.pop("compiled", None) is True:
            raise ValueError(f"compiled=True is not available for {name}, which runs in torch")
        given |= _validate_settings(
            num_envs=num_envs, target=target, trace_decay=trace_decay, rollout_steps=rollout_steps,
            minibatch_count=minibatch_count, epoch_count=epoch_count, hidden=hidden, convolution=convolution,
            recurrent=recurrent,
        )  # fmt: skip
        if isinstance(self.env, VectorEnv):
            given.setdefault("num_envs", self.env.num_envs)
        if network is not None:
            if not callable(network):
                raise TypeError(f"network must be a torch.nn.Module or a function, got {type(network).__name__}")
            if conflict := next((key for key in ("hidden", "convolution", "recurrent") if given.get(key)), None):
                raise ValueError(f"{conflict}={given[conflict]} configures the default network; drop it or network=")
            given |= {"hidden": None, "convolution": False}
        self._config = config = replace(get_default_config(single_env, self._encoder), **given)
        lock_attributes(config.exploration)
        if config.exploration.schedule() is not None and "epsilon" in given:
            raise ValueError(f"{type(config.exploration).__name__} has a rate of its own; drop epsilon")
        _validate_config(config, self._encoder)
        self._settings = dict(vars(config))
        if config.exploration.schedule() is not None:
            del self._settings["epsilon"]
        vars(self).update({key: value for key, value in vars(config).items() if key in self.own_settings})
        self.network, self.device = network, device

        self._policy = BatchExploration(config.exploration, 0)
        self._q = QFunction(self._encoder.components, self.n_actions, config, network, device)
        self._trainer = VectorTrainer(self._make_source(self.env), self._q, config)
        self.restart(seed)
        self._initial_snapshot = serialization.Snapshot(self._trainer.parts)
        self._q.check_network()

    def _make_source(self, env: VectorEnv | gym.Env) -> VectorSource:
        envs = env if isinstance(env, VectorEnv) else make_copies(env, self._config.num_envs)
        if envs.num_envs != self._config.num_envs:
            raise ValueError(f"num_envs is {self._config.num_envs}, but the vector env has {envs.num_envs} sub-envs")
        adapter = AutoresetAdapter(envs, self._encoder, self._config.use_action_mask)
        return VectorSource(get_single_env(env), adapter, is_shared=envs is env)

    def restart(self, seed: int | None = None) -> Self:
        """Forget everything, and be the agent that these settings and `seed` would make."""
        with self._thread_guard:
            self._trainer.restart(choose_seed(seed))
            self._predict_generator = np.random.default_rng([self.seed, 2**63])
        return self

    def set_env(self, env: VectorEnv | gym.Env) -> Self:
        """Continue in another env. The network stays, and the schedules and the budget start again.

        Args:
            env: One env, or a vector env of `num_envs` sub-envs, with the same spaces.

        Returns:
            The agent.

        Raises:
            ValueError: If the spaces or the number of sub-envs differ.
        """
        if mismatch := find_env_mismatch(describe_env(self._trainer.source.env), describe_env(get_single_env(env))):
            raise ValueError(f"this agent {mismatch}")
        with self._thread_guard:
            self._trainer.source, vars(self)["env"] = self._make_source(env), env
            self._trainer.restart_schedules()
        return self

    @classmethod
    def load(
        cls, path: str | PathLike[str], env: VectorEnv | gym.Env | str, *, transfer: bool = False, **keywords: Any
    ) -> Self:
        """Read a saved agent. Its learning continues in new episodes.

        Args:
            path: A file from `save`.
            env: As for the constructor. A vector env may have any number of sub-envs.
            transfer: Allow an env other than the one that the agent learned on, as `set_env` does.
            **keywords: `device=`, `network=` if the agent had one, or settings to change.

        Returns:
            The agent.

        Raises:
            AgentFileError: If the file is damaged, or does not fit `env` or `keywords`.
        """
        return super().load(path, gym.make(env) if isinstance(env, str) else env, transfer=transfer, **keywords)

    @classmethod
    def _resolve_env(cls, env: VectorEnv | gym.Env) -> tuple[gym.Env, dict[str, Any]]:
        return get_single_env(env), {"num_envs": env.num_envs} if isinstance(env, VectorEnv) else {}

    def _sample_chunk(self, last_step: int, last_episode: int) -> Samples:
        self._run_chunk(last_step, last_episode)
        return {name: [value] for name, value in self._trainer.update_statistics.items()}

    def predict(
        self,
        observation: Observation,
        state: np.ndarray | None = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = False,
        action_masks: ArrayLike | None = None,
    ) -> tuple[Any, np.ndarray | None]:
        """Choose actions, by Stable-Baselines3's protocol. It does not affect later learning.

        Args:
            observation: One observation or a batch.
            state: With `recurrent=True`, the state that the previous call returned; None at the first step.
            episode_start: For each observation, whether it is the first of an episode, which clears its state.
            deterministic: Choose the first best action; otherwise explore as in learning.
            action_masks: For each observation, which actions are allowed.

        Returns:
            The action or actions, and the next state, which is None unless `recurrent=True`.

        Raises:
            ValueError: If an argument does not fit the observation space or the batch.
            DivergenceError: If a value is not finite.
        """
        values, state, is_single = self._compute_values(observation, state, episode_start)
        masks = _get_masks(action_masks, values, is_single)
        if deterministic:
            actions = np.where(masks, values, -np.inf).argmax(axis=1)
        else:
            probabilities = self._policy.compute_probabilities(values, masks, self.epsilon)
            actions = sample_actions(probabilities, self._predict_generator)
        return (actions[0] if is_single else actions) + self._trainer.source.adapter.first_action, state

    def action_values(
        self, observation: Observation, state: np.ndarray | None = None, episode_start: ArrayLike | None = None
    ) -> np.ndarray:
        """Return the learned value of each action.

        Args:
            observation: One observation or a batch.
            state: As for `predict`.
            episode_start: As for `predict`.

        Returns:
            An array of shape `[action]`, or `[batch, action]`.

        Raises:
            ValueError: If the agent is recurrent and neither `state` nor `episode_start` is given.
        """
        if self._config.recurrent and state is None and episode_start is None:
            raise ValueError("with recurrent=True, values depend on the episode so far; pass state= or episode_start=")
        values, _, is_single = self._compute_values(observation, state, episode_start)
        return values[0] if is_single else values

    def action_probabilities(
        self,
        observation: Observation,
        state: np.ndarray | None = None,
        episode_start: ArrayLike | None = None,
        action_masks: ArrayLike | None = None,
    ) -> np.ndarray:
        """Return the probability of each action while learning.

        Args:
            observation: One observation or a batch.
            state: As for `predict`.
            episode_start: As for `predict`.
            action_masks: As for `predict`.

        Returns:
            An array of shape `[action]`, or `[batch, action]`.

        Raises:
            ValueError: As for `action_values`.
        """
        values = self.action_values(observation, state, episode_start)
        rows = np.atleast_2d(values)
        masks = _get_masks(action_masks, rows, values.ndim == 1)
        return self._policy.compute_probabilities(rows, masks, self.epsilon).reshape(values.shape)

    def _compute_values(
        self, observation: Observation, state: np.ndarray | None, episode_start: ArrayLike | None
    ) -> tuple[np.ndarray, np.ndarray | None, bool]:
        """Return `[batch, action]` values, the next state, and whether `observation` was a single observation."""
        components, is_single = self._encoder.encode(observation)
        count, recurrent = len(components[0]), self._config.recurrent
        states, starts = np.zeros((count, self._q.network.state_size), np.float32), np.zeros(count, bool)
        if recurrent and state is not None:
            if np.shape(state) != states.shape:
                raise ValueError(f"state must have shape {states.shape}, got {np.shape(state)}")
            states[:] = state
        if recurrent and episode_start is not None:
            if np.size(episode_start) not in (1, count):
                raise ValueError(f"episode_start must have {count} entries, got {np.size(episode_start)}")
            starts[:] = np.ravel(episode_start)
        values = np.empty((count, self.n_actions))
        with self._thread_guard:
            for first in range(0, count, PREDICT_BATCH_SIZE):
                rows = slice(first, first + PREDICT_BATCH_SIZE)
                inputs = [self._q.to_device(component[rows]) for component in components]
                try:
                    values[rows], next_state = self._q.compute_values(
                        inputs, self._q.to_device(states[rows]), starts[rows]
                    )
                except FloatingPointError:
                    raise self._create_divergence_error() from None
                states[rows] = next_state.numpy(force=True)
        return values, states if recurrent else None, is_single

    @property
    def torch_network(self) -> torch.nn.Module:
        """The module that is being trained, with the scalers of its inputs."""
        return self._q.network

    @property
    def settings(self) -> dict[str, Any]:
        """The settings in force, read-only. `device` is not among them, so a saved agent loads on any machine."""
        return ReadOnlySettings(self._settings)


def _get_masks(action_masks: ArrayLike | None, values: np.ndarray, is_single: bool) -> np.ndarray:
    if action_masks is None:
        return np.ones(values.shape, bool)
    return validate_batch_masks(action_masks, values.shape, is_single)


def _validate_settings(**settings: object) -> dict[str, Any]:
    """Validate each setting by itself, and drop those that are None."""
    validators: dict[str, Callable[[str, Any], object]] = {
        "num_envs": lambda name, value: validation.validate_int(name, value, 1, 1e6),
        "target": lambda name, value: validate_option(name, value, TARGETS),
        "trace_decay": lambda name, value: validation.validate_float(name, value, 0, 1),
        "rollout_steps": lambda name, value: validation.validate_int(name, value, 1, 1e6),
        "minibatch_count": lambda name, value: validation.validate_int(name, value, 1, 1e6),
        "epoch_count": lambda name, value: validation.validate_int(name, value, 1, 1000),
        "hidden": _validate_hidden,
        "convolution": validation.validate_bool,
        "recurrent": validation.validate_bool,
    }
    return {name: validators[name](name, value) for name, value in settings.items() if value is not None}


def _validate_hidden(name: str, value: object) -> tuple[int, ...]:
    items = validation.validate_list(name, [value] if np.isscalar(value) else value)
    widths = tuple(validation.validate_int(f"a width in {name}", width, low=1) for width in items)
    if not 1 <= sum(widths) <= MAX_HIDDEN_UNITS:
        raise ValueError(f"{name} must have from 1 to {MAX_HIDDEN_UNITS:,} units in total, got {sum(widths):,}")
    return widths


def _validate_config(config: VectorConfig, encoder: ObservationEncoder) -> None:
    """Validate the settings against each other."""
    if isinstance(config.learning_rate, PerVisit):
        raise ValueError("learning_rate=PerVisit counts the visits of a table's entries, and a network has none")
    if config.convolution and all(component.kind != "image" for component in encoder.components):
        raise ValueError(f"convolution=True needs an image in the observations, got {encoder.space}")
    sample_count = config.num_envs * (1 if config.recurrent else config.rollout_steps)
    if config.minibatch_count > sample_count:
        limit = "num_envs with recurrent=True" if config.recurrent else "num_envs * rollout_steps"
        raise ValueError(
            f"minibatch_count must be at most {limit}, which is {sample_count}, got {config.minibatch_count}"
        )
    step_bytes = 64 + sum(int(np.prod(component.shape)) * component.dtype.itemsize for component in encoder.components)
    if (size := config.num_envs * config.rollout_steps * step_bytes) > MAX_ROLLOUT_BYTES:
        raise ValueError(
            f"a rollout of num_envs={config.num_envs} and rollout_steps={config.rollout_steps} takes {size:,} bytes, "
            f"above the limit of {MAX_ROLLOUT_BYTES:,}"
        )
