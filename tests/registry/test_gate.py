from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uavseg.data.lineage import Seen
from uavseg.evaluation.metrics import score
from uavseg.registry.gate import GateComparison, GateSettings, ModelResult, gate_failures, leak_failures
from uavseg.registry.history import AliasChange, champion_history


def reasons(seconds=1.0, interval=(0.01, 0.3), errors=10, **limits):
    old, new = (
        ModelResult(
            version=1,
            scores=score(np.array([[100 - wrong, wrong], [0, 100]]), ["a", "b"]),
            seconds_per_megapixel=pace,
        )
        for wrong, pace in ((20, 1.0), (errors, seconds))
    )
    gain = new.scores.miou - old.scores.miou
    comparison = GateComparison(
        conditions="", images=20, challenger=new, champion=old, gain=gain, interval=interval
    )
    return " ".join(gate_failures(comparison, GateSettings(**limits)))


@pytest.mark.parametrize(
    ("passing", "failing", "named"),
    [
        ({"errors": 19}, {"errors": 20}, "min_gain"),
        ({"min_gain": 0.08, "interval": (0.081, 0.1)}, {"min_gain": 0.09}, "min_gain"),
        ({"seconds": 2}, {"seconds": 2.1}, "max_slowdown"),
        ({"max_seconds_per_megapixel": 1}, {"max_seconds_per_megapixel": 0.9}, "max_seconds_per_megapixel"),
        ({"interval": (-0.1, 0.3), "significant": False}, {"interval": (-0.1, 0.3)}, "as low as -0.1"),
        ({"interval": None, "significant": False}, {"interval": None}, "fewer than 3 independent places"),
    ],
)
def test_each_limit_decides(passing, failing, named):
    assert not reasons(**passing)
    assert named in reasons(**failing)


@pytest.mark.parametrize(
    ("matrix", "named"),
    [
        ([[70, 0], [30, 0]], "35.0% of guessing the commonest class"),
        ([[10, 60], [20, 10]], "commonest class"),
        ([[50, 5], [42, 3]], "at random"),
        ([[60, 10], [10, 20]], None),
    ],
)
def test_a_first_model_must_beat_guessing(matrix, named):
    first = ModelResult(version=1, scores=score(np.array(matrix), "ab"), seconds_per_megapixel=1)
    failures = list(gate_failures(GateComparison(conditions="", images=9, challenger=first), GateSettings()))
    assert [named in failure for failure in failures] == [True] * bool(named)


@pytest.mark.parametrize(("count", "refused"), [(5, False), (6, True), (10, True)])
def test_a_split_that_the_challenger_has_mostly_seen_is_refused(count, refused):
    samples = [SimpleNamespace(name=str(at), shared_ground=0) for at in range(10)]
    seen = {sample.name: Seen("shared ground") for sample in samples[:count]}
    assert bool(list(leak_failures(samples, seen))) == refused


@pytest.mark.parametrize(("typed", "meant"), [("a, b,", ("a", "b")), ("", ()), (None, ()), (["a"], ("a",))])
def test_trained_on_names_no_empty_dataset(typed, meant):
    assert GateSettings(trained_on=typed).trained_on == meant


@given(st.lists(st.one_of(st.integers(1, 4), st.just("back"), st.just("back, seen early"))))
def test_champions_form_a_stack(steps):
    """The reconciler may see a rollback's move, and record it, before the rollback does."""
    stack, moves = [], []

    def note(action, previous):
        moves.append(AliasChange(action=action, version=stack[-1], previous=previous, time=datetime.now(UTC)))

    for step in steps:
        previous = stack[-1] if stack else None
        if isinstance(step, int) and step != previous:
            stack.append(step)
            note("promoted", previous)
        elif isinstance(step, str) and len(stack) > 1:
            stack.pop()
            if step != "back":
                note("moved in MLflow", previous)
            note("rolled back", previous)
        assert champion_history(moves) == stack
