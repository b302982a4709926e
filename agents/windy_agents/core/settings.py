"""The settings that every agent takes, their validation, and the settings that subclasses add."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Collection, Mapping
from copy import deepcopy
from typing import Any, Literal, TypedDict, cast

from windy_agents.core.exploration import Exploration, Persistent, Softmax
from windy_agents.core.schedules import PerVisit, Schedule, validate_learning_rate, validate_schedule
from windy_grid_gym import validation


class Settings(TypedDict, total=False):
    """The settings that `Agent` documents. One that is omitted or None takes its default."""

    seed: int | None
    learning_rate: Schedule | PerVisit
    epsilon: Schedule
    exploration: Exploration
    gamma: float
    initial_q: float
    budget: int
    use_action_mask: bool
    compiled: bool | Literal["auto"]


def list_setting_parameters(constructor: Callable[..., None]) -> list[inspect.Parameter]:
    """Return the parameters of `constructor` after `self` and the env.

    Annotations are read as strings, because a user's may name a type that exists only under TYPE_CHECKING.
    """
    parameters = inspect.signature(constructor, annotation_format=Format.STRING).parameters.values()
    return [each for index, each in enumerate(parameters) if index >= 2 or each.kind is each.VAR_KEYWORD]


def get_own_parameters(agent_class: type) -> dict[str, inspect.Parameter]:
    """Return the settings that the constructors of `agent_class` and its bases add to `Settings`."""
    constructors = [vars(base)["__init__"] for base in reversed(agent_class.__mro__[:-1]) if "__init__" in vars(base)]
    return {
        parameter.name: parameter.replace(kind=parameter.KEYWORD_ONLY)
        for constructor in constructors
        for parameter in list_setting_parameters(constructor)
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        and parameter.name not in Settings.__annotations__
    }


def build_signature(agent_class: type, env_parameter: str) -> inspect.Signature:
    """Return the signature that `help()` shows, with `**settings` expanded."""
    shared_parameters = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=_format_union(annotation))
        for name, annotation in Settings.__annotations__.items()
    ]
    env = inspect.Parameter(env_parameter, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return inspect.Signature([env, *get_own_parameters(agent_class).values(), *shared_parameters])


def _format_union(annotation: object) -> str:
    """Format a union of types without their module names."""
    return " | ".join(member.rpartition(".")[2] for member in inspect.formatannotation(annotation).split(" | "))


def validate_settings(
    agent_name: str, keywords: Mapping[str, object], own_settings: Collection[str], max_learning_rate: float
) -> Settings:
    """Validate the shared settings in `keywords`, whose keys may have any letter case. None values are dropped.

    `own_settings` are the subclass's parameters. They reach `keywords` only if they are not in lower case.
    """
    known_names = [*Settings.__annotations__, *own_settings]
    settings = validation.validate_table(f"{agent_name}'s settings", keywords, known_names)
    if miscased_names := settings.keys() & set(own_settings):
        raise validation.InputError(f"{agent_name}'s setting {min(miscased_names)} must be written in lower case")
    validators: dict[str, Callable[[str, Any], object]] = {
        "seed": lambda _, value: value,  # `restart` validates it
        "learning_rate": lambda _, value: validate_learning_rate(value, max_learning_rate),
        "epsilon": lambda name, value: validate_schedule(name, value, 1),
        "exploration": _validate_exploration,
        "gamma": lambda name, value: validation.validate_float(name, value, 0, 1),
        "initial_q": validation.validate_float,
        "budget": lambda name, value: validation.validate_int(name, value, 1, 1e15),
        "use_action_mask": validation.validate_bool,
        "compiled": _validate_compiled,
    }
    return cast(
        Settings, {name: validators[name](name, value) for name, value in settings.items() if value is not None}
    )


def _validate_compiled(name: str, value: object) -> object:
    if value not in (True, False, "auto"):
        raise ValueError(f"{name} must be 'auto', True or False, got {value!r}")
    return value


def _validate_exploration(name: str, value: object) -> Exploration:
    if isinstance(value, Mapping):  # from the command line
        arguments = validation.validate_table(name, value, ["temperature", "longest"])
        return Persistent(**arguments) if "longest" in arguments else Softmax(**arguments)
    if not isinstance(value, Exploration):
        raise validation.InputError(f"{name} must be an Exploration, such as Softmax(0.5), got {value!r}")
    return deepcopy(value)


def validate_option(name: str, value: object, choices: Collection[str]) -> str:
    """Return `value` if it is one of `choices`, and otherwise raise an error that suggests one."""
    if not isinstance(value, str) or value not in choices:
        raise validation.InputError(f"unknown {name} {value!r}; {validation.suggest_choice(value, choices)}")
    return value
