"""Areas and accuracies from check points that were drawn at random within each mapped class (a stratum).

The estimates are those of Olofsson et al. (2014), "Good practices for estimating area and assessing accuracy
of land change". Their intervals, of 1.96 standard errors, take a class that no point of a stratum shows to be
certainly absent from it, and so are far too narrow for rare classes. Here each stratum's proportion gets an
Agresti-Coull interval, and these are combined by the method of variance estimates recovery (MOVER). With many
points, the two agree.

`counts` has a row for each mapped class and a column for each true one. `weights` are the mapped classes'
shares of the site. Every class that is on the map must have points.
"""

from typing import NamedTuple

import numpy as np

Z = 1.96
_SAMPLE_GROWTHS = np.geomspace(1, 16, 200)


class Estimate(NamedTuple):
    """A value with its 95% confidence interval."""

    value: float
    low: float
    high: float


def _weighted_sum(weights: np.ndarray, hits: np.ndarray, points: np.ndarray) -> Estimate:
    """Estimate the sum over the strata of their weights times their proportions, `hits` out of `points`."""
    weights, hits, points = (each[weights > 0] for each in (weights, hits, points))
    shares, centres = hits / points, (hits + Z**2 / 2) / (points + Z**2)
    halves = Z * np.sqrt(centres * (1 - centres) / (points + Z**2))

    def margin(limits: np.ndarray, unseen: np.ndarray) -> float:
        # Strata whose points all agree would not all be unlucky at once, so only the widest of them counts.
        squares = (weights * (limits.clip(0, 1) - shares)) ** 2
        return float(np.sqrt(squares[~unseen].sum() + squares[unseen].max(initial=0)))

    value = float(weights @ shares)
    low, high = value - margin(centres - halves, hits == points), value + margin(centres + halves, hits == 0)
    return Estimate(value, max(0, low), min(1, high))


def _combine(value: float, *ends: tuple[float, float]) -> Estimate:
    """Return the interval of a `value` that each of several independent terms alone would move to `ends`."""
    below, above = np.linalg.norm(np.subtract(ends, value), axis=0).tolist()
    return Estimate(value, value - below, value + above)


def area_share(weights: np.ndarray, counts: np.ndarray, index: int) -> Estimate:
    """Estimate the share of the site that truly is of one class."""
    return _weighted_sum(weights, counts[:, index], counts.sum(1))


def overall_accuracy(weights: np.ndarray, counts: np.ndarray) -> Estimate:
    """Estimate the share of the site that is mapped as its true class."""
    return _weighted_sum(weights, counts.diagonal(), counts.sum(1))


def users_accuracy(counts: np.ndarray, index: int) -> Estimate | None:
    """Estimate how much of what is mapped as a class truly is that class, if the map has any of it."""
    if not counts[index].any():
        return None
    return _weighted_sum(np.ones(1), counts[[index], index], counts[[index]].sum(1))


def producers_accuracy(weights: np.ndarray, counts: np.ndarray, index: int) -> Estimate | None:
    """Estimate how much of a class the map has found, if any point shows the class."""
    if not counts[:, index].any():
        return None
    own = np.arange(len(weights)) == index
    found, missed = (area_share(weights * strata, counts, index) for strata in (own, ~own))

    def share(hit: float, miss: float) -> float:
        return hit / (hit + miss) if hit else 0.0

    value, low, high = _combine(
        share(found.value, missed.value),
        (share(found.low, missed.value), share(found.high, missed.value)),
        (share(found.value, missed.high), share(found.value, missed.low)),
    )
    return Estimate(value, max(0, low), min(1, high))


def accuracy_gain(weights: np.ndarray, counts: np.ndarray, agreed: np.ndarray) -> Estimate:
    """Estimate this map's overall accuracy minus another's, from the same points.

    `agreed` counts, as `counts` does, the points at which the other map is right.
    """
    points, both = counts.sum(1), agreed.diagonal()
    won, lost = (_weighted_sum(weights, n, points) for n in (counts.diagonal() - both, agreed.sum(1) - both))
    return _combine(
        won.value - lost.value,
        (won.low - lost.value, won.high - lost.value),
        (won.value - lost.high, won.value - lost.low),
    )


def points_to_halve(weights: np.ndarray, counts: np.ndarray, index: int) -> int:
    """Return how many more points would halve the interval of a class's area, if they agreed with these."""

    def width(growth: float) -> float:
        _, low, high = area_share(weights, counts * growth, index)
        return high - low

    halved = width(1) / 2
    growth = next((each for each in _SAMPLE_GROWTHS if width(each) <= halved), _SAMPLE_GROWTHS[-1])
    return int(np.ceil(counts.sum() * (growth - 1) / 10) * 10)
