"""A photo from its file to its mask's file: with the model loaded, and as a whole command."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import peer_inference
from models import BASELINES, Models
from ratios import Row, interleaved, seconds_of, seconds_to_exit
from servers import UAVSEG

from uavseg.inference.segmenter import Segmenter
from uavseg.prediction.plan import make_plan
from uavseg.prediction.run import predict
from uavseg.prediction.settings import PredictSettings

PRESETS = "accurate", "fast"
ROUNDS = {"cpu": 4, "cuda": 5}


def rows(models: Models, photo: Path) -> list[Row]:
    bundles = {preset: models.ours(preset) for preset in PRESETS}
    segmenters = {preset: Segmenter.open(bundle, models.device) for preset, bundle in bundles.items()}
    baseline, theirs = peer_inference.open_baseline(models.theirs()), BASELINES[models.device]

    # Each in a new folder, since finished work is not done again.
    def loaded(preset: str) -> float:
        with tempfile.TemporaryDirectory(dir=models.work) as out:
            plan = make_plan([photo], PredictSettings())
            seconds = seconds_of(partial(predict, segmenters[preset], plan, Path(out)))
            assert any(Path(out).rglob("*.png"))
            return seconds

    def command(preset: str) -> float:
        with tempfile.TemporaryDirectory(dir=models.work) as out:
            arguments = bundles[preset], photo, "--out", out, "--device", models.device
            return seconds_to_exit(*UAVSEG, "predict", *arguments)

    mask = models.work / "smp.png"
    ways = {
        "with the model loaded": (loaded, partial(seconds_of, partial(baseline.predict, photo, mask))),
        "the whole command": (
            command,
            partial(seconds_to_exit, sys.executable, peer_inference.__file__, models.theirs(), photo, mask),
        ),
    }
    scores = {
        preset: (models.miou(each.class_indices), models.their_miou) for preset, each in segmenters.items()
    }
    measured = []
    for way, (ours, measure) in ways.items():
        contenders = {preset: partial(ours, preset) for preset in PRESETS} | {theirs: measure}
        timings = interleaved(contenders, ROUNDS[models.device])
        measured += [
            Row(
                f"`{name}`, a photo, {way}",
                theirs,
                timings[name],
                timings[theirs],
                scores[name],
                each.engine.name,
            )
            for name, each in segmenters.items()
        ]
    return measured
