"""Validate the arguments of `run`, and expand them into a config for each agent, env and choice of settings."""

import reprlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from windy_agents.algorithms import catalog
from windy_agents.base.base_agent import BaseAgent
from windy_agents.core.fingerprint import CodeDependencies, compute_digest, compute_fingerprint, get_name, is_installed
from windy_agents.experiments.env_factory import EnvConfig, EnvFactory, EvaluationConfig, build_env_factories
from windy_grid_gym import validation
from windy_grid_gym.envs.wrapper_inspection import get_time_limit
from windy_grid_gym.evaluation.sampling import evaluate_by_sampling

MAX_COUNT = 10_000_000  # of seeds, or of checkpoints
MAX_ROWS = 50_000_000
EPISODE_COST = 50  # the assumed steps in an episode
NETWORK_COST = 50  # tabular steps that take about as long as one step with a network
DEFAULT_EVALUATION_EPISODES = 20


@dataclass(frozen=True)
class Entrant:
    """An agent with its own name, settings, observation mode or number of steps in an experiment.

    Args:
        agent: A name from `windy-grid list`, "module:name", a Stable-Baselines3 algorithm, or any
            `agent(env, seed=..., **settings)` that returns an object with `learn(total_timesteps)` and `predict`.
        name: Its label in the results. By default the name of `agent`.
        settings: Keywords for the agent's constructor.
        observation: Its observation mode on a gridworld. By default the mode that suits the agent.
        steps: The length of its runs, instead of the experiment's.

    Raises:
        TypeError: `name` is not a string, or `settings` is not a mapping.
    """

    agent: Any
    name: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)
    observation: str | None = None
    steps: int | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and isinstance(self.settings, Mapping)):
            raise TypeError(
                f"name must be a str and settings a dict, got name={self.name!r}, settings={self.settings!r}"
            )


@dataclass(frozen=True)
class RunConfig:
    """One agent with one choice of settings on one env: everything about a run except its seed."""

    env: EnvConfig
    evaluations: list[EvaluationConfig]
    evaluation_episodes: int | None
    agent: Any
    settings: dict[str, Any]
    checkpoints: tuple[int, ...]
    by_episodes: bool
    is_builtin: bool  # the agent is a windy_agents Agent
    is_compiled: bool
    is_reusable: bool  # `restart` is known to reset all of the agent's state
    cost: int  # the approximate duration of one run, in tabular steps
    record: dict[str, Any]  # its entry in experiment.json
    digest: str  # of `record`
    dependencies: CodeDependencies


@dataclass(frozen=True)
class ExperimentConfig:
    run_configs: list[RunConfig]
    seeds: list[int]

    @cached_property
    def record(self) -> dict[str, Any]:
        """Everything that determines the results, in JSON-serializable form."""
        return {"seeds": self.seeds, "cells": [config.record for config in self.run_configs]}


class _SharedOptions(NamedTuple):
    steps: int | None
    episodes: int | None
    checkpoints: int | list[int]
    grade_on: Any
    evaluation_episodes: int | None


def build_experiment_config(
    agents: Any,
    envs: Any,
    settings: Mapping[str, Any] | None = None,
    *,
    seeds: int | Iterable[int] = 10,
    steps: int | None = None,
    episodes: int | None = None,
    checkpoints: int | Iterable[int] = 20,
    env_kwargs: Mapping[str, Any] | None = None,
    env_sweep: Mapping[str, Any] | None = None,
    grade_on: Any = None,
    evaluation_episodes: int | None = None,
) -> ExperimentConfig:
    """Validate an experiment before any of it runs. `run` describes the arguments."""
    if steps is not None and episodes is not None:
        raise ValueError(f"pass steps or episodes, not both; got steps={steps!r} and episodes={episodes!r}")
    for name, numbers in [("seeds", seeds), ("checkpoints", checkpoints)]:
        if isinstance(numbers, range) and numbers[MAX_COUNT:]:
            raise ValueError(f"{name} must have at most {MAX_COUNT:,} entries, got {numbers}")
    if isinstance(seeds, Iterable):
        seeds = [validation.validate_int("a seed", seed, 0, 2**32 - 1) for seed in seeds]
    else:
        seeds = list(range(validation.validate_int("seeds", seeds, 1, MAX_COUNT)))
    if isinstance(checkpoints, Iterable):
        checkpoints = [validation.validate_int("a checkpoint", checkpoint, 1, 1e15) for checkpoint in checkpoints]
    if evaluation_episodes is not None:
        evaluation_episodes = validation.validate_int("evaluation_episodes", evaluation_episodes, 0, MAX_COUNT)
        if evaluation_episodes == 1:
            raise ValueError("evaluation_episodes must be at least 2, for a standard error, or 0 for none; got 1")
    for name, mapping in [("settings", settings), ("env_kwargs", env_kwargs), ("env_sweep", env_sweep)]:
        if not isinstance(mapping, Mapping | None):
            raise TypeError(f"{name} must be a dict, got {type(mapping).__name__}")
    setting_grid, env_grid = (
        {key: _to_list(values) for key, values in (grid or {}).items()} for grid in (settings, env_sweep)
    )
    entrants = [agent if isinstance(agent, Entrant) else Entrant(agent) for agent in _to_list(agents)]
    envs = [envs] if isinstance(envs, np.ndarray) and envs.ndim == 2 else _to_list(envs)  # a 2-D array is one map
    factories = build_env_factories(envs, env_kwargs or {}, env_grid)
    options = _SharedOptions(steps, episodes, checkpoints, grade_on, evaluation_episodes)
    configs = [
        _build_run_config(factory, entrant, dict(zip(setting_grid, values, strict=True)), options)
        for factory, entrant, *values in product(factories, entrants, *setting_grid.values())
    ]
    if not configs:
        raise ValueError("agents, envs and each list in settings must have at least one entry, got an empty list")
    if not seeds or len(set(seeds)) < len(seeds):
        raise ValueError(f"seeds must be one or more distinct integers, got {reprlib.repr(seeds)}")
    for label, count in Counter(describe_run_config(config.record) for config in configs).items():
        if count > 1:
            raise ValueError(f"{label} is listed twice; remove one, or in Python name each with an Entrant")
    row_count = len(seeds) * sum(len(config.checkpoints) * len(config.evaluations) for config in configs)
    if row_count > MAX_ROWS:
        raise ValueError(f"runs x checkpoints is {row_count:,} rows, above the limit of {MAX_ROWS:,}; reduce either")
    return ExperimentConfig(configs, seeds)


def describe_run_config(record: dict[str, Any]) -> str:
    """Return a description that is unique within an experiment."""
    return f"{record['agent']} on {record['env']}" + (f" with {record['swept']}" if record["swept"] else "")


def _build_run_config(
    factory: EnvFactory, entrant: Entrant, swept: dict[str, Any], options: _SharedOptions
) -> RunConfig:
    agent = entrant.agent
    by_episodes = options.episodes is not None
    if by_episodes and entrant.steps is not None:
        raise ValueError(f"pass an Entrant's steps={entrant.steps} or episodes={options.episodes}, not both")
    env_config = factory.configure_env(agent, entrant.observation)
    probe_env = env_config.make()
    evaluations = factory.configure_evaluations(options.grade_on, agent, probe_env)
    evaluation_episodes = options.evaluation_episodes
    if evaluation_episodes is None and any(evaluation.record["not_exact_reason"] for evaluation in evaluations):
        evaluation_episodes = DEFAULT_EVALUATION_EPISODES
    for evaluation in evaluations:
        if evaluation_episodes and evaluation.record["not_exact_reason"]:
            _check_episodes_end((evaluation.make_env or env_config.make)(), factory.label)

    constructor, settings = catalog.resolve_agent(agent, probe_env, entrant.settings)
    settings |= catalog.resolve_agent(constructor, probe_env, swept)[1]
    unit, length = ("episodes", options.episodes) if by_episodes else ("steps", entrant.steps or options.steps)
    length = None if length is None else validation.validate_int(unit, length, 1, 1e15)
    probe = None
    if isinstance(constructor, type) and not issubclass(constructor, BaseAgent):
        budget = validation.validate_int("budget", settings.pop("budget", catalog.EXTERNAL_AGENT_BUDGET), 1, 1e15)
        catalog.make_agent_factory(constructor, probe_env, 0, settings)
    else:
        has_budget = "budget" in map(str.lower, [*entrant.settings, *swept])
        if isinstance(constructor, type) and length and not by_episodes and not has_budget:
            settings["budget"] = length  # so that schedules span the run
        probe = catalog.make_agent(constructor, probe_env, 0, **settings)
        budget = probe.budget if isinstance(probe, BaseAgent) else catalog.EXTERNAL_AGENT_BUDGET
    length = length or budget
    checkpoints = _compute_checkpoints(options.checkpoints, length, geometric=not by_episodes and options.steps is None)

    builtin = probe if isinstance(probe, BaseAgent) else None
    recorded_settings = settings
    if builtin:
        recorded_settings = builtin.settings | {"compiled": builtin.compiled}
        if settings.keys() - recorded_settings.keys():  # such as a network
            recorded_settings = settings | recorded_settings
    dependencies = CodeDependencies()
    record = {
        "env": factory.label,
        "base_env": factory.base_label,
        "env_swept": {f"env.{key}": value for key, value in factory.swept.items()},
        "agent": entrant.name or (agent if isinstance(agent, str) else get_name(agent)),
        "swept": swept,
        "code": constructor,
        "settings": recorded_settings,
        "observation": _describe_observation(builtin.env if builtin else probe_env, env_config),
        "network_init": getattr(builtin, "network_init", None),
        **env_config.record,
        "evaluations": [evaluation.record for evaluation in evaluations],
        "evaluation_episodes": evaluation_episodes,
        "unit": unit,
        "checkpoints": checkpoints,
    }
    record = compute_fingerprint(record, dependencies)
    return RunConfig(
        env=env_config,
        evaluations=evaluations,
        evaluation_episodes=evaluation_episodes,
        agent=constructor,
        settings=settings,
        checkpoints=tuple(checkpoints),
        by_episodes=by_episodes,
        is_builtin=bool(builtin),
        is_compiled=bool(builtin and builtin.compiled),
        is_reusable=catalog.is_agent_class(constructor) and is_installed(constructor),
        cost=length * (EPISODE_COST if by_episodes else 1) * (NETWORK_COST if builtin and builtin.uses_network else 1),
        record=record,
        digest=compute_digest(record),
        dependencies=dependencies,
    )


def _check_episodes_end(env: gym.Env, label: str) -> None:
    """Raise before any training if an episode of random actions does not end."""
    if get_time_limit(env) is not None:
        return
    env.action_space.seed(0)
    try:
        evaluate_by_sampling(env, lambda observation: env.action_space.sample(), episodes=1)
    except ValueError as error:
        raise ValueError(f"cannot evaluate on {label}: {error}. With evaluation_episodes=0, run only trains") from None


def _describe_observation(env: gym.Env, env_config: EnvConfig) -> str:
    """Describe the observation mode, if the env has one, and the space that the agent receives."""
    space = env.observation_space
    mode = env_config.record["env_kwargs"].get("observation")
    description = f"Box{space.shape}" if isinstance(space, gym.spaces.Box) else str(space)
    return f"{mode}, {description}" if mode else description


def _compute_checkpoints(checkpoints: int | list[int], length: int, geometric: bool) -> list[int]:
    """Return the steps or episodes of the checkpoints, which end at `length`.

    `geometric` suits default budgets, which differ a hundredfold and are mostly spent after convergence.
    """
    if isinstance(checkpoints, list):
        return sorted({checkpoint for checkpoint in checkpoints if checkpoint < length} | {length})
    count = min(validation.validate_int("checkpoints", checkpoints, 1, 1e6), length)
    if geometric and count > 1:
        return sorted({round(step) for step in np.geomspace(min(500, length / count), length, count)})
    return [length * (index + 1) // count for index in range(count)]


def _to_list(value: Any) -> list[Any]:
    is_sequence = isinstance(value, Sequence | np.ndarray) and not isinstance(value, str)
    return validation.validate_list("a list", value) if is_sequence else [value]
