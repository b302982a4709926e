"""Any env as a source for the compiled loop, which calls back into Python for each `reset` and `step`.

One callback per step is much cheaper than calling each of the agent's parts from Python.
"""

from typing import Any

from numba import types
from numba.extending import intrinsic

from windy_agents.core.parts import Part
from windy_agents.core.protocols import Source, State


class CallbackSource(Part):
    """A compilable source that forwards to a Python one.

    Args:
        source: It must keep its last two states alive, because compiled code only borrows them.
        example_state: A value of the type of `source`'s states.
    """

    def __init__(self, source: Source, example_state: State) -> None:
        self.example_state = example_state
        self.methods = [source.observe, source.reset, source.step]  # keeps the addresses valid
        self.observe_address, self.reset_address, self.step_address = map(id, self.methods)

    def observe(self) -> State:
        return _call_python(self.observe_address, (), self.example_state)

    def reset(self) -> State:
        return _call_python(self.reset_address, (), self.example_state)

    def step(self, action: int) -> tuple[State, float, bool, bool]:
        example_flag = bool(action)  # numba would give a constant a literal type
        return _call_python(self.step_address, (action,), (self.example_state, 0.0, example_flag, example_flag))


@intrinsic
def _call_python(typing_context: Any, address: Any, integers: Any, example_result: Any) -> Any:
    """Call the Python object at `address` with `integers`, and unbox its result to the type of `example_result`.

    An exception that it raises propagates through the compiled code.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        python = context.get_python_api(builder)
        gil_state = python.gil_ensure()

        def propagate_exception_if(has_failed: Any) -> None:
            with builder.if_then(has_failed, likely=False):
                python.gil_release(gil_state)
                context.call_conv.return_exc(builder)

        boxed_integers = [
            python.long_from_longlong(
                context.cast(builder, builder.extract_value(arguments[1], index), integer_type, types.int64)
            )
            for index, integer_type in enumerate(integers)
        ]
        result = python.call_function_objargs(builder.inttoptr(arguments[0], python.pyobj), boxed_integers)
        for boxed_integer in boxed_integers:
            python.decref(boxed_integer)
        propagate_exception_if(builder.icmp_unsigned("==", result, python.get_null_object()))
        unboxed = python.to_native_value(signature.return_type, result)
        python.decref(result)
        propagate_exception_if(unboxed.is_error)
        python.gil_release(gil_state)
        return unboxed.value

    return types.unliteral(example_result)(address, integers, example_result), generate_code
