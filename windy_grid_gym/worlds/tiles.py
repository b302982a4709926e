"""Rewards, custom tiles, and the legend that maps the cells of an input map to symbols."""

import re
import reprlib
import string
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from numbers import Real

from windy_grid_gym.mdp.world_arrays import TileEffect
from windy_grid_gym.validation import InputError, validate_cell, validate_choice, validate_float, validate_record

BUILT_IN_SYMBOLS = ".#SGHC"
BUILT_IN_ALIASES = frozendict({symbol: symbol for symbol in BUILT_IN_SYMBOLS} | {"F": ".", "0": ".", "1": "#"})
# A quote or a backslash would need escaping in a world file's map.
CUSTOM_SYMBOLS = tuple(
    symbol for symbol in string.ascii_letters + string.digits + string.punctuation if symbol not in '.#SGHC"\\'
)
NUMBER_PATTERN = re.compile(r"[-+]?\d{1,20}(\.\d*)?([eE][-+]?\d{1,2})?", re.ASCII)
SECTION_HINT = ". In a file, put top-level fields above the first [section]"


@dataclass(frozen=True)
class Rewards:
    """The rewards of a world.

    Args:
        step: The reward of an ordinary step.
        goal: The reward for entering a goal, instead of `step`.
        hole: The reward for entering a hole, instead of `step`.
        cliff: The reward for entering a cliff, instead of `step`.
        collision: Added for each patrol on the landing cell.
        bump: The reward of a move that a wall or the border blocks. None means `step`.
        diagonal: The reward of a diagonal move. None means `step`.

    Raises:
        InputError: If a reward is not a finite number.
    """

    step: float = -1.0
    goal: float = -1.0
    hole: float = -100.0
    cliff: float = -100.0
    collision: float = -1.0
    bump: float | None = None
    diagonal: float | None = None

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            if value is not None or key not in ("bump", "diagonal"):
                vars(self)[key] = validate_float(f"rewards.{key}", value)


DEFAULT_REWARDS = Rewards()


@dataclass(frozen=True)
class Tile(TileEffect):
    """A custom cell type.

    Args:
        reward: The reward, instead of the step reward.
        ends: "goal" or "hole", to terminate the episode.
        jump: The `(row, col)` to which the tile sends the agent, or "start".
        on: "enter" if landing on the tile triggers its effects, or "leave" if any action from it does.

    Raises:
        InputError: If a field is invalid, or if both `ends` and `jump` are set.
    """

    def __post_init__(self) -> None:
        fields = vars(self)
        fields["on"] = validate_choice("on", self.on, ["enter", "leave"])
        if self.reward is not None:
            fields["reward"] = validate_float("reward", self.reward)
        if self.ends is not None:
            fields["ends"] = validate_choice("ends", self.ends, ["goal", "hole"])
        if isinstance(self.jump, str):
            fields["jump"] = validate_choice("jump, unless it is a [row, col] pair,", self.jump, ["start"])
        elif self.jump is not None:
            fields["jump"] = validate_cell("jump", self.jump)
        if self.ends and self.jump:
            raise InputError(f"ends and jump are mutually exclusive, got ends={self.ends!r} and jump={self.jump!r}")


type TilesLike = Mapping[str, Tile | Mapping[str, object] | str] | Mapping[float, Tile | Mapping[str, object] | str]


def make_built_in_tiles(rewards: Rewards) -> dict[str, Tile]:
    return {
        "G": Tile(rewards.goal, ends="goal"),
        "H": Tile(rewards.hole, ends="hole"),
        "C": Tile(rewards.cliff, jump="start"),
    }


class Legend(dict[Hashable, str]):
    """Maps a cell of an input map to its symbol in `World.map`, or to "" if it is unknown. Lookups are cached.

    Attributes:
        symbols_by_name: The symbol of each key of the `tiles` argument.
        tiles: The custom tiles by symbol. A tile whose name is not in CUSTOM_SYMBOLS gets an unused symbol.
    """

    def __init__(self, tiles: TilesLike | None) -> None:
        if not isinstance(tiles, Mapping | None):
            raise InputError(f"tiles must be a table of symbols, got {reprlib.repr(tiles)}")
        definitions = {normalize_tile_name(name): definition for name, definition in (tiles or {}).items()}
        aliases = {name: target for name, target in definitions.items() if isinstance(target, str)}
        custom_symbols: dict[str, str] = {}
        self.tiles: dict[str, Tile] = {}
        for name, definition in definitions.items():
            if name not in aliases:
                custom_symbols[name] = _choose_symbol(name, reserved={*definitions, *self.tiles})
                self.tiles[custom_symbols[name]] = _parse_tile(name, definition)
        self.symbols_by_name = custom_symbols | {
            name: _resolve_alias(name, target, custom_symbols) for name, target in aliases.items()
        }

    def __missing__(self, cell: Hashable) -> str:
        name = normalize_tile_name(cell)
        return self.setdefault(
            cell,
            self.symbols_by_name.get(name)
            or BUILT_IN_ALIASES.get(name)
            or self.symbols_by_name.get(name.swapcase())
            or BUILT_IN_ALIASES.get(name.upper(), "." if name == " " else ""),
        )


def normalize_tile_name(cell: object) -> str:
    """Return one string for equivalent cells: "2" for 2, 2.0, "2" and b"2", and " " for any blank string."""
    if isinstance(cell, Real):  # adding 0.0 converts -0.0 to 0.0
        return f"{float(cell) + 0.0:.7g}" if -1e20 < cell < 1e20 else reprlib.repr(cell)  # type: ignore[operator]
    text = (cell.decode("latin-1") if isinstance(cell, bytes) else str(cell)).strip()
    return normalize_tile_name(float(text)) if NUMBER_PATTERN.fullmatch(text) else text or " "


def _choose_symbol(name: str, reserved: set[str]) -> str:
    if name in CUSTOM_SYMBOLS:
        return name
    unused = [symbol for symbol in CUSTOM_SYMBOLS if symbol not in reserved]
    if not unused:
        raise InputError(f"tiles may have at most {len(CUSTOM_SYMBOLS)} custom tiles, got more")
    return name.lower() if name.lower() in unused else unused[0]


def _resolve_alias(name: str, target: str, custom_symbols: Mapping[str, str]) -> str:
    if symbol := BUILT_IN_ALIASES.get(target) or custom_symbols.get(target) or BUILT_IN_ALIASES.get(target.upper()):
        return symbol
    raise InputError(
        f"tile {name!r} must be one of {' '.join(BUILT_IN_SYMBOLS)} or a table of its fields, "
        f"got {reprlib.repr(target)}{SECTION_HINT}"
    )


def _parse_tile(name: str, definition: object) -> Tile:
    try:
        tile = validate_record(Tile, "a tile", definition)
    except InputError as error:
        raise InputError(f"tile {reprlib.repr(name)}: {error}{SECTION_HINT if len(name) > 2 else ''}") from None
    if name in ("G", "H") and not (tile.ends or tile.jump):
        raise InputError(
            f'tile {name!r} replaces the built-in one, so it requires ends = "goal" or "hole". For a cell that '
            "does not terminate the episode, use another symbol"
        )
    return tile
