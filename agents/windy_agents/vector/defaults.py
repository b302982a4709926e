"""The settings of `VectorDeepSarsa`, and their defaults for each kind of observation."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import gymnasium as gym

from windy_agents.core.exploration import EpsilonGreedy, Exploration, Persistent
from windy_agents.core.schedules import Exponential, Linear, Schedule
from windy_agents.vector.observations import ObservationEncoder
from windy_grid_gym.envs.grid_env import GridEnv

type Target = Literal["sarsa", "expected", "max"]
TARGETS = ("sarsa", "expected", "max")


@dataclass(frozen=True, kw_only=True)
class VectorConfig:
    """`VectorDeepSarsa` describes the fields. `hidden` is None with a user's network."""

    budget: int
    learning_rate: Schedule
    epsilon: Schedule
    gamma: float
    trace_decay: float
    num_envs: int
    rollout_steps: int
    minibatch_count: int
    epoch_count: int
    hidden: tuple[int, ...] | None
    exploration: Exploration = field(default_factory=EpsilonGreedy)
    initial_q: float = 0.0
    target: Target = "expected"
    convolution: bool = False
    recurrent: bool = False
    use_action_mask: bool = False


DEFAULTS: Mapping[str, VectorConfig] = frozendict(
    vector=VectorConfig(
        budget=1_000_000,
        learning_rate=Linear(1e-3, 0.0),
        epsilon=Exponential(0.3, 0.02),
        exploration=Persistent(longest=5),
        gamma=0.995,
        trace_decay=0.7,
        num_envs=32,
        rollout_steps=32,
        minibatch_count=8,
        epoch_count=2,
        hidden=(128, 128),
    ),
    image=VectorConfig(
        budget=5_000_000,
        learning_rate=Linear(2e-3, 0.0),
        epsilon=Linear(1.0, 0.03, share=0.1),
        gamma=0.99,
        trace_decay=0.8,
        num_envs=128,
        rollout_steps=32,
        minibatch_count=32,
        epoch_count=1,
        hidden=(128,),
        convolution=True,
    ),
    # A view is centered on the agent, so sharing weights between its cells gains less than it costs in time.
    view=VectorConfig(
        budget=10_000_000,
        learning_rate=Linear(2e-3, 0.0),
        epsilon=Linear(1.0, 0.02, share=0.2),
        gamma=0.97,
        trace_decay=0.7,
        num_envs=256,
        rollout_steps=16,
        minibatch_count=8,
        epoch_count=2,
        hidden=(128, 64),
    ),
)


def get_default_config(env: gym.Env, encoder: ObservationEncoder) -> VectorConfig:
    """Look up the defaults. They depend on the env alone, so no setting changes another."""
    has_image = any(component.kind == "image" for component in encoder.components)
    if not isinstance(grid := env.unwrapped, GridEnv):
        return DEFAULTS["image" if has_image else "vector"]
    config = DEFAULTS["view" if has_image else "vector"]
    return replace(config, gamma=min(config.gamma, grid.world.discount))
