"""Prepare plain functions and methods for numba, together with the helper functions that they call."""

import dis
import functools
import inspect
import random
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from numba.extending import is_jitted, register_jitable

from windy_agents.core.fingerprint import is_installed, resolve_import
from windy_agents.core.source_files import is_built_in
from windy_agents.jit.calls import CalleeType
from windy_agents.jit.numba_internals import Callee
from windy_agents.jit.source_digest import COMPILED_SOURCE_FILES

JIT_OPTIONS = frozendict(forceinline=True, error_model="numpy")
OVERLOADED_FUNCTIONS: set[Callable[..., Any]] = set()  # these have a separate implementation in compiled code
KERNEL_METHODS: set[Callable[..., Any]] = set()  # these validate their arguments, and are too long to inline


class NotCompilableError(TypeError):
    """A user's part does something that numba does not support."""


def get_methods(part_class: type) -> dict[str, FunctionType]:
    """Return the Python function of each method of `part_class`, except special methods."""
    members = {name: member for base in reversed(part_class.__mro__[:-1]) for name, member in vars(base).items()}
    functions = {name: _unwrap_compiled(member) for name, member in members.items() if not name.startswith("__")}
    return {name: function for name, function in functions.items() if isinstance(function, FunctionType)}


def get_user_methods(part_class: type) -> dict[str, FunctionType]:
    """Return the methods of `part_class` that a user defined, including those patched into a built-in class."""
    member_ids = tuple(id(member) for base in part_class.__mro__[:-1] for member in vars(base).values())
    return _find_user_methods(part_class, member_ids)


@functools.lru_cache(256)
def _find_user_methods(part_class: type, member_ids: tuple[int, ...]) -> dict[str, FunctionType]:
    """`member_ids` is only a cache key, which changes when the class is patched."""
    return {name: method for name, method in get_methods(part_class).items() if not is_built_in(method)}


def _unwrap_compiled(value: Any) -> Any:
    """Return the Python function behind a numba dispatcher or a `compile_method` wrapper, or else `value`."""
    # A user's wrapper may have a `py_func` that `functools.wraps` copied, and must not be bypassed.
    if is_jitted(value) or (isinstance(value, FunctionType) and is_built_in(value)):
        return getattr(value, "py_func", value)
    return value


def create_callee(function: FunctionType, caller_checks_bounds: bool = False, allocates: bool = False) -> Callee:
    """Choose the compiler options for `function`.

    A user's function always checks bounds and counts references. A built-in one checks bounds only if its caller does,
    and counts references only if `allocates` says that a user's method may return it a new array.
    """
    is_user_code = not is_built_in(function)
    is_kernel = function in KERNEL_METHODS
    return Callee(
        prepare_function(function),
        checks_bounds=is_user_code or (caller_checks_bounds and not is_kernel),
        counts_references=is_user_code or allocates,
        is_inlined=not is_kernel,
        is_standalone=is_user_code,
    )


def prepare_function(function: Any, callers: tuple[FunctionType, ...] = ()) -> FunctionType:
    """Copy `function` with a snapshot of its globals, in which the helpers that it calls are compilable.

    Raises:
        NotCompilableError: It uses a global random generator, which numba would replace with its own.
    """
    path = function.__code__.co_filename
    if is_built_in(function) and Path(path) not in COMPILED_SOURCE_FILES:
        raise RuntimeError(f"{function.__qualname__} is compiled, so jit/source_digest.py must include {path}")
    namespace = dict(function.__globals__)
    callers = (*callers, function)
    for instruction, next_instruction in pairwise(dis.get_instructions(function)):
        name = instruction.argval
        if instruction.opname != "LOAD_GLOBAL" or name not in namespace:
            continue
        value = resolve_import(function.__globals__[name])
        if _is_global_generator(value) or (value is np and next_instruction.argval == "random"):
            raise NotCompilableError(f"{function.__qualname__} must use rng, got a global generator through {name}")
        if inspect.ismodule(value) and (is_built_in(value) or not is_installed(value)):
            namespace[name] = ModuleType(value.__name__)
            for attribute in vars(value).keys() & function.__code__.co_names:
                setattr(namespace[name], attribute, _prepare_global(getattr(value, attribute), callers))
        else:
            namespace[name] = _prepare_global(value, callers)
    copy = FunctionType(
        function.__code__, namespace, None, function.__defaults__, function.__closure__, function.__kwdefaults__
    )
    copy.__qualname__ = function.__qualname__
    return copy


def _is_global_generator(value: object) -> bool:
    owner = getattr(value, "__self__", None)
    return value is random or value is np.random or isinstance(owner, random.Random | np.random.RandomState)


def _prepare_global(value: Any, callers: tuple[FunctionType, ...]) -> object:
    """Return a compilable replacement for a helper function, and any other `value` unchanged."""
    if is_jitted(value) and is_built_in(value.py_func):
        value = value.py_func
    if not isinstance(value, FunctionType) or value in OVERLOADED_FUNCTIONS or value in callers:
        return value
    if is_built_in(value):
        return _wrap_built_in_helper(value)
    if is_installed(value):
        return value
    return register_jitable(**JIT_OPTIONS, boundscheck=True)(prepare_function(value, callers))


@functools.cache
def _wrap_built_in_helper(function: FunctionType) -> object:
    return SimpleNamespace(_numba_type_=CalleeType(create_callee(_unwrap_compiled(function))))
