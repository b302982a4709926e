"""Validation of user input. Each function takes the parameter's `name`, for its error message, and the `value`."""

import dataclasses
import difflib
import math
import reprlib
from collections.abc import Collection, Iterable, Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from _typeshed import DataclassInstance


class InputError(ValueError):
    """An invalid world or setting. The message names the parameter, its value and what was expected."""


def suggest_choice(word: object, choices: Collection[str]) -> str:
    """Return the end of an error message about an unknown `word`: its closest match, or else all `choices`."""
    matches = difflib.get_close_matches(str(word), choices, n=1)
    return f"did you mean {matches[0]!r}?" if matches else f"choose from {', '.join(choices)}"


def validate_table(name: str, value: object, keys: Collection[str]) -> dict[str, Any]:
    """Return a mapping as a dict with lowercase keys, each of which must be in `keys`."""
    if not isinstance(value, Mapping):
        raise InputError(f"{name} must be a table of {', '.join(keys)}, got {reprlib.repr(value)}")
    for key in value:
        if str(key).lower() not in keys:
            raise InputError(f"unknown key {key!r} in {name}; {suggest_choice(str(key).lower(), keys)}")
    return lowercase_keys(name, value)


def lowercase_keys(name: str, value: Mapping[Any, Any]) -> dict[str, Any]:
    """Return a mapping as a dict with lowercase keys. Keys that differ only in case are an error."""
    result = {}
    for key, item in value.items():
        if (lowercase_key := str(key).lower()) in result:
            raise InputError(f"{lowercase_key!r} is given twice in {name}")
        result[lowercase_key] = item
    return result


def validate_list(name: str, value: object) -> list[Any]:
    """Return an array, or any iterable other than a string or a mapping, as a list."""
    value = value.tolist() if isinstance(value, np.ndarray) else value
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise InputError(f"{name} must be a list, got {reprlib.repr(value)}")
    return list(value)


def validate_float(name: str, value: object, low: float = -1e15, high: float = 1e15) -> float:
    """Return a finite number in `[low, high]` as a float."""
    # math.isfinite would overflow on a large int.
    if isinstance(value, bool) or not isinstance(value, Real) or not -math.inf < value < math.inf:  # type: ignore[operator]
        raise InputError(f"{name} must be a finite number, got {reprlib.repr(value)}")
    if not low <= value <= high:  # type: ignore[operator]
        raise InputError(f"{name} must be from {low:g} to {high:g}, got {reprlib.repr(value)}")
    return float(value)


def validate_int(name: str, value: Any, low: float = -1e9, high: float = 1e9) -> int:
    """Return an integral number in `[low, high]`, such as 2 or 2.0, as an int."""
    if not validate_float(name, value, low, high).is_integer():
        raise InputError(f"{name} must be an integer, got {value}")
    return int(value)


def validate_cell(name: str, value: object) -> tuple[int, int]:
    """Return a pair of integers as `(row, col)`."""
    pair = validate_list(f"{name}, a [row, col] pair,", value)
    if len(pair) != 2:
        raise InputError(f"{name} must be a [row, col] pair, got {reprlib.repr(value)}")
    return validate_int(f"the row of {name}", pair[0]), validate_int(f"the column of {name}", pair[1])


def validate_bool(name: str, value: object) -> bool:
    """Return a bool, 0 or 1 as a bool. Strings are an error, because `bool("no")` is true."""
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise InputError(f"{name} must be true or false, got {reprlib.repr(value)}")
    return bool(value)


def validate_choice(name: str, value: object, choices: Collection[str]) -> str:
    """Return the one of the lowercase `choices` that matches `value`, ignoring case."""
    if not isinstance(value, str) or value.lower() not in choices:
        raise InputError(f"{name} must be {' or '.join(map(repr, choices))}, got {reprlib.repr(value)}")
    return value.lower()


def validate_record[Record: DataclassInstance](
    record_type: type[Record], name: str, value: object, top_level_keys: Collection[str] = ()
) -> Record:
    """Return an instance of the dataclass `record_type`, from an instance or from a mapping of its fields.

    A key in `top_level_keys` gets its own error: TOML assigns a key to the last section above it.
    """
    if isinstance(value, record_type):
        return value
    if isinstance(value, Mapping) and (misplaced_keys := [key for key in value if key in top_level_keys]):
        raise InputError(f"{misplaced_keys[0]!r} is not a field of {name}; in a file, put it above the first [section]")
    defaults = {field.name: field.default for field in dataclasses.fields(record_type)}
    kwargs = validate_table(name, value, defaults)
    for key, default in defaults.items():
        if default is dataclasses.MISSING and key not in kwargs:
            raise InputError(f"{name} requires the key {key!r}, got {reprlib.repr(value)}")
    return record_type(**kwargs)


def drop_none_values(instance: DataclassInstance) -> dict[str, Any]:
    """Return the fields of a dataclass instance that are not None."""
    values = {field.name: getattr(instance, field.name) for field in dataclasses.fields(instance)}
    return {key: value for key, value in values.items() if value is not None}
