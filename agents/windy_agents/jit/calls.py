"""The numba type of a plain function or bound method that compiled code calls."""

import functools
import inspect
import sys
from typing import Any

import numba
from numba import types
from numba.extending import lower_builtin, models, register_model

from windy_agents.jit.numba_internals import Callee, translate_callee

# A callee is translated once per process and signature, and shared by all the loops that call it.
_translate_once = functools.cache(translate_callee)


class CalleeType(types.Callable, types.Dummy):
    """A function, or with `owner_type` a bound method, whose run-time value is the address of the owner's struct."""

    def __init__(self, callee: Callee, owner_type: types.Type | None = None) -> None:
        self.callee = callee
        self.owner_type = owner_type
        super().__init__(callee.function.__qualname__)

    @property
    def key(self) -> Any:
        return self.callee, self.owner_type

    def get_call_type(self, context: Any, arguments: Any, keywords: Any) -> Any:
        parameters = list(inspect.signature(self.callee.function).parameters.values())
        for parameter in parameters:
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise numba.TypingError(f"{self.name} must have a fixed number of parameters, got {parameter}")
        # Numba supports neither keyword-only nor positional-only parameters.
        parameters = [parameter.replace(kind=parameter.POSITIONAL_OR_KEYWORD) for parameter in parameters]
        python_signature = inspect.Signature(parameters[1:] if self.owner_type else parameters)
        try:
            bound = python_signature.bind(*arguments, **dict(keywords))
        except TypeError as error:
            raise numba.TypingError(f"{self.name}: {error}") from None
        bound.apply_defaults()
        argument_types = [
            types.unliteral(argument) if isinstance(argument, types.Type) else numba.typeof(argument)
            for argument in bound.arguments.values()
        ]
        signature = self.translate(*argument_types).signature
        return signature.replace(args=tuple(argument_types), recvr=self, pysig=python_signature)

    def translate(self, *argument_types: types.Type) -> Any:
        _print_compile_notice()
        return _translate_once(self.callee, (self.owner_type, *argument_types) if self.owner_type else argument_types)

    def get_call_signatures(self) -> Any:
        return [], True

    def get_impl_key(self, signature: Any) -> Any:
        return CalleeType


register_model(CalleeType)(models.OpaqueModel)


@lower_builtin(CalleeType, CalleeType, types.VarArg(types.Any))
def _lower_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    callee_type, *argument_types = signature.args
    result = callee_type.translate(*argument_types)
    context.add_linking_libs([result.library])
    arguments = arguments if callee_type.owner_type else arguments[1:]
    return context.call_internal(builder, result.fndesc, result.signature, arguments)


@functools.cache
def _print_compile_notice() -> None:
    """Explain the delay once per process. Code that is loaded from the disk cache never gets here."""
    if sys.stderr and sys.stderr.isatty():
        print("Compiling the agent to machine code, which takes a few seconds ...", file=sys.stderr)
