"""Run plain parts and functions as machine code.

Built-in code is cached on disk, under a digest of its source files. Users' code is compiled once per process.
"""

import functools
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any
from weakref import WeakKeyDictionary

import numba
import numpy as np

from windy_agents.core.parts import Part, walk_parts
from windy_agents.core.source_files import AGENTS_DIRECTORY, is_built_in
from windy_agents.jit.functions import (
    JIT_OPTIONS,
    KERNEL_METHODS,
    NotCompilableError,
    get_user_methods,
    prepare_function,
)
from windy_agents.jit.numba_internals import SinglePassCompiler, enable_disk_cache
from windy_agents.jit.source_digest import SOURCE_DIGEST
from windy_agents.jit.struct_proxy import StructProxy, convert_to_proxy

JIT_DISABLED = bool(numba.config.DISABLE_JIT)

signed: Any = np.intp
unsigned: Any = np.uintp  # `array[unsigned(index)]` omits numba's check for a negative index

_ENTRY_POINT_OPTIONS = JIT_OPTIONS | {"nogil": True, "no_cfunc_wrapper": True}
_WARNING_FILTER_LOCK = threading.Lock()  # `warnings.catch_warnings` is not thread-safe


def compile_function[F: Callable[..., Any]](function: F) -> F:
    """Decorate a built-in function of arrays and numbers, so that it is compiled even when Python calls it."""
    return function if JIT_DISABLED else _create_cached_dispatcher(function)


def compile_method[F: Callable[..., Any]](method: F) -> F:
    """Decorate a method of a built-in part, so that it is compiled even when Python calls it.

    The method never checks bounds, so it must validate its arguments.
    """
    KERNEL_METHODS.add(method)
    bindings: WeakKeyDictionary[Part, tuple[list[int], Callable[..., Any]]] = WeakKeyDictionary()

    @functools.wraps(method)
    def call_compiled(part: Part, *arguments: Any) -> Any:
        attribute_ids = list(map(id, vars(part).values()))  # a proxy is valid until an attribute is reassigned
        bound_ids, bound_method = bindings.get(part, (None, method))
        if bound_ids != attribute_ids:
            try:
                bound_method = bind_arguments(method, [part], arguments)
            except NotCompilableError:
                return method(part, *arguments)
            if are_built_in([part]):
                bindings[part] = attribute_ids, bound_method
        try:
            return bound_method(*arguments)
        except numba.TypingError as error:
            argument_types = ", ".join(str(numba.typeof(argument)) for argument in arguments)
            raise TypeError(f"{method.__qualname__} does not accept arguments of types ({argument_types})") from error

    vars(call_compiled)["py_func"] = method
    return method if JIT_DISABLED else call_compiled  # type: ignore[return-value]


def bind_arguments(
    function: Callable[..., Any], arguments: Sequence[Any], remaining_examples: Sequence[Any]
) -> functools.partial[Any]:
    """Return the compiled `function` with its leading `arguments` bound.

    Args:
        function: A built-in function or method.
        arguments: Parts, arrays, numbers and tuples.
        remaining_examples: An example of each remaining argument, from which its type is taken.

    Raises:
        NotCompilableError: A part has user code that numba does not support.
    """
    arguments = [convert_to_proxy(argument) for argument in arguments]
    proxy_types = [argument._numba_type_ for argument in arguments if isinstance(argument, StructProxy)]
    if not any(proxy_type.has_user_code for proxy_type in proxy_types):
        return functools.partial(_create_cached_dispatcher(function), *arguments)
    signature = tuple(map(numba.typeof, [*arguments, *remaining_examples]))
    result = _compile_user_code(function, signature, any(proxy_type.allocates for proxy_type in proxy_types))
    if isinstance(result, str):
        raise NotCompilableError(result)
    return functools.partial(result, *arguments)


def bind_with_int_arguments(
    function: Callable[..., Any], arguments: Sequence[Any], int_count: int
) -> Callable[..., Any]:
    """Like `bind_arguments`, for a `function` whose remaining arguments are `int_count` ints.

    The result bypasses numba's dispatcher, which takes 5 microseconds per call to type the arguments.
    """
    examples = [0] * int_count
    bound = bind_arguments(function, arguments, examples)
    dispatcher: Any = bound.func

    @functools.cache  # built-in code is compiled or loaded at the first call
    def get_entry_point() -> Any:
        return dispatcher.compile(tuple(map(numba.typeof, [*bound.args, *examples])))

    return lambda *ints: get_entry_point()(*bound.args, *ints)


def are_built_in(values: Sequence[object]) -> bool:
    """Return whether the parts among `values`, and their descendants, are free of user code."""
    roots = {str(index): value for index, value in enumerate(values) if isinstance(value, Part)}
    return all(is_built_in(type(part)) and not get_user_methods(type(part)) for _, part in walk_parts(roots))


@functools.cache
def _create_cached_dispatcher(function: Callable[..., Any]) -> Any:
    prepared = prepare_function(function)
    prepared.__qualname__ += f"_{SOURCE_DIGEST}"  # numba names its cache files after this
    dispatcher = numba.njit(prepared, _nrt=False, pipeline_class=SinglePassCompiler, **_ENTRY_POINT_OPTIONS)
    with suppress(RuntimeError):  # without a writable cache directory, each process compiles
        enable_disk_cache(dispatcher)
    return dispatcher


@functools.cache
def _compile_user_code(function: Callable[..., Any], signature: tuple[Any, ...], allocates: bool) -> Any:
    """Return a dispatcher for `signature`, or a failure's message, which is returned so that it is cached too."""
    dispatcher = numba.njit(prepare_function(function), _nrt=allocates, **_ENTRY_POINT_OPTIONS)
    try:
        with _WARNING_FILTER_LOCK, warnings.catch_warnings(action="ignore", category=numba.NumbaWarning):
            dispatcher.compile(signature)
    except Exception as error:  # numba reports unsupported code with many exception types
        return _summarize_error(str(error))
    return dispatcher


def _summarize_error(message: str) -> str:
    """Reduce numba's nested error `message` to its innermost cause and its location in the user's code."""
    lines = [line.strip() for line in message.splitlines() if line.strip()]
    location = next((line for line in lines if line.startswith("File ") and AGENTS_DIRECTORY.name not in line), "")
    causes = [line for previous_line, line in pairwise(lines) if "Failed in nopython mode" in previous_line]
    cause = (causes or lines or ["numba gave no reason"])[-1]
    return f"{cause} {location}".strip(" :")
