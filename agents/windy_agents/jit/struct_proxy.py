"""Pass parts to compiled code, which accepts no ordinary Python object.

A part's proxy is a struct with its numbers and the addresses of its arrays and child parts. The proxy's numba type
resolves the part's attributes and methods, and its run-time value is the struct's address.
"""

import functools
import inspect
import struct
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import NativeValue, lower_getattr_generic, lower_setattr_generic, models, register_model, unbox

from windy_agents.core.fingerprint import compute_digest, compute_fingerprint
from windy_agents.core.parts import Part
from windy_agents.core.source_files import is_built_in
from windy_agents.jit.calls import CalleeType
from windy_agents.jit.functions import create_callee, get_methods, get_user_methods
from windy_agents.jit.numba_internals import is_checking_bounds, register_attribute_typer

NUMBER_TYPES = (int, float, np.integer, np.float32, np.bool_)
SUPPORTED_DTYPE_CODES = "?bBhHiIlLqQfd"
WORD_SIZE = 8  # bytes for each number or address


class Field(NamedTuple):
    name: str
    numba_type: types.Type
    offset: int  # in bytes


class StructProxyType(types.Type):
    """The numba type of a part's proxy.

    Args:
        part_class: The part's class.
        fields: The struct's layout.
        user_code_digest: A digest of the class's user code and of all that it reads, so that an edit gives a new type.
            None if the class has no user code.

    Attributes:
        has_user_code: Whether the part or a descendant has user code, which is never cached on disk.
        allocates: Whether it or a descendant has a user's `values`, whose result may be a new array to be freed.
    """

    def __init__(self, part_class: type, fields: tuple[Field, ...], user_code_digest: str | None) -> None:
        self.part_class = part_class
        self.fields = {field.name: field for field in fields}
        children = [field.numba_type for field in fields if isinstance(field.numba_type, StructProxyType)]
        self.has_user_code: bool = bool(user_code_digest) or any(child.has_user_code for child in children)
        self.allocates: bool = "values" in get_user_methods(part_class) or any(child.allocates for child in children)
        digest = compute_digest([part_class.__module__, repr(fields), user_code_digest])
        super().__init__(f"{part_class.__name__}_{digest}")


_get_proxy_type = functools.cache(StructProxyType)


class StructProxy:
    """A part as compiled code reads it. It shares the part's arrays and keeps them alive, but copies its numbers."""

    def __init__(self, part: Part) -> None:
        part_class: type = type(part)
        attributes = vars(part) if is_built_in(part_class) else dict(inspect.getmembers_static(part))
        self.attributes = {
            name: convert_to_proxy(value)
            for name, value in attributes.items()
            if _is_supported(value) and not name.startswith("__")
        }
        buffer = bytearray()
        fields = []
        for name, value in self.attributes.items():
            fields.append(Field(name, _get_numba_type(value), len(buffer)))
            buffer += _pack_value(value)
        self.words = np.frombuffer(buffer, np.int64)
        self.address = self.words.ctypes.data
        self._numba_type_ = _get_proxy_type(part_class, tuple(fields), _digest_user_code(part_class))


def convert_to_proxy(value: object) -> object:
    """Return a part's proxy, and any other `value` unchanged."""
    return StructProxy(value) if isinstance(value, Part) else value


def _digest_user_code(part_class: type) -> str | None:
    methods = get_user_methods(part_class)
    if is_built_in(part_class) and not methods:
        return None
    # A method that `functools.wraps` names after a library's is fingerprinted by name, so its code is added.
    code_objects = [method.__code__ for method in methods.values()]
    return compute_digest([id(part_class), compute_fingerprint([methods, code_objects])])


def _is_supported(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return type(value) is np.ndarray and value.dtype.char in SUPPORTED_DTYPE_CODES and value.dtype.isnative
    if type(value) is tuple:
        return all(isinstance(item, NUMBER_TYPES) and _is_supported(item) for item in value)
    return -(2**63) <= value < 2**63 if isinstance(value, int) else isinstance(value, (Part, *NUMBER_TYPES))


def _get_numba_type(value: Any) -> types.Type:
    """A faster `numba.typeof` that gives every non-C-contiguous array the same layout."""
    if isinstance(value, StructProxy):
        return value._numba_type_
    if isinstance(value, tuple):
        return types.Tuple([_get_numba_type(item) for item in value])
    array = np.asarray(value)
    array_type = _get_array_type(array.dtype, array.ndim, array.flags.c_contiguous, array.flags.writeable)
    return array_type if array is value else array_type.dtype


@functools.cache
def _get_array_type(dtype: np.dtype, ndim: int, is_contiguous: bool, is_writeable: bool) -> types.Array:
    return types.Array(numba.from_dtype(dtype), ndim, "C" if is_contiguous else "A", readonly=not is_writeable)


def _pack_value(value: Any) -> bytes:
    """Encode a field: an array as its data address, shape and strides; a tuple item by item; all else as one word."""
    if isinstance(value, np.ndarray):
        return struct.pack(f"{1 + 2 * value.ndim}q", value.ctypes.data, *value.shape, *value.strides)
    if isinstance(value, tuple):
        return b"".join(map(_pack_value, value))
    return np.array(value.address if isinstance(value, StructProxy) else value).tobytes().ljust(WORD_SIZE)


@unbox(StructProxyType)
def _unbox_proxy(proxy_type: StructProxyType, proxy: Any, context: Any) -> NativeValue:
    address = context.pyapi.object_getattr_string(proxy, "address")
    pointer = context.pyapi.long_as_voidptr(address)
    context.pyapi.decref(address)
    return NativeValue(pointer)


def _get_attribute_type(proxy_type: StructProxyType, name: str) -> types.Type:
    if name in proxy_type.fields:
        return proxy_type.fields[name].numba_type
    if name in get_methods(proxy_type.part_class):
        return _get_method_type(proxy_type, name, is_checking_bounds())
    raise numba.TypingError(f"self.{name} must be a number, a tuple of numbers, an array, a part or a method")


@functools.cache
def _get_method_type(proxy_type: StructProxyType, name: str, caller_checks_bounds: bool) -> CalleeType:
    method = get_methods(proxy_type.part_class)[name]
    return CalleeType(create_callee(method, caller_checks_bounds, proxy_type.allocates), proxy_type)


register_model(StructProxyType)(models.OpaqueModel)
register_attribute_typer(StructProxyType, _get_attribute_type)


@lower_getattr_generic(StructProxyType)
def _lower_getattr(context: Any, builder: Any, proxy_type: StructProxyType, address: Any, name: str) -> Any:
    if name not in proxy_type.fields:
        return address  # a bound method
    _, field_type, offset = proxy_type.fields[name]

    def load_word(word_type: types.Type, index: int) -> Any:
        model = context.data_model_manager[word_type]
        pointer = builder.gep(address, [ir.IntType(64)(offset + WORD_SIZE * index)])
        word = builder.load(builder.bitcast(pointer, model.get_data_type().as_pointer()))
        word.set_metadata("invariant.load", builder.module.add_metadata([]))  # lets LLVM keep it in a register
        return model.from_data(builder, word)

    if isinstance(field_type, types.BaseTuple):
        items = [load_word(item_type, index) for index, item_type in enumerate(field_type)]
        return context.make_tuple(builder, field_type, items)
    if not isinstance(field_type, types.Array):
        return load_word(field_type, 0)
    ndim = field_type.ndim
    sizes = [load_word(types.intp, 1 + index) for index in range(2 * ndim)]
    array = context.make_helper(builder, field_type)  # zeroed, so it has no owner to count references on
    array.data = load_word(types.CPointer(field_type.dtype), 0)
    array.shape = context.make_tuple(builder, types.UniTuple(types.intp, ndim), sizes[:ndim])
    array.strides = context.make_tuple(builder, types.UniTuple(types.intp, ndim), sizes[ndim:])
    array.itemsize = array.itemsize.type(context.get_abi_sizeof(context.get_data_type(field_type.dtype)))
    array.nitems = functools.reduce(
        functools.partial(builder.mul, flags=["nsw"]), sizes[:ndim], context.get_constant(types.intp, 1)
    )
    return array._getvalue()


@lower_setattr_generic(StructProxyType)
def _reject_setattr(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    raise numba.TypingError(f"compiled code cannot assign to self.{name}; keep mutable state in an array")
