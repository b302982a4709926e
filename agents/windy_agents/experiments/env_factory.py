"""The envs of an experiment: how a worker makes each, and how the stored record describes it."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym

from windy_agents.algorithms.catalog import choose_observation
from windy_agents.core.fingerprint import get_name
from windy_agents.core.formatting import format_keywords, number_duplicates
from windy_agents.experiments.series import TRAINING_ENV_LABEL
from windy_agents.storage.env_description import check_env_compatible, describe_env
from windy_grid_gym.envs.factory import is_env_id, make_env
from windy_grid_gym.envs.grid_env import GridEnv
from windy_grid_gym.envs.keywords import is_map, load_built_in_world
from windy_grid_gym.envs.wrapper_inspection import copy_env, get_time_limit, is_passive_wrapper, list_layers
from windy_grid_gym.evaluation.task import Task, get_env_signature
from windy_grid_gym.worlds.built_in import IDS
from windy_grid_gym.worlds.world import World

type EnvConstructor = Callable[[], gym.Env]


class EnvConfig(NamedTuple):
    """A training or evaluation env, with the observation mode of one agent."""

    make: EnvConstructor
    record: dict[str, Any]
    make_arguments: dict[str, Any] | None  # "id" and "kwargs" for `make_env`, if they are JSON-serializable


class EvaluationConfig(NamedTuple):
    make_env: EnvConstructor | None  # None for the training env
    record: dict[str, Any]


class EnvFactory:
    """Makes one env of an experiment.

    An id, a file, a map or a World is made with the observation that suits each agent. An env is copied, and a
    function is called.
    """

    def __init__(self, source: Any, keywords: Mapping[str, Any], swept: Mapping[str, Any] = frozendict()) -> None:
        self.source, self.swept = source, dict(swept)
        self.keywords = keywords = _merge_swept_keywords(keywords, swept)
        self.uses_make_env = isinstance(source, str | PathLike | World) or is_map(source)
        if self.uses_make_env:
            self.make: EnvConstructor = partial(make_env, source, **keywords)
        elif isinstance(source, gym.Env) and not keywords:
            self.make = partial(copy_env, source)
        elif isinstance(source, gym.Env):
            raise ValueError(
                f"env_kwargs and env_sweep cannot set {', '.join(keywords)} on an env that is already made; "
                "pass its id, or a function"
            )
        else:
            self.make = partial(source, **keywords) if callable(source) else lambda: source
        self.env = self.make()
        if not isinstance(self.env, gym.Env):
            raise TypeError(
                "envs must be ids, world files, maps, Worlds, single Gymnasium envs or functions that make one, "
                f"got {type(self.env).__name__}"
            )
        grid = self.env.unwrapped
        self.world = grid.world if isinstance(grid, GridEnv) and not grid.layouts else None
        if callable(source) and any(get_env_signature(self.make()) != get_env_signature(self.env) for _ in range(3)):
            raise ValueError(f"{get_name(source)} must make the same env at each call; pass several envs as a list")
        self.base_label = self._choose_label()

    @property
    def label(self) -> str:
        return f"{self.base_label} {format_keywords(self.swept)}" if self.swept else self.base_label

    def configure_env(
        self, agent: Any, observation: str | None, view_radius: int | None = None, view_visit_counts: bool = False
    ) -> EnvConfig:
        """Configure the env for `agent`, with the mode `observation` or else the agent's default mode.

        The env's keywords override `view_radius` and `view_visit_counts`. A view by default has visit counts.
        """
        make, keywords, grid = self.make, self.keywords, self.env.unwrapped
        spec = self.env.spec if self.uses_make_env else None
        mode = grid.observation_mode if isinstance(grid, GridEnv) else None
        make_arguments = None
        if isinstance(grid, GridEnv) and spec and spec.id in IDS:
            keyword_mode = mode if "observation" in map(str.lower, keywords) else None
            mode = choose_observation(agent, grid, observation or keyword_mode)
            if "view_visit_counts" in map(str.lower, keywords):
                view_visit_counts = grid.view_visit_counts
            elif observation is None and keyword_mode is None:
                view_visit_counts = True
            options = {
                "observation": mode,
                "view_radius": (grid.view_radius or view_radius) if mode == "view" else None,
                "view_visit_counts": view_visit_counts and mode == "view",
                "max_episode_steps": get_time_limit(self.env) or -1,
            }
            # Workers get the built world: threads then share its tables, and other machines need no file.
            make = partial(make_env, grid.world, layouts=grid.layouts, **options)
            world_keywords = (
                grid.layouts.get_constructor_kwargs() if grid.layouts else {"world": grid.world.to_fields()}
            )
            make_arguments = {"id": spec.id, "kwargs": world_keywords | options}
            if grid.layouts:
                keywords = keywords | {"layouts": world_keywords["layouts"]}
        elif observation not in (None, mode):
            raise ValueError(
                f"Entrant's observation={observation!r} cannot apply to {self.label}, whose observations are fixed"
            )
        elif spec:
            make = partial(make_env, gym.spec(spec.id), **keywords)  # another process may not have registered it
            with suppress(TypeError, ValueError):
                if json.loads(json.dumps(keywords)) == keywords:
                    make_arguments = {"id": self.source if is_env_id(self.source) else spec.id, "kwargs": keywords}
        record = {
            "env_kwargs": keywords | ({"observation": mode} if mode else {}),
            "env_code": None if spec and spec.id in IDS else self.env,
            "world": self.world,
            "time_limit": get_time_limit(self.env),
        }
        return EnvConfig(make, record, make_arguments)

    def configure_evaluations(self, grade_on: Any, agent: Any, training_env: gym.Env) -> list[EvaluationConfig]:
        """Configure the envs that evaluate the policies learned on `training_env`."""
        entries = list(grade_on) if _is_list_of_envs(grade_on) else [grade_on]
        if not entries:
            raise ValueError("grade_on must list at least one env, got an empty list; {} is the training env")
        configs = [self._configure_evaluation(entry, agent, training_env) for entry in entries]
        labels = number_duplicates(config.record["evaluation_env"] for config in configs)
        for config, label in zip(configs, labels, strict=True):
            config.record["evaluation_env"] = label
        return configs

    def _configure_evaluation(self, entry: Any, agent: Any, training_env: gym.Env) -> EvaluationConfig:
        is_override = isinstance(entry, Mapping)
        if entry is None or (is_override and not entry):
            record: dict[str, Any] = {"evaluation_env": TRAINING_ENV_LABEL, "not_exact_reason": self._not_exact_reason}
            return EvaluationConfig(None, record)
        if is_override and isinstance(self.source, gym.Env):
            raise ValueError(
                f"grade_on={entry} cannot change an env that is already made; pass another env as grade_on"
            )
        factory = EnvFactory(self.source, self.keywords | dict(entry)) if is_override else EnvFactory(entry, {})
        description = describe_env(training_env)
        config = factory.configure_env(
            agent, description["mode"], description.get("view_radius"), description.get("view_visit_counts", False)
        )
        check_env_compatible(training_env, config.make())
        record = {
            "evaluation_env": format_keywords(entry) if is_override else factory.label,
            "not_exact_reason": factory._not_exact_reason,
            "world": factory.world,
            "learned_in": self.world,
            "graded_on": {"env": factory.label} | config.record,
        }
        return EvaluationConfig(config.make, record)

    @cached_property
    def _not_exact_reason(self) -> str | None:
        try:
            Task(self.env)
        except (TypeError, ValueError) as error:
            return str(error)
        return None

    def _choose_label(self) -> str:
        if is_env_id(self.source):
            return self.source
        if callable(self.source) and get_name(self.source) != "<lambda>":
            return get_name(self.source)
        *wrappers, inner = list_layers(self.env)
        name = inner.spec.id if inner.spec else type(inner).__name__
        if self.world and (self.uses_make_env or name not in IDS or self.world != load_built_in_world(name)):
            name = self.world.name or "world"
        return " + ".join(
            [name, *(type(layer).__name__ for layer in reversed(wrappers) if not is_passive_wrapper(layer))]
        )


def build_env_factories(
    sources: list[Any], keywords: Mapping[str, Any], env_sweep: Mapping[str, list[Any]]
) -> list[EnvFactory]:
    """Build a factory for each source and each combination of swept keywords."""
    combinations = [dict(zip(env_sweep, values, strict=True)) for values in product(*env_sweep.values())]
    if not combinations:
        raise ValueError(f"env_sweep needs at least one value for each keyword, got {dict(env_sweep)}")
    groups = [[EnvFactory(source, keywords, swept) for swept in combinations] for source in sources]
    for group, label in zip(groups, number_duplicates(group[0].base_label for group in groups), strict=True):
        for factory in group:
            factory.base_label = label
    return [factory for group in groups for factory in group]


def _merge_swept_keywords(keywords: Mapping[str, Any], swept: Mapping[str, Any]) -> dict[str, Any]:
    """Return `keywords` with `swept` added. A dotted name such as "rewards.goal" sets one entry of a table."""
    merged = dict(keywords)
    for name, value in swept.items():
        *table_names, key = name.split(".")
        table = merged
        for table_name in table_names:
            inner_table = table[table_name] = dict(table.get(table_name, {}))
            table = inner_table
        if key in table:
            raise ValueError(f"{name} is in both env_kwargs (--env) and env_sweep (--over); set it in only one")
        table[key] = value
    return merged


def _is_list_of_envs(value: Any) -> bool:
    """Return whether `value` is a list of envs, as opposed to one map given as a list of rows."""

    def is_map_row(item: Any) -> bool:
        if isinstance(item, str):
            return not (is_env_id(item) or is_map(item) or Path(item).is_file())
        return is_map(item)

    return isinstance(value, Sequence) and not isinstance(value, str) and not (value and all(map(is_map_row, value)))
