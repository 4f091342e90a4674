"""Pixels and objects in S3."""

import os
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from uavseg.errors import UserError
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.shared_store import ingest_shared
from uavseg.logging import configure_logging
from uavseg.storage.mirror import local_path
from uavseg.storage.paths import storage_path
from uavseg.storage.workspace import workspace

pytestmark = pytest.mark.slow


@pytest.fixture
def stored(services, scenes, tmp_path):
    return ingest_shared(str(scenes), tmp_path / "dataset", IngestSettings())


def cached():
    return list((workspace() / "cache" / "pixels").glob("*.tif"))


def test_a_small_cache_stays_small_and_gives_the_right_pixels(stored, dataset, services, monkeypatch, capfd):
    configure_logging()
    stored_files = storage_path(f"{services}/pixels").list_files()
    limit = 4 * max(info.size for name, info in stored_files.items() if name.endswith(".tif"))
    monkeypatch.setenv("UAVSEG_CACHE_GB", str(limit / 1e9))
    stored.prefetch("train", "val")
    assert "raise UAVSEG_CACHE_GB" in capfd.readouterr().err
    assert 4 <= len(cached()) < 12
    samples = dataset.manifest.samples * 2
    with ThreadPoolExecutor(3) as pool:
        for sample, pixels in zip(samples, pool.map(stored.read, samples), strict=True):
            assert all(map(np.array_equal, pixels, dataset.read(sample)))
    assert sum(path.stat().st_size for path in cached()) <= limit


def test_a_damaged_copy_is_fetched_again_and_a_lost_original_is_named(stored, dataset, services):
    sample = stored.split("val")[0]
    stored.read(sample)
    cached()[0].write_bytes(b"damaged")
    assert np.array_equal(stored.read(sample)[0], dataset.read(sample)[0])
    storage_path(f"{services}/pixels/{sample.file}").unlink()
    with pytest.raises(UserError, match=sample.file):
        stored.prefetch("val")


def test_a_large_object_comes_back_whole_and_a_changed_one_is_refused(services, s3_server, tmp_path):
    (tmp_path / "large").write_bytes(content := os.urandom(9 << 20))
    storage_path(address := f"{services}/large").upload(tmp_path / "large")
    storage_path(address).download(tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == content

    place = {"Bucket": storage_path(address).bucket, "Key": storage_path(address).key}
    s3_server.client.put_object(
        **place, Body=b"other", Metadata=s3_server.client.head_object(**place)["Metadata"]
    )
    with pytest.raises(UserError, match="not what was written"):
        storage_path(address).download(tmp_path / "changed")
    assert not (tmp_path / "changed").exists()


def test_a_source_that_would_fill_the_disk_is_not_downloaded(services, monkeypatch):
    storage_path(f"{services}/source/photo").write_text("pixels")
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=5))
    with pytest.raises(UserError, match="larger disk"):
        local_path(f"{services}/source")
