"""`uavseg run --host`."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from tests.components.site import SITE_FILE
from tests.pipelines.kfp_server import TOKEN, kubeflow, token_review
from uavseg import retry
from uavseg.errors import UserError
from uavseg_components.runtime.site import Site
from uavseg_pipelines import remote
from uavseg_pipelines.catalog import PIPELINES, build_pipeline
from uavseg_pipelines.cron import to_kubeflow_cron
from uavseg_pipelines.kfp_client import KfpClient, KfpInstall
from uavseg_serving.server.limits import BATCH_CALL


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("UAVSEG_KFP_TOKEN", TOKEN)
    monkeypatch.delenv("KF_PIPELINES_SA_TOKEN_PATH", raising=False)
    monkeypatch.setattr(remote, "POLL_SECONDS", 0)
    monkeypatch.setattr(retry, "SECONDS_BETWEEN_TRIES", 0)
    with kubeflow() as state:
        state.command = "run", "single", "source=s3://b/farm", "--host", state.host, "--namespace", "drones"
        state.dashboard = state.host.replace("/pipeline", "/_/pipeline/?ns=drones")
        yield state


def test_a_run_is_uploaded_submitted_and_followed_through_an_outage(cli, server):
    server.states = ["PENDING", "RUNNING", 503, "RUNNING", "SUCCEEDED"]
    result = cli(*server.command, "gpus=2", "--set", "steps=9", "--site", SITE_FILE, "--json")
    assert result.json == {
        "run_id": "runs-0",
        "page": f"{server.dashboard}#/runs/details/runs-0",
        "state": "SUCCEEDED",
    }
    states = [
        line.removeprefix("[uavseg] ") for line in result.err.splitlines() if line.endswith(("ing", "ded"))
    ]
    assert states == [
        line
        for state in ("pending", "running", "succeeded")
        for line in (f"train: {state}", f"run-trial: 2 {state}")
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


def test_a_schedule_makes_a_recurring_run_that_replaces_the_last_for_its_model(cli, server):
    command = *server.command, "release=deploy", "--set", "start_from=models:/uavseg@champion", "--schedule"
    result = cli(*command, "30 2 * * mon", "--json").json
    assert result == {
        "run_id": "0",
        "page": f"{server.dashboard}#/recurringrun/details/0",
        "state": "SCHEDULED",
    }
    (first,) = server.recurring
    assert first["trigger"] == {"cron_schedule": {"cron": "0 30 2 * * mon"}}
    assert (first["mode"], first["max_concurrency"], first["no_catchup"]) == ("ENABLE", "1", True)
    # The alias is looked up by each run, not here.
    assert first["runtime_config"]["parameters"]["settings"] == "start_from=models:/uavseg@champion"
    assert server.stored["runs"] == []

    cli(*command, "@daily", "model_name=other")
    assert "HTTP 400" in cli(*command, "0 25 * * *", expect=2).err
    assert [each["mode"] for each in server.recurring] == ["ENABLE", "ENABLE"]
    assert "replaces" in cli(*command, "@weekly").err
    assert [each["mode"] for each in server.recurring] == ["DISABLE", "ENABLE", "ENABLE"]


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ("0 3 * * *", "0 0 3 * * *"),
        (" */15\t7  7 JAN 7 ", "0 */15 7 7 jan 0"),
        ("0 3 * * 1,5-7", "0 0 3 * * 1,5-6,0"),
        ("@Weekly", "@weekly"),
    ],
)
def test_a_crontabs_schedule_keeps_its_meaning(given, sent):
    assert to_kubeflow_cron(given) == sent


@pytest.mark.parametrize("given", ["", "daily", "0 3 * *", "* 0 3 * * *", "@reboot"])
def test_any_other_schedule_is_refused_before_an_upload(cli, server, given):
    assert "without seconds" in cli(*server.command, "--schedule", given, expect=2).err
    assert "Add --host" in cli("run", "single", "--schedule", given, expect=2).err
    assert not any(server.stored.values())


@pytest.mark.parametrize(
    ("mistake", "meant"),
    [
        ("--set=stpes=3", "steps"),
        ("ingest_settings=skip_bda=true", "skip_bad"),
        ("release_settings=min_gian=0.1", "min_gain"),
    ],
)
def test_a_misspelt_setting_leaves_the_working_schedule_on(cli, server, mistake, meant):
    cli(*server.command, "--schedule", "@weekly")
    assert f"Did you mean '{meant}'" in cli(*server.command, mistake, "--schedule", "@daily", expect=2).err
    assert [each["mode"] for each in server.recurring] == ["ENABLE"]


def test_a_failed_run_exits_1_and_names_its_step(cli, server):
    server.states = ["FAILED"]
    error = cli(*server.command, expect=1).err
    assert "train: failed" in error
    assert "/_/pipeline/?ns=drones#/runs/details/runs-0" in error


def test_a_token_comes_from_a_file_too_and_is_never_shown(cli, server, tmp_path, monkeypatch):
    for token in ("", "expired-hunter2", "two\nlines-hunter2"):
        monkeypatch.setenv("UAVSEG_KFP_TOKEN", token)
        error = cli(*server.command, expect=2).err
        assert "UAVSEG_KFP_TOKEN" in error
        assert "\n" in token or "kubectl port-forward" in error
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


def test_one_command_uploads_what_the_backend_can_run(cli, server):
    command = "upload", *server.command[3:], "--json"
    server.version = "2.5.0"
    uploaded = [each["name"].split("-")[1] for each in cli(*command).json]
    assert uploaded == ["single", "csn", "compress", "deploy"]
    assert "YAML would need 2.15" in cli(*command, "--site", SITE_FILE, expect=2).err
    server.version = "2.16.0"
    assert len(cli(*command).json) == len(server.stored["pipelines"]) == 6
    assert not server.stored["runs"]


def test_upload_names_the_enabled_schedules_that_keep_an_older_version(cli, server):
    server.version = "2.15.0"
    for name in ("old", "old", "latest"):
        cli(*server.command, f"model_name={name}", "--schedule", "@weekly", "--experiment", name)
    del server.recurring[2]["pipeline_version_reference"]["pipeline_version_id"]
    cli(*server.command, "model_name=new", "--schedule", "@weekly", "--site", SITE_FILE)
    log = cli("upload", *server.command[3:], "--site", SITE_FILE).err
    assert re.findall("The schedule '(.*?)'.* at (.*)", log) == [
        ("uavseg-single old", f"{server.dashboard}#/recurringrun/details/1")
    ]


def test_the_documented_call_starts_the_latest_batch_pipeline(cli, server):
    command = "upload", *server.command[3:], "--json"
    printed = json.loads(re.search("{.*}", cli(*command).err)[0])
    upgraded = cli(*command, "--site", SITE_FILE)
    assert json.dumps(printed) in upgraded.err
    (batch,) = [each for each in upgraded.json if "batch" in each["name"]]

    guide = (Path(__file__).parents[2] / "docs/guides/serving.md").read_text()
    path, text = re.search(r"https://HOST(/pipeline/\S+).*?'({.*?})'", guide, re.S).groups()
    assert f"POST {path} " in BATCH_CALL
    text = text.replace("EXPERIMENT_ID", printed["experiment_id"])
    documented = json.loads(text.replace("PIPELINE_ID", printed["pipeline_version_reference"]["pipeline_id"]))

    def start(body):
        address = server.host.removesuffix("/pipeline") + path
        return httpx.post(address, json=body, headers={"Authorization": f"Bearer {TOKEN}"})

    for body in (printed, documented):
        assert start(body).json()["pipeline_version_reference"]["pipeline_version_id"] == batch["id"]
    assert start(documented | {"experiment_id": ""}).status_code == 400


@pytest.mark.parametrize(
    ("host", "multi_user", "page"),
    [
        (
            "https://kubeflow.test/pipeline",
            True,
            "https://kubeflow.test/_/pipeline/?ns=drones#/runs/details/7",
        ),
        ("http://localhost:8080", True, "/_/pipeline/?ns=drones#/runs/details/7"),
        ("http://localhost:8080", False, "http://localhost:8080/#/runs/details/7"),
    ],
)
def test_a_runs_page_is_behind_the_login_if_there_is_one(host, multi_user, page):
    client = SimpleNamespace(host=host, steps_namespace=lambda: "drones")
    assert remote._page(client, KfpInstall(None, multi_user), "runs", "7") == page


def finish_pod(namespace, name, message, exit_code=0, run="runs-0"):
    """What the kubelet writes once a step has ended."""
    namespace.kubectl("run", name, "--image=step", f"--labels=pipeline/runid={run}")
    ended = {"terminated": {"exitCode": exit_code, "message": message}}
    main = {"name": "main", "state": ended, "image": "step", "imageID": "", "ready": False, "restartCount": 0}
    patch = json.dumps({"status": {"containerStatuses": [main]}})
    namespace.kubectl("patch", "pod", name, "--subresource=status", "--type=merge", "-p", patch)


@pytest.mark.slow
def test_a_forwarded_port_needs_only_the_kubeconfig_and_the_outputs_are_printed(cli, namespace, monkeypatch):
    monkeypatch.delenv("UAVSEG_KFP_TOKEN", raising=False)
    namespace.kubectl("create", "serviceaccount", "default-editor")
    finish_pod(namespace, "register", json.dumps({"model": "models:/fields/3", "miou": 0.71}))
    finish_pod(namespace, "report", json.dumps({"report": "minio://report.html"}), run="runs-1")
    finish_pod(namespace, "verdict", "Failed trials: 2.", 2, run="runs-1")
    with kubeflow(namespace=namespace.name, review=token_review(namespace)) as server:
        command = (
            "run",
            "single",
            "source=demo://scenes",
            "--host",
            server.host,
            "--namespace",
            namespace.name,
        )
        assert "model: models:/fields/3\nmiou: 0.71" in cli(*command).out
        server.states = ["FAILED"]
        assert "FAILED. Failed trials: 2.\nreport: minio://report.html" in cli(*command, expect=1).err


@pytest.mark.slow
def test_an_account_that_may_not_make_a_token_is_told_the_other_ways(profile, monkeypatch):
    monkeypatch.delenv("UAVSEG_KFP_TOKEN", raising=False)
    with (
        kubeflow(namespace=profile, review=bool) as server,
        pytest.raises(UserError, match=r"administrator.*notebook"),
    ):
        KfpClient(server.host, profile).connect()


def test_a_token_is_made_only_for_a_forwarded_port(monkeypatch):
    monkeypatch.delenv("UAVSEG_KFP_TOKEN", raising=False)
    sent = []

    def request(method, address, headers, **options):
        sent.append(headers)
        return SimpleNamespace(
            is_redirect=False, status_code=200, ok=True, text="{", json=lambda: {"multi_user": True}
        )

    monkeypatch.setattr("requests.request", request)
    KfpClient("https://kubeflow.invalid/pipeline", "drones").connect()
    assert sent == [{}, {}]


def test_a_version_describes_its_parameters_with_the_usual_ones_first(cli, server):
    cli("upload", "--host", server.host, "--namespace", "drones")
    assert server.stored["pipelines"][0]["description"].startswith("From one labelled dataset")
    descriptions = [each["description"] for each in server.stored["pipeline_versions"]]
    named = [re.findall(r"^- \*\*`(\w+)`", description, re.MULTILINE) for description in descriptions]
    assert named[0][:6] == ["source", "classes", "model_name", "preset", "gpus", "release"]
    assert "Choose from none, promote, deploy." in descriptions[0]
    for name, parameters in zip(PIPELINES, named, strict=True):
        assert sorted(parameters) == sorted(build_pipeline(name, Site()).component_spec.inputs)


def test_upload_makes_its_versions_the_newest_again(cli, server):
    cluster = "--host", server.host, "--namespace", "drones"
    first = cli("upload", *cluster, "--site", SITE_FILE, "--json").json
    # Without the site file, this version names images that cannot be pulled.
    cli("run", "single", "source=s3://drones/farm", *cluster, "--detach")
    repaired = cli("upload", *cluster, "--site", SITE_FILE, "--json").json
    assert repaired[0]["id"] == server.stored["pipeline_versions"][-1]["pipeline_version_id"]
    assert "registry.example.com" in server.uploaded
    assert repaired[1:] == first[1:]
    assert cli("upload", *cluster, "--site", SITE_FILE, "--json").json == repaired
