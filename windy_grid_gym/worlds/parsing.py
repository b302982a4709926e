"""Parsing and validation of a world's fields, in one pass."""

import reprlib
from collections.abc import Collection, Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from windy_grid_gym.mdp.world_arrays import Cell
from windy_grid_gym.validation import (
    InputError,
    validate_bool,
    validate_cell,
    validate_float,
    validate_int,
    validate_list,
    validate_record,
)
from windy_grid_gym.worlds.maps import Rows, parse_map
from windy_grid_gym.worlds.patrol import Patrol
from windy_grid_gym.worlds.tiles import Legend, Rewards, Tile


def parse_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return the validated attributes of a World, from a value for each parameter of its constructor."""
    legend = Legend(fields["tiles"])
    rows = parse_map(fields["map"], legend)
    if goals := _parse_cells("goals", fields["goals"], rows):
        rows = _move_symbol(rows, "G", goals)
    rows, unmarked_starts = _mark_starts(rows, _parse_cells("starts", fields["starts"], rows), legend.tiles)
    if not isinstance(fields["name"], str):
        raise InputError(f"name must be a string, got {reprlib.repr(fields['name'])}")
    attributes: dict[str, Any] = {
        "map": rows,
        "wind": _parse_wind("wind", fields["wind"], len(rows[0]), "columns"),
        "row_wind": _parse_wind("row_wind", fields["row_wind"], len(rows), "rows"),
        "gusts": _parse_gusts(fields["gusts"]),
        "slip": _parse_slip(fields["slip"]),
        "moves": validate_int("moves", fields["moves"]),
        "discount": validate_float("discount", fields["discount"], 0, 1),
        "rewards": validate_record(Rewards, "rewards", fields["rewards"], top_level_keys=fields),
        "patrols": tuple(_parse_patrols(fields["patrols"], rows, top_level_keys=fields)),
        "name": fields["name"],
        "tiles": legend.tiles,
        "cut_corners": validate_bool("cut_corners", fields["cut_corners"]),
        "_unmarked_starts": unmarked_starts,
    }
    if attributes["moves"] not in (4, 5, 8, 9):
        raise InputError(f"moves must be 4, 5, 8 or 9, got {attributes['moves']}")
    _check_special_cells(rows, legend.tiles, unmarked_starts, attributes["discount"])
    return attributes


def _parse_wind(name: str, value: object, length: int, unit: str) -> tuple[int, ...]:
    """Return the wind strengths, or () if all are 0, so that equivalent worlds compare equal."""
    strengths = validate_list(name, () if value is None else value)
    if strengths and len(strengths) != length:
        raise InputError(f"{name} has {len(strengths)} entries but the map has {length} {unit}")
    wind = tuple(validate_int(f"{name}[{index}]", strength) for index, strength in enumerate(strengths))
    return wind if any(wind) else ()


def _parse_gusts(value: object) -> tuple[float, ...]:
    weights = tuple(validate_float("gusts", weight, 0) for weight in validate_list("gusts", value))
    if len(weights) != 3 or not any(weights):
        raise InputError(f"gusts must be 3 weights (weaker, unchanged, stronger), not all 0, got {weights}")
    return weights


def _parse_slip(value: object) -> float | tuple[float, ...]:
    """Return one probability if the slip is symmetric, so that equivalent worlds compare equal, or else three."""
    if isinstance(value, Real | str) or not isinstance(value, Iterable):
        return validate_float("slip", value, 0, 1)
    turns = tuple(validate_float("slip", probability, 0, 1) for probability in validate_list("slip", value))
    if len(turns) != 3 or sum(turns) > 1 + 1e-12:
        raise InputError(
            f"slip must be one probability, or three (left, right, back) that sum to at most 1, got {turns}"
        )
    left, right, back = turns
    return min(2 * left, 1.0) if left == right and not back else turns


def _parse_patrols(value: object, rows: Rows, top_level_keys: Collection[str]) -> Iterable[Patrol]:
    grid = np.frombuffer("".join(rows).encode(), "S1").reshape(len(rows), -1)
    for number, record in enumerate(validate_list("patrols (in a file: [[patrols]])", value), 1):
        try:
            patrol = validate_record(Patrol, "a patrol", record, top_level_keys)
            for waypoint in patrol.route:
                _get_open_symbol("route", waypoint, rows)
            if walls := patrol.cells[grid[tuple(patrol.cells.T)] == b"#"].tolist():
                raise InputError(f"route passes through the wall at {tuple(walls[0])}")
        except InputError as error:
            raise InputError(f"patrol {number}: {error}") from None
        yield patrol


def _parse_cells(name: str, value: object, rows: Rows) -> list[Cell]:
    """Return the sorted, distinct cells of a list of `[row, col]` pairs, or of a single pair."""
    pairs = validate_list(name, () if value is None else value)
    if pairs and isinstance(pairs[0], Real):
        pairs = [pairs]
    cells = sorted({validate_cell(f"a cell of {name}", pair) for pair in pairs})
    for cell in cells:
        _get_open_symbol(name, cell, rows)
    return cells


def _mark_starts(rows: Rows, starts: list[Cell], tiles: Mapping[str, Tile]) -> tuple[Rows, tuple[Cell, ...]]:
    """Return the map and the unmarked starts. `starts` become S cells, unless an S would replace a tile."""
    for cell in starts:
        _check_decision_cell("starts", cell, rows, tiles)
    if any(rows[row][col] in tiles for row, col in starts):
        return _move_symbol(rows, "S", []), tuple(starts)
    return _move_symbol(rows, "S", starts) if starts else rows, ()


def _move_symbol(rows: Rows, symbol: str, cells: list[Cell]) -> Rows:
    """Return the map with `symbol` on `cells` only. Its previous cells become open."""
    grid = [bytearray(row.replace(symbol, ".").encode()) for row in rows]
    for row, col in cells:
        grid[row][col] = ord(symbol)
    return tuple(row.decode() for row in grid)


def _check_special_cells(
    rows: Rows, tiles: Mapping[str, Tile], unmarked_starts: tuple[Cell, ...], discount: float
) -> None:
    symbols = "".join(rows)
    used_tiles = {symbol: tile for symbol, tile in tiles.items() if symbol in symbols}
    for symbol, tile in used_tiles.items():
        if isinstance(tile.jump, tuple):
            _check_decision_cell(f"the jump of tile {symbol!r}", tile.jump, rows, tiles)
    if not unmarked_starts and "S" not in symbols:
        raise InputError("the map has no start: mark a cell with S, or pass starts=[[row, col]]")
    if discount == 1 and "G" not in symbols and not any(tile.ends == "goal" for tile in used_tiles.values()):
        raise InputError(
            "the map has no goal: mark a cell with G, or pass goals=[[row, col]]. "
            "A world without one needs a discount below 1"
        )


def _check_decision_cell(name: str, cell: Cell, rows: Rows, tiles: Mapping[str, Tile]) -> None:
    symbol = _get_open_symbol(name, cell, rows)
    if not (tiles[symbol].is_decision_cell if symbol in tiles else symbol in ".S"):
        raise InputError(f"{name}: {cell} must be a cell from which an agent can act, got the symbol {symbol!r}")


def _get_open_symbol(name: str, cell: Cell, rows: Rows) -> str:
    """Return the symbol at `cell`, which must be inside the map and not a wall."""
    row, col = cell
    if not (0 <= row < len(rows) and 0 <= col < len(rows[0])):
        raise InputError(f"{name}: {cell} is outside the {len(rows)}x{len(rows[0])} map; a cell is [row, col], from 0")
    if rows[row][col] == "#":
        raise InputError(f"{name}: {cell} is a wall; a cell is [row, col], from 0")
    return rows[row][col]
