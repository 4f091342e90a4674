"""Store what this release writes: `python -m tests.stored.write NAME`. A stored folder is never changed."""

import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from PIL import Image

from tests.models import interrupting_at
from uavseg import api
from uavseg.data.synthetic import write_scenes
from uavseg.training.presets import resolve_settings
from uavseg.training.train import train

TINY = {"crop_size": 64, "batch_size": 4, "learning_rate": 0.01, "precision": "fp32", "pretrained": False}
PLAIN = TINY | {"width": 4, "patches": 0, "validate_every": 0, "augmentation": "aerial"}
PYRAMID = TINY | {"width": 8, "backbone": "test_resnet", "prune": 0.5, "int8": False}


def main(out, scratch):
    out.mkdir()
    write_scenes(scratch / "scenes", 6, (128, 96))
    dataset = api.ingest(scratch / "scenes", out / "dataset")
    (out / "dataset" / "audit.html").unlink()
    with suppress(KeyboardInterrupt):
        settings = resolve_settings("csn-2", PLAIN | {"steps": 104, "checkpoint_steps": 100, "int8": False})
        train(dataset.folder, out / "unfinished-run", settings, interrupting_at(settings.steps))
    (out / "unfinished-run" / ".partial-lock").unlink(missing_ok=True)
    rgb, _ = dataset.read(dataset.split("val")[0])
    for name, preset, values in (("csn", "csn-2", PLAIN), ("pyramid", "fast", PYRAMID)):
        bundle = train(
            dataset.folder, scratch / name, resolve_settings(preset, values | {"steps": 150})
        ).bundle
        shutil.copytree(bundle.folder, out / f"bundle-{name}")
        Image.fromarray(api.load_model(bundle.folder).class_indices(rgb)).save(out / f"bundle-{name}.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(__file__).parent / sys.argv[1], Path(folder))
