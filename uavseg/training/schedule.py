"""The learning rate at each step, and the step at which a run ends.

The schedule `wsd` (warm-up, stable, decay) holds the learning rate, and lets it fall to nothing over the last
fifth of the run. No earlier step depends on the run's length, so an open-ended run can choose its end as it
goes. Scores rise by about as much each time that a run's length doubles, until they level off. So the decay
begins once the second half of the steps so far has added next to nothing.
"""

import math
from collections.abc import Mapping

from uavseg.training.settings import ScheduleSettings

DECAY_SHARE = 0.2
LONGEST_WARM_UP = 500
LEAST_GAIN = 0.005
"""In mIoU, over the second half of a run."""
FEWEST_VALIDATIONS = 4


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
    """Return by how much the best score rose in the second half of the steps. `scores` are by step."""
    early = [score for step, score in scores.items() if 2 * step <= max(scores)]
    if not early:
        return math.inf
    return max(scores.values()) - max(early)


def has_levelled_off(scores: Mapping[int, float]) -> bool:
    """Return whether going on is no longer worth the time."""
    return len(scores) >= FEWEST_VALIDATIONS and late_gain(scores) < LEAST_GAIN


def end_of_decay(step: int) -> int:
    """Return the last step of a run whose decay begins after `step`."""
    return math.floor(step / (1 - DECAY_SHARE))
