"""Sets of worlds with the same size and dynamics, of which an env samples one for each episode."""

import dataclasses
import hashlib
import json
import math
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from windy_grid_gym.mdp.model import Model, count_patrols
from windy_grid_gym.mdp.motion import get_outcome_probabilities
from windy_grid_gym.mdp.world_arrays import MAX_ENTRIES, NO_PATROLS, PatrolTracks, WorldArrays, check_size
from windy_grid_gym.validation import InputError, drop_none_values, validate_int
from windy_grid_gym.worlds.generate import GeneratorConfig
from windy_grid_gym.worlds.world import World

# All layouts have the same values of these fields, and the same size and tiles. `digest` depends on the order.
SHARED_FIELDS = ("gusts", "slip", "moves", "cut_corners", "discount", "rewards")
MAX_LAYOUTS = 1_000_000


class Layouts(ABC):
    """An immutable set of worlds. `layouts[name]` is one of them.

    Attributes:
        names: The seeds of random layouts, or the indices of custom ones.
        first_world: The first layout.
        arrays: All layouts as one batch.
        static_model: Their model without patrols, whose phases would multiply its size. An env steps with this
            model and adds the collision rewards itself.
    """

    def __init__(self, names: Sequence[int], first_world: World, arrays: WorldArrays, *arguments: Hashable) -> None:
        self.names = names
        self.first_world = first_world
        self.arrays = arrays
        self.static_model = Model(dataclasses.replace(arrays, tracks=NO_PATROLS))
        self.has_patrols = bool(arrays.tracks.current_cells.size)
        self._constructor_arguments = arguments

    @abstractmethod
    def get_world(self, index: int) -> World:
        """Return the layout whose name is `names[index]`."""

    @abstractmethod
    def get_constructor_kwargs(self) -> dict[str, Any]:
        """Return plain keyword arguments from which `gym.make` builds equal layouts."""

    def get_index(self, name: int) -> int:
        if (name := validate_int("layout", name, 0, 2**63 - 1)) not in self.names:
            raise InputError(f"there is no layout {name} in {self!r}")
        return self.names.index(name)

    @cached_property
    def digest(self) -> str:
        """A hash of the worlds and their order. Saved agents contain it, so it must not change between releases."""
        fields, arrays = self.first_world.to_fields(), self.arrays
        shared_values = [fields.get(key) for key in (*SHARED_FIELDS, "tiles")]
        hasher = hashlib.sha256(json.dumps(shared_values, sort_keys=True).encode())
        for array in (
            arrays.symbols.shape,
            arrays.symbols,
            arrays.start,
            arrays.wind,
            arrays.row_wind,
            arrays.tracks.current_cells,
        ):
            hasher.update(np.ascontiguousarray(array, "<i4").data)
        return hasher.hexdigest()[:16]

    @cached_property
    def patrol_counts(self) -> np.ndarray:
        """The number of patrols at `[phase * joint_cell_count + cell_index]`. Empty if there are no patrols."""
        return count_patrols(self.arrays).ravel() if self.has_patrols else np.zeros(0, np.uint8)

    @cached_property
    def model(self) -> Model:
        """All layouts as one MDP, including patrols."""
        if not self.has_patrols:
            return self.static_model
        _check_model_size(self.first_world, len(self), self.arrays.phase_count, len(self.static_model.probability))
        return Model(self.arrays)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, name: int) -> World:
        return self.get_world(self.get_index(name))

    def __iter__(self) -> Iterator[World]:
        return map(self.get_world, range(len(self)))

    def __repr__(self) -> str:
        names = self.names if isinstance(self.names, range) else reprlib.repr(self.names)
        return f"<{len(self):,} layouts of {self.first_world.height}x{self.first_world.width}: {names}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layouts) and self._constructor_arguments == other._constructor_arguments

    def __hash__(self) -> int:
        return hash(self.first_world)

    def __reduce__(self) -> tuple[object, ...]:
        return get_cached_layouts, (type(self), *self._constructor_arguments)  # faster than pickling the arrays

    def __deepcopy__(self, memo: dict[int, object]) -> Layouts:
        return self


class RandomLayouts(Layouts):
    """A generated layout for each seed. `first_world` is that of the first seed, and supplies the shared fields."""

    def __init__(self, config: GeneratorConfig, seeds: Sequence[int], first_world: World) -> None:
        # The outcome count depends on whether any layout has wind, and the first may have none.
        template = dataclasses.replace(first_world.arrays, wind=np.array(config.wind_density))
        _check_layouts_size(first_world, len(seeds), first_world.arrays.phase_count, template)
        arrays = config.generate_arrays(seeds, first_world.arrays)
        super().__init__(seeds, first_world, arrays, config, seeds, first_world)
        self._config = config

    def get_world(self, index: int) -> World:
        shared_fields = {key: getattr(self.first_world, key) for key in SHARED_FIELDS}
        return self._config.generate_world(self.names[index], **shared_fields) if index else self.first_world

    def get_constructor_kwargs(self) -> dict[str, Any]:
        names, config = self.names, drop_none_values(self._config)
        seeds = f"{names.start}:{names.stop}" if isinstance(names, range) and names.step == 1 else list(names)
        size = [config.pop("height"), config.pop("width")]
        shared_fields = {key: value for key, value in self.first_world.to_fields().items() if key in SHARED_FIELDS}
        return {"world": None, "layouts": seeds, "size": size} | config | shared_fields


class CustomLayouts(Layouts):
    """Layouts from a tuple of worlds."""

    def __init__(self, worlds: tuple[World, ...]) -> None:
        super().__init__(range(len(worlds)), worlds[0], _concatenate_worlds(worlds), worlds)
        self.worlds = worlds

    def get_world(self, index: int) -> World:
        return self.worlds[index]

    def get_constructor_kwargs(self) -> dict[str, Any]:
        return {"world": None, "layouts": [world.to_fields() for world in self.worlds]}


_LAYOUTS_CACHE: WeakValueDictionary[Hashable, Layouts] = WeakValueDictionary()


def get_cached_layouts(layouts_type: Callable[..., Layouts], *arguments: Hashable) -> Layouts:
    """Return `layouts_type(*arguments)`, shared by all envs that use it at the same time."""
    if (layouts := _LAYOUTS_CACHE.get(arguments)) is None:
        layouts = _LAYOUTS_CACHE[arguments] = layouts_type(*arguments)
    return layouts


def _concatenate_worlds(worlds: Sequence[World]) -> WorldArrays:
    first_world = worlds[0]
    for index, world in enumerate(worlds):
        for key in ("height", "width", "tiles", *SHARED_FIELDS):
            if getattr(world, key) != getattr(first_world, key):
                raise InputError(
                    f"layouts may differ only in their maps, wind and patrols, and layout {index} has {key} "
                    f"{getattr(world, key)} where the first has {getattr(first_world, key)}"
                )
    layout_arrays: dict[str, Any] = {
        key: np.concatenate([getattr(world.arrays, key) for world in worlds])
        for key in ("symbols", "wall", "start", "wind", "row_wind")
    }
    arrays = dataclasses.replace(first_world.arrays, **layout_arrays)
    phase_count = math.lcm(*{world.arrays.phase_count for world in worlds})
    _check_layouts_size(first_world, len(worlds), phase_count, arrays)
    tracks = [
        np.tile(world.arrays.tracks, (1, phase_count // world.arrays.phase_count, 1)) + index * world.model.cell_count
        for index, world in enumerate(worlds)
    ]
    return dataclasses.replace(arrays, tracks=PatrolTracks(*np.concatenate(tracks, axis=-1)))


def _check_layouts_size(first_world: World, layout_count: int, phase_count: int, arrays: WorldArrays) -> None:
    """Check the sizes of what an env allocates: `static_model` and `patrol_counts`."""
    _check_model_size(first_world, layout_count, 1, len(get_outcome_probabilities(arrays)))
    if layout_count * first_world.model.cell_count * phase_count > MAX_ENTRIES:
        raise InputError(
            f"the world is too large: {layout_count:,} layouts x {first_world.model.cell_count:,} cells x "
            f"{phase_count:,} phases; the limit is {MAX_ENTRIES:,} states"
        )


def _check_model_size(first_world: World, layout_count: int, phase_count: int, outcome_count: int) -> None:
    cell_count = first_world.model.cell_count
    description = f"{layout_count:,} layouts x {cell_count:,} cells"
    if phase_count > 1:
        description += f" x {phase_count:,} phases"
    check_size(layout_count * cell_count * phase_count, first_world.moves, outcome_count, description)
