"""Semi-gradient SARSA on tile-coded features, sections 10.1 and 12.7."""

from typing import Unpack

import gymnasium as gym
import numpy as np

from windy_agents.algorithms.learner_settings import AgentWithLearnerSettings, LearnerSetting
from windy_agents.algorithms.n_step_sarsa import MAX_N
from windy_agents.algorithms.sarsa import SarsaRule
from windy_agents.algorithms.sarsa_lambda import TRACE_TYPES, TraceType, wrap_multistep_rule
from windy_agents.base.arguments import validate_action_space
from windy_agents.core.protocols import ActionValues, Learner
from windy_agents.core.settings import Settings, validate_option
from windy_agents.core.unused_settings import reject_settings
from windy_agents.defaults import tabular_defaults
from windy_agents.values.encoding import FloatEncoding
from windy_agents.values.tile_coding import TileCoding
from windy_grid_gym.validation import validate_float, validate_int

DEFAULT_TILES = 8


class LinearSarsa(AgentWithLearnerSettings):
    """w <- w + alpha [R + gamma q(S', A', w) - q(S, A, w)] x(S, A), where x is 1 for the tiles that contain S.

    Args:
        env: An env with an observation space of fixed size and Discrete actions.
        tilings: The number of offset grids over the observation space. `learning_rate` is divided among them.
        tiles: The number of tiles along each dimension. A discrete dimension gets enough to distinguish its values.
        trace_decay: The book's lambda. The default depends on the observation space, and is 0 with `n`.
        traces: "replacing" or "accumulating", as for `SarsaLambda`.
        n: The number of rewards in a return. Above 1 there are no traces.
        **settings: The settings of `Agent`.

    Raises:
        ValueError: If a setting is out of range or would have no effect.
    """

    n = LearnerSetting[int]()
    trace_decay = LearnerSetting[float]()
    traces = LearnerSetting[str]()

    def __init__(
        self,
        env: gym.Env,
        *,
        tilings: int = 8,
        tiles: int = DEFAULT_TILES,
        trace_decay: float | None = None,
        traces: TraceType = "replacing",
        n: int = 1,
        **settings: Unpack[Settings],
    ) -> None:
        validate_action_space(env, type(self).__name__)
        self.tilings = validate_int("tilings", tilings, 1, 64)
        self.tiles = validate_int("tiles", tiles, 1, 1e6)
        self.n = validate_int("n", n, 1, MAX_N)
        self.traces = validate_option("traces", traces, TRACE_TYPES)
        default_decay = tabular_defaults.get_linear_trace_decay(env) if self.n == 1 else 0.0
        self.trace_decay = validate_float("trace_decay", default_decay if trace_decay is None else trace_decay, 0, 1)
        if self.n > 1 and traces != "replacing":
            reject_settings(f"with n={n}, because n-step returns use no traces", traces=traces)
        if isinstance(env.observation_space, gym.spaces.Discrete) and self.tiles != DEFAULT_TILES:
            reject_settings("on a Discrete observation space, where each observation has its own tile", tiles=tiles)
        self._record_arguments(LinearSarsa.__init__, n=n, trace_decay=trace_decay, traces=traces)
        super().__init__(env, **settings)

    def make_encoding(self) -> FloatEncoding:
        return FloatEncoding(self.env.observation_space, type(self).__name__)

    def get_default_settings(self, overrides: Settings) -> Settings:
        return tabular_defaults.get_linear_defaults(self.env)

    def make_values(self) -> TileCoding:
        encoding = self.encoding
        if encoding.sizes is None:
            low, high = encoding.low, encoding.high + encoding.categorical_mask
            is_discrete = encoding.categorical_mask
        else:
            low, high = np.zeros(len(encoding.sizes)), np.array(encoding.sizes, float)
            is_discrete = np.ones(len(low), bool)
        value_counts = (np.where(is_discrete, high, 0) - np.where(is_discrete, low, 0)).astype(int)
        if len(low) == 1 and is_discrete[0]:
            tile_counts = value_counts
        else:  # discrete elements are coordinates, so neighbouring values may share tiles
            tile_counts = np.maximum(self.tiles, np.ceil(2 * value_counts / self.tilings).astype(int))
        return TileCoding(low, high, tile_counts, self.tilings, self.n_actions, self.initial_q)

    def make_learner(self, q: ActionValues) -> Learner:
        return wrap_multistep_rule(SarsaRule(q), self.gamma, self.n, self.trace_decay, self.traces == "accumulating")
