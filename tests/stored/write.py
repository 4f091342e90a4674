"""Store what this release writes: `python -m tests.stored.write NAME`. A stored folder is never changed."""

import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from PIL import Image

from tests.models import interrupting_at
from tests.test_any_bands import NAMES, write_survey
from uavseg import api
from uavseg.data.synthetic import write_scenes
from uavseg.imaging.types import Photo
from uavseg.labelling.drafts import Draft
from uavseg.labelling.selection import Frame
from uavseg.labelling.store import CaptureStore, Entry
from uavseg.storage.paths import storage_path
from uavseg.training.presets import resolve_settings
from uavseg.training.train import train

TINY = {"crop_size": 64, "batch_size": 4, "learning_rate": 0.01, "precision": "fp32", "pretrained": False}
PLAIN = TINY | {"width": 4, "patches": 0, "validate_every": 0, "augmentation": "aerial"}
RESIDUAL = TINY | {
    "width": 8,
    "fusion": True,
    "backbone": "test_convnext",
    "learning_rate": 0.003,
    "steps": 300,
}


def write_unfinished_run(pairing, out):
    values = PLAIN | {"steps": 104, "checkpoint_steps": 100, "int8": False, "link_weight": 0.5}
    with suppress(KeyboardInterrupt):
        train(pairing, out, resolve_settings("csn-2", values), interrupting_at(values["steps"]))
    (out / ".partial-lock").unlink(missing_ok=True)


def write_mask(bundle, dataset):
    pixels, _ = dataset.read(dataset.split("val")[0])
    Image.fromarray(api.load_model(bundle).class_indices(pixels)).save(f"{bundle}.png")


def write_captured_frame(bundle, dataset, out):
    photo, model = Photo(dataset.read(dataset.split("val")[0])[0]), api.load_model(bundle)
    found = model.segment(photo)
    frame = Frame(
        name="stored",
        model_digest=model.info.digest,
        model_version="1",
        uncertainty=1 - found.confidence,
        unfamiliarity=found.unfamiliarity.score,
        features=found.unfamiliarity.features.tolist(),
    )
    entry = Entry(frame=frame)
    draft = Draft.of(frame, model.info, None, photo, found.ids)
    CaptureStore(storage_path(out)).write("frame-0000.tar", entry, draft)


def main(out, scratch):
    out.mkdir()
    write_scenes(scratch / "scenes", 6, (128, 96))
    write_survey(scratch / "survey")
    dataset = api.ingest(scratch / "scenes", out / "dataset")
    bands = api.ingest(scratch / "survey", out / "dataset-bands", bands=",".join(NAMES))
    api.pair(dataset.folder, bands.folder, out / "pairing")
    write_unfinished_run(out / "pairing", out / "unfinished-run")

    train(bands.folder, scratch / "bands", resolve_settings("csn-2", PLAIN | {"steps": 150}))
    write_mask(shutil.copytree(scratch / "bands" / "bundle", out / "bundle-bands"), bands)
    train(dataset.folder, scratch / "residual", resolve_settings("accurate", RESIDUAL))
    residual = api.export(scratch / "residual", out / "bundle-residual", rename={"building": "roof"}).folder
    write_mask(residual, dataset)
    api.evaluate(residual, dataset.folder, "val", out=out / "evaluation")
    write_captured_frame(residual, dataset, out / "capture")
    for page in out.rglob("*.html"):
        page.unlink()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        # Stored files name the places where they were made, which should not be somebody's checkout.
        main(written := Path(folder, "stored"), Path(folder))
        shutil.copytree(written, Path(__file__).parent / sys.argv[1])
