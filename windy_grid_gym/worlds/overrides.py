"""Merging keyword overrides into a world's fields."""

from collections.abc import Mapping
from typing import Any

from windy_grid_gym.validation import drop_none_values, lowercase_keys
from windy_grid_gym.worlds.tiles import Rewards, Tile, normalize_tile_name


def merge_overrides(fields: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `fields` updated by `overrides`. Rewards and tiles are merged key by key."""
    merged = {**fields, **overrides}
    if "rewards" in overrides:
        merged["rewards"] = _merge_record("rewards", fields.get("rewards"), overrides["rewards"])
    if isinstance(fields.get("tiles"), Mapping) and isinstance(overrides.get("tiles"), Mapping):
        tiles = {normalize_tile_name(name): tile for name, tile in fields["tiles"].items()}
        merged["tiles"] = tiles | {
            normalize_tile_name(name): _merge_record("a tile", tiles.get(normalize_tile_name(name)), tile)
            for name, tile in overrides["tiles"].items()
        }
    return merged


def _merge_record(name: str, record: object, override: object) -> object:
    """Update a record by a mapping. Any other override replaces it."""
    record = drop_none_values(record) if isinstance(record, Rewards | Tile) else record
    if isinstance(record, Mapping) and isinstance(override, Mapping):
        return lowercase_keys(name, record) | lowercase_keys(name, override)
    return override
