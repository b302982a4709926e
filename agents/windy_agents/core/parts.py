"""The base class of an agent's components, which hold arrays, numbers and child parts."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

import numpy as np


class Part:
    """An object whose methods can be compiled, and whose attributes are saved with the agent.

    It compiles if its mutable state is in NumPy arrays and numba supports everything that its methods do.

    Attributes:
        compiles: False runs the part as Python without trying to compile it.
        stored_keys: The attribute that each archive key stands for, so that a rename does not change the file format.
            A subclass's entries are added to its parent's. An attribute that is not listed is stored under its name.
        transient_attributes: Arrays and child parts that are not stored. These are inherited too.
    """

    compiles = True
    stored_keys: ClassVar[Mapping[str, str]] = frozendict()
    transient_attributes: ClassVar[frozenset[str]] = frozenset()
    _keys_by_attribute: ClassVar[Mapping[str, str]] = frozendict()

    def __init_subclass__(cls) -> None:
        if "__slots__" in vars(cls):
            raise TypeError(f"{cls.__name__} must keep its attributes in __dict__; remove its __slots__")
        bases = [base for base in reversed(cls.__mro__) if issubclass(base, Part)]
        cls.stored_keys = frozendict({key: name for base in bases for key, name in base.stored_keys.items()})
        cls.transient_attributes = frozenset(name for base in bases for name in base.transient_attributes)
        # A subclass's own attribute may have the name of an inherited key, so it gets a suffix.
        suffixed_keys = {key: f"{key}_" for key in cls.stored_keys}
        cls._keys_by_attribute = frozendict(suffixed_keys | {name: key for key, name in cls.stored_keys.items()})

    def get_stored_attributes[T](self, value_type: type[T]) -> dict[str, T]:
        """Return the attributes of type `value_type` that are not transient, by archive key."""
        return {
            self._keys_by_attribute.get(name, name): value
            for name, value in vars(self).items()
            if isinstance(value, value_type) and name not in self.transient_attributes
        }

    def get_child_parts(self) -> dict[str, Part]:
        """Return the child parts, by archive key. Each saves its own state."""
        return self.get_stored_attributes(Part)

    def get_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays to save, by archive key."""
        return self.get_stored_attributes(np.ndarray)

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Copy saved `arrays` into the part.

        Compiled code checks no bounds, so a part that stores indices validates them here.
        """
        for key, array in self.get_arrays().items():
            array[...] = arrays[key]

    def get_attribute_name(self, key: str) -> str:
        """Return the name of the attribute that is stored under `key`."""
        return next((name for name, stored_key in self._keys_by_attribute.items() if stored_key == key), key)

    def env_changed(self) -> None:
        """Discard state that is specific to the previous env."""


def walk_parts(parts: Mapping[str, Part], visited_ids: set[int] | None = None) -> Iterator[tuple[str, Part]]:
    """Yield `parts` and their descendants with dotted archive keys, except those whose id is in `visited_ids`."""
    visited_ids = set() if visited_ids is None else visited_ids
    for path, part in parts.items():
        if id(part) not in visited_ids:
            visited_ids.add(id(part))
            yield path, part
            yield from walk_parts(
                {f"{path}.{key}": child for key, child in part.get_child_parts().items()}, visited_ids
            )


def validate_range(name: str, values: np.ndarray, low: float, high: float | np.ndarray) -> None:
    """Raise a ValueError unless all `values`, which were read from a file, are in [`low`, `high`]."""
    is_in_range = (low <= values) & (values <= high)
    if not np.all(is_in_range):
        raise ValueError(f"{name} is out of range: expected [{low}, {high}], got {np.extract(~is_in_range, values)[0]}")
