"""Map parsing: text, the Moving AI format, nested lists and arrays."""

import re
import reprlib
from collections.abc import Hashable, Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from windy_grid_gym.mdp.world_arrays import MAX_STATES
from windy_grid_gym.validation import InputError, validate_list
from windy_grid_gym.worlds.text_maps import check_cell_count, split_lines
from windy_grid_gym.worlds.tiles import Legend, normalize_tile_name

type MapLike = str | Iterable[str] | Iterable[Iterable[str | float]] | ArrayLike
type Rows = tuple[str, ...]

MAX_ROWS = 1_000_000  # parsing allocates several Python objects for each row
MAX_HEADER_WORDS = 9
LINE_BREAKS = "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"  # those of str.splitlines
SIZE_LINE_PATTERN = re.compile(
    r"\s*(\d{1,9})(?:[ \t]*[,;xX\u00d7][ \t]*|[ \t]+)(\d{1,9})[ \t]*(?:\r\n|[\r\n]|\Z)", re.ASCII
)
MOVING_AI_HEADER_PATTERN = re.compile(
    r"\s*type[ \t]+\w+\s+((?:(?:height|width)[ \t]+\d{1,9}\s+){2})map\s", re.IGNORECASE
)
MOVING_AI_SYMBOLS = frozendict(dict.fromkeys("GS", ".") | dict.fromkeys("@OTW", "#"))  # G and S are terrain types


def parse_map(source: MapLike, legend: Legend) -> Rows:
    """Return rows of equal length in the legend's symbols. The first line of a text map may be its size."""
    if isinstance(source, str):
        _check_text_size(source)
    try:
        return _parse_rows(source, legend)
    except InputError:
        size_line, body = _split_size_line(source)
        if size_line is None:
            raise
        height, width = int(size_line[1]), int(size_line[2])
        if all(legend[word] for word in size_line[0].split()) and _count_rows(body) != height:
            raise  # the line is a row of the map
    rows = _parse_rows(body, legend)
    if (len(rows), len(rows[0])) != (height, width):
        raise InputError(
            f"the map's first line, {size_line[0].strip()!r}, gives {height} rows and {width} columns, "
            f"but the map has {len(rows)} rows and {len(rows[0])} columns"
        )
    return rows


def _split_size_line(source: MapLike) -> tuple[re.Match[str] | None, Any]:
    """Return the match of a first line such as "2,3", and the rest of the map."""
    if isinstance(source, str):
        size_line = SIZE_LINE_PATTERN.match(source)
        body: Any = source[size_line.end() :] if size_line else ""
    elif isinstance(source, list | tuple) and source and all(isinstance(row, str) for row in source):
        size_line, body = SIZE_LINE_PATTERN.fullmatch(source[0]), source[1:]
    else:
        return None, None
    return size_line if _count_rows(body) else None, body


def _count_rows(body: str | Sequence[str]) -> int:
    return sum(bool(line.strip()) for line in (body.splitlines() if isinstance(body, str) else body))


def _check_text_size(text: str) -> None:
    """Check the size limits before `text` is split, which allocates up to 30 times its size."""
    _check_row_count(sum(map(text.count, LINE_BREAKS)) - text.count("\r\n"))
    if len(text) > 2 * MAX_STATES and any(islice(re.finditer(r"\S+", text), MAX_STATES + MAX_HEADER_WORDS, None)):
        raise InputError(f"the world is too large: its map has more cells than the limit of {MAX_STATES:,}")


def _check_row_count(row_count: int) -> None:
    if row_count > MAX_ROWS:
        raise InputError(f"the world is too large: its map has {row_count:,} rows; the limit is {MAX_ROWS:,}")


def _parse_rows(source: MapLike, legend: Legend) -> Rows:
    rows, ragged_hint = _split_cells(source, legend)
    if not rows or not len(rows[0]):
        raise InputError("the map is empty")
    check_cell_count(sum(map(len, rows)))
    return tuple(_parse_row(index, row, len(rows[0]), legend, ragged_hint) for index, row in enumerate(rows))


def _parse_row(index: int, row: Sequence[Hashable], width: int, legend: Legend, ragged_hint: str) -> str:
    try:
        symbols = "".join(map(legend.__getitem__, row))
    except TypeError:
        raise InputError(
            f"each cell of the map must be one symbol or number, got {reprlib.repr(row)} in row {index}. "
            'Convert an image to one channel: np.array(Image.open(path).convert("L")) < 128'
        ) from None
    if len(symbols) != len(row):
        col, name = next((col, normalize_tile_name(cell)) for col, cell in enumerate(row) if not legend[cell])
        hint = f"use . # S G H C, or define it, as in tiles={{{reprlib.repr(name)}: '#'}}"
        if name in (",", ";"):
            loadtxt_call = f'np.loadtxt(path, str, None, "{name}", encoding="utf-8-sig")'
            hint = f"only whitespace separates cells; read a CSV with {loadtxt_call}"
        raise InputError(
            f"unknown symbol {reprlib.repr(name)} in the map at row {index}, column {col} (counting from 0); {hint}"
        )
    if len(row) != width:
        raise InputError(f"the map is ragged: row {index} has {len(row)} cells, row 0 has {width}{ragged_hint}")
    return symbols


def _split_cells(source: MapLike, legend: Legend) -> tuple[Sequence[Sequence[Hashable]], str]:
    """Return the cells of each row, and a hint for the error message if the rows differ in length."""
    if isinstance(source, str):
        if header := MOVING_AI_HEADER_PATTERN.match(source):
            return _split_moving_ai_map(header[1], source[header.end() :], legend), ""
        if re.match(r"\s*type\s+octile", source, re.IGNORECASE):
            raise InputError("a Moving AI map must begin with four lines: type octile, height N, width N, and map")
        return split_lines(source.splitlines(), legend, is_multiline_string=True)
    if hasattr(source, "__array__") or hasattr(source, "__array_interface__"):
        source = np.asarray(source)
        check_cell_count(source.size)
        _check_row_count(len(source) if source.ndim else 0)
    rows = [row.decode("latin-1") if isinstance(row, bytes) else row for row in validate_list("map", source)]
    _check_row_count(len(rows))
    if all(isinstance(row, str) for row in rows):
        return split_lines(rows, legend, is_multiline_string=False)
    return [validate_list(f"row {index} of the map, like the others,", row) for index, row in enumerate(rows)], ""


def _split_moving_ai_map(size_lines: str, body: str, legend: Legend) -> list[str]:
    """Return the rows of `body`, and add the format's symbols to `legend`."""
    size = {key.lower(): int(number) for key, number in re.findall(r"(\w+)\s+(\d+)", size_lines)}
    rows = body.split()
    if len(rows) != size.get("height"):
        raise InputError(f"the header has height {size.get('height')}, but the map has {len(rows)} rows")
    for index, row in enumerate(rows):
        if len(row) != size.get("width"):
            raise InputError(f"the header has width {size.get('width')}, but row {index} has {len(row)} cells")
    for name, symbol in MOVING_AI_SYMBOLS.items():
        legend[name] = legend[name.lower()] = legend.symbols_by_name.get(name, symbol)
    return rows
