"""The array library of an engine, so that the same code blends and upsamples on a CPU and on a GPU."""

from typing import Any

import numpy as np

from uavseg.threads import parallel_map

Array = Any
"""A numpy array or a torch tensor."""


class ArrayBackend:
    """Keeps logits in numpy. The methods are what torch spells differently; `library` has the rest."""

    library: Any = np
    device = "cpu"
    logits_at_once = 2**19
    """About what the processor's cache holds. With fewer, threads queue for the interpreter."""
    each: Any = staticmethod(parallel_map)
    """Like `map`."""

    def put(self, array: np.ndarray) -> Array:
        return self.library.asarray(array, device=self.device)

    def zeros(self, *shape: int) -> Array:
        return self.library.zeros(shape, dtype=self.library.float32, device=self.device)

    def fetch(self, array: Array) -> np.ndarray:
        return array

    def take(self, array: Array, indices: Array, axis: int) -> Array:
        return array.take(indices, axis, mode="clip")

    def best_class(self, logits: Array) -> Array:
        """`logits.argmax(0)` as uint8, in whole-plane steps, which numpy runs several times faster."""
        best, winner = logits[0].copy(), np.zeros(logits.shape[1:], np.uint8)
        for index in range(1, len(logits)):
            np.maximum(winner, (logits[index] > best) * np.uint8(index), out=winner)
            np.maximum(best, logits[index], out=best)
        return winner

    def best_probability(self, logits: Array) -> Array:
        """The softmax of the best class, with 255 for certainty."""
        xp = self.library
        odds = logits - xp.amax(logits, 0)
        # Plane by plane, since a library's own sum may take another order at another size.
        return xp.asarray(xp.round(255 / sum(xp.exp(odds, out=odds))), dtype=xp.uint8)


NUMPY = ArrayBackend()
