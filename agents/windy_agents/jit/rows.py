"""Operations on a row of an array, with separate implementations in compiled code."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload

from windy_agents.core.protocols import State
from windy_agents.jit.functions import JIT_OPTIONS, OVERLOADED_FUNCTIONS


def store_state(states: np.ndarray, row: int, state: State) -> None:
    """Copy `state` into a row. Numba's own assignment of a vector allocates, which built-in code cannot."""
    states[row] = state


def prefetch_row(array: np.ndarray, row: int) -> None:
    """Start loading both ends of `array[row]` into the CPU's cache. In Python it has no effect."""


OVERLOADED_FUNCTIONS.update([store_state, prefetch_row])


@overload(store_state, jit_options=JIT_OPTIONS)
def _select_implementation(states: np.ndarray, row: int, state: State) -> Callable[..., None]:
    def store_vector(states: np.ndarray, row: int, state: State) -> None:
        if len(state) != states.shape[1]:
            raise ValueError("len(state) must equal states.shape[1]")
        for index in range(len(state)):
            states[row, index] = state[index]

    return store_vector if isinstance(state, types.Array) else store_state


@intrinsic
def _prefetch_address(typing_context: Any, address: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, int32 = builder.inttoptr(arguments[0], ir.IntType(8).as_pointer()), ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, int32, int32, int32])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=function_type)
        builder.call(prefetch, [pointer, int32(0), int32(3), int32(1)])  # for reading, into every level, as data

    return types.none(types.intp), generate_code


@overload(prefetch_row, jit_options=JIT_OPTIONS)
def _compile_prefetch(array: np.ndarray, row: int) -> Callable[..., None]:
    def prefetch_ends(array: np.ndarray, row: int) -> None:
        start = np.intp(array.ctypes.data) + row * array.strides[0]
        _prefetch_address(start)
        _prefetch_address(start + array.strides[0] - 1)

    return prefetch_ends
