"""Chooses which units are held out, whether they are sites, blocks or frames.

The units stand in a row, in which neighbours on the ground are close. The row is divided into strata of
equal weight, and each stratum gives one stretch to test and one to val, at a random position. Of many such
draws, the one is kept whose splits come nearest to their shares of every class.
"""

from dataclasses import dataclass, field

import numpy as np

from uavseg.data.dataset import SPLITS, PlaceKind

TRAIN, VAL, TEST, BUFFER = range(len(SPLITS))
MIN_TRAIN_SHARE = 0.6
MIN_RUN = 12
MOST_RUNS = 8
_DRAWS = 200


@dataclass(frozen=True)
class Choice:
    """The task of dividing some units between the splits."""

    kind: PlaceKind
    pixels: np.ndarray
    """Units by classes: the labelled pixels."""
    scored: np.ndarray
    """Those of them that are scored if the unit is held out."""
    weights: np.ndarray
    """How much of the row each unit takes. For runs, it is the number of frames."""
    val: float
    test: float
    test_is_optional: bool
    earlier: np.ndarray | int = 0
    """The pixels of each class that train, val and test have already."""
    neighbours: np.ndarray = field(default_factory=lambda: np.zeros((2, 0), int))
    """Pairs of units of which one cannot be trained on if the other is held out."""

    def choose(self, seed: int) -> np.ndarray:
        """Return each unit's split."""
        rng = np.random.default_rng(seed)
        best = np.full(len(self.pixels), TRAIN)
        least = self._faults(best)
        for number in range(_DRAWS):
            without_test = self.test_is_optional and number % 4 == 3
            sides = self._draw(rng, 0 if without_test else self.test)
            faults = self._faults(sides)
            if faults < least:
                best = sides
                least = faults
        return np.take(SPLITS, best)

    def _draw(self, rng: np.random.Generator, test: float) -> np.ndarray:
        count = len(self.pixels)
        order = np.arange(count)[:: rng.choice([1, -1])]
        gap = (1 - self.val - test) / 2
        share = test or self.val
        if self.kind == "site":
            order = rng.permutation(count)
            starts = rng.random(1)
        elif self.kind == "block":
            starts = rng.random(max(1, round(count * share)))
        else:
            # A run must not wrap round the end of its stratum, which would break it in two.
            starts = gap * rng.random(np.clip(int(self.weights.sum() * share / MIN_RUN), 1, MOST_RUNS))
        weights = self.weights[order]
        strata, positions = np.divmod((weights.cumsum() - weights / 2) / weights.sum() * len(starts), 1)
        positions = (positions - starts[strata.astype(int)]) % 1
        sides = np.full(count, TRAIN)
        sides[order[positions < test]] = TEST
        sides[order[(test + gap <= positions) & (positions < 1 - gap)]] = VAL
        first, second = self.neighbours
        for weaker, stronger in ((VAL, TEST), (TRAIN, TEST), (TRAIN, VAL)):
            sides[first[(sides[first] == weaker) & (sides[second] == stronger)]] = BUFFER
        return sides

    def _faults(self, sides: np.ndarray) -> tuple[float, ...]:
        """Return what is wrong with a draw, the worst first."""
        members = (sides == np.array([[TRAIN], [VAL], [TEST]])).astype(float)
        pixels = members @ self.pixels + self.earlier
        scored = members @ self.scored + self.earlier
        everything = pixels.sum(axis=0) + self.pixels[sides == BUFFER].sum(axis=0)
        present = everything > 0
        wanted = np.array([1 - self.val - self.test, self.val, self.test])
        shares = pixels.sum(axis=1) / everything.sum()
        class_errors = abs(pixels[:, present] / everything[present] - wanted[:, None])
        return (
            not shares[TRAIN],
            bool(self.val) and not scored[VAL].any(),
            bool(self.test) and not self.test_is_optional and not scored[TEST].any(),
            max(0, 0.75 * wanted[TRAIN] - shares[TRAIN]),
            np.sum(present & (pixels[TRAIN] == 0)),
            max(0, min(MIN_TRAIN_SHARE, wanted[TRAIN]) - shares[TRAIN] - 1e-9),
            bool(self.test) and not scored[TEST].any(),
            np.sum(present & (scored[VAL:] == 0) & (wanted[VAL:, None] > 0)),
            abs(shares - wanted).sum() + class_errors.sum(axis=0).mean(),
        )
