"""Chooses which units are held out, whether they are sites, blocks or frames.

The units stand in a row, in which neighbours on the ground are close. The row is divided into strata of
equal weight, and each stratum gives one stretch to test and one to val, at a random position. Of many such
draws, the one is kept whose splits come nearest to their shares of every class.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from uavseg.data.dataset import SPLITS, PlaceKind

TRAIN, VAL, TEST, BUFFER = range(len(SPLITS))
MIN_TRAIN_SHARE = 0.6
_ROUNDING = 0.005
"""What training loses when the outlines of blocks are rounded to pixels."""
MIN_RUN = 12
MOST_RUNS = 8
_DRAWS = 200


class _Faults(NamedTuple):
    """What is wrong with a draw. Draws are compared field by field, so the worst fault comes first."""

    lacks_train: bool
    lacks_val: bool
    lacks_required_test: bool
    severe_train_shortfall: float
    classes_not_trained: int
    train_shortfall: float
    lacks_test: bool
    fewer_strata: int
    classes_not_scored: int
    share_error: float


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
        least = self._faults(best, 1)
        for number in range(_DRAWS):
            test = 0 if self.test_is_optional and number % 4 == 3 else self.test
            strata = 1
            if self.kind == "block":
                strata = max(1, round(len(best) * (self.test or self.val)))
            elif self.kind == "run":
                most = np.clip(int(self.weights.sum() * (self.test or self.val) / MIN_RUN), 1, MOST_RUNS)
                # Fewer runs need less buffer.
                strata = most if number % 3 else rng.integers(1, most + 1)
            sides = self._draw(rng, test, strata)
            faults = self._faults(sides, strata)
            if faults < least:
                best = sides
                least = faults
        return np.take(SPLITS, best)

    def _draw(self, rng: np.random.Generator, test: float, strata: int) -> np.ndarray:
        count = len(self.pixels)
        order = rng.permutation(count) if self.kind == "site" else np.arange(count)[:: rng.choice([1, -1])]
        gap = (1 - self.val - test) / 2
        # A run must not wrap round the end of its stratum, which would break it in two.
        starts = rng.random(strata) * (gap if self.kind == "run" else 1)
        weights = self.weights[order]
        numbers, positions = np.divmod((weights.cumsum() - weights / 2) / weights.sum() * strata, 1)
        positions = (positions - starts[numbers.astype(int)]) % 1
        sides = np.full(count, TRAIN)
        sides[order[positions < test]] = TEST
        sides[order[(test + gap <= positions) & (positions < 1 - gap)]] = VAL
        first, second = self.neighbours
        for weaker, stronger in ((VAL, TEST), (TRAIN, TEST), (TRAIN, VAL)):
            sides[first[(sides[first] == weaker) & (sides[second] == stronger)]] = BUFFER
        return sides

    def _faults(self, sides: np.ndarray, strata: int) -> _Faults:
        members = (sides == np.array([[TRAIN], [VAL], [TEST]])).astype(float)
        pixels = members @ self.pixels + self.earlier
        scored = members @ self.scored + self.earlier
        everything = pixels.sum(axis=0) + self.pixels[sides == BUFFER].sum(axis=0)
        present = everything > 0
        least = MIN_TRAIN_SHARE + _ROUNDING if self.kind == "block" else MIN_TRAIN_SHARE
        wanted = np.array([1 - self.val - self.test, self.val, self.test])
        shares = pixels.sum(axis=1) / everything.sum()
        class_errors = abs(pixels[:, present] / everything[present] - wanted[:, None])
        lacks_test = bool(self.test) and not scored[TEST].any()
        return _Faults(
            lacks_train=not shares[TRAIN],
            lacks_val=bool(self.val) and not scored[VAL].any(),
            lacks_required_test=lacks_test and not self.test_is_optional,
            severe_train_shortfall=max(0, 0.75 * wanted[TRAIN] - shares[TRAIN]),
            classes_not_trained=int(np.sum(present & (pixels[TRAIN] == 0))),
            train_shortfall=max(0, min(least, wanted[TRAIN]) - shares[TRAIN] - 1e-9),
            lacks_test=lacks_test,
            fewer_strata=-strata,
            classes_not_scored=int(np.sum(present & (scored[VAL:] == 0) & (wanted[VAL:, None] > 0))),
            share_error=abs(shares - wanted).sum() + class_errors.sum(axis=0).mean(),
        )
