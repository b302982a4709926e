"""NumPy's PCG64 generator on a plain array, so that compiled code samples exactly what `env.np_random` would."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from windy_agents.jit.compiler import compile_function

MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645


def export_state(generator: np.random.Generator) -> np.ndarray:
    """Return the state of `generator` as four 64-bit words: state high, state low, increment high, increment low."""
    state = generator.bit_generator.state["state"]
    return np.array([*divmod(state["state"], 2**64), *divmod(state["inc"], 2**64)], np.uint64)


def restore_generator(words: np.ndarray) -> np.random.Generator:
    """Return a new generator with the state `words`."""
    high, low, increment_high, increment_low = words.tolist()
    bit_generator = np.random.PCG64(0)
    bit_generator.state |= {"state": {"state": high << 64 | low, "inc": increment_high << 64 | increment_low}}
    return np.random.Generator(bit_generator)


@intrinsic
def _advance_state(typing_context: Any, high: Any, low: Any, increment_high: Any, increment_low: Any) -> Any:
    """Compute `state * MULTIPLIER + increment` in 128 bits, for which numba has no type."""

    def generate_code(context: Any, builder: Any, signature: Any, words: Any) -> Any:
        int128 = ir.IntType(128)
        high, low, increment_high, increment_low = (builder.zext(word, int128) for word in words)
        state = builder.or_(builder.shl(high, int128(64)), low)
        increment = builder.or_(builder.shl(increment_high, int128(64)), increment_low)
        state = builder.add(builder.mul(state, int128(MULTIPLIER)), increment)
        halves = [builder.trunc(half, ir.IntType(64)) for half in (builder.lshr(state, int128(64)), state)]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(types.uint64, 2)(*[types.uint64] * 4), generate_code


@compile_function
def sample_uniform(words: np.ndarray) -> float:
    """Advance the generator state `words`, and return a sample in [0, 1)."""
    high, low = _advance_state(words[0], words[1], words[2], words[3])
    words[0], words[1] = high, low
    bits, rotation = high ^ low, high >> np.uint64(58)
    bits = bits >> rotation | bits << (-rotation & np.uint64(63))
    return np.int64(bits >> np.uint64(11)) * 2.0**-53
