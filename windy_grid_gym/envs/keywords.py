"""Conversion of the keywords of `gym.make` to a world or to layouts."""

import re
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import islice
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from windy_grid_gym import validation
from windy_grid_gym.validation import InputError
from windy_grid_gym.worlds.built_in import IDS
from windy_grid_gym.worlds.generate import GENERATOR_DEFAULTS, GeneratorConfig, random_world
from windy_grid_gym.worlds.layouts import (
    MAX_LAYOUTS,
    SHARED_FIELDS,
    CustomLayouts,
    Layouts,
    RandomLayouts,
    get_cached_layouts,
)
from windy_grid_gym.worlds.maps import MapLike
from windy_grid_gym.worlds.world import FIELD_NAMES, World

GENERATOR_KEYS = tuple(GENERATOR_DEFAULTS)
ENV_KEYS = (
    "world", "layouts", "observation", "view_radius", "view_visit_counts", "render_mode", "cell_size", "trail",
    "max_episode_steps",
)  # fmt: skip

type WorldSource = World | Mapping[str, Any] | PathLike[str] | MapLike | None
type LayoutSource = Layouts | int | str | Iterable[int] | Iterable[WorldSource]


class KeywordError(InputError, TypeError):
    """An unknown keyword. TorchRL probes for optional keywords, and continues only after Python's standard message."""


@cache
def load_built_in_world(env_id: str) -> World | None:
    """Return the world of a built-in id, or None if that id generates its world."""
    file_stem = IDS[env_id][0]
    return World.load(Path(__file__).parents[1] / "worlds" / f"{file_stem}.toml") if file_stem else None


def is_map(source: object) -> bool:
    """Return whether `source` is a map itself, as opposed to an id or a path."""
    return "\n" in source if isinstance(source, str) else isinstance(source, Sequence | np.ndarray)


def make_worlds(
    world: WorldSource, layouts: LayoutSource | None, overrides: Mapping[str, Any]
) -> tuple[World, Layouts | None]:
    """Return the world of an env and None, or the first of its layouts and all of them."""
    if layouts is None:
        return _make_world(world, overrides), None
    if overrides or not isinstance(layouts, Layouts):
        layouts = _make_layouts(world, _list_layout_sources(layouts), overrides)
    return layouts.first_world, layouts


def _resolve_env_id(source: WorldSource) -> WorldSource:
    return load_built_in_world(source) if isinstance(source, str) and source in IDS else source


def _make_world(source: WorldSource, overrides: Mapping[str, Any]) -> World:
    source = _resolve_env_id(source)
    changes = _validate_overrides(overrides, is_generated=source is None)
    if source is None:
        source = random_world(**{key: changes.pop(key) for key in GENERATOR_KEYS if key in changes})
    if isinstance(source, World):
        return source.replace(**changes)
    if isinstance(source, Mapping):
        return World.from_fields(source, **changes)
    if is_map(source):
        return World.from_fields({"map": source}, **changes)
    if not isinstance(source, str | PathLike):
        raise InputError(f"world must be a World, a map or the path of a file, got {reprlib.repr(source)}")
    return World.load(source, **changes)


def _make_layouts(world: WorldSource, sources: Sequence[Any], overrides: Mapping[str, Any]) -> Layouts:
    """Build layouts from `sources`, which are either all seeds or all values for `world`."""
    if not isinstance(sources[0], Real):
        return get_cached_layouts(CustomLayouts, tuple(_make_world(source, overrides) for source in sources))
    if _resolve_env_id(world) is not None:
        raise InputError(
            f"only RandomGrid-v0 makes layouts from seeds, got layouts={reprlib.repr(sources)}; "
            "for other ids, pass a list of worlds or maps"
        )
    changes = _validate_overrides(overrides, is_generated=True)
    for key in changes:
        if key == "layout_seed" or key not in (*GENERATOR_KEYS, *SHARED_FIELDS):
            raise InputError(f"{key} describes a single world, so layouts must be a list of worlds and not of seeds")
    for seed in (sources[0], sources[-1]) if isinstance(sources, range) else sources:
        validation.validate_int("a seed of layouts", seed, 0, 2**63 - 1)
    seeds = sources if isinstance(sources, range) else tuple(map(int, sources))
    config = GeneratorConfig.from_kwargs(**{key: changes[key] for key in GENERATOR_KEYS if key in changes})
    return get_cached_layouts(RandomLayouts, config, seeds, _make_world(None, changes | {"layout_seed": seeds[0]}))


def _validate_overrides(overrides: Mapping[str, Any], is_generated: bool) -> dict[str, Any]:
    """Return `overrides` with lowercase keys. Raise KeywordError for an unknown key."""
    valid_keys = [*FIELD_NAMES, *GENERATOR_KEYS] if is_generated else [*FIELD_NAMES]
    for key in overrides:
        if key.lower() not in valid_keys:
            suggestion = validation.suggest_choice(key, [name for name in (*valid_keys, *ENV_KEYS) if name != key])
            hint = "only RandomGrid-v0 takes it" if key in GENERATOR_KEYS else suggestion
            raise KeywordError(f"got an unexpected keyword argument {key!r}; {hint}")
    return validation.validate_table("the world", overrides, valid_keys)


def _list_layout_sources(layouts: LayoutSource) -> Sequence[Any]:
    sources: Sequence[Any]
    if isinstance(layouts, Real):
        sources = range(validation.validate_int("layouts", layouts, 1, MAX_LAYOUTS))
    elif isinstance(layouts, str) and (bounds := re.fullmatch(r"(\d{1,19}):(\d{1,19})", layouts.replace("_", ""))):
        sources = range(int(bounds[1]), int(bounds[2]))
    elif isinstance(layouts, str | bytes | Mapping) or not isinstance(layouts, Iterable):
        raise InputError(
            "layouts must be a count, a range such as range(100, 200) or '100:200', or a list of seeds or of worlds; "
            f"got {reprlib.repr(layouts)}"
        )
    else:
        sources = layouts if isinstance(layouts, range) else list(islice(layouts, MAX_LAYOUTS + 1))
    if not sources or sources[MAX_LAYOUTS:]:  # `len` overflows on a huge range.
        raise InputError(f"layouts must have from 1 to {MAX_LAYOUTS:,} entries, got {reprlib.repr(sources)}")
    return sources
