import numpy as np
import pytest
from scipy import stats

from uavseg.evaluation.intervals import describe_uncertainty, gain_interval, score_places
from uavseg.evaluation.metrics import compute_metrics

NAMES = "abcdef"


def simulated_places(rng, count):
    """Two models' class counts on places that differ in size, in their mix of classes and in difficulty."""
    classes = np.arange(len(NAMES))
    shares = rng.dirichlet(3 * 0.55**classes, count)
    true = np.round(shares * rng.lognormal(12, 0.8, (count, 1)))
    ease = rng.normal(0, 0.6, (count, 1)) + rng.normal(0, 0.5, true.shape) - 0.15 * classes
    models = []
    for skill in (1.4, 1.2):
        hits = np.round(true / (1 + np.exp(-skill - ease - rng.normal(0, 0.25, true.shape))))
        wrong = (true - hits).sum(1, keepdims=True) * (0.7 * shares + 0.3 / len(NAMES))
        models.append(np.stack([hits, true, hits + np.round(wrong)], 1).astype(np.int64))
    return models


@pytest.mark.parametrize("places", [3, 5, 20, 60])
def test_intervals_cover_the_score_on_all_ground_and_are_not_needlessly_wide(places):
    rng = np.random.default_rng(places)
    new, old = (compute_metrics(counts.sum(0)) for counts in simulated_places(rng, 50_000))
    truths = np.array([new["miou"], new["pixel_accuracy"], new["iou"][0], new["miou"] - old["miou"]])
    intervals = []
    for _ in range(400):
        counts = simulated_places(rng, places)
        scores = score_places(counts[0], NAMES)
        overall, first_class = scores.intervals, scores.per_class[0].intervals["iou"] or (0, 1)
        gain = gain_interval(counts, [(), ()])
        intervals.append([overall["miou"], overall["pixel_accuracy"], first_class, gain])
    low, high = np.moveaxis(intervals, -1, 0)
    coverage = ((low <= truths) & (truths <= high)).mean(0)
    assert coverage.min() >= 0.9
    assert coverage.max() <= 0.99


@pytest.mark.parametrize("places", [3, 8, 17, 200])
def test_the_interval_of_a_plain_mean_is_students(places):
    correct = np.random.default_rng(0).integers(4800, 5200, places)
    counts = np.array([[[hits, 0], [10_000, 0], [hits, 10_000 - hits]] for hits in correct])
    expected = stats.ttest_1samp(correct / 10_000, 0).confidence_interval()
    interval = score_places(counts, "ab").intervals["pixel_accuracy"]
    assert interval == pytest.approx(tuple(expected), abs=0.003 * (expected.high - expected.low))


@pytest.mark.parametrize("places", [1, 2])
def test_too_few_places_give_no_interval(places):
    counts = simulated_places(np.random.default_rng(0), places)
    scores = score_places(counts[0], NAMES)
    assert set(scores.intervals.values()) == {None}
    assert gain_interval(counts, [(), ()]) is None
    assert "No interval" in describe_uncertainty(scores)[0]


def test_a_class_in_few_places_or_with_few_pixels_is_too_rare_for_an_interval():
    true = np.array([[9000, 9000, 20, 0], [9000, 9000, 20, 0], [9000, 0, 20, 0], [8000, 0, 20, 0]])
    scores = score_places(np.stack([true // 2, true, true], 1), ["common", "local", "tiny", "absent"])
    assert scores.thin_classes == ["local", "tiny", "absent"]
    assert [row.intervals["iou"] is not None for row in scores.per_class] == [True, False, False, False]
    assert describe_uncertainty(scores)[1].endswith("local, tiny, absent.")
