"""Agents by name: the algorithms, the classic presets, and the settings from the benchmark's search."""

import inspect
import json
import re
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym

from windy_agents.core.fingerprint import get_name, is_installed
from windy_agents.core.schedules import Exponential
from windy_grid_gym import IDS
from windy_grid_gym.envs.grid_env import GridEnv
from windy_grid_gym.envs.keywords import load_built_in_world
from windy_grid_gym.envs.wrapper_inspection import (
    get_loaded_classes,
    has_world_dynamics,
    is_passive_wrapper,
    list_layers,
)
from windy_grid_gym.extras import require_extra
from windy_grid_gym.validation import lowercase_keys, suggest_choice, validate_table

EXTERNAL_AGENT_BUDGET = 50_000  # steps for an agent that has no budget of its own


class AgentPreset(NamedTuple):
    entry_point: str  # "module:attribute"
    summary: str
    settings: Mapping[str, Any] = frozendict()
    observation: str | None = None  # the observation mode that the preset requires


DQN = "stable_baselines3:DQN"
AGENTS = frozendict({
    "sarsa": AgentPreset("windy_agents:Sarsa", "SARSA"),
    "expected-sarsa": AgentPreset("windy_agents:ExpectedSarsa", "Expected SARSA"),
    "q-learning": AgentPreset("windy_agents:QLearning", "Q-learning"),
    "n-step-sarsa": AgentPreset("windy_agents:NStepSarsa", "n-step SARSA"),
    "sarsa-lambda": AgentPreset("windy_agents:SarsaLambda", "SARSA(lambda)"),
    "double-q-learning": AgentPreset("windy_agents:DoubleQLearning", "Double Q-learning"),
    "monte-carlo": AgentPreset("windy_agents:MonteCarlo", "First-visit Monte Carlo control"),
    "dyna-q": AgentPreset("windy_agents:DynaQ", "Dyna-Q"),
    "linear-sarsa": AgentPreset("windy_agents:LinearSarsa", "SARSA(lambda) with tile coding"),
    "deep-sarsa": AgentPreset("windy_agents:DeepSarsa", "Deep SARSA"),
    "deep-sarsa-tuned": AgentPreset(
        "windy_agents:DeepSarsa", "Deep SARSA with replay, for few env steps", {"replay": 16}
    ),
    "vector-deep-sarsa": AgentPreset("windy_agents:VectorDeepSarsa", "Deep SARSA(lambda) in torch, on vector envs"),
    "dqn": AgentPreset(
        DQN,
        "Stable-Baselines3's DQN, tuned for each env of the benchmark",
        # For a world that the search did not cover
        {"learning_rate": 1e-3, "batch_size": 64, "target_update_interval": 250, "exploration_fraction": 0.3},
    ),
    "dqn-defaults": AgentPreset(DQN, "Stable-Baselines3's DQN with its default settings"),
    "example-6.5": AgentPreset(
        "windy_agents:Sarsa",
        "SARSA as in Sutton & Barto's Example 6.5",
        {"epsilon": 0.1, "learning_rate": 0.5, "gamma": 1.0, "initial_q": 0.0, "budget": 8000},
    ),
    "example-6.6": AgentPreset(
        "windy_agents:Sarsa",
        "SARSA as in Example 6.6, the cliff",
        {"epsilon": 0.1, "learning_rate": 0.5, "gamma": 1.0, "initial_q": 0.0, "budget": 13_300},
    ),
    "example-6.6-q-learning": AgentPreset(
        "windy_agents:QLearning",
        "Q-learning as in Example 6.6",
        {"epsilon": 0.1, "learning_rate": 0.5, "gamma": 1.0, "initial_q": 0.0, "budget": 10_300},
    ),
    "rlcode-sarsa": AgentPreset(
        "windy_agents:Sarsa",
        "SARSA as in rlcode's grid world",
        {"epsilon": 0.1, "learning_rate": 0.01, "gamma": 0.9, "initial_q": 0.0},
    ),
    "rlcode-deep-sarsa": AgentPreset(
        "windy_agents:DeepSarsa",
        "Deep SARSA as in rlcode's grid world",
        {
            "epsilon": Exponential(1.0, 0.01, 0.9999), "learning_rate": 0.001, "gamma": 0.99, "initial_q": 0.0,
            "hidden": (30, 30), "value_scale": 1.0, "normalize": False, "expected": False, "optimizer": "adam",
            "layer_norm": False, "direct": 0.0, "shared": 0.0, "trace_decay": 0.0,
        },
        observation="relative",
    ),
})  # fmt: skip


def get_agent_class(name: str) -> Any:
    """Return the class for a key of `AGENTS`, or for any "module:attribute"."""
    if name not in AGENTS and not re.fullmatch(r"\w[\w.]*:\w+", name):
        raise ValueError(f"unknown agent {name!r}; {suggest_choice(name, AGENTS)} (your own is named as module:Class)")
    module_name, _, attribute = (AGENTS[name].entry_point if name in AGENTS else name).partition(":")
    if module_name == "stable_baselines3":
        require_extra("torch")
    module = import_module(module_name.removesuffix(".py"))
    if not hasattr(module, attribute):
        raise ValueError(f"unknown agent {name!r}: {module.__file__ or module_name} has no {attribute}")
    return getattr(module, attribute)


def get_preset_settings(name: str, env: gym.Env) -> dict[str, Any]:
    """Return the settings of a preset. Tuned settings apply only to the exact env that they were tuned on."""
    if name not in AGENTS:
        return {}
    tuned = json.loads(Path(__file__).with_name("tuned.json").read_text(encoding="utf-8")).get(name, {})
    matches = (settings for env_id, settings in tuned.items() if _matches_env_id(env, env_id))
    return dict(AGENTS[name].settings) | next(matches, {})


def _matches_env_id(env: gym.Env, env_id: str) -> bool:
    base = env.unwrapped
    if isinstance(base, GridEnv):
        is_same_world = env_id in IDS and not base.layouts and base.world == load_built_in_world(env_id)
        return is_same_world and has_world_dynamics(env)
    return base.spec is not None and base.spec.id == env_id and all(map(is_passive_wrapper, list_layers(env)[:-1]))


def resolve_agent(agent: Any, env: gym.Env, settings: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return the constructor for `agent`, and `settings` merged with those of its preset.

    The names of settings are case-insensitive for this package's agents and for Stable-Baselines3's.
    """
    if not isinstance(env, gym.Env) and not hasattr(env, "num_envs"):
        raise TypeError(f"env must be a Gymnasium env, as from gym.make, got {type(env).__name__}")
    constructor = get_agent_class(agent) if isinstance(agent, str) else agent
    if not callable(constructor):
        raise TypeError(f"agent must be a name, a class or a function of (env, seed), got {type(agent).__name__}")
    if is_agent_class(constructor) or is_stable_baselines(constructor):
        settings = lowercase_keys("the settings", settings)
    if is_agent_class(constructor):
        declared_names = {name.lower(): name for name in constructor.own_settings}
        settings = {declared_names.get(key, key): value for key, value in settings.items()}
    if "seed" in settings:
        raise ValueError("the seed is not a setting; pass it as --seed or --first-seed, or to run as seeds=")
    preset = get_preset_settings(agent, env) if isinstance(agent, str) and isinstance(env, gym.Env) else {}
    return constructor, preset | dict(settings)


def make_agent_factory(constructor: Any, env: gym.Env, seed: int | None, settings: dict[str, Any]) -> Callable[[], Any]:
    """Return a function without arguments that builds the agent, after checking the constructor's signature."""
    arguments: tuple[Any, ...] = (env,)
    if is_stable_baselines(constructor):
        settings = {"device": "cpu"} | settings
        settings.pop("budget", None)  # it is passed to `learn`
        if isinstance(rate := settings.get("learning_rate"), dict):  # a linear schedule, such as {"start": 0.003}
            endpoints = validate_table("learning_rate", rate, ["start", "end"])
            settings["learning_rate"] = partial(_interpolate_rate, **endpoints)
        arguments = settings.pop("policy", "MlpPolicy"), env
    try:
        if not is_agent_class(constructor):  # those validate their own settings, and suggest the closest name
            inspect.signature(constructor).bind(*arguments, seed=seed, **settings)
    except TypeError as error:
        name = getattr(constructor, "__name__", "agent")
        raise TypeError(f"an agent is built as {name}(env, seed=..., **settings), but {error}") from None
    return partial(constructor, *arguments, seed=seed, **settings)


def _interpolate_rate(progress_remaining: float, start: float, end: float = 0.0) -> float:
    return end + (start - end) * progress_remaining


def make_agent(agent: Any, env: gym.Env, seed: int | None = None, **settings: Any) -> Any:
    """Build an agent.

    Args:
        agent: A preset's name, "module:Class", a Stable-Baselines3 algorithm, or any `agent(env, seed, **settings)`.
        env: The env to learn on.
        seed: The agent's seed.
        **settings: Keywords for the constructor. They take precedence over a preset's.

    Returns:
        The untrained agent.

    Raises:
        ValueError: If `agent` is an unknown name.
        TypeError: If the constructor does not accept these arguments, or its result lacks `learn` or `predict`.
    """
    constructor, settings = resolve_agent(agent, env, settings)
    instance = make_agent_factory(constructor, env, seed, settings)()
    for method in ("learn", "predict"):
        if not hasattr(instance, method):
            name = type(instance).__name__
            raise TypeError(f"agent must have learn(total_timesteps) and predict(), but {name} has no {method}")
    return instance


def is_agent_class(value: Any) -> bool:
    base_classes = get_loaded_classes("windy_agents.base.base_agent", "BaseAgent")
    return isinstance(value, type) and issubclass(value, base_classes)


def is_stable_baselines(value: Any) -> bool:
    base_classes = get_loaded_classes("stable_baselines3.common.base_class", "BaseAlgorithm")
    return isinstance(value, type) and issubclass(value, base_classes)


def get_default_observation(agent: Any, grid: GridEnv) -> str:
    """Return the observation mode. A network gets views to distinguish layouts, and relative ones for patrols."""
    if isinstance(agent, str) and agent in AGENTS and (preset_mode := AGENTS[agent].observation):
        return preset_mode
    constructor = get_agent_class(agent) if isinstance(agent, str) else agent
    if not (is_stable_baselines(constructor) or getattr(constructor, "uses_network", False)):
        return "index"
    return "view" if grid.layouts else "relative" if grid.world.patrols else "index"


def choose_observation(agent: Any, grid: GridEnv, requested: str | None) -> str:
    """Return the `requested` observation mode, or else the agent's default.

    On layouts a user's class has no default unless it is known to use a network: a cell index does not identify the
    layout, and a table cannot take a view.
    """
    if requested is not None:
        return requested
    mode = get_default_observation(agent, grid)
    constructor = get_agent_class(agent) if isinstance(agent, str) else agent
    if grid.layouts and mode == "index" and not (is_agent_class(constructor) and is_installed(constructor)):
        raise ValueError(
            f"on layouts, {get_name(constructor)} needs an explicit observation: give Entrant(..., observation=...), "
            'env_kwargs={"observation": ...} or --env observation=... with "view", which shows the map around the '
            'agent, or "index", which shows only its cell'
        )
    return mode
