"""From a folder of photos to the score with which the baseline ends, as whole commands."""

import tempfile
from pathlib import Path

from models import Models
from ratios import Row, seconds_to_exit
from servers import UAVSEG

from uavseg.inference.bundle import FOLDER_IN_RUN
from uavseg.training.presets import DEFAULT_PRESET

SHARES_OF_THE_STEPS = 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1


def rows(models: Models, _photo: Path) -> list[Row]:
    """uavseg's time is that of ingest and of the shortest run that reaches the score, with its export."""
    theirs = models.train_theirs()
    with tempfile.TemporaryDirectory(dir=models.work) as folder:
        dataset = Path(folder, "dataset")
        ingest = seconds_to_exit(*UAVSEG, "ingest", models.source, "--out", dataset)
        for share in SHARES_OF_THE_STEPS:
            steps = round(share * models.recipe.steps)
            seconds = models.train_ours(dataset, run := Path(folder, str(steps)), DEFAULT_PRESET, steps)
            if (miou := models.our_miou(run / FOLDER_IN_RUN)) >= models.their_miou:
                break
    note = f"{steps} against {models.recipe.steps} steps; ingest took {ingest:.0f} s"
    work = "From photos to the baseline's score"
    return [Row(work, "smp", [ingest + seconds], [theirs], (miou, models.their_miou), note)]
