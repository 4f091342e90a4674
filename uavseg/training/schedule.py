"""The learning rate at each step, and the step at which a run ends.

The schedule `wsd` (warm-up, stable, decay) holds the learning rate, and lets it fall to nothing over the last
fifth of the run. No earlier step depends on the run's length, so an open-ended run can choose its end as it
goes. Scores rise by about as much each time that a run's length doubles, until they level off. So the decay
begins once the last doubling has added next to nothing. Mean scores are compared, since one lucky validation
would otherwise end a run that is still improving.
"""

import math
from collections.abc import Mapping
from statistics import mean

from uavseg.training.settings import ScheduleSettings

DECAY_SHARE = 0.2
LONGEST_WARM_UP = 500
LEAST_GAIN = 0.005
"""In mIoU, for a doubling of the steps."""
FEWEST_VALIDATIONS = 8


def lr_lambda(step: int, settings: ScheduleSettings, last_step: int) -> float:
    """Return the fraction of the peak learning rate that applies after `step` finished steps."""
    if settings.schedule == "step":
        return 1.0 if 3 * step < 2 * last_step else 0.1
    warm_up_steps = min(LONGEST_WARM_UP, math.ceil(settings.planned_steps / 20))
    warm_up = min(1, (step + 1) / warm_up_steps)
    if settings.schedule == "cosine":
        return warm_up * (1 + math.cos(math.pi * step / last_step)) / 2
    return warm_up * min(1, (last_step - step) / (DECAY_SHARE * last_step))


def late_gain(scores: Mapping[int, float]) -> float:
    """Return how far the second half of the steps scored above the second quarter. `scores` are by step."""
    last = max(scores)
    second_quarter = [score for step, score in scores.items() if last / 4 < step <= last / 2]
    second_half = [score for step, score in scores.items() if step > last / 2]
    if not second_quarter:
        return math.inf
    return mean(second_half) - mean(second_quarter)


def has_levelled_off(scores: Mapping[int, float]) -> bool:
    """Return whether going on is no longer worth the time."""
    return len(scores) >= FEWEST_VALIDATIONS and late_gain(scores) < LEAST_GAIN


def end_of_decay(step: int) -> int:
    """Return the last step of a run whose decay begins after `step`."""
    return math.floor(step / (1 - DECAY_SHARE))
