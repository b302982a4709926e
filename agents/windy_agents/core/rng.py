"""An agent's random number generator, which gives the same numbers in Python and in compiled code."""

import hashlib

import numpy as np

from windy_agents.core.parts import Part

# Python's integers need this mask to wrap around. Numba types it and the constants below as uint64, which wraps itself.
UINT64_MASK = 2**64 - 1


class Rng(Part):
    """SplitMix64 (Steele, Lea and Flood, 2014). Passing a NumPy Generator to numba takes longer than a short run.

    Args:
        seed: Any integer.
    """

    stored_keys = frozendict(word="state")

    def __init__(self, seed: int) -> None:
        self.state = np.zeros(1, np.uint64)
        self.seed(seed)

    def seed(self, seed: int) -> None:
        """Restart the sequence from `seed`."""
        self.state[0] = int.from_bytes(hashlib.sha256(b"%d" % seed).digest()[:8], "little")

    def random(self) -> float:
        """Return a uniform float in [0, 1)."""
        return self.draw_float_and_bits()[0]

    def integers(self, count: int) -> int:
        """Return a uniform integer in [0, `count`)."""
        return self.draw_float_and_bits()[1] * int(count) >> 32

    def draw_float_and_bits(self) -> tuple[float, int]:
        """Advance the generator once, and return a uniform float in [0, 1) and 32 independent random bits."""
        bits = (int(self.state[0]) + 0x9E3779B97F4A7C15) & UINT64_MASK
        self.state[0] = bits
        bits = ((bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9) & UINT64_MASK
        bits = ((bits ^ (bits >> 27)) * 0x94D049BB133111EB) & UINT64_MASK
        bits ^= bits >> 31
        return (bits >> 32) * 2.0**-32, bits & 0xFFFFFFFF
