"""Where an engine's scores lie, so that one code blends and upsamples them on a CPU and on a GPU."""

from typing import Any

import numpy as np

from uavseg.inference.threads import parallel_map

Array = Any
"""A numpy array or a torch tensor."""


class ArrayBackend:
    """Scores in numpy. The methods are what torch spells differently; the rest is called on `library`."""

    library: Any = np
    device = "cpu"
    scores_at_once = 2**19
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

    def best_class(self, scores: Array) -> Array:
        """`scores.argmax(0)` as uint8, in whole-plane steps, which numpy runs several times faster."""
        best, winner = scores[0].copy(), np.zeros(scores.shape[1:], np.uint8)
        for index in range(1, len(scores)):
            np.maximum(winner, (scores[index] > best) * np.uint8(index), out=winner)
            np.maximum(best, scores[index], out=best)
        return winner

    def best_probability(self, scores: Array) -> Array:
        """The softmax of the best class, with 255 for certainty."""
        xp = self.library
        odds = scores - xp.amax(scores, 0)
        # Plane by plane, since a library's own sum may take another order at another size.
        return xp.asarray(xp.round(255 / sum(xp.exp(odds, out=odds))), dtype=xp.uint8)


NUMPY = ArrayBackend()
