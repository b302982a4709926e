"""Convert settings, and the non-array state of users' parts, to and from JSON. Decoding runs no code from a file."""

import inspect
import random
import sys
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any

import gymnasium as gym
import numpy as np

from windy_agents.core.exploration import Exploration
from windy_agents.core.fingerprint import compute_fingerprint
from windy_agents.core.parts import Part, walk_parts
from windy_agents.core.protocols import Step
from windy_agents.core.schedules import Exponential, Linear, PerVisit
from windy_agents.core.source_files import is_built_in

type Json = Any

COLLECTION_TYPES = frozendict({"tuple": tuple, "set": set, "frozenset": frozenset, "deque": deque})
SCHEDULE_TYPES = frozendict({"Linear": Linear, "Exponential": Exponential, "PerVisit": PerVisit})


class UnknownClassError(LookupError):
    """A file names a class that the program has not defined."""


def encode_value(value: object) -> Json:
    """Return `value` as JSON, with other types as objects tagged by "kind". Raise TypeError if unsupported."""
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, str | int | float):
        return value
    if type(value) is list:
        return [encode_value(item) for item in value]
    if isinstance(value, dict):
        return {"kind": "dict", "items": [[encode_value(key), encode_value(item)] for key, item in value.items()]}
    if isinstance(value, Collection) and type(value) in COLLECTION_TYPES.values():
        return {"kind": type(value).__name__, "items": encode_value(list(value))}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return {"kind": "array", "dtype": value.dtype.name, "items": value.tolist()}
    if isinstance(value, np.random.Generator):
        return {"kind": "generator", "state": encode_value(value.bit_generator.state)}
    if isinstance(value, random.Random):
        return {"kind": "random", "state": encode_value(value.getstate())}
    if isinstance(value, Step):
        return {"kind": "step", "items": encode_value(list(value))}
    if type(value) in SCHEDULE_TYPES.values():
        return {"kind": type(value).__name__, **vars(value)}
    if isinstance(value, Exploration):
        fields = {name: encode_value(item) for name, item in vars(value).items()}
        return {
            "kind": "exploration",
            "class": type(value).__name__,
            "module": type(value).__module__,
            "fields": fields,
        }
    raise TypeError(f"a {type(value).__name__} cannot be saved")


def decode_value(data: Json, current_value: object = None) -> Any:
    """Invert `encode_value`. A defaultdict takes its factory from `current_value`, and a deque its `maxlen`."""
    if isinstance(data, list):
        return [decode_value(item) for item in data]
    if not isinstance(data, dict) or "kind" not in data:
        return data
    match data["kind"]:
        case "dict":
            mapping = current_value if isinstance(current_value, dict) else {}
            mapping.clear()
            factory = getattr(mapping, "default_factory", None)
            for key, item in data["items"]:
                mapping[decode_value(key)] = decode_value(item, factory() if factory else None)
            return mapping
        case "deque":
            return deque(decode_value(data["items"]), getattr(current_value, "maxlen", None))
        case "array":
            return np.array(data["items"], data["dtype"])
        case "generator":
            generator = current_value if isinstance(current_value, np.random.Generator) else np.random.default_rng()
            generator.bit_generator.state = decode_value(data["state"])
            return generator
        case "random":
            python_generator = random.Random()
            python_generator.setstate(decode_value(data["state"]))
            return python_generator
        case "step":
            return Step(*decode_value(data["items"]))
        case tag if tag in COLLECTION_TYPES:
            return COLLECTION_TYPES[tag](decode_value(data["items"]))
        case tag if tag in SCHEDULE_TYPES:
            return SCHEDULE_TYPES[tag](**{name: item for name, item in data.items() if name != "kind"})
    exploration = object.__new__(find_class(Exploration, data["class"], data["module"]))
    vars(exploration).update({name: decode_value(item) for name, item in data["fields"].items()})
    return exploration


def find_class[T](base_class: type[T], name: str, module: str) -> type[T]:
    """Return the public built-in class `name`, or else the program's latest subclass of `base_class` of that name."""
    if module.partition(".")[0] == "windy_agents":
        candidates = [getattr(import_module("windy_agents"), name)]
    else:
        candidates = [cls for cls in _walk_subclasses(base_class) if cls.__name__ == name and not is_built_in(cls)]
        current_definition = getattr(sys.modules.get(module), name, None)
        candidates.sort(key=lambda cls: (cls is current_definition, cls.__module__ == module))
    if not candidates:
        raise UnknownClassError(f"needs the class {name} of {module}; import or define it first")
    if not issubclass(candidates[-1], base_class):
        raise ValueError(f"the stored class must be a subclass of {base_class.__name__}, got {name}")
    return candidates[-1]


def _walk_subclasses[T](base_class: type[T]) -> Iterator[type[T]]:
    for subclass in base_class.__subclasses__():
        yield subclass
        yield from _walk_subclasses(subclass)


class Snapshot:
    """The attributes of users' parts after construction. Only later changes are saved; `load` rebuilds the rest."""

    def __init__(self, parts: Mapping[str, Part]) -> None:
        self.summaries = {key: _summarize_value(value) for key, value in _walk_user_attributes(parts)}

    def encode_changes(self, parts: Mapping[str, Part]) -> dict[str, Json]:
        """Return the attributes that differ from the snapshot, by archive key."""
        changes = {}
        for key, value in _walk_user_attributes(parts):
            try:
                if key not in self.summaries or _summarize_value(value) != self.summaries[key]:
                    changes[key] = encode_value(value)
            except TypeError as error:
                raise TypeError(f"{key}: {error}; expected arrays, numbers, strings, lists, sets and dicts") from None
        return changes


def _walk_user_attributes(parts: Mapping[str, Part]) -> Iterator[tuple[str, object]]:
    for path, part in walk_parts(parts):
        if is_built_in(type(part)):
            continue
        for key, value in part.get_stored_attributes(object).items():
            # Code is restored with the class. An env, or an agent (which has a `learner`), is set by the constructor.
            if not (isinstance(value, Part | type | gym.Env) or inspect.isroutine(value) or hasattr(value, "learner")):
                yield f"{path}.{key}", value


def _summarize_value(value: object) -> object:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return value.shape, value.dtype  # while these are unchanged, it is saved as an .npy file
    with suppress(TypeError):
        return encode_value(value)
    return compute_fingerprint(value)
