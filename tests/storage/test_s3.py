import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import pytest

from tests.ingest.fakes import LABELS, counts, pair, pixels_of
from uavseg import api
from uavseg.errors import UserError
from uavseg.storage import paths, s3
from uavseg.storage.mirror import local_path

pytestmark = pytest.mark.slow


def upload(server, objects):
    def put(key):
        server.client.put_object(Bucket=server.bucket, Key=key, Body=objects[key])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(put, objects))


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_mirror_follows_the_prefix_and_keeps_unchanged_files(s3_server):
    upload(s3_server, {"m/set/a": b"1", "m/set/deep/b c+d": b"2", "m/set/gone/c": b"3", "m/set2/x": b"4"})
    address = f"s3://{s3_server.bucket}/m/set"
    mirror = local_path(address)
    assert mirror.name == "set"
    assert contents(mirror) == {"a": b"1", "deep/b c+d": b"2", "gone/c": b"3"}
    untouched = (mirror / "deep/b c+d").stat().st_ino

    upload(s3_server, {"m/set/a": b"9"})
    s3_server.client.delete_object(Bucket=s3_server.bucket, Key="m/set/gone/c")
    assert local_path(address) == mirror
    assert contents(mirror) == {"a": b"9", "deep/b c+d": b"2"}
    assert (mirror / "deep/b c+d").stat().st_ino == untouched
    assert not (mirror / "gone").exists()


def test_an_object_keeps_its_file_name(s3_server):
    upload(s3_server, {"one/classes.csv": b"name", "one/classes.csv.old": b"other"})
    path = local_path(f"s3://{s3_server.bucket}/one/classes.csv")
    assert (path.name, path.read_bytes()) == ("classes.csv", b"name")


def test_a_listing_longer_than_one_page_is_whole(s3_server, monkeypatch):
    monkeypatch.setattr(paths, "PAGE_SIZE", 10)
    upload(s3_server, {f"many/{number}": b"x" for number in range(25)})
    assert len(contents(local_path(f"s3://{s3_server.bucket}/many/"))) == 25


def test_mistakes_name_the_address(s3_server, monkeypatch):
    with pytest.raises(UserError, match=r"nothing at s3://.*/absent"):
        local_path(f"s3://{s3_server.bucket}/absent")
    with pytest.raises(UserError, match="s3://no-such-bucket/x"):
        local_path("s3://no-such-bucket/x")
    with pytest.raises(UserError, match="names no bucket"):
        local_path("s3://")
    with pytest.raises(UserError, match="outside its folder"):
        local_path(f"s3://{s3_server.bucket}/..")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(UserError, match="credentials"):
        local_path(f"s3://{s3_server.bucket}/ready")
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server.endpoint.removeprefix("http://"))
    with pytest.raises(UserError, match="AWS_ENDPOINT_URL as https://"):
        local_path(f"s3://{s3_server.bucket}/ready")


def test_no_upload_carries_a_checksum_that_a_store_could_take_for_content(s3_server):
    from mlflow.store.artifact.s3_artifact_repo import _get_s3_client

    from uavseg.registry.client import connect

    with connect():
        pass

    own = s3.request(f"s3://{s3_server.bucket}", lambda client: client)
    for client in (own, _get_s3_client()):
        client.meta.events.register("before-send.s3.PutObject", record := Mock(return_value=None))
        client.put_object(Bucket=s3_server.bucket, Key="plain", Body=b"1")
        client.meta.events.unregister("before-send.s3.PutObject", record)
        assert "checksum" not in str(list(record.call_args.kwargs["request"].headers)).lower()


def test_a_prefix_and_its_class_table_are_ingested(s3_server, cli, tmp_path):
    for name in "ab":
        pair(tmp_path / "farm", f"images/{name}.png", f"masks/{name}.png")
    upload(s3_server, {f"up/farm/{key}": body for key, body in contents(tmp_path / "farm").items()})
    upload(s3_server, {"up/table.csv": b"id,name\n0,soil\n1,crop\n2,weed"})
    root = f"s3://{s3_server.bucket}/up"
    result = cli(
        "ingest", f"{root}/farm/", "--classes", f"{root}/table.csv", "--out", tmp_path / "o", "--json"
    )
    assert result.json["name"] == "farm"
    assert pixels_of(result.json) == counts(["soil", "crop", "weed"], LABELS, LABELS)


def test_an_address_as_a_local_output_makes_no_folder_of_that_name(cli, dataset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in (
        ["ingest", "source"],
        ["pair", "a", "b"],
        ["evaluate", "model", dataset.folder],
        ["compile"],
    ):
        assert "cannot be an s3://" in cli(*command, "--out", "s3://bucket/out", expect=2).err
    assert not list(tmp_path.iterdir())


def test_one_path_needs_no_list(dataset, other_dataset, tmp_path):
    assert len(api.pair(dataset.folder, str(other_dataset.folder), tmp_path).summary()) == 2


def test_heavy_libraries_load_only_when_needed():
    assert local_path("some/folder") == Path("some/folder")
    code = (
        "import sys, uavseg.storage.mirror; print('boto3' in sys.modules); "
        "import uavseg.ingest.run; print({'torch', 'pyogrio'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\nset()\n"
