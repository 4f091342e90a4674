"""95% confidence intervals of scores, by a jackknife over places.

A place is a separate site, a block of one site, or a run of frames. Test sets often have only a few, and
with so few a bootstrap's interval is far too narrow. Two models are compared in pairs, on the same places.
Over many places, their gain gets a Bayesian bootstrap, which weighs each place anew. The jackknife would take
a rare class's only place away, and so doubt the gain in all other classes.
"""

from collections.abc import Collection, Sequence

import numpy as np
from scipy.special import stdtrit

from uavseg.data.dataset import MIN_PLACES, PlaceKind
from uavseg.evaluation.metrics import CLASS_METRICS, METRICS, Interval, Scores, compute_metrics, score_counts

MIN_CLASS_PIXELS = 1000
"""A class with fewer true pixels than this, or in fewer than MIN_PLACES places, cannot be judged."""

_SCOPES = {
    "site": "independent places",
    "block": "blocks. They speak of this site, and not of other sites or seasons",
    "run": "runs of frames. They speak of this sequence, whose frames may share ground that no match shows",
}
PLACES_FOR_A_BOOTSTRAP = 30
_RESAMPLES = 1000


def _effective_count(sizes: np.ndarray) -> float:
    """Places of unequal size count as fewer: this is Kish's effective sample size."""
    return float(1 / np.sum((sizes / sizes.sum()) ** 2))


def _jackknife(
    estimate: np.ndarray, replicates: np.ndarray, sizes: np.ndarray, lowest: int = 0
) -> Interval | None:
    """Return the interval of `estimate`, given its leave-one-out `replicates` and the places' `sizes`."""
    if np.count_nonzero(sizes) < MIN_PLACES or np.isnan(replicates).any():
        return None
    t = stdtrit(max(MIN_PLACES, _effective_count(sizes)) - 1, 0.975)
    deviations, others = replicates - estimate, len(replicates) - 1
    margin = t * np.sqrt(others * np.mean(deviations**2))
    # A ratio from few places is biased, so the interval also spans the estimate corrected for that.
    low, high = sorted([estimate, estimate - others * deviations.mean()])
    return float(max(lowest, low - margin)), float(min(1, high + margin))


def score_places(
    counts: np.ndarray, names: Sequence[str], unscored: Collection[int] = (), kind: PlaceKind = "site"
) -> Scores:
    """Compute all metrics with their intervals. `counts` holds the `class_counts` of each place."""
    total, true = counts.sum(0), counts[:, 1]
    whole, without_each = compute_metrics(total, unscored), compute_metrics(total - counts, unscored)
    scores, per_class = score_counts(total, names, unscored), []
    for index, row in enumerate(scores.per_class):
        places = np.count_nonzero(true[:, index])
        thin = bool(places < MIN_PLACES or row.pixels < MIN_CLASS_PIXELS)
        intervals = {
            name: None
            if thin
            else _jackknife(whole[name][index], without_each[name][:, index], true[:, index])
            for name in CLASS_METRICS
        }
        per_class.append(row.model_copy(update={"places": int(places), "thin": thin, "intervals": intervals}))
    intervals = {
        name: _jackknife(whole[name], without_each[name], true.sum(1), -1 if name == "kappa" else 0)
        for name in METRICS
    }
    update = {
        "places": len(counts),
        "place_kind": kind,
        "intervals": intervals,
        "per_class": tuple(per_class),
    }
    return scores.model_copy(update=update)


def describe_uncertainty(scores: Scores) -> list[str]:
    """Return sentences that say what the intervals rest on, and what the data cannot show."""
    if scores.places is None:
        return []
    if scores.places < MIN_PLACES:
        return [
            f"No interval can be given: that takes {MIN_PLACES} independent places, and these images show "
            f"{scores.places}. The scores may be far from those on new ground. Label more places, or "
            "ingest with a larger val_fraction or test_fraction."
        ]
    notes = [f"Brackets hold 95% confidence intervals over {scores.places} {_SCOPES[scores.place_kind]}."]
    if scores.thin_classes:
        notes.append(
            f"These classes are too rare for an interval, since each is in under {MIN_PLACES} places or has "
            f"under {MIN_CLASS_PIXELS:,} pixels: {', '.join(scores.thin_classes)}."
        )
    return notes


def gain_interval(counts: Sequence[np.ndarray], unscored: Sequence[Collection[int]]) -> Interval | None:
    """Return the interval of one model's mIoU minus another's, from their counts on the same places."""
    new, old = counts

    def gain(of_new: np.ndarray, of_old: np.ndarray) -> np.ndarray:
        return compute_metrics(of_new, unscored[0])["miou"] - compute_metrics(of_old, unscored[1])["miou"]

    whole = gain(new.sum(0), old.sum(0))
    sizes = new[:, 1].sum(1)
    count = _effective_count(sizes)
    if count < PLACES_FOR_A_BOOTSTRAP:
        return _jackknife(whole, gain(new.sum(0) - new, old.sum(0) - old), sizes, lowest=-1)
    weights = np.random.default_rng(0).exponential(size=(_RESAMPLES, len(new)))
    resampled = gain(np.tensordot(weights, new, 1), np.tensordot(weights, old, 1))
    margin = stdtrit(count - 1, 0.975) * resampled.std() * np.sqrt((count + 1) / (count - 1))
    return float(max(-1, whole - margin)), float(min(1, whole + margin))
