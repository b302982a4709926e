"""Parse the values of command-line options."""

import ast
import json
import math
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

from typer import BadParameter

from windy_grid_gym import validation

CONSTANTS = frozendict(
    true=True, yes=True, y=True, on=True, false=False, no=False, n=False, off=False, none=None, null=None
)
COUNT_PATTERN = re.compile(r"(\d+(?:_\d+)*(?:\.\d+)?(?:[eE]\+?\d{1,2})?|\d{1,3}(?:,\d{3})+)([kKM]?)")
MULTIPLIERS = frozendict(k=1000, K=1000, M=10**6)
ENV_PREFIX = "env."  # of an env keyword in `--over`


def make_count_parser(minimum: int, allows_infinity: bool = False) -> Callable[[object], int | float]:
    """Return a parser of integers such as 100000, 1e5, 100k and 100,000."""

    def parse_count(text: object) -> int | float:
        if allows_infinity and str(text).lower() in ("inf", "none"):
            return math.inf
        if (count := _parse_integer(str(text).strip())) is None or count < minimum:
            raise BadParameter(f"expected an integer of at least {minimum}, got {text!r}")
        return count

    return parse_count


def parse_output_path(text: object) -> Path:
    if str(text).endswith(("/", os.sep)):
        raise BadParameter(f"expected a file, got the directory {text}")
    return Path(str(text)).expanduser()


def parse_value(text: str) -> Any:
    """Parse a number, a boolean, a JSON or Python literal, a schedule `start..end` or a list `a,b`, or keep text."""
    text = text.strip()
    if text.lower() in CONSTANTS:
        return CONSTANTS[text.lower()]
    if "," not in text and (integer := _parse_integer(text)) is not None:
        return integer
    for parse in (json.loads, float, _parse_schedule, _parse_python_literal):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError):
            return parse(text)
    items = _split_items(text[1:-1] if re.fullmatch(r"\[.*\]", text) else text)
    return [parse_value(item) for item in items] if items != [text] and text else text


def parse_pairs(pairs: list[str] | None) -> dict[str, Any]:
    """Parse `KEY=VALUE` pairs. Dotted keys such as `rewards.goal` and `tiles.M.reward` build nested dicts."""
    keywords: dict[str, Any] = {}
    for key, text in _split_pairs(pairs):
        *table_names, name = _split_key(key)
        table = keywords
        for table_name in table_names:
            table = table.setdefault(table_name, {}) if isinstance(table, dict) else table
        if not isinstance(table, dict) or name in table:
            raise ValueError(f"{key.partition('.')[0]} is given twice")
        is_tile_symbol = [*map(str.lower, table_names)] == ["tiles"] and len(text) == 1
        table[name] = text if is_tile_symbol else _parse_keyword_value(name, text)
    return keywords


def parse_keyword_list(text: str) -> dict[str, Any]:
    """Parse `KEY=VALUE KEY=VALUE ...` from one argument. A value may contain spaces."""
    return parse_pairs(re.split(r"\s+(?=[A-Za-z_][\w.-]*=)", text.strip()))


def parse_choices(pairs: list[str]) -> dict[str, list[Any]]:
    """Parse `KEY=A,B,...` pairs, in which a bracketed list is one value."""
    choices: dict[str, list[Any]] = {}
    for key, text in _split_pairs(pairs):
        values = [_parse_keyword_value(key.removeprefix(ENV_PREFIX), item) for item in _split_items(text)]
        choices.setdefault(key, []).extend(values)
    return choices


def parse_goal_states(text: str | None) -> dict[str, list[int]]:
    """Return the `goal_states` keyword of `evaluate`, or no keyword if the option is absent."""
    if text is None:
        return {}
    states = value if isinstance(value := parse_value(text), list) else [value]
    return {"goal_states": [validation.validate_int("--goal-states", state) for state in states]}


def _split_pairs(pairs: list[str] | None) -> Iterator[tuple[str, str]]:
    """Yield each key and the text of its value. Hyphens in a key become underscores, except in a tile's symbol."""
    for pair in pairs or []:
        key, _, text = (part.strip() for part in pair.partition("="))
        if not (key and text):
            raise ValueError(f"expected KEY=VALUE, got {pair!r}")
        if re.search(r"\d,0\d\d\b", text):
            raise ValueError(f"{pair} could be one number or a list; write the number without commas")
        yield key if key.lower().startswith("tiles.") else key.replace("-", "_"), text


def _split_key(key: str) -> list[str]:
    """Split a dotted key. A tile's symbol may be a dot, or empty for a space."""
    match = re.fullmatch(r"(tiles)\.(.?|.+?)(?:\.([a-z]+))?", key, re.IGNORECASE)
    return [name for name in match.groups() if name is not None] if match else key.split(".", 1)


def _parse_keyword_value(key: str, text: str) -> Any:
    key = key.lower()
    if key in ("size", "hidden") and re.fullmatch(r"\d+([xX]\d+)+", text):  # for other keys, 8x8 can be a name
        return [int(side) for side in re.split("[xX]", text)]
    if key == "max_episode_steps" and text.lower() in ("inf", "none"):
        return -1
    return text if key == "name" else parse_value(text)


def _parse_integer(text: str) -> int | None:
    match = COUNT_PATTERN.fullmatch(text)
    if not match or re.fullmatch(r"\d+\.\d+", text):  # 100.000 is ambiguous, since some locales group with dots
        return None
    number = Decimal(match[1].replace(",", "")) * MULTIPLIERS.get(match[2], 1)
    return int(number) if number == int(number) else None


def _parse_schedule(text: str) -> dict[str, float]:
    start, end = text.split("..")
    return {"start": float(start), "end": float(end)}


def _parse_python_literal(text: str) -> Any:
    if text[:1] not in "([{'":  # Python would read the rest of a map's row after "#" as a comment
        raise ValueError(f"expected a bracket or a quote, got {text!r}")
    return json.loads(json.dumps(ast.literal_eval(text)))


def _split_items(text: str) -> list[str]:
    """Split `text` at the commas outside brackets."""
    items, depth = [""], 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        if character == "," and not depth:
            items.append("")
        else:
            items[-1] += character
    return [item for item in items if item.strip()]
