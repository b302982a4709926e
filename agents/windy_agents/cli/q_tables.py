"""Read a table of action values from a .npy file, or from a CSV as NumPy, pandas and spreadsheets save it."""

import csv
import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import NamedTuple

import numpy as np

SUFFIXES = (".npy", ".csv", ".tsv", ".txt")
MAX_TEXT_BYTES = 16_000_000
MAX_LINES = 1_000_000
MAX_HEADER_ROWS = 10
MAX_INDEX_COLUMNS = 3  # pandas' row numbers, then a row and a column
GROUPED_INTEGER = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+")

type Rows = list[list[str]]


@dataclass(frozen=True)
class TableLayout:
    """The dimensions of an env's Q table. Only a gridworld has `action_names` and a `map_shape`."""

    state_count: int
    action_count: int
    action_names: Sequence[str] = ()
    map_shape: tuple[int, int] | None = None


class QTable(NamedTuple):
    """`values` is indexed by state and action. `notes` name what had to be assumed."""

    values: np.ndarray
    notes: list[str]


def read_q_table(path: Path, layout: TableLayout) -> QTable:
    """Return the action values in `path`, by state. Raises ValueError if the file is malformed or ambiguous."""
    if path.suffix.lower() == ".npy":
        return _read_array(path, layout)
    if (size := path.stat().st_size) > MAX_TEXT_BYTES:
        raise ValueError(f"the file has {size:,} bytes, and the limit for text is {MAX_TEXT_BYTES:,}; save it as .npy")
    try:
        rows, delimiter = _split_rows(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ValueError(f"not UTF-8 text at byte {error.start}; save it as CSV UTF-8") from None
    except csv.Error as error:
        raise ValueError(f"not a valid CSV: {error}") from None
    return _parse_table(_normalize_numbers(_select_named_columns(rows, layout), delimiter), layout)


def _read_array(path: Path, layout: TableLayout) -> QTable:
    try:
        values = np.lib.format.open_memmap(path, "r")
    except (ValueError, TypeError, SyntaxError, OverflowError, TokenError) as error:
        raise ValueError(f"not a numeric array from np.save: {error}") from None
    is_transposed = values.shape == (layout.action_count, layout.state_count) != values.shape[::-1]
    return QTable(values.T if is_transposed else values, _describe_square_table(layout))


def _describe_square_table(layout: TableLayout) -> list[str]:
    if layout.state_count != layout.action_count:
        return []
    return ["the table is square, so it could be transposed; its rows were read as states"]


# From text to rows of cells


def _split_rows(text: str) -> tuple[Rows, str]:
    """Return rows of equal length, without titles, blank rows and blank outer columns; and the delimiter."""
    if text.count("\n") > MAX_LINES:
        raise ValueError(f"the file has more lines than the limit of {MAX_LINES:,}; save it as .npy")
    text = re.sub(r"(?m)^# ?", "", re.sub(r"(?i)\Asep=.\n", "", text))  # np.savetxt's header; Excel's delimiter line
    lines = [line for line in text.split("\n") if line.strip()]
    if not lines:
        raise ValueError("the file is empty")
    data_line = lines[len(lines) // 2]  # a title or a footer may have other punctuation
    delimiter = next((candidate for candidate in "\t;|," if candidate in data_line), " ")
    if delimiter == " ":
        rows = [line.split() for line in lines]
    else:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = [[cell.strip() for cell in row] for row in reader]
    # A title or a footer is a single cell of text.
    if not (rows := [row for row in rows if any(row) and (sum(map(bool, row)) > 1 or not any(map(_is_text, row)))]):
        raise ValueError("the file has no numbers")
    first_column = min(next(index for index, cell in enumerate(row) if cell) for row in rows)
    end_column = max(len(row) - next(index for index, cell in enumerate(reversed(row)) if cell) for row in rows)
    if len(rows) * end_column > MAX_TEXT_BYTES:
        raise ValueError(f"the table is ragged: it has {len(rows):,} rows of up to {end_column:,} cells")
    return [(row + [""] * (end_column - len(row)))[first_column:end_column] for row in rows], delimiter


def _select_named_columns(rows: Rows, layout: TableLayout) -> Rows:
    """If a header names every action of the env, keep only the index and those columns."""
    action_names = set(map(_normalize_name, layout.action_names))
    for header_index, header in enumerate(rows[:MAX_HEADER_ROWS] if action_names else []):
        names = [*map(_normalize_name, header)]
        if action_names <= set(names):
            value_columns = [index for index, name in enumerate(names) if name in action_names]
            index_columns = [names.index("state")] if "state" in names else range(value_columns[0])
            header, *body = [[row[index] for index in (*index_columns, *value_columns)] for row in rows[header_index:]]
            has_units_row = bool(body) and all(_is_text(cell) and not re.search(r"\d", cell) for cell in body[0][-2:])
            return [header, *body[has_units_row:]]
    return rows


def _normalize_numbers(rows: Rows, delimiter: str) -> Rows:
    """Rewrite numbers with a decimal comma, digit grouping or a typographic minus sign as `float` reads them."""
    rows = [[cell.replace("\u2212", "-") for cell in row] for row in rows]
    rows = [[re.sub(r"(?<=\d)[\xa0\u202f](?=\d{3})", "", cell) for cell in row] for row in rows]
    numbers = [cell for row in rows for cell in row if re.fullmatch(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?", cell)]
    if not (with_comma := [cell for cell in numbers if "," in cell]):
        return rows
    has_decimal_comma = any(not GROUPED_INTEGER.fullmatch(cell.partition(".")[0]) for cell in with_comma)
    if not has_decimal_comma and not any("." in cell for cell in numbers):
        if delimiter != ";":
            raise ValueError(f"{with_comma[0]!r} is ambiguous: its comma could be a decimal mark or group digits")
        has_decimal_comma = True
    replacements = {}
    for cell in numbers:
        if has_decimal_comma and "." in cell and not re.fullmatch(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?", cell):
            raise ValueError(f"the file mixes decimal points and decimal commas: {cell!r} and {with_comma[0]!r}")
        replacements[cell] = cell.replace(".", "").replace(",", ".") if has_decimal_comma else cell.replace(",", "")
    return [[replacements.get(cell, cell) for cell in row] for row in rows]


def _parse_number(cell: str) -> float | None:
    try:
        return float(cell)
    except ValueError:
        return None


def _is_text(cell: str) -> bool:
    return bool(cell) and _parse_number(cell) is None


# From rows of cells to values by state and action


def _parse_table(rows: Rows, layout: TableLayout) -> QTable:
    header, body = _split_header(rows)
    state_count, action_count, width = layout.state_count, layout.action_count, len(rows[0])
    expected_shape = f"expected {state_count} states x {action_count} actions, plus any header and index"
    is_transposed = not (0 <= width - action_count <= MAX_INDEX_COLUMNS and len(body) <= state_count + 1) or (
        len(body) < state_count and len(body) - action_count in (0, 1) and width - state_count in (0, 1)
    )
    if body and {row[0].lower() for row in body} == set(layout.action_names):
        is_transposed = True
    row_count, column_count = (action_count, state_count) if is_transposed else (state_count, action_count)
    index_width = width - column_count
    if not body or not 0 <= index_width <= (1 if is_transposed else MAX_INDEX_COLUMNS):
        raise ValueError(f"the table has {len(body)} rows of {width} cells; {expected_shape}")
    if header is None and _is_sequence(body[0][index_width:]):
        if len(body) == row_count:
            raise ValueError(f"the first row is ambiguous: if it is a header, a row is missing; {expected_shape}")
        header, body = body[0], body[1:]
    if not index_width and _is_sequence([row[0] for row in body]):
        raise ValueError(f"the first column is ambiguous: if it is an index, a column is missing; {expected_shape}")
    if len(body) != row_count and (is_transposed or not index_width or len(body) > row_count):
        raise ValueError(f"the table has {len(body)} rows of {width} cells; {expected_shape}")

    values = _parse_values(body, index_width)
    row_labels = [row[:index_width] for row in body] if index_width else None
    column_labels = [[cell] for cell in header[index_width:]] if header else None
    state_labels, action_labels = (column_labels, row_labels) if is_transposed else (row_labels, column_labels)
    values = values.T if is_transposed else values
    action_names = [label[0] for label in action_labels or ()]
    is_named = sorted(map(_normalize_name, action_names)) == sorted(map(_normalize_name, layout.action_names))
    notes = [] if action_names and is_named else _describe_square_table(layout)
    if action_names:
        if (actions := _resolve_actions(action_names, layout)) is None:
            notes.append(f"the actions {', '.join(action_names)} were read in this order, as 0 to {action_count - 1}")
        else:
            values = values[:, np.argsort(actions)]
    if state_labels is None:
        return QTable(values, notes)
    values_by_state = np.zeros((state_count, action_count))
    values_by_state[_resolve_states(state_labels, layout)] = values
    if len(values) < state_count:
        notes.append(f"it lists {len(values)} of {state_count} states, counted from 0; the others have values of 0")
    return QTable(values_by_state, notes)


def _split_header(rows: Rows) -> tuple[list[str] | None, Rows]:
    """Return the last header above the data, if any, and the data."""
    header = None
    for index, row in enumerate(rows):
        next_cell = rows[index + 1][0] if index + 1 < len(rows) else ""
        # pandas writes numeric column labels after an empty cell, or after the name of the index.
        labels_index = (not row[0] and next_cell) or (_is_text(row[0]) and _parse_number(next_cell) is not None)
        has_fraction = any(not (_parse_number(cell) or 0.0).is_integer() for cell in row)
        if has_fraction or not (_is_text(row[-1]) or (labels_index and any(row[1:]))):
            return header, rows[index:]
        header = row
    return header, []


def _is_sequence(cells: list[str]) -> bool:
    """Return whether the cells count up from 0 or from 1, as labels do."""
    numbers = [_parse_number(cell) for cell in cells]
    return len(cells) > 1 and any(numbers == list(range(start, start + len(cells))) for start in (0, 1))


def _parse_values(body: Rows, index_width: int) -> np.ndarray:
    """An empty cell is NaN, as pandas writes it; that is an error only in a state where the agent acts."""
    for row_number, row in enumerate(body, 1):
        for column_number, cell in enumerate(row[index_width:], 1 + index_width):
            if _is_text(cell):
                raise ValueError(f"data row {row_number}, column {column_number} must be a number, got {cell[:40]!r}")
    return np.array([[float(cell) if cell else math.nan for cell in row[index_width:]] for row in body])


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower()).removeprefix("q")


def _extract_integers(label: list[str]) -> list[int]:
    """Return the integers of a label such as 7, 7.0, "s7" or "(0, 7)"; none if it has another kind of number."""
    integers: list[int] = []
    for cell in label:
        if (number := _parse_number(cell)) is None:
            integers += map(int, re.findall(r"\d{1,18}", cell))
        elif number.is_integer():
            integers.append(int(number))
        else:
            return []
    return integers


def _resolve_actions(labels: list[str], layout: TableLayout) -> list[int] | None:
    """Return the action that each label names, or None if the labels are not the env's names or numbers."""
    names, known_names = [*map(_normalize_name, labels)], [*map(_normalize_name, layout.action_names)]
    if sorted(names) == sorted(known_names):
        return [known_names.index(name) for name in names]
    integers = [integer for label in labels for integer in _extract_integers([label])]
    return integers if len(integers) == len(labels) and _is_sequence(list(map(str, sorted(integers)))) else None


def _resolve_states(labels: Rows, layout: TableLayout) -> list[int]:
    """Return the state that each label names: by its number, from 0 or 1, or by its row and column."""
    integers = [_extract_integers(label) for label in labels]
    if len({len(row) for row in integers}) == 1 and integers[0]:
        columns = np.array(integers, float).T
        is_complete = len(labels) == layout.state_count
        if is_complete:
            columns -= (columns.min(axis=1) == 1)[:, None]
        candidates = [columns[-1]]
        if (
            len(columns) > 1
            and layout.map_shape
            and ((columns[-2:].T >= 0) & (layout.map_shape > columns[-2:].T)).all()
        ):
            candidates.insert(0, columns[-2] * layout.map_shape[1] + columns[-1])
        for states in candidates:
            if len(set(states)) == len(states) and 0 <= states.min() <= states.max() < layout.state_count:
                return states.astype(int).tolist()
    examples = ", ".join(repr(" ".join(label)[:40]) for label in labels[:3])
    raise ValueError(
        f"the labels {examples}, ... are ambiguous: beyond its {layout.action_count} action values, a state may have "
        f"only an index: distinct numbers from 0 to {layout.state_count - 1}, or its row and column"
    )
