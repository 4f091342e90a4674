"""95% confidence intervals of scores, by a jackknife over independent places.

A place is a group of images that shares no ground with another, such as a scene or a block of a site. Test
sets often have only a few, and with so few a bootstrap's interval is far too narrow.
"""

from collections.abc import Collection, Sequence

import numpy as np

from uavseg.evaluation.metrics import CLASS_METRICS, METRICS, Interval, Scores, compute_metrics, score_counts

MIN_PLACES = 3
MIN_CLASS_PIXELS = 1000
"""A class with fewer true pixels than this, or in fewer than MIN_PLACES places, cannot be judged."""

# Student's t at 97.5% by degrees of freedom. Between these, it is nearly linear in their reciprocal.
_T_QUANTILES = {np.inf: 1.960, 30: 2.042, 10: 2.228, 6: 2.447, 5: 2.571, 4: 2.776, 3: 3.182, 2: 4.303}


def _jackknife(
    estimate: np.ndarray, replicates: np.ndarray, sizes: np.ndarray, lowest: int = 0
) -> Interval | None:
    """Return the interval of `estimate`, given its leave-one-out `replicates` and the places' `sizes`."""
    if np.count_nonzero(sizes) < MIN_PLACES or np.isnan(replicates).any():
        return None
    # Places of unequal size count as fewer: this is Kish's effective sample size.
    freedom = max(MIN_PLACES, 1 / np.sum((sizes / sizes.sum()) ** 2)) - 1
    t = np.interp(1 / freedom, [1 / each for each in _T_QUANTILES], list(_T_QUANTILES.values()))
    deviations, others = replicates - estimate, len(replicates) - 1
    margin = t * np.sqrt(others * np.mean(deviations**2))
    # A ratio from few places is biased, so the interval also spans the estimate corrected for that.
    low, high = sorted([estimate, estimate - others * deviations.mean()])
    return float(max(lowest, low - margin)), float(min(1, high + margin))


def score_places(counts: np.ndarray, names: Sequence[str], unscored: Collection[int] = ()) -> Scores:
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
    update = {"places": len(counts), "intervals": intervals, "per_class": tuple(per_class)}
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
    notes = [f"Brackets hold 95% confidence intervals over {scores.places} independent places."]
    if scores.thin_classes:
        notes.append(
            f"The data is too thin to judge these classes, with under {MIN_PLACES} places or "
            f"{MIN_CLASS_PIXELS:,} pixels of each: {', '.join(scores.thin_classes)}."
        )
    return notes


def gain_interval(counts: Sequence[np.ndarray], unscored: Sequence[Collection[int]]) -> Interval | None:
    """Return the interval of one model's mIoU minus another's, from their counts on the same places."""
    new, old = counts

    def gain(of_new: np.ndarray, of_old: np.ndarray) -> np.ndarray:
        return compute_metrics(of_new, unscored[0])["miou"] - compute_metrics(of_old, unscored[1])["miou"]

    whole, without_each = gain(new.sum(0), old.sum(0)), gain(new.sum(0) - new, old.sum(0) - old)
    return _jackknife(whole, without_each, new[:, 1].sum(1), lowest=-1)
