"""Conversion between files and a dict of a world's fields."""

import json
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from windy_grid_gym.validation import InputError

MAX_FILE_BYTES = 32_000_000
MAP_KEY_PATTERN = re.compile(r"""^[ \t]*["']?map["']?[ \t]*=""", re.IGNORECASE | re.MULTILINE)


def read_fields(path: Path) -> dict[str, Any]:
    """Read a `.npy` array, a TOML world file, or a text file that contains only a map."""
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise InputError(f"the file has {size:,} bytes; the limit is {MAX_FILE_BYTES:,}")
    if path.suffix.lower() == ".npy":
        try:
            return {"map": np.lib.format.open_memmap(path, "r")}
        except (ValueError, TypeError, SyntaxError, OverflowError, TokenError) as error:
            raise InputError(f"expected an array of numbers or symbols from np.save: {error}") from None
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"invalid UTF-8 at byte {error.start}; save the file as UTF-8") from None
    return parse_toml(text) if path.suffix.lower() == ".toml" or MAP_KEY_PATTERN.search(text) else {"map": text}


def parse_toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f'invalid TOML: {error}. A map goes between map = """ and """') from None


def format_toml(fields: Mapping[str, Any]) -> str:
    """Return the text of a world file. Saved agents and experiment digests contain it, so it must not change."""
    top_level = {key: fields[key] for key in fields if key not in ("name", "map", "rewards", "tiles", "patrols")}
    lines = [f"name = {_format_value(fields['name'])}", 'map = """', *fields["map"], '"""', *_format_pairs(top_level)]
    lines += ["", "[rewards]", *_format_pairs(fields["rewards"])]
    if tiles := fields.get("tiles"):
        lines += ["", "[tiles]"]
        lines += [f"{_format_value(symbol)} = {{ {', '.join(_format_pairs(tile))} }}" for symbol, tile in tiles.items()]
    for patrol in fields.get("patrols", ()):
        lines += ["", "[[patrols]]", *_format_pairs(patrol)]
    return "\n".join(lines) + "\n"


def _format_pairs(table: Mapping[str, object]) -> list[str]:
    return [f"{key} = {_format_value(value)}" for key, value in table.items()]


def _format_value(value: object) -> str:
    # The JSON of a field's value is valid TOML, except that TOML requires DEL to be escaped.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
