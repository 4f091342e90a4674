from itertools import islice

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from uavseg.labelling.selection import HALF_LIFE_SECONDS, Frame, best_first


def frame(features, unfamiliarity=None, uncertainty=0.2, model="a", captured_at=0):
    return Frame(
        name="",
        model_digest=model,
        model_version="1",
        uncertainty=uncertainty,
        unfamiliarity=unfamiliarity,
        features=features,
        captured_at=captured_at,
    )


def test_each_unfamiliar_kind_is_taken_before_more_of_one_and_before_familiar_frames():
    rng = np.random.default_rng(0)
    centres = {"familiar": (0.4, 0, 0), "snow": (0, 5, 0), "fog": (0, 0, 1.5)}
    kinds = ["familiar"] * 80 + ["snow"] * 40 + ["fog"] * 5
    points = [rng.normal(centres[kind], 0.15) for kind in kinds]
    taken = [kinds[at] for at in best_first([frame(point, np.linalg.norm(point)) for point in points])]
    assert taken[:2] == ["snow", "fog"]
    assert taken[:12].count("familiar") <= 2


def test_a_copy_comes_last_unless_another_model_described_it():
    frames = [frame((1, 0), 9), frame((1, 0), 8), frame((0, 1), 0, 0), frame((1, 0, 0), 7, model="b")]
    assert list(best_first(frames)) == [0, 3, 2, 1]


def test_old_frames_give_way():
    frames = [frame((9,), 9), frame((0,), 0.5, captured_at=3 * HALF_LIFE_SECONDS)]
    assert next(best_first(frames)) == 1


@given(st.lists(st.tuples(st.lists(st.floats(-1e4, 1e4), max_size=3), st.none() | st.floats(0, 1e6))))
def test_every_frame_is_ranked_once(described):
    ranked = islice(best_first([frame(*each) for each in described]), len(described) + 1)
    assert sorted(ranked) == list(range(len(described)))
