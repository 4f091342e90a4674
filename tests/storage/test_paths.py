import hashlib
import threading
import time
import uuid

import pytest

from tests.processes import wait_until
from tests.relay import relay
from uavseg import retry
from uavseg.errors import UserError
from uavseg.storage import s3
from uavseg.storage.paths import storage_path

pytestmark = pytest.mark.slow


@pytest.fixture
def prefix(s3_server):
    return storage_path(f"s3://{s3_server.bucket}/{uuid.uuid4().hex}/")


@pytest.mark.parametrize("remote", [False, True])
def test_a_disk_and_s3_behave_alike(prefix, tmp_path, remote):
    folder = prefix if remote else storage_path(tmp_path / "folder")
    file = folder / "deep/b c+d.txt"
    assert (file.name, file.parent.parent) == ("b c+d.txt", folder)
    assert (folder.list_files(), file.info(), file.read_text()) == ({}, None, None)
    with pytest.raises(FileNotFoundError):
        file.read_bytes()

    file.write_text("één")
    first = file.info()
    assert (file.read_text(), first.size) == ("één", 5)
    assert file.digest() == hashlib.sha256("één".encode()).hexdigest()
    file.download(tmp_path / "copy")
    (folder / "second").upload(tmp_path / "copy")
    assert {name: info.size for name, info in folder.list_files().items()} == {
        "deep/b c+d.txt": 5,
        "second": 5,
    }
    assert (folder / "deep").info() is None

    file.write_text("changed")
    assert file.info().version != first.version
    file.unlink()
    file.unlink()
    assert list(folder.list_files()) == ["second"]


def test_a_range_of_a_replaced_object_is_refused(prefix):
    (file := prefix / "raster").write_text("0123456789")
    seen = file.info()
    assert file.read_range(2, 5, seen) == b"234"
    file.write_text("abcdefghij")
    with pytest.raises(UserError, match="PreconditionFailed"):
        file.read_range(2, 5, seen)


def test_a_store_is_waited_for_once_it_has_answered(prefix, s3_server, monkeypatch):
    monkeypatch.setattr(retry, "SECONDS_BETWEEN_TRIES", 0.01)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with relay(s3_server.endpoint) as store:
        monkeypatch.setenv("AWS_ENDPOINT_URL", store.address)
        store.down, started = True, time.monotonic()
        with pytest.raises(UserError, match="AWS_ENDPOINT_URL"):
            prefix.list_files()
        assert time.monotonic() - started < 60

        store.down = False
        prefix.list_files()
        store.down, store.dropped = True, 0
        writer = threading.Thread(target=(prefix / "file").write_text, args=["kept"])
        writer.start()
        wait_until(lambda: store.dropped > 3)
        store.down = False
        writer.join()
        assert (prefix / "file").read_text() == "kept"


def test_mlflows_variable_names_the_store_too(prefix, monkeypatch):
    (prefix / "file").write_text("here")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "")
    assert s3.request(prefix.uri, lambda client: client.meta.endpoint_url).startswith("http://127.0.0.1:")
    assert (prefix / "file").read_text() == "here"
