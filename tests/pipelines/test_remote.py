"""`uavseg run --host`."""

import pytest

from tests.components.site import SITE_FILE
from tests.pipelines.kfp_server import TOKEN, kubeflow
from uavseg import retry
from uavseg_pipelines import remote


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("UAVSEG_KFP_TOKEN", TOKEN)
    monkeypatch.delenv("KF_PIPELINES_SA_TOKEN_PATH", raising=False)
    monkeypatch.setattr(remote, "POLL_SECONDS", 0)
    monkeypatch.setattr(retry, "SECONDS_BETWEEN_TRIES", 0)
    with kubeflow() as state:
        state.command = "run", "single", "source=s3://b/farm", "--host", state.host, "--namespace", "drones"
        yield state


def test_a_run_is_uploaded_submitted_and_followed_through_an_outage(cli, server):
    server.states = ["PENDING", "RUNNING", 503, "RUNNING", "SUCCEEDED"]
    result = cli(*server.command, "gpus=2", "--set", "steps=9", "--site", SITE_FILE, "--json")
    assert result.json == {
        "run_id": "runs-0",
        "page": f"{server.host}/#/runs/details/runs-0",
        "state": "SUCCEEDED",
    }
    assert [line.split()[-1] for line in result.err.splitlines() if "train" in line] == [
        "pending",
        "running",
        "succeeded",
    ]
    (run,) = server.stored["runs"]
    assert run["runtime_config"]["parameters"] == {
        "source": "s3://b/farm",
        "gpus": "2",
        "settings": "steps=9",
    }
    assert run["experiment_id"] == "experiments-0"
    assert run["pipeline_version_reference"] == {
        "pipeline_id": "pipelines-0",
        "pipeline_version_id": "pipeline_versions-0",
    }
    assert "registry.example.com/drones/uavseg-train" in server.uploaded
    assert TOKEN not in result.err + server.uploaded


def test_only_changed_yaml_is_uploaded_again(cli, server):
    for options in ((), ("--experiment", 'a "b" & c'), ("--site", SITE_FILE)):
        cli(*server.command, "--detach", *options)
    assert [len(each) for each in server.stored.values()] == [2, 1, 2, 3]
    assert server.stored["experiments"][1]["display_name"] == 'a "b" & c'


def test_a_failed_run_exits_1_and_names_its_step(cli, server):
    server.states = ["FAILED"]
    error = cli(*server.command, expect=1).err
    assert "train: failed" in error
    assert "/#/runs/details/runs-0" in error


def test_a_token_comes_from_a_file_too_and_is_never_shown(cli, server, tmp_path, monkeypatch):
    for token in ("", "expired-hunter2", "two\nlines-hunter2"):
        monkeypatch.setenv("UAVSEG_KFP_TOKEN", token)
        error = cli(*server.command, expect=2).err
        assert "UAVSEG_KFP_TOKEN" in error
        assert "hunter2" not in error
    (tmp_path / "token").write_text(TOKEN + "\n")
    monkeypatch.delenv("UAVSEG_KFP_TOKEN")
    monkeypatch.setenv("KF_PIPELINES_SA_TOKEN_PATH", str(tmp_path / "token"))
    assert "SUCCEEDED" in cli(*server.command).out


def test_a_mistake_submits_nothing(cli, server):
    start, scope = server.command[:3], server.command[-2:]
    for arguments, named in [
        (server.command[:-2], "--namespace"),
        ((*server.command[:-1], "someone-else"), "403"),
        ((*start, "--host", server.host.removesuffix("/pipeline"), *scope), "ends in /pipeline"),
        ((*start, "--host", "kubeflow"), "https://"),
        ((*start, *scope), "Add --host"),
        ((*server.command, "classes=s3://me:hunter2@b/c"), "holds a login"),
        ((*server.command, "gpu=1"), "Did you mean 'gpus'"),
        (("run", "singel", *server.command[2:]), "Did you mean 'single'"),
        ((*server.command[:2], *server.command[3:]), "source="),
    ]:
        error = cli(*arguments, expect=2).err
        assert named in error
        assert "hunter2" not in error
    assert not any(server.stored.values())
