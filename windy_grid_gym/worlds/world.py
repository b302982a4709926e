"""The World class: an immutable, validated gridworld definition."""

import dataclasses
import inspect
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from windy_grid_gym.file_writing import atomic_write
from windy_grid_gym.mdp.model import Model
from windy_grid_gym.mdp.motion import get_outcome_probabilities
from windy_grid_gym.mdp.world_arrays import Cell, WorldArrays, check_size
from windy_grid_gym.validation import InputError, drop_none_values, validate_table
from windy_grid_gym.worlds.formats import format_toml, parse_toml, read_fields
from windy_grid_gym.worlds.maps import MapLike
from windy_grid_gym.worlds.overrides import merge_overrides
from windy_grid_gym.worlds.parsing import parse_fields
from windy_grid_gym.worlds.patrol import Patrol, compute_tracks
from windy_grid_gym.worlds.tiles import (
    DEFAULT_REWARDS,
    Rewards,
    Tile,
    TilesLike,
    make_built_in_tiles,
    normalize_tile_name,
)
lazy from windy_grid_gym.render.notebook import render_png, render_world_html

type CellsLike = Iterable[Iterable[int]] | Iterable[int] | None


@dataclass(frozen=True, init=False, repr=False)
class World:
    """A map and its dynamics. Every instance is valid and immutable, and `world.model` holds its transitions.

    Args:
        map: Text, rows or an array of cells: `.` or 0 open, `#` or 1 wall, `S` start, `G` goal, `H` hole, `C` cliff.
        wind: For each column, the number of cells that it pushes the agent up. Negative is down.
        row_wind: For each row, the number of cells that it pushes the agent right. Negative is left.
        gusts: Weights for a wind being one weaker, unchanged, and one stronger.
        slip: The probability that a move turns by 90 degrees, split equally between left and right; or the
            probabilities of turning left, right and back.
        moves: The number of actions: 4, or 8 with diagonals. 5 and 9 add a last action that does not move.
        discount: The default discount factor of `solve`, `evaluate` and the agents.
        rewards: A `Rewards`, or a dict of its fields.
        patrols: Moving obstacles, each a `Patrol` or a dict of its fields.
        name: A title for images and reports. Equality ignores it.
        tiles: For each other symbol of the map, a built-in symbol, a `Tile` or a dict of a tile's fields.
        cut_corners: If false, a diagonal move is blocked unless both adjacent cells are open.
        starts: `(row, col)` cells that replace the map's `S` cells.
        goals: `(row, col)` cells that replace the map's `G` cells.

    Raises:
        InputError: If a field is invalid, the world exceeds a size limit, or no goal is reachable from a start.
    """

    map: tuple[str, ...]
    wind: tuple[int, ...] = ()
    row_wind: tuple[int, ...] = ()
    gusts: tuple[float, ...] = (0, 1, 0)
    slip: float | tuple[float, ...] = 0.0
    moves: int = 4
    discount: float = 1.0
    rewards: Rewards = DEFAULT_REWARDS
    patrols: tuple[Patrol, ...] = ()
    name: str = field(default="", compare=False)
    tiles: Mapping[str, Tile] = field(default_factory=dict, hash=False)
    cut_corners: bool = True
    _unmarked_starts: tuple[Cell, ...] = field(default=(), init=False)  # all starts, if one of them is on a tile

    def __init__(
        self,
        map: MapLike,
        wind: Iterable[int] | None = (),
        row_wind: Iterable[int] | None = (),
        gusts: Iterable[float] = (0, 1, 0),
        slip: float | Iterable[float] = 0.0,
        moves: int = 4,
        discount: float = 1.0,
        rewards: Rewards | Mapping[str, float] = DEFAULT_REWARDS,
        patrols: Iterable[Patrol | Mapping[str, object]] = (),
        name: str = "",
        tiles: TilesLike | None = None,
        cut_corners: bool = True,
        starts: CellsLike = None,
        goals: CellsLike = None,
    ) -> None:
        arguments = locals()
        vars(self).update(parse_fields({key: arguments[key] for key in FIELD_NAMES}))
        _ = self.model  # raises if the world is too large or no goal is reachable

    @property
    def height(self) -> int:
        return len(self.map)

    @property
    def width(self) -> int:
        return len(self.map[0])

    @property
    def starts(self) -> list[Cell]:
        return [self.model.get_cell(state) for state in self.model.starts]

    @property
    def goals(self) -> list[Cell]:
        return [self.model.get_cell(index) for index in np.flatnonzero(self.arrays.mask_terminals("goal"))]

    @property
    def time_limit(self) -> int:
        """The default maximum number of steps in an episode: at least eight for each cell."""
        steps = 8 * self.height * self.width
        return 200 if steps <= 200 else max(1000, steps)

    @cached_property
    def grid(self) -> np.ndarray:
        """The map as a read-only array of bytes: `world.grid == b"#"` is the mask of the walls."""
        return np.frombuffer("".join(self.map).encode(), "S1").reshape(self.height, self.width)

    @cached_property
    def model(self) -> Model:
        return Model(self.arrays)

    @cached_property
    def arrays(self) -> WorldArrays:
        """The input of `Model`: this world as a batch of one layout."""
        grid = self.grid[None]
        start_mask = grid == b"S"
        for row, col in self._unmarked_starts:
            start_mask[0, row, col] = True
        arrays = WorldArrays(
            symbols=grid.view(np.uint8),
            wall=grid == b"#",
            start=start_mask,
            wind=np.array([self.wind or np.zeros(self.width, int)]),
            row_wind=np.array([self.row_wind or np.zeros(self.height, int)]),
            effects=make_built_in_tiles(self.rewards) | dict(self.tiles),
            gusts=self.gusts,
            slip=self.slip if isinstance(self.slip, tuple) else (self.slip / 2, self.slip / 2, 0),
            moves=self.moves,
            cut_corners=self.cut_corners,
            step=self.rewards.step,
            bump=self.rewards.bump,
            diagonal=self.rewards.diagonal,
            collision=self.rewards.collision,
        )
        periods = sorted({patrol.period for patrol in self.patrols})
        phase_count = math.lcm(*periods)
        size_description = f"{grid.size:,} cells"
        if periods:
            phase_text = f"{phase_count:,}" if phase_count < 1e18 else "over 10^18"
            size_description += f" x {phase_text} phases (the least common multiple of the patrol periods {periods})"
        check_size(phase_count * grid.size, self.moves, len(get_outcome_probabilities(arrays)), size_description)
        return dataclasses.replace(arrays, tracks=compute_tracks(self.patrols, phase_count, self.width))

    def replace(self, **changes: Any) -> World:
        """Return a copy with other fields.

        Args:
            **changes: Constructor arguments. A dict of `rewards` or `tiles` changes only the keys that it has.

        Raises:
            InputError: If a key is unknown or the result is invalid.
        """
        if not changes:
            return self
        fields, changes = self.to_fields(), _normalize_keys(changes)
        if "map" in changes:
            fields.pop("starts", None)
        elif self.tiles and isinstance(changes.get("tiles"), Mapping):
            # Legend may have assigned a tile another symbol, and a change under its original name would be ignored.
            unknown_names = {*map(normalize_tile_name, changes["tiles"])} - {*self.tiles, *"".join(self.map)}
            if unknown_names:
                raise InputError(f"this world has no tile {min(unknown_names)!r}; its tiles are {' '.join(self.tiles)}")
        return self._build(fields, changes)

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any], /, **changes: Any) -> World:
        """Return the world with these `fields`, as in a world file, and with `changes` as in `replace`."""
        return cls._build(_normalize_keys(fields), _normalize_keys(changes))

    @classmethod
    def load(cls, path: str | PathLike[str], **changes: Any) -> World:
        """Read a world file or a map file.

        Args:
            path: The file. Its stem is the default `name`.
            **changes: As in `replace`.

        Raises:
            InputError: If the file is too large or does not define a valid world.
            OSError: If the file cannot be read.
        """
        path = Path(path)
        try:
            return cls._build({"name": path.stem} | _normalize_keys(read_fields(path)), _normalize_keys(changes))
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    @classmethod
    def from_toml(cls, text: str, name: str = "") -> World:
        """Parse the `text` of a world file. `name` applies if the text has none."""
        return cls._build({"name": name} | _normalize_keys(parse_toml(text)), {})

    @classmethod
    def _build(cls, fields: dict[str, Any], overrides: dict[str, Any]) -> World:
        merged = merge_overrides(fields, overrides)
        if "map" not in merged:
            raise InputError("the world has no map: the key 'map' is required")
        try:
            return cls(**merged)
        except InputError as error:
            inherited = [key for key in ("wind", "row_wind", "patrols") if key in fields and key not in overrides]
            if "map" in overrides and inherited and _is_valid(merged | dict.fromkeys(inherited, ())):
                hint = " and ".join(f"{key}=[]" for key in inherited)
                raise InputError(f"{error}. The new map keeps the old {' and '.join(inherited)}; pass {hint}") from None
            raise

    def to_fields(self) -> dict[str, Any]:
        """Return plain data for `from_fields`: `name`, `map`, `rewards`, and each field that is not at its default."""
        simple_keys = ("wind", "row_wind", "gusts", "slip", "moves", "discount", "cut_corners")
        collections = {
            "starts": self._unmarked_starts,
            "tiles": {symbol: drop_none_values(tile) for symbol, tile in self.tiles.items()},
            "patrols": [drop_none_values(patrol) for patrol in self.patrols],
        }
        return (
            {"name": self.name, "map": self.map, "rewards": drop_none_values(self.rewards)}
            | {key: getattr(self, key) for key in simple_keys if getattr(self, key) != getattr(World, key)}
            | {key: value for key, value in collections.items() if value}
        )

    def to_toml(self) -> str:
        """Return the text of a world file that `from_toml` parses to an equal world."""
        return format_toml(self.to_fields())

    def save(self, path: str | PathLike[str]) -> None:
        """Write a world file atomically.

        Args:
            path: The file. Missing parent directories are created.

        Raises:
            OSError: If the write fails. An existing file is then unchanged.
        """
        with atomic_write(path) as file:
            file.write(self.to_toml().encode())

    def describe_rules(self) -> dict[str, object]:
        """Return, for display, the properties that an image of the map does not show."""
        fields = self.to_fields()
        return (
            {key: fields[key] for key in ("gusts", "slip", "cut_corners") if key in fields}
            | {"moves": self.moves, "discount": self.discount, "time_limit": self.time_limit}
            | {"states": self.model.n_states, "rewards": _format_record(fields["rewards"])}
            | {f"tile {symbol}": _format_record(tile) for symbol, tile in fields.get("tiles", {}).items()}
        )

    def __repr__(self) -> str:
        title = f"World {self.name!r}" if self.name else "World"
        noun = "patrol" if len(self.patrols) == 1 else "patrols"
        patrols = f", {len(self.patrols)} {noun}" if self.patrols else ""
        return f"<{title}: {self.height}x{self.width}, {self.moves} moves{patrols}>"

    def _repr_html_(self) -> str:
        return render_world_html(self, self.name, self.describe_rules())

    def _repr_png_(self) -> bytes:
        return render_png(self)

    def __reduce__(self) -> tuple[object, ...]:
        return World.from_fields, (self.to_fields(),)  # rebuilding the model is faster than pickling it

    def __deepcopy__(self, memo: dict[int, object]) -> World:
        return self


FIELD_NAMES = tuple(inspect.signature(World).parameters)


def _normalize_keys(fields: Mapping[str, Any]) -> dict[str, Any]:
    return validate_table("the world", fields, FIELD_NAMES)


def _is_valid(fields: dict[str, Any]) -> bool:
    try:
        World(**fields)
    except InputError:
        return False
    return True


def _format_record(record: Mapping[str, object]) -> str:
    return ", ".join(
        f"{key} {value:g}" if isinstance(value, float) else f"{key} {value}" for key, value in record.items()
    )
