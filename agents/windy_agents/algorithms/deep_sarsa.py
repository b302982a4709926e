"""Semi-gradient SARSA with a neural network, section 10.1."""

import math
from collections.abc import Callable, Sequence
from typing import Literal, Self, Unpack

import gymnasium as gym
import numpy as np
lazy import torch

from windy_agents.algorithms.expected_sarsa import ExpectedSarsaRule
from windy_agents.algorithms.learner_settings import AgentWithLearnerSettings, LearnerSetting
from windy_agents.algorithms.n_step_sarsa import MAX_N
from windy_agents.algorithms.replay import Replay
from windy_agents.algorithms.sarsa import SarsaRule
from windy_agents.algorithms.sarsa_lambda import wrap_multistep_rule
from windy_agents.base.arguments import validate_action_space
from windy_agents.compiled.batch import DenseBatchNetwork
from windy_agents.compiled.network import FastNetwork
from windy_agents.compiled.simd import SIMD_WIDTH
from windy_agents.core.protocols import ActionValues, Learner
from windy_agents.core.schedules import get_decay_parameters, validate_learning_rate
from windy_agents.core.settings import Settings, validate_option
from windy_agents.core.unused_settings import reject_settings
from windy_agents.defaults.env_properties import get_env_properties
from windy_agents.defaults.network_defaults import get_network_defaults
from windy_agents.jit import compiler
from windy_agents.values import scaling
from windy_agents.values.clipping import PUBLISHED_THRESHOLD
from windy_agents.values.encoding import NetworkEncoding, is_categorical
from windy_agents.values.gradient import GradientActionValues
from windy_agents.values.network import Network, NetworkConfig
from windy_agents.values.optimizers import OPTIMIZERS
from windy_agents.values.spaces import has_fixed_size, is_image, list_components
from windy_grid_gym.envs.wrapper_inspection import get_loaded_classes
from windy_grid_gym.extras import require_extra
from windy_grid_gym.validation import lowercase_keys, validate_bool, validate_float, validate_int, validate_list
lazy from windy_agents.values.cuda_network import CudaNetwork
lazy from windy_agents.values.torch_export import export_network
lazy from windy_agents.values.torch_modules import uses_cuda
lazy from windy_agents.values.torch_network import TorchNetwork

# Reading a signature evaluates its annotations, but not these aliases, so torch stays unloaded.
type TorchModule = torch.nn.Module | Callable[[], torch.nn.Module]
type TorchDevice = torch.device | str

MIN_INTENTIONAL_RATE = 0.01  # a lower initial rate is almost always meant for Adam
MAX_WEIGHTS = 70_000_000
MAX_STORED_ELEMENTS = 500_000_000  # of states, at 4 bytes each


class DeepSarsa(AgentWithLearnerSettings):
    """w <- w + alpha [R + gamma q(S', A', w) - q(S, A, w)] z, where z is a trace of the gradient of q(S, A, w).

    There is one update for each step, and no replay by default. Omitted settings are derived from the env.

    Args:
        env: An env with an observation space of fixed size and Discrete actions.
        hidden: The widths of the ReLU layers.
        layer_norm: Whether to normalize each layer before its ReLU.
        direct: The factor of a skip connection from the inputs to the last layer; 0 disables it.
        shared: The factor of an extra output that is added to every action's value; 0 disables it.
        active_share: The approximate fraction of first-layer units that an observation activates initially.
        normalize: Whether to scale a Box by running statistics. "bounds" scales it by its bounds.
        value_scale: The factor from the network's outputs to action values. "auto" adapts it to the targets.
        optimizer: With "intentional" or "normalized", a step removes the fraction `learning_rate` of the error.
            The default is "intentional", or "adam" with `network`.
        td_error_clip: Clip TD errors at this multiple of their running root mean square; 0 disables clipping.
        expected: Whether to use Expected SARSA's target.
        trace_decay: The book's lambda, for accumulating traces.
        n: The number of rewards in a return. Above 1 there are no traces.
        replay: The number of stored transitions that join each new one in an update.
        memory: The capacity of the replay buffer, in transitions.
        patience: Truncate an episode at this multiple of the mean length of terminated episodes; 0 disables it.
        network: A `torch.nn.Module` from a batch of observations to action values, in place of the built-in network.
            Or a function without arguments that builds one, which is called under the agent's seed. Discrete
            observations reach it one-hot, and images channels first, from 0 to 1 unless `normalize` is False.
        device: The torch device of `network`.
        **settings: The settings of `Agent`.

    Raises:
        ValueError: If a setting is out of range, conflicts with another, or would have no effect.
        TypeError: If the env's spaces or `network` are not supported.
    """

    encoding: NetworkEncoding
    uses_network = True
    max_learning_rate = 1e9
    unsaved_settings = ("network", "device")
    expected = LearnerSetting[bool]()
    trace_decay = LearnerSetting[float]()
    n = LearnerSetting[int]()
    replay = LearnerSetting[int]()
    memory = LearnerSetting[int | None]()

    def __init__(
        self,
        env: gym.Env,
        *,
        hidden: int | Sequence[int] | None = None,
        layer_norm: bool | None = None,
        direct: float | None = None,
        shared: float | None = None,
        active_share: float | None = None,
        normalize: bool | Literal["bounds"] | None = None,
        value_scale: float | Literal["auto"] | None = None,
        optimizer: Literal["intentional", "adam", "normalized"] | None = None,
        td_error_clip: float | None = None,
        expected: bool | None = None,
        trace_decay: float | None = None,
        n: int | None = None,
        replay: int | None = None,
        memory: int | None = None,
        patience: float | None = None,
        network: TorchModule | None = None,
        device: TorchDevice | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        validate_action_space(env, type(self).__name__)
        if network is None:
            reject_settings("without network=; the built-in network runs on the CPU", device=device)
        elif not callable(network):
            raise TypeError(
                f"network must be a torch.nn.Module or a function that builds one, got {type(network).__name__}"
            )
        self.network, self._network_argument, self._device = network, network, device
        self.n = validate_int("n", _apply_default(n, 1), 1, MAX_N)
        self.replay = validate_int("replay", _apply_default(replay, 0), 0, 100_000)
        if optimizer is None and network is None:
            _reject_adam_rate(lowercase_keys("the settings", settings).get("learning_rate"))
        self.optimizer = validate_option(
            "optimizer", _apply_default(optimizer, "intentional" if network is None else "adam"), OPTIMIZERS
        )
        default_clip = PUBLISHED_THRESHOLD if self.optimizer == "intentional" else 0
        self.td_error_clip = validate_float("td_error_clip", _apply_default(td_error_clip, default_clip), 0, 1e9)
        self._network_defaults = defaults = get_network_defaults(env, self.optimizer, self.replay > 0)
        self._set_architecture(hidden, layer_norm, direct, shared, active_share)
        self._set_scaling(env.observation_space, normalize, value_scale)
        self.expected = validate_bool("expected", _apply_default(expected, defaults.expected))
        self.trace_decay = validate_float(
            "trace_decay", _apply_default(trace_decay, defaults.trace_decay if self.n == 1 else 0), 0, 1
        )
        self.memory = validate_int("memory", _apply_default(memory, 50_000), 1) if self.replay else None
        if not self.replay:
            reject_settings("without replay=", memory=memory)
        self.patience = validate_float("patience", _apply_default(patience, defaults.patience), 0, 1e9)
        if 0 < self.patience < 1.5:
            raise ValueError(
                f"patience must be 0 or at least 1.5, since less keeps shortening episodes, got {patience}"
            )
        if self.replay and (self.trace_decay or self.n > 1 or not self.expected):
            raise ValueError(
                "replay requires trace_decay=0, n=1 and expected=True, "
                f"got trace_decay={self.trace_decay}, n={self.n} and expected={self.expected}"
            )
        self._record_arguments(
            DeepSarsa.__init__, expected=expected, trace_decay=trace_decay, n=n, replay=replay, memory=memory
        )
        super().__init__(env, **settings)

    def _set_architecture(
        self, hidden: object, layer_norm: object, direct: object, shared: object, active_share: object
    ) -> None:
        self.hidden: tuple[int, ...] | None = None
        self.layer_norm: bool | None = None
        self.direct: float | None = None
        self.shared: float | None = None
        self.active_share: float | None = None
        if self.network is not None:
            reason = "with network=, which replaces the built-in network"
            reject_settings(reason, hidden=hidden, layer_norm=layer_norm, direct=direct, shared=shared)
            reject_settings(reason, active_share=active_share)
            return
        defaults = self._network_defaults
        self.hidden = _validate_hidden(_apply_default(hidden, defaults.hidden))
        self.active_share = validate_float("active_share", _apply_default(active_share, 0.5), 0.001, 1)
        default_layer_norm = bool(defaults.layer_norm and self.hidden and self.active_share == 0.5)
        self.layer_norm = validate_bool("layer_norm", _apply_default(layer_norm, default_layer_norm))
        self.direct = validate_float("direct", _apply_default(direct, defaults.direct if self.hidden else 0), 0, 1e6)
        self.shared = validate_float("shared", _apply_default(shared, defaults.shared), 0, 1e6)
        if not self.hidden:
            reject_settings("without hidden layers", layer_norm=self.layer_norm or None, direct=self.direct or None)
        if self.active_share != 0.5 and (self.layer_norm or not self.hidden):
            reject_settings("with layer_norm=True or without hidden layers", active_share=active_share)

    def _set_scaling(self, space: gym.Space, normalize: object, value_scale: object) -> None:
        if self.network is None:
            can_normalize, reason = not is_categorical(space), "on one-hot observations"
        else:
            can_normalize = has_fixed_size(space) and any(is_image(part.space) for part in list_components(space))
            reason = "with network=, where only normalize=True on uint8 images applies"
        self.normalize = (
            "bounds" if normalize == "bounds" else validate_bool("normalize", _apply_default(normalize, can_normalize))
        )
        if (self.normalize and not can_normalize) or (self.normalize == "bounds" and self.network is not None):
            reject_settings(reason, normalize=normalize)
        scale = _apply_default(value_scale, "auto" if self.network is None else 1)
        self.value_scale = "auto" if scale == "auto" else validate_float("value_scale", scale, 1e-15, 1e15)
        if self.value_scale == "auto" and self.network is not None:
            reject_settings("with network=; pass a number", value_scale=value_scale)

    @property
    def network_init(self) -> Literal["module", "function"] | None:
        """How `network=` was passed. With "module", every seed starts from the same weights."""
        if self._network_argument is None:
            return None
        return "module" if isinstance(self._network_argument, get_loaded_classes("torch.nn", "Module")) else "function"

    def restart(self, seed: int | None = None) -> Self:
        super().restart(seed)
        if self.network_init == "function" and isinstance(self._q, TorchNetwork):
            vars(self)["network"] = self._q.module  # users may not assign it
        return self

    def to_torch(self) -> torch.nn.Sequential:
        """Export the built-in network.

        Returns:
            A copy that maps float observations, with discrete ones one-hot, to action values.

        Raises:
            ValueError: If the agent was built with `network=`.
        """
        if not isinstance(self.learner.q, Network):
            raise ValueError("to_torch() exports only the built-in network; with network=, use agent.network")
        require_extra("torch")
        return export_network(self.learner.q)

    def make_encoding(self) -> NetworkEncoding:
        return NetworkEncoding(self.env.observation_space, type(self).__name__)

    def get_default_settings(self, overrides: Settings) -> Settings:
        return self._network_defaults.build_settings(get_env_properties(self.env), self.network is not None)

    def get_timeout_factor(self) -> float:
        return self.patience

    def make_values(self) -> GradientActionValues:
        scale = self.value_scale if isinstance(self.value_scale, float) else None
        max_abs_return = get_env_properties(self.env).max_abs_return
        config = NetworkConfig(
            hidden=self.hidden or (),
            layer_norm=bool(self.layer_norm),
            direct=self.direct or 0.0,
            shared=self.shared or 0.0,
            active_share=self.active_share or 0.5,
            initial_q=self.initial_q,
            value_scale=scale,
            max_target=100 * max(max_abs_return, 10 * (scale or 0), abs(self.initial_q)),
            td_error_clip=self.td_error_clip,
        )
        encoding, optimizer_class = self.encoding, OPTIMIZERS[self.optimizer]
        if (network := self._network_argument) is not None:
            require_extra("torch")
            torch_class = CudaNetwork if uses_cuda(network, self._device) else TorchNetwork
            return torch_class(
                network, encoding, self.n_actions, optimizer_class, config, bool(self.normalize), self._device
            )
        shapes = config.compute_shapes(encoding.size, self.n_actions)
        if sum(rows * (columns + SIMD_WIDTH) for rows, columns in shapes) > MAX_WEIGHTS:
            raise ValueError(
                f"hidden={self.hidden} on {encoding.size} inputs exceeds the limit of {MAX_WEIGHTS:,} weights"
            )
        has_dense_inputs = encoding.sizes is None and len(encoding.shape) == 1  # images are mostly zeros
        fast_class = DenseBatchNetwork if self.replay and has_dense_inputs and not self.direct else FastNetwork
        network_class = Network if compiler.JIT_DISABLED else fast_class
        return network_class(encoding, self.n_actions, self._make_scaler(), optimizer_class, config)

    def make_learner(self, q: ActionValues) -> Learner:
        assert isinstance(q, GradientActionValues)
        expected, trace_decay, n = self.expected, self.trace_decay, self.n  # read all, whichever branch is taken
        replay, memory = self.replay, self.memory or 0
        if 2 * q.state_size * max(n, memory + replay) > MAX_STORED_ELEMENTS:
            raise ValueError(
                f"memory={memory}, replay={replay} and n={n} exceed the limit of {MAX_STORED_ELEMENTS:,} "
                f"stored elements, for states of size {q.state_size}"
            )
        if replay:
            return Replay(q, self.make_target_policy(), replay, memory, self.rng, self.make_mask_buffer(memory))
        rule = ExpectedSarsaRule(q, self.make_target_policy()) if expected else SarsaRule(q)
        return wrap_multistep_rule(rule, self.gamma, n, trace_decay, accumulating=True)

    def _make_scaler(self) -> scaling.InputScaler:
        space, size = self.env.observation_space, self.encoding.size
        if self.encoding.sizes is not None:
            return scaling.InputScaler(0)
        if self.normalize == "bounds":
            box = gym.spaces.flatten_space(space)
            assert isinstance(box, gym.spaces.Box)
            return scaling.BoundsScaler(box.low.astype(float), box.high.astype(float))
        if not self.normalize:
            return scaling.InputScaler(size)
        return scaling.MaxAbsScaler(size) if len(self.encoding.shape) > 1 else scaling.StandardScaler(size)


def _reject_adam_rate(learning_rate: object) -> None:
    if learning_rate is None:
        return
    initial_rate = get_decay_parameters(validate_learning_rate(learning_rate, math.inf), 1).start
    if initial_rate < MIN_INTENTIONAL_RATE:
        raise ValueError(
            f"learning_rate starts at {initial_rate:g}, but the default optimizer expects at least "
            f'{MIN_INTENTIONAL_RATE}. Pass optimizer="adam" if the rate is meant for Adam, '
            'or optimizer="intentional" to use it with the default optimizer anyway'
        )


def _apply_default(value: object, default: object) -> object:
    return default if value is None else value


def _validate_hidden(value: object) -> tuple[int, ...]:
    widths = validate_list("hidden", [value] if np.isscalar(value) else value)
    if len(widths) > 1000:
        raise ValueError(f"hidden must have at most 1,000 layers, got {len(widths):,}")
    return tuple(validate_int("each width in hidden", width, low=1) for width in widths)
