"""Splitting lines of text into cells. A space may be a separator, indentation or an open cell."""

import re
import sys
from collections.abc import Sequence

from windy_grid_gym.mdp.world_arrays import MAX_STATES
from windy_grid_gym.validation import InputError
from windy_grid_gym.worlds.tiles import NUMBER_PATTERN, Legend

MAX_TILE_NAME_LENGTH = 1000
SPACES_HINT = 'If spaces are open cells, pass tiles={" ": "."}, or in a file put " " = "." under [tiles]'
AMBIGUOUS_SPACES_MESSAGE = f"the spaces in the map could be open cells or padding. {SPACES_HINT}; otherwise remove them"


def check_cell_count(cell_count: int) -> None:
    if cell_count > MAX_STATES:
        raise InputError(f"the world is too large: its map has {cell_count:,} cells; the limit is {MAX_STATES:,}")


def split_lines(lines: list[str], legend: Legend, is_multiline_string: bool) -> tuple[Sequence[Sequence[str]], str]:
    """Return the cells of each row, and a hint for the error message if the rows differ in length.

    Spaces are open cells if the legend defines them, or if the map has no other open cell and they are not just
    separators. A multiline string, unlike a list of rows, may have indentation and surrounding blank lines.
    """
    if " " in legend.symbols_by_name:
        check_cell_count(max(map(len, lines), default=0) * len(lines))
        rows = _strip_margins(lines, legend, is_multiline_string)
        width = max(map(len, rows), default=0)
        return [row.ljust(width) for row in rows], ""

    word_rows = [list(map(sys.intern, words)) for line in lines if (words := line.split())]
    if _are_words_cells(word_rows, legend):
        return word_rows, ""

    rows = ["".join(words) for words in word_rows]
    check_cell_count(sum(map(len, rows)))
    has_open_cell = any(legend[cell] == "." for row in rows for cell in set(row))
    if has_open_cell and _are_spaces_ambiguous(lines, rows):
        raise InputError(AMBIGUOUS_SPACES_MESSAGE)
    if has_open_cell or _are_spaces_separators(lines, is_multiline_string):
        return rows, f". {SPACES_HINT}" if any(len(words) > 1 for words in word_rows) else ""

    rows = _strip_margins(lines, legend, is_multiline_string)
    has_only_margins = is_multiline_string and len(set(map(_get_spacing, rows))) == 1 and len(word_rows[0]) == 1
    if has_only_margins or len(set(map(len, rows))) > 1:
        raise InputError(AMBIGUOUS_SPACES_MESSAGE)
    return rows, ""


def _are_words_cells(word_rows: list[list[str]], legend: Legend) -> bool:
    """Return whether each word is one cell, such as "10" or "mud", instead of one cell for each character."""
    if all(len(words) > 1 for words in word_rows):
        has_long_names = any(len(name) > 1 for name in legend.symbols_by_name)
        return has_long_names or all(NUMBER_PATTERN.fullmatch(word) for words in word_rows for word in words)
    return all(len(words) == 1 for words in word_rows) and _is_single_column({word for (word,) in word_rows}, legend)


def _is_single_column(words: set[str], legend: Legend) -> bool:
    long_words = {word for word in words if len(word) > 1}
    if not long_words or max(map(len, long_words)) > MAX_TILE_NAME_LENGTH:
        return False
    tile_names = {name.lower() for name in legend.symbols_by_name}
    named_words = {word for word in long_words if word.lower() in tile_names}
    decimals = {word for word in long_words if NUMBER_PATTERN.fullmatch(word) and not word.isdigit()}  # np.savetxt
    if long_words != named_words | decimals or not all(legend[word] for word in words):
        return False
    is_character_grid = len(set(map(len, words))) == 1 and all(map(legend.__getitem__, "".join(long_words)))
    if is_character_grid and named_words:
        raise InputError(
            f"the row {min(named_words)!r} could be one tile or a cell for each character; "
            "pass the map as nested lists, or put spaces between the cells"
        )
    return not is_character_grid


def _get_spacing(line: str) -> str:
    """Return `line` with a space for each whitespace character and an x for any other."""
    return " ".join("x" * len(word) for word in re.split(r"\s", line))


def _are_spaces_ambiguous(lines: list[str], rows_without_spaces: list[str]) -> bool:
    """Return whether the map is rectangular both with and without its spaces, and the rows differ in spacing."""
    lines = [line.expandtabs() for line in lines if line.strip()]
    is_rectangular = len(set(map(len, lines))) == 1 and len(set(map(len, rows_without_spaces))) == 1
    return is_rectangular and len(set(map(_get_spacing, lines))) > 1


def _are_spaces_separators(lines: list[str], is_multiline_string: bool) -> bool:
    """Return whether all rows have the same spacing: one space after each cell, or none."""
    spacings = {_get_spacing(line).removesuffix(" ") for line in lines if line.strip()}
    if len(spacings) != 1:
        return not spacings
    spacing = spacings.pop()
    if any(len(line) >= len(spacing) and line.isspace() for line in (lines[:-1] if is_multiline_string else lines)):
        return False  # a full row of spaces
    return bool(re.fullmatch("x+|(?:x )+x", spacing.lstrip() if is_multiline_string else spacing))


def _strip_margins(lines: list[str], legend: Legend, is_multiline_string: bool) -> list[str]:
    """Return rows in which each space is a cell. Spaces outside a wall that spans a whole side are removed."""
    if any("\t" in line for line in lines):
        raise InputError("whitespace in this map is open cells, and a tab has no defined width; write . for each cell")
    nonblank_lines = [line for line in lines if line.strip()]
    if not is_multiline_string or not nonblank_lines:
        return lines
    width = max(map(len, nonblank_lines))
    row_indices = [index for index, line in enumerate(lines) if line.strip() or len(line) == width]
    rows = lines[row_indices[0] : row_indices[-1] + 1]
    right_edges = {(len(line.rstrip()), legend[line.rstrip()[-1]]) for line in nonblank_lines}
    if [symbol for _, symbol in right_edges] == ["#"]:
        rows = [row.rstrip() for row in rows]
    indent = min(len(line) - len(line.lstrip()) for line in nonblank_lines)
    if all(legend[line[indent]] == "#" for line in nonblank_lines):
        return [row[indent:] for row in rows if row.strip()]
    is_triple_quoted = row_indices[0] > 0 or (lines[-1].isspace() and row_indices[-1] < len(lines) - 1)
    if indent and is_triple_quoted:
        raise InputError("the spaces before each row could be open cells or indentation; pass a list of rows")
    return rows
