import re
import shutil
from unittest import mock

import numpy as np
import pyogrio
import pytest

from tests.ingest.fakes import save
from tests.prediction.fakes import blobs, outputs, save_mosaic, save_video
from tests.processes import wait_until
from uavseg import api
from uavseg.api.prediction import plan_batch
from uavseg.errors import UserError
from uavseg.prediction import shard_checkpoints
from uavseg.prediction.sharding import merge, run_shard
from uavseg.storage.mirror import local_path
from uavseg.storage.paths import is_s3_uri, storage_path


def save_survey(folder, mosaic_size):
    for seed in range(5):
        save(folder / f"flight {seed % 2}" / f"{seed // 2}.jpg", blobs(seed, 90, 70))
    save_mosaic(folder / "site.tif", blobs(9, *mosaic_size), blobs(8, *mosaic_size, 200)[..., 0] > 80)
    save_video(folder / "pass.avi", [blobs(seed, 64, 64) for seed in range(12)])
    return folder


def assert_equal_outputs(one, other, inputs_of_one="../in"):
    assert outputs(one) == outputs(other)
    for name in outputs(one):
        if name.endswith(".gpkg"):  # It holds the time of writing.
            np.testing.assert_equal(*(pyogrio.raw.read(folder / name)[2:] for folder in (one, other)))
        else:
            # A mask's sidecar names the imagery.
            content = (one / name).read_bytes().replace(inputs_of_one.encode(), b"../in")
            expected = (other / name).read_bytes()
            if is_s3_uri(inputs_of_one):
                # A browser cannot open a photo there.
                expected = re.sub(rb'data-photo="[^"]*"', b'data-photo=""', expected)
            assert content == expected, name


@pytest.mark.parametrize("shards", [4, 40])
@pytest.mark.slow
def test_shards_give_the_files_of_one_machine(model, small_blocks, tiles, tmp_path, shards):
    survey, plan = save_survey(tmp_path / "in", (600, 540)), tmp_path / "plan"
    save(survey / "broken.jpg", "no photo")
    settings = {"confidence": "true", "overlay": "true", "polygons": "gpkg", "cvat": "2"}
    own_copy = shutil.copytree(model, tmp_path / "model")
    batch = plan_batch(own_copy, [survey], tmp_path / "merged", plan, shards, settings | {"flip": "true"})
    shutil.rmtree(own_copy)
    assert min(shards, 9) <= len(batch.shards) <= min(shards, 16)
    results = [run_shard(plan, number) for number in range(len(batch.shards))]
    tiles.clear()
    merged = merge(plan, results[::-1])
    assert not tiles
    assert merged.failures == api.predict(model, [survey], tmp_path / "alone", flip=True, **settings).failures
    assert len(merged.failures) == 1
    assert_equal_outputs(tmp_path / "merged", tmp_path / "alone")


@pytest.mark.slow
def test_a_retried_shard_goes_on_from_what_it_saved(
    model, small_blocks, tiles, s3_server, monkeypatch, tmp_path
):
    monkeypatch.setenv("UAVSEG_STORAGE", storage := f"s3://{s3_server.bucket}/retry")
    monkeypatch.setattr(shard_checkpoints, "SECONDS_BETWEEN_SAVES", 0.05)
    survey, plan = save_survey(tmp_path / "in", (300, 300)), tmp_path / "plan"
    plan_batch(model, [survey], tmp_path / "merged", plan, 1, {})

    def reclaimed(context, job):
        earlier = storage_path(storage).list_files()
        for name in ("one", "two"):  # The second save began after all that came before it.
            save(context.output.folder / name, "")
            wait_until(lambda earlier=earlier: storage_path(storage).list_files() != earlier)
            earlier = storage_path(storage).list_files()
        raise KeyboardInterrupt

    with mock.patch("uavseg.prediction.sharding.predict_video", reclaimed), pytest.raises(KeyboardInterrupt):
        run_shard(plan, 0)
    before = len(tiles)
    merge(plan, [run_shard(plan, 0)])
    assert not storage_path(storage).list_files()
    in_both = len(tiles)
    api.predict(model, [survey], tmp_path / "alone")
    assert before < in_both == len(tiles) / 2
    assert_equal_outputs(tmp_path / "merged", tmp_path / "alone")


def test_the_plan_refuses_what_the_merge_would(model, tmp_path):
    photo = save(tmp_path / "a.png", blobs(1, 70, 70))
    for out, shards, cause in ((tmp_path, 2, "overwrite"), (tmp_path / "out", 0, "out of range")):
        with pytest.raises(UserError, match=cause):
            plan_batch(model, [photo], out, tmp_path / "plan", shards, {})


@pytest.mark.slow
def test_the_pipeline_goes_from_an_alias_and_s3_to_s3(
    cli, run, dataset, mlflow_server, s3_server, monkeypatch, tmp_path
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_server)
    version = api.register(run, "surveyor", api.evaluate(run, dataset.folder, out=tmp_path / "scores")[1])
    survey, address = save_survey(tmp_path / "in", (150, 1100)), f"s3://{s3_server.bucket}/batch"
    for name in outputs(survey):
        storage_path(f"{address}/in/{name}").upload(survey / name)
    form = [
        f"inputs={address}/in",
        f"out={address}/out",
        f"model=models:/surveyor@{version.alias}",
        "shards=2",
        "gpus=0",
    ]
    assert cli("run", "batch", *form, "--set", "resample=false", "--json").json == {
        "model": version.address,
        "masks": 6,
    }
    api.predict(run, [survey], tmp_path / "alone", device="cpu", resample=False)
    assert_equal_outputs(local_path(f"{address}/out"), tmp_path / "alone", f"{address}/in")
