"""The keywords of an `EnvSpec`: the world that they describe, and their conversion to plain data."""

import dataclasses
import json
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

from gymnasium.envs.registration import EnvSpec

from windy_grid_gym.envs.keywords import GENERATOR_KEYS, make_worlds
from windy_grid_gym.worlds.built_in import IDS
from windy_grid_gym.worlds.layouts import Layouts
from windy_grid_gym.worlds.world import FIELD_NAMES, World


def make_spec_worlds(spec: EnvSpec) -> tuple[World, Layouts | None]:
    """Return the result of `make_worlds` for the keywords of `spec`."""
    return make_worlds(spec.kwargs.get("world"), spec.kwargs.get("layouts"), _select_overrides(spec.kwargs))


def make_spec_portable(spec: EnvSpec, world: World, layouts: Layouts | None) -> None:
    """Replace `spec.kwargs` with equivalent keywords that are valid JSON and name no file."""
    overrides = _select_overrides(spec.kwargs)
    kwargs = {key: value for key, value in spec.kwargs.items() if key not in overrides}
    for key in kwargs.keys() - {"world", "layouts"}:  # such as an AutoresetMode or a NumPy integer
        with suppress(TypeError):  # `wrappers=` holds functions, which Gymnasium cannot serialize either.
            kwargs[key] = _to_plain_data(kwargs[key])
    if layouts is not None:
        spec.kwargs = kwargs | _to_plain_data(layouts.get_constructor_kwargs())
        return
    source = kwargs.get("world")
    if source is None or (isinstance(source, str) and source in IDS):
        with suppress(TypeError):  # An override such as `wind=range(10)` has no JSON form.
            spec.kwargs = kwargs | _to_plain_data(overrides)
            return
    spec.kwargs = kwargs | {"world": _to_plain_data(world.to_fields())}


def _select_overrides(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in kwargs.items() if key.lower() in (*FIELD_NAMES, *GENERATOR_KEYS)}


def _to_plain_data(value: Any) -> Any:
    return json.loads(json.dumps(value, default=_encode_object))


def _encode_object(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, bytes):
        return value.decode("latin-1")
    return value.tolist() if hasattr(value, "tolist") else dataclasses.asdict(value)
