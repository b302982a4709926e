"""`DeepSarsa`'s default settings, as a table. docs/deep-sarsa.md gives the reasons."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym

from windy_agents.core.exploration import Persistent
from windy_agents.core.schedules import Exponential, Linear, Schedule
from windy_agents.core.settings import Settings
from windy_agents.defaults.env_properties import EnvProperties, get_env_properties
from windy_agents.defaults.tabular_defaults import FINAL_EPSILON, MAX_APPROXIMATION_BUDGET
from windy_agents.values.encoding import is_categorical
from windy_grid_gym.envs.grid_env import GridEnv

MANY_LAYOUTS = 100


@dataclass(frozen=True)
class NetworkDefaults:
    """The fields that are not settings of `DeepSarsa` determine its budget and gamma, in `build_settings`."""

    hidden: tuple[int, ...]
    learning_rate: Schedule
    epsilon: Schedule
    layer_norm: bool = True
    direct: float = 0.0
    shared: float = 0.0
    trace_decay: float = 0.0
    expected: bool = True
    is_persistent: bool = False
    patience: float = 0.0
    min_budget: int = 300_000
    budget_factor: float = 1.0
    layout_exponent: float = 0.0  # the budget grows with this power of the number of layouts
    budget_divisor: int = 1
    horizon_per_diameter: float = 5.0
    horizon_range: tuple[float, float] = (0, 100)

    def build_settings(self, properties: EnvProperties, has_torch_module: bool) -> Settings:
        """Return the defaults for the settings that all agents have."""
        budget_factor = self.budget_factor * min(properties.layout_count**self.layout_exponent, 30)
        budget = round(max(self.min_budget, 500 * properties.pair_count) * budget_factor)
        # A longer horizon shrinks the gaps between action values, so it is used only where the rewards need it.
        low, high = self.horizon_range
        horizon = max(min(self.horizon_per_diameter * properties.diameter, high), low, properties.min_horizon)
        settings: Settings = {
            "learning_rate": self.learning_rate,
            "epsilon": self.epsilon,
            "gamma": min(properties.discount if properties.pair_count else 1.0, 1 - 1 / horizon),
            "initial_q": 0.0 if has_torch_module else properties.max_value or 0.0,
            "budget": min(budget, MAX_APPROXIMATION_BUDGET) // self.budget_divisor,
        }
        return settings | {"exploration": Persistent()} if self.is_persistent else settings


# A row applies if the env and the settings have all of its tags, which `_list_tags` defines. Later rows override.
DEFAULTS_BY_TAGS: frozendict[str, dict[str, Any]] = frozendict({
    # One-hot states share no features, so the direct path does most of the learning. Coordinates need hidden units.
    "one_hot": {"hidden": (32,), "direct": 150, "learning_rate": Exponential(0.9, 0.05), "epsilon": Linear(0.2, 0.0)},
    "one_hot hazards": {"epsilon": Linear(0.03, 0.01)},
    "one_hot stochastic": {"direct": 30, "learning_rate": Exponential(0.3, 0.003), "epsilon": Linear(0.3, 0.0)},
    "one_hot stochastic hazards": {"epsilon": Linear(0.2, FINAL_EPSILON)},
    "one_hot stochastic replay": {"direct": 150},
    "one_hot long_horizon": {"budget_factor": 4},
    "one_hot external": {
        "learning_rate": Exponential(0.9, 0.01), "epsilon": Linear(0.2, 0.02), "min_budget": 600_000,
        "horizon_range": (100, 100),
    },
    "one_hot coordinates": {"hidden": (128,), "direct": 5},
    "box external": {
        "hidden": (64, 64), "shared": 8, "learning_rate": Exponential(0.5, 0.003),
        "epsilon": Linear(0.5, 0.0, share=0.7), "trace_decay": 0.9, "is_persistent": True, "min_budget": 400_000,
        "horizon_range": (200, 200),
    },
    "box relative": {
        "hidden": (256,), "learning_rate": Exponential(0.5, 0.003), "epsilon": Linear(0.3, 0.1),
        "horizon_per_diameter": 1,
    },
    "box view": {
        "hidden": (64,), "direct": 5, "learning_rate": Linear(0.5, 0.001), "epsilon": Linear(0.2, 0.05),
        "layout_exponent": 0.5,
    },
    "box view many_layouts": {
        "hidden": (128, 64), "direct": 0.0, "shared": 3, "epsilon": Linear(0.15, 0.01), "patience": 1.75,
        "horizon_per_diameter": 0.5, "horizon_range": (10, 100),
    },
    # With a memory the agent can learn long detours, which need a longer horizon and a longer timeout.
    "box view many_layouts visit_counts": {
        "learning_rate": Linear(0.9, 0.001), "epsilon": Linear(0.3, 0.01), "patience": 3, "horizon_per_diameter": 1,
    },
    "box view many_layouts holes": {"patience": 0},  # short episodes would make the timeout too short for a long route
    # Batches reduce interference between states, so replay needs no wide layer.
    "replay": {"trace_decay": 0.0, "budget_divisor": 5},
    "replay one_hot coordinates": {"hidden": (64,)},
    "replay box external": {"epsilon": Linear(0.3, 0.0), "horizon_range": (100, 100)},
    "replay box relative": {"hidden": (64,)},
    "replay box view many_layouts": {"hidden": (64, 64)},
    # The other optimizers get a plain network, stabilized by decaying rates and high epsilon. No row changes gamma.
    "plain": {
        "hidden": (128,), "layer_norm": False, "direct": 0.0, "shared": 0.0, "trace_decay": 0.0, "expected": False,
        "is_persistent": False, "patience": 0.0, "epsilon": Linear(0.5, FINAL_EPSILON, share=0.9),
    },
    "plain box": {"hidden": (64, 64)},
    "plain safe": {"epsilon": Linear(0.5, 0.0, share=0.9)},
    "plain replay": {"expected": True},
    "normalized": {"learning_rate": Linear(0.3, 1e-3)},
    "adam": {"learning_rate": Linear(1.5e-3, 1e-6)},
    "adam box": {"learning_rate": Linear(3e-4, 1e-6)},
})  # fmt: skip


def get_network_defaults(env: gym.Env, optimizer: str, has_replay: bool) -> NetworkDefaults:
    tags = _list_tags(env, optimizer, has_replay)
    rows = (row for required_tags, row in DEFAULTS_BY_TAGS.items() if tags.issuperset(required_tags.split()))
    return NetworkDefaults(**{name: value for row in rows for name, value in row.items()})


def _list_tags(env: gym.Env, optimizer: str, has_replay: bool) -> set[str]:
    properties, space = get_env_properties(env), env.observation_space
    is_world, axis_count = properties.pair_count > 0, len(space.shape or ())
    conditions = {
        "one_hot": is_categorical(space),
        "box": not is_categorical(space),
        "coordinates": not isinstance(space, gym.spaces.Discrete),
        "external": not is_world,
        "relative": is_world and axis_count <= 1,
        "view": is_world and axis_count > 1,
        "visit_counts": isinstance(env.unwrapped, GridEnv) and env.unwrapped.view_visit_counts,
        "stochastic": is_world and properties.is_stochastic,
        "hazards": properties.has_hazards,
        "holes": properties.has_holes,
        "safe": properties.is_known_safe,
        "many_layouts": properties.layout_count >= MANY_LAYOUTS,
        "long_horizon": properties.min_horizon > min(NetworkDefaults.horizon_per_diameter * properties.diameter, 100),
        "replay": has_replay,
        "plain": optimizer != "intentional",
        optimizer: True,
    }
    return {tag for tag, is_true in conditions.items() if is_true}
