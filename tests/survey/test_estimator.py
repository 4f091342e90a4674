import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uavseg.survey import estimator
from uavseg.survey.sampling import allocate

# The worked example of Olofsson et al. (2014), in hectares.
COUNTS = np.array([[66, 0, 5, 4], [0, 55, 8, 12], [1, 0, 153, 11], [2, 1, 9, 313]])
MAPPED = np.array([18_000, 13_500, 288_000, 580_500])
WEIGHTS = MAPPED / MAPPED.sum()


def test_the_estimates_are_those_of_the_papers_example():
    areas = [MAPPED.sum() * estimator.area_share(WEIGHTS, COUNTS, at).value for at in range(4)]
    users = [estimator.users_accuracy(COUNTS, at).value for at in range(4)]
    producers = [estimator.producers_accuracy(WEIGHTS, COUNTS, at).value for at in range(4)]
    assert areas == pytest.approx([21_158, 11_686, 285_770, 581_386], abs=1)
    assert users == pytest.approx([0.88, 0.73, 0.93, 0.96], abs=0.005)
    assert producers == pytest.approx([0.75, 0.85, 0.93, 0.96], abs=0.005)
    assert estimator.overall_accuracy(WEIGHTS, COUNTS).value == pytest.approx(0.947, abs=0.001)


def test_with_many_points_the_interval_is_the_papers():
    """10,000 times the points give a hundredth of its margin of 6,158 hectares."""
    value, low, high = MAPPED.sum() * np.array(estimator.area_share(WEIGHTS, 10_000 * COUNTS, 0))
    assert [value - low, high - value] == pytest.approx([61.58, 61.58], rel=0.02)


@pytest.mark.parametrize(
    "pixels",
    [
        pytest.param([[700, 300], [1500, 97_500]], id="most of a rare class is missed"),
        pytest.param(
            [[800, 3000, 1200], [100, 50_000, 4000], [200, 900, 40_000]], id="far too much is mapped"
        ),
        pytest.param([[0, 0, 0], [900, 50_000, 100], [900, 0, 40_000]], id="a class is not mapped at all"),
        pytest.param(np.eye(8, dtype=int) * 10_000 + 150, id="thin errors everywhere"),
    ],
)
def test_intervals_hold_the_truth_for_a_rare_class(pixels):
    pixels, rng = np.array(pixels), np.random.default_rng(0)
    weights, sizes, held = pixels.sum(1) / pixels.sum(), allocate(pixels.sum(1), 150), []
    for _ in range(300):
        counts = np.array([*map(rng.multivariate_hypergeometric, pixels, sizes)])
        _, low, high = estimator.area_share(weights, counts, 0)
        held.append(low <= pixels[:, 0].sum() / pixels.sum() <= high)
    assert np.mean(held) >= 0.9


def test_the_interval_of_a_gain_holds_the_truth():
    # For each mapped class, the shares where both maps are right, only this one, only the other, and neither.
    outcomes, weights = np.array([[0.6, 0.2, 0.1, 0.1], [0.9, 0.02, 0.05, 0.03]]), np.array([0.3, 0.7])
    rng, gains = np.random.default_rng(0), []
    for _ in range(300):
        (a, b, c, d), (e, f, g, h) = rng.multinomial([60, 90], outcomes)
        counts, agreed = np.array([[a + b, c + d], [g + h, e + f]]), np.array([[a, c], [g, e]])
        gains.append(estimator.accuracy_gain(weights, counts, agreed))
    truth = weights @ (outcomes[:, 1] - outcomes[:, 2])
    assert np.mean([gain.value for gain in gains]) == pytest.approx(truth, abs=0.005)
    assert np.mean([low <= truth <= high for _, low, high in gains]) >= 0.9


def test_the_points_asked_for_halve_the_interval():
    more = estimator.points_to_halve(WEIGHTS, COUNTS, 2)
    before, after = (estimator.area_share(WEIGHTS, COUNTS * (1 + n / COUNTS.sum()), 2) for n in (0, more))
    assert (after.high - after.low) / (before.high - before.low) == pytest.approx(0.5, abs=0.01)
    assert more == pytest.approx(3 * COUNTS.sum(), rel=0.2)


@given(st.integers(1, 6), st.integers(0, 2**32))
def test_estimates_add_up_and_lie_within_their_intervals(classes, seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(0, 20, (classes, classes)) * (rng.random((classes, classes)) < 0.4)
    counts[0, -1] += 1
    weights = rng.random(classes) * counts.any(1)
    weights /= weights.sum()
    areas = [estimator.area_share(weights, counts, at) for at in range(classes)]
    users = [estimator.users_accuracy(counts, at) for at in range(classes)]
    producers = [estimator.producers_accuracy(weights, counts, at) for at in range(classes)]
    assert sum(area.value for area in areas) == pytest.approx(1)
    for value, low, high in filter(None, areas + users + producers):
        assert 0 <= low <= value <= high + 1e-12 <= 1 + 1e-12
