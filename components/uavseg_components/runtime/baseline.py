"""Whether pairing helped: a paired training against the same one on the main dataset alone."""

from functools import partial
from typing import NamedTuple

from uavseg import api
from uavseg.errors import choose
from uavseg.reports.html import percent
from uavseg.retry import retry
from uavseg.settings import NONE
from uavseg_components.runtime.training_job import open_bundle

# Choosing on the test split would inflate the score that is reported on it.
CHOOSING_SPLIT = "val"


class Choice(NamedTuple):
    """The better run, whether it is the "paired" or the "unpaired" one, and a sentence with both scores."""

    run: str
    winner: str
    selection: str


def parse_baseline(baseline: str) -> bool:
    """Return the `baseline` parameter, which is text, as a boolean."""
    return choose("baseline", baseline.lower(), {"true": True, "false": False})


def choose_training(paired: str, unpaired: str, dataset: str, protocol: str) -> Choice:
    """Score both runs on the validation split. A tie goes to the one that needs no second dataset."""
    if unpaired == NONE:
        return Choice(paired, "paired", "The paired training is kept, with no baseline to compare it with.")
    runs = {"unpaired": unpaired, "paired": paired}
    scores = {
        name: retry(partial(api.evaluate, open_bundle(run).folder, dataset, CHOOSING_SPLIT, protocol))[0]
        for name, run in runs.items()
    }
    winner = max(scores, key=lambda name: scores[name].miou)
    selection = (
        f"The {winner} training won, with mIoU {percent(scores['paired'].miou)}% paired and "
        f"{percent(scores['unpaired'].miou)}% unpaired on {scores[winner].conditions}."
    )
    return Choice(runs[winner], winner, selection)
