"""Fingerprints of agents, envs, settings and users' code, which detect a change before a run or machine code is reused.

Experiment directories store fingerprints, so a change to their form invalidates users' finished runs.
"""

import dis
import hashlib
import inspect
import json
import pickle
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, is_dataclass
from functools import partial
from importlib import import_module
from os import PathLike
from types import CodeType, FunctionType, LazyImportType
from typing import Any

import gymnasium as gym
import numpy as np

from windy_agents.core.source_files import digest_source_files, find_user_modules, is_installed_path
from windy_grid_gym.envs.grid_env import GridEnv
from windy_grid_gym.envs.wrapper_inspection import get_loaded_classes, get_time_limit, is_passive_wrapper, list_layers
from windy_grid_gym.worlds.world import World

MAX_DEPTH = 12
MAX_INLINE_ARRAY_SIZE = 1000  # a larger array is represented by its digest
DYNAMIC_IMPORT_NAMES = {"import_module", "__import__", "spec_from_file_location", "run_path", "run_module", "exec"}
IGNORED_ENV_ATTRIBUTES = {"env", "_np_random", "_np_random_seed"}


@dataclass
class CodeDependencies:
    """The user's code that a value depends on, as collected by `compute_fingerprint`."""

    file_digests: dict[str, str] = field(default_factory=dict)  # by path
    dynamic_importers: set[str] = field(default_factory=set)  # functions whose imports cannot be traced


def get_name(value: Any) -> str:
    """Return the name of a class, function, module or partial's function, and otherwise that of `value`'s class."""
    return get_name(value.func) if isinstance(value, partial) else getattr(value, "__name__", type(value).__name__)


def is_installed(code: Any) -> bool:
    """Return whether a class, function or module comes from a library, rather than a user's file or notebook."""
    module = inspect.getmodule(code)
    if module is None or module.__name__ == "__main__":
        return False
    file = getattr(module, "__file__", None)
    return file is None or is_installed_path(file)


def resolve_import(value: Any) -> Any:
    """Resolve a `lazy import` proxy, which a module's `__dict__` holds until the name's first use."""
    return value.resolve() if isinstance(value, LazyImportType) else value


def compute_digest(record: Any) -> str:
    """Return a 12-character hash of a JSON-serializable `record`."""
    return hashlib.sha256(json.dumps(record).encode()).hexdigest()[:12]


def compute_fingerprint(
    value: Any, dependencies: CodeDependencies | None = None, ancestor_ids: tuple[int, ...] = ()
) -> Any:
    """Return a JSON-serializable fingerprint: plain data unchanged, and other objects as a name and a content digest.

    Args:
        value: Any object.
        dependencies: Collects the user's files and dynamic imports that `value` depends on.
        ancestor_ids: The ids of the objects that contain `value`, by which reference cycles are cut.
    """
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.size <= MAX_INLINE_ARRAY_SIZE):
        value = value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    if id(value) in ancestor_ids or len(ancestor_ids) > MAX_DEPTH:
        return get_name(value)
    dependencies = dependencies or CodeDependencies()
    fingerprint_child = partial(compute_fingerprint, dependencies=dependencies, ancestor_ids=(*ancestor_ids, id(value)))
    if isinstance(value, World | PathLike):
        return value.to_toml() if isinstance(value, World) else str(value)
    if isinstance(value, Mapping):
        return {str(key): fingerprint_child(item) for key, item in value.items()}
    if is_dataclass(value) and not isinstance(value, type) and is_installed(type(value)) and vars(value):
        return {name: fingerprint_child(item) for name, item in vars(value).items()}
    if isinstance(value, list | tuple | set | frozenset):
        items = [fingerprint_child(item) for item in value]
        return items if isinstance(value, list | tuple) else sorted(items, key=repr)
    if inspect.ismodule(value):
        path = getattr(value, "__file__", None)
        if not path or is_installed(value):
            return value.__name__
        file_digests = digest_source_files(path, value.__package__)
        dependencies.file_digests |= file_digests
        return f"{value.__name__} {compute_digest(sorted(file_digests.values()))}"
    is_code = isinstance(value, type) or inspect.isfunction(value) or inspect.isbuiltin(value)
    name = f"{(value if is_code else type(value)).__module__}:{get_name(value)}"
    if is_code and is_installed(value) and not getattr(value, "__closure__", None):
        return name
    is_user_function = inspect.isfunction(value) and not is_installed(value)
    if is_user_function and DYNAMIC_IMPORT_NAMES.intersection(_list_names(value.__code__)):
        dependencies.dynamic_importers.add(value.__qualname__)
    return f"{name} {compute_digest(fingerprint_child(_extract_contents(value)))}"


def _extract_contents(value: Any) -> Any:
    """Return the data that determines how `value` behaves, or None if it cannot be read."""
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if hasattr(value, "py_func"):  # a compiled function
        return value.py_func
    if inspect.ismethod(value):
        return value.__func__, value.__self__
    if inspect.isfunction(value):
        nonlocals = inspect.getclosurevars(value).nonlocals
        referenced_values = None if is_installed(value) else _find_referenced_values(value)
        return value.__code__, value.__defaults__, value.__kwdefaults__, nonlocals, referenced_values
    if isinstance(value, CodeType):
        return value.co_code.hex(), value.co_names, value.co_consts
    if isinstance(value, type):
        return value.__bases__, {
            name: member
            for name, member in sorted(vars(value).items())  # `__init_subclass__` may add members in any order
            if not name.startswith(("__", "_abc")) or inspect.isfunction(member)
        }
    if isinstance(value, property | staticmethod | classmethod):
        return value.fget if isinstance(value, property) else value.__func__
    if isinstance(value, gym.Env):
        return get_time_limit(value), [(type(layer), _extract_layer_settings(layer)) for layer in list_layers(value)]
    if isinstance(value, (np.ndarray, *get_loaded_classes("torch", "Tensor"))):
        array = value if isinstance(value, np.ndarray) else value.numpy(force=True)  # type: ignore[attr-defined]
        return array.shape, hashlib.sha256(array.tobytes()).hexdigest()
    if isinstance(value, gym.Space):
        return repr(value)
    if hasattr(value, "__dict__"):
        return type(value), vars(value)
    with suppress(TypeError, pickle.PicklingError):
        return hashlib.sha256(pickle.dumps(value)).hexdigest()
    return None


def _find_referenced_values(function: FunctionType) -> dict[str, Any]:
    """Return the globals that `function` reads, the user's modules that it imports, and their attributes it names."""
    values = {}
    for code in _walk_code(function.__code__):
        instructions = [item for item in dis.get_instructions(code) if item.opname != "EXTENDED_ARG"]
        for index, instruction in enumerate(instructions):
            name = instruction.argval
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and name in function.__globals__:
                values[name] = _resolve_optional_import(function.__globals__[name])
            elif instruction.opname == "IMPORT_NAME":
                level, from_names = (operand.argval for operand in instructions[index - 2 : index])
                from_names = from_names if isinstance(from_names, tuple) else ()
                for spec in find_user_modules(name, from_names, level, function.__globals__.get("__package__")):
                    with suppress(ImportError):  # the import may be optional
                        values[f"import {spec.name}"] = import_module(spec.name)
    candidates = [*values.values(), *inspect.getclosurevars(function).nonlocals.values()]
    for module in [value for value in candidates if inspect.ismodule(value) and not is_installed(value)]:
        for name in _list_names(function.__code__):
            if name in vars(module):
                values[f"{module.__name__}.{name}"] = _resolve_optional_import(vars(module)[name])
    return values


def _resolve_optional_import(value: Any) -> Any:
    with suppress(ImportError):
        return resolve_import(value)
    return None


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code`, and the code objects of the functions and classes that it defines."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)


def _list_names(code: CodeType) -> list[str]:
    return [name for nested_code in _walk_code(code) for name in nested_code.co_names]


def _extract_layer_settings(layer: gym.Env) -> Any:
    """Return an env's or wrapper's constructor arguments, or else its own attributes."""
    if is_passive_wrapper(layer):
        return None
    attributes = {name: value for name, value in vars(layer).items() if name not in IGNORED_ENV_ATTRIBUTES}
    if not isinstance(layer, GridEnv):
        return attributes.get("_saved_kwargs") or attributes
    standard_names = vars(GridEnv(layer.world))
    settings = {name: value for name, value in attributes.items() if name not in standard_names and name[0] != "_"}
    optional_settings = {
        "view_radius": layer.view_radius,
        "view_visit_counts": layer.view_visit_counts,
        "cell_size": layer.renderer.cell_size,
    }
    settings |= {name: value for name, value in optional_settings.items() if value}
    return layer.layouts.get_constructor_kwargs() if layer.layouts else layer.world, layer.observation_mode, settings
