"""The whole loop, from imagery that a served model does not know to a better model at the same URL.

S3, MLflow, Prometheus, the Kubernetes API server and the predictors are real. KServe, Knative and the
kubelet are the doubles of tests/kube. UAVSEG_TEST_LOOP names a folder that benchmarks/labelling.py has
filled, whose real imagery and model then take the place of the generated ones.
"""

import json
import os
import zipfile
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
import yaml

from tests.ingest.fakes import save
from tests.models import TINY, as_options
from tests.processes import wait_until
from tests.registry.painted import encode, pixels
from tests.serving.deploy.registry import MANIFESTS
from tests.serving.endpoints import PATIENCE
from tests.serving.prometheus import prometheus
from uavseg.classes import IGNORE
from uavseg.data.synthetic import CLASS_COLOURS, draw_scene
from uavseg.storage.paths import storage_path
from uavseg_serving.api import reconcile

pytestmark = pytest.mark.slow
REAL = os.environ.get("UAVSEG_TEST_LOOP")
SENT, LABELLED = (100, 80) if REAL else (60, 40)


def write_source(folder, seeds, negative=False):
    for seed in seeds:
        rgb, labels = draw_scene(seed, 128, 96)
        save(folder / f"site {seed}/images/{seed}.png", 255 - rgb if negative else rgb)
        save(folder / f"site {seed}/masks/{seed}.png", labels)
    save(
        folder / "classes.csv",
        "name,id\n" + "".join(f"{name},{at}\n" for at, name in enumerate(CLASS_COLOURS)),
    )


def frames(source, count):
    """The masks of up to `count` images from all over a source, by the images' content."""
    files = sorted(source.glob("**/images/*"))
    spread = (files[at] for at in np.linspace(0, len(files) - 1, count, dtype=int))
    return {
        file.read_bytes(): pixels((file.parents[1] / "masks" / file.name).read_bytes()) for file in spread
    }


@pytest.fixture
def site(cli, services, tmp_path):
    """A first model with its dataset, traffic of its own and of a new kind, and settings to fine-tune it."""
    if REAL:
        folder = Path(REAL)
        used = json.loads((folder / "first-run/run.json").read_text())["settings"]
        settings = {
            key: used[key] for key in ("crop_size", "batch_size", "tile_size", "int8", "validation_patches")
        }
        settings["steps"] = 500
    else:
        folder, settings = tmp_path, TINY | {"steps": 150, "tile_size": 128, "augmentation": "none"}
        write_source(folder / "first", range(40))
        write_source(folder / "familiar", range(100, 125))
        write_source(folder / "new", range(200, 200 + SENT), negative=True)
        write_source(folder / "new-test/test", range(300, 325), negative=True)
        cli("ingest", folder / "first", "--out", folder / "first-dataset")
        cli(
            "train",
            folder / "first-dataset",
            "--out",
            folder / "first-run",
            "--preset=csn-2",
            *as_options(settings),
        )
    return SimpleNamespace(
        dataset=folder / "first-dataset",
        run=folder / "first-run",
        settings=settings,
        familiar=frames(folder / "familiar", 25),
        new=frames(folder / "new", SENT),
        unseen=frames(folder / "new-test/test", SENT),
    )


def send(url, truths):
    """The versions that answered, the share of frames that they flagged, and their masks' mIoU."""
    with httpx.Client(timeout=PATIENCE, verify=False) as http:
        replies = [http.post(url, content=image).raise_for_status() for image in truths]
    masks = np.concatenate([pixels(reply.content) for reply in replies], axis=None)
    truth = np.concatenate(list(truths.values()), axis=None)
    masks, truth = masks[truth != IGNORE], truth[truth != IGNORE]
    ious = [
        ((masks == c) & (truth == c)).sum() / ((masks == c) | (truth == c)).sum() for c in np.unique(truth)
    ]
    return SimpleNamespace(
        versions={reply.headers["x-model-version"] for reply in replies},
        flagged=np.mean([reply.headers["x-unfamiliar"] == "true" for reply in replies]),
        miou=np.mean(ious),
    )


def alerting(monitor):
    """The unfamiliar shares for which the alert's own expression holds, by version."""
    (group,) = yaml.safe_load((MANIFESTS / "monitoring/alerts.yaml").read_text())["spec"]["groups"]
    (rule,) = (rule for rule in group["rules"] if rule.get("alert") == "UavsegUnfamiliarImagery")
    monitor.wait_for_scrapes()
    return {each["metric"]["version"]: float(each["value"][1]) for each in monitor.query(rule["expr"])}


def correct(drafts, truths, export):
    """Write what CVAT exports once the drafts are right: its own colours, and a background of its own."""
    with zipfile.ZipFile(drafts) as pack, zipfile.ZipFile(export, "w") as corrected:
        names = [line.partition(":")[0] for line in pack.read("labelmap.txt").decode().splitlines()[1:]]
        lines = [f"{name}:{at + 1},9,9::" for at, name in enumerate(names)]
        corrected.writestr("labelmap.txt", "\n".join(["background:0,0,0::", *lines]))
        colours = np.uint8([(at + 1, 9, 9) for at in range(IGNORE)] + [(0, 0, 0)])
        for name in pack.read("ImageSets/Segmentation/default.txt").decode().split():
            corrected.writestr(f"JPEGImages/{name}.png", image := pack.read(f"JPEGImages/{name}.png"))
            corrected.writestr(f"SegmentationClass/{name}.png", encode(colours[truths[image]]))


def test_an_endpoint_improves_from_the_imagery_that_it_flags(cli, services, site, platform, tmp_path):
    def release(run, dataset):
        cli("evaluate", run, dataset)
        cli("register", run, "--name", name)
        return cli("promote", name, dataset, "--set=max_slowdown=100", "--json").json

    name, captured, corrections = f"loop-{services[-8:]}", f"{services}/captured", f"{services}/corrections"
    release(site.run, site.dataset)
    url = cli("deploy", name, f"--set=capture={captured}", f"--set=capture_frames={SENT}", "--json").json[
        "url"
    ]
    with prometheus(tmp_path, "fields", [platform.route()]) as monitor:
        familiar = send(url, site.familiar)
        assert not alerting(monitor)
        new = send(url, site.new)
        alert = alerting(monitor)
        assert alert.keys() == {"1"}
        wait_until(lambda: monitor.query("sum(uavseg_captured_frames_total) >= sum(uavseg_images_total)"))
    assert LABELLED <= len(storage_path(captured).list_files()) <= SENT
    packed = cli(
        "pack", captured, "--out", tmp_path / "drafts.zip", "--count", LABELLED, "--remove", "--json"
    ).json
    correct(packed["out"], site.familiar | site.new, tmp_path / "export.zip")
    (storage_path(corrections) / "week 1.zip").upload(tmp_path / "export.zip")
    before = send(url, site.unseen)

    joined = cli(
        "ingest", site.dataset, "--corrections", corrections, "--out", tmp_path / "joined", "--json"
    ).json
    settings = site.settings | {"start_from": f"models:/{name}@champion"}
    cli("train", tmp_path / "joined", "--out", tmp_path / "second-run", *as_options(settings))
    decision = release(tmp_path / "second-run", tmp_path / "joined")
    wait_until(lambda: platform.tick() or reconcile()[0].state == "Current")
    platform.sync()

    with prometheus(tmp_path / "second-run", "fields", [platform.route()]) as monitor:
        after = send(url, site.unseen)
        assert not alerting(monitor)
    still_familiar = send(url, site.familiar)
    gate = decision["comparison"]["gain"], decision["comparison"]["interval"]
    print(
        f"{familiar=}\n{new=}\n{alert=}\n{joined['notes']}\n{gate=}\n{before=}\n{after=}\n{still_familiar=}"
    )
    assert (before.versions, after.versions) == ({"1"}, {"2"})
    assert after.miou > before.miou + 0.1
    assert still_familiar.miou > familiar.miou - 0.1
    assert after.flagged <= 0.25 < 0.5 < before.flagged
