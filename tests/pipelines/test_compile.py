"""What a site file puts into the YAML."""

import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import kfp
import pytest
import yaml
from kfp import components, dsl
from kfp.compiler import Compiler

from tests.components.site import SITE_FILE
from uavseg.errors import UserError
from uavseg.settings import parse_pairs, read_yaml, split_words
from uavseg_components.evaluate import evaluate
from uavseg_pipelines.catalog import PIPELINES, build_pipeline, compile_all, to_arguments
from uavseg_pipelines.placement import NO_SCALE_DOWN, on_gpus
from uavseg_pipelines.site import Site
from uavseg_serving.deploy.settings import DeploySettings

DIGEST = "sha256:" + "ab" * 32
NEWEST = kfp.__version__


def site(**changes):
    return Site.model_validate(read_yaml(SITE_FILE) | {"digests": {"train": DIGEST}} | changes)


def steps_of(file):
    """Each step's `task`, `container` and `pod`."""
    spec, platform = yaml.load_all(file.read_text(), yaml.CSafeLoader)
    pods = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]
    return {
        name: SimpleNamespace(
            task=task, container=spec["deploymentSpec"]["executors"][label]["container"], pod=pods[label]
        )
        for group in (spec["root"], *spec["components"].values())
        for name, task in group.get("dag", {}).get("tasks", {}).items()
        if (label := spec["components"][task["componentRef"]["name"]].get("executorLabel"))
    }


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    compile_all(root := tmp_path_factory.mktemp("compiled"), site(backend=NEWEST))
    return root


@pytest.fixture(scope="module")
def steps(compiled):
    return steps_of(compiled / "pipelines" / "compiled" / "csn.yaml")


def parse(backend, files):
    packages = Path(kfp.__file__).parents[1] if backend == NEWEST else Path(sys.prefix, "backends", backend)
    if not packages.exists():
        pytest.skip("`make test` installs the older backends' packages")
    command = [sys.executable, Path(__file__).with_name("backend_parser.py"), packages, *files]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["2.5", "2.14", NEWEST])
def test_yaml_parses_strictly_under_its_backend(backend, compiled, tmp_path):
    files = compile_all(tmp_path, site(backend=backend))
    Compiler().compile(build_pipeline("csn", site(backend=backend, trainer={})), str(tmp_path / "nodes.yaml"))
    result = parse(backend, [*files, tmp_path / "nodes.yaml"])
    assert len(result.stdout.splitlines()) == len(files) + 1, result.stderr
    for_newest = parse(backend, [compiled / "pipelines" / "compiled" / "single.yaml"])
    assert ("has no field named" in for_newest.stderr) == (backend != NEWEST)


def test_a_backend_that_cannot_gather_a_loop_gets_no_pipeline_with_one(cli, tmp_path):
    (file := tmp_path / "site.yaml").write_text('backend: "2.5"')
    assert "2.14" in cli("compile", "--site", file, "--out", tmp_path).err
    compiled = {path.stem for path in tmp_path.glob("pipelines/compiled/*")}
    assert compiled == {"single", "csn", "compress", "deploy"}
    with pytest.raises(UserError, match=r"needs Kubeflow Pipelines 2\.14"):
        build_pipeline("batch", site(backend="2.5"))


def test_dicts_and_lists_from_python_become_words():
    given = {"datasets": {"my farm": Path("a 'b' c")}, "variants": ["x y", "z"], "settings": {}}
    arguments = to_arguments(build_pipeline("study", Site()), given)
    assert parse_pairs(arguments["datasets"]) == {"my farm": "a 'b' c"}
    assert (split_words(arguments["variants"]), arguments["settings"]) == (["x y", "z"], "none")


def test_training_gets_gpus_shared_memory_its_nodes_and_days_of_retries(steps):
    train = steps["train"]
    resources, retry = train.container["resources"], train.task["retryPolicy"]
    assert resources["accelerator"]["resourceType"] == "nvidia.com/gpu"
    assert (
        re.search(r"\['(.+)'\]", resources["accelerator"]["resourceCount"])[1]
        in train.task["inputs"]["parameters"]
    )
    assert (resources["resourceCpuLimit"], resources["resourceMemoryLimit"]) == ("8", "32Gi")
    assert {each["mountPath"]: each.get("medium") for each in train.pod["emptyDirMounts"]}[
        "/dev/shm"
    ] == "Memory"
    origin = train.pod["nodeSelector"]["nodeSelectorJson"]["taskOutputParameter"]
    selecting = steps[origin["producerTask"]].task["inputs"]["parameters"]
    assert origin["producerTask"] in train.task["dependentTasks"]
    assert selecting["selector"]["runtimeValue"]["constant"] == {"pool": "gpu"}
    assert selecting["gpus"]["taskOutputParameter"]["outputParameterKey"] == "training_gpus"
    assert "UAVSEG_WORKFLOW" in str(train.pod["fieldPathAsEnv"])
    assert train.pod["tolerations"][0]["key"] == "nvidia.com/gpu"
    assert int(retry["backoffMaxDuration"].rstrip("s")) > 7 * 24 * 3600
    assert "ALWAYS" in retry["policy"]
    assert train.container["image"] == f"registry.example.com/drones/uavseg-train@{DIGEST}"
    assert "check-dataset" in train.task["dependentTasks"]
    assert {name for name, step in steps.items() if "accelerator" in step.container["resources"]} == {
        "train",
        "train-2",
        "choose-model",
        "evaluate",
        "promote",
        "promote-2",
    }


@pytest.mark.parametrize("name", ["single", "csn", "compress"])
def test_no_gpu_is_requested_before_the_dataset_is_checked(compiled, name):
    steps = steps_of(compiled / "pipelines" / "compiled" / f"{name}.yaml")

    def upstream(step):
        direct = steps[step].task.get("dependentTasks", [])
        return {*direct, *(earlier for each in direct for earlier in upstream(each))}

    # The gate lies under a condition, and takes the registered version.
    on_gpus = {name for name, step in steps.items() if "accelerator" in step.container["resources"]}
    assert all(
        "check-dataset" in upstream(step) for step in on_gpus - {"promote", "promote-2"} | {"register"}
    )


def test_every_step_gets_its_share_of_a_shared_cluster(tmp_path):
    term = {"weight": 1, "preference": {"matchExpressions": [{"key": "zone", "operator": "Exists"}]}}
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}
    gpu = {"queue": "gpus", "priority_class": "low", "scratch": "80G", "scratch_class": "fast"}
    shared = site(
        labels={"team": "survey"},
        annotations={"optional": True},
        cpu_steps={"timeout_seconds": 600, "scratch": "1Ti", "affinity": affinity},
        gpu_steps=gpu | {"affinity": affinity, "timeout_seconds": 7200},
    )
    Compiler().compile(build_pipeline("batch", shared), str(file := tmp_path / "batch.yaml"))
    plan, shard = (steps_of(file)[name] for name in ("plan-batch", "predict-shard"))
    kueue = {"kueue.x-k8s.io/queue-name": "gpus", "kueue.x-k8s.io/priority-class": "low"}
    annotations = {"optional": "true"} | NO_SCALE_DOWN
    assert plan.pod["podMetadata"] == {"labels": {"team": "survey"}, "annotations": annotations}
    assert shard.pod["podMetadata"]["labels"] == {"team": "survey"} | kueue
    assert [int(step.pod["activeDeadlineSeconds"]) for step in (plan, shard)] == [600, 7200]
    assert (
        plan.pod["nodeAffinity"][0]["nodeAffinityJson"]["runtimeValue"]["constant"]
        == affinity["nodeAffinity"]
    )
    assert (
        shard.pod["nodeAffinity"][0]["nodeAffinityJson"]["taskOutputParameter"]["producerTask"]
        == "select-nodes"
    )
    assert plan.pod["emptyDirMounts"] == [{"volumeName": "scratch", "mountPath": "/tmp", "sizeLimit": "1Ti"}]
    (volume,) = shard.pod["genericEphemeralVolume"]
    assert (volume["mountPath"], volume["size"], volume["storageClassName"]) == ("/tmp", "80G", "fast")
    for step, gigabytes in ((plan, "50"), (shard, "40")):
        assert {"name": "UAVSEG_CACHE_GB", "value": gigabytes} in step.container["env"]
        assert {"name": "UAVSEG_SITE_MLFLOW_TRACKING_URI", "value": shared.mlflow} in step.container["env"]


def test_a_site_with_trainer_keeps_the_train_step_and_waits_in_a_small_one(tmp_path):
    pipeline = build_pipeline("single", site(trainer={}, cpu_steps={"timeout_seconds": 60}))
    Compiler().compile(pipeline, str(file := tmp_path / "single.yaml"))
    steps = steps_of(file)
    inputs = steps["train"].task["inputs"]["parameters"]
    for name, output in (("gpus", "step_gpus"), ("trained", "run")):
        assert inputs[name]["taskOutputParameter"] == {
            "producerTask": "train-job",
            "outputParameterKey": output,
        }
    assert "accelerator" in steps["train"].container["resources"]
    assert "check-dataset" in steps["train-job"].task["dependentTasks"]
    for step in (steps["train-job"], steps["select-nodes"]):
        resources = step.container["resources"]
        assert (resources["resourceCpuRequest"], resources["resourceMemoryRequest"]) == ("100m", "256Mi")
        assert "activeDeadlineSeconds" not in step.pod


def test_the_oldest_ui_finds_each_group_under_its_key():
    tasks = build_pipeline("single", site(backend="2.5")).pipeline_spec.root.dag.tasks.items()
    assert any(task.trigger_policy.condition for _, task in tasks)
    assert all(task.task_info.name == key for key, task in tasks)


def test_each_kind_of_release_is_a_flat_group_that_ends_in_a_summary():
    spec = build_pipeline("single", Site()).pipeline_spec
    groups = {}
    for task in spec.root.dag.tasks.values():
        if task.trigger_policy.condition:
            kind = re.search(r"== '(\w+)'", task.trigger_policy.condition)[1]
            inner = spec.components[task.component_ref.name].dag.tasks
            groups[kind] = {re.sub(r"-\d+$", "", name) for name in inner}
    assert groups == {
        "none": {"summarise"},
        "promote": {"promote", "summarise"},
        "deploy": {"promote", "deploy", "summarise"},
    }


def test_the_form_has_menus_where_the_backend_does():
    def menus(name, backend):
        parameters = build_pipeline(
            name, site(backend=backend)
        ).pipeline_spec.root.input_definitions.parameters
        return {key: [each.string_value for each in spec.literals] for key, spec in parameters.items()}

    offered = menus("single", "2.17")
    assert offered["release"] == ["none", "promote", "deploy"]
    assert {key for key, values in offered.items() if values} == {"preset", "protocol", "release"}
    assert not any(menus("single", "2.16.1").values())
    for name in PIPELINES:
        inputs = build_pipeline(name, site(backend="2.17")).component_spec.inputs
        assert all(inputs[key].default in values for key, values in menus(name, "2.17").items() if values)


def test_an_endpoint_keeps_its_sidecar_where_the_steps_lose_theirs():
    shared = {"sidecar.istio.io/inject": "false"}
    settings = site(labels=shared | {"team": "survey"}, annotations=shared).endpoint_settings({})
    assert (settings["labels"], settings.get("annotations")) == ({"team": "survey"}, None)


def test_an_endpoint_takes_the_gpu_nodes_only_with_a_gpu():
    shared = site(labels={"team": "survey"}, endpoint={"labels": {"tier": "web"}, "pull_secrets": ["a", "b"]})
    plain, with_gpu = (DeploySettings(**shared.endpoint_settings({"gpus": gpus})) for gpus in "01")
    assert (plain.labels, plain.pull_secrets) == ({"team": "survey", "tier": "web"}, ("a", "b"))
    assert (plain.node_selector, plain.tolerations, with_gpu.node_selector) == ({}, (), {"pool": "gpu"})
    assert with_gpu.tolerations == ({"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"},)


def test_a_study_with_failed_trials_fails_after_its_report(compiled):
    spec, _ = yaml.load_all(
        (compiled / "pipelines" / "compiled" / "study.yaml").read_text(), yaml.CSafeLoader
    )
    (group,) = [task for task in spec["root"]["dag"]["tasks"].values() if "triggerPolicy" in task]
    assert group["dependentTasks"] == ["report-study"]
    assert group["triggerPolicy"]["condition"].endswith("> 0")
    assert "fail-study" in spec["components"][group["componentRef"]["name"]]["dag"]["tasks"]


def test_a_gpu_count_that_kubeflow_would_drop_does_not_compile():
    with pytest.raises(TypeError, match="text"):

        @dsl.pipeline
        def counted(gpus: int):
            on_gpus(Site(), evaluate, gpus)


def test_steps_that_read_or_change_the_outside_are_never_cached(steps):
    fresh = {name for name, step in steps.items() if not step.task["cachingOptions"].get("enableCache")}
    assert fresh == {"check", "register", "promote", "promote-2", "deploy"}
    for name, output in (
        ("ingest", "revision"),
        ("ingest-2", "aux_revision"),
        ("check-dataset", "training_revision"),
        ("train", "training_revision"),
        ("train-2", "training_revision"),
    ):
        origin = steps[name].task["inputs"]["parameters"]["revision"]["taskOutputParameter"]
        assert origin == {"producerTask": "check", "outputParameterKey": output}


@pytest.mark.parametrize("name", PIPELINES)
def test_every_step_is_fitted_to_the_site_and_every_field_is_described(compiled, name):
    for step in steps_of(compiled / "pipelines" / "compiled" / f"{name}.yaml").values():
        assert step.container["image"].startswith("registry.example.com/drones/uavseg-")
        assert "pip" not in step.container["command"][2]
        assert {"name": "UAVSEG_STORAGE", "value": "s3://mlpipeline/private/drones/uavseg"} in step.container[
            "env"
        ]
        assert step.pod["secretAsEnv"][0]["secretName"] == "uavseg"
        assert step.pod["securityContext"] == {"runAsNonRoot": True}
        # Kubeflow's launcher would take these for its own store.
        names = [each["name"] for each in step.container["env"]]
        names += [each["envVar"] for each in step.pod["secretAsEnv"][0]["keyToEnv"]]
        assert "UAVSEG_SITE_AWS_ENDPOINT_URL" in names
        assert not [name for name in names if name.startswith("AWS_")]
    for field in build_pipeline(name, Site()).component_spec.inputs.values():
        assert field.description
        assert field.default or not field.optional


def test_components_load_into_a_users_own_pipeline(compiled, tmp_path):
    check, ingest, train = (
        components.load_component_from_file(str(compiled / "components" / "compiled" / f"{name}.yaml"))
        for name in ("check", "ingest", "train")
    )

    @dsl.pipeline
    def own(source: str):
        revision = check(source=source).set_caching_options(False).outputs["revision"]
        task = train(data=ingest(source=source, revision=revision).outputs["dataset"], gpus="1")
        task.set_accelerator_type("nvidia.com/gpu").set_accelerator_limit(1)

    Compiler().compile(own, str(tmp_path / "own.yaml"))
    executors = yaml.safe_load((tmp_path / "own.yaml").read_text())["deploymentSpec"]["executors"]
    assert executors["exec-train"]["container"]["image"].endswith(DIGEST)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"registy": "x"}, "Did you mean 'registry'"),
        ({"backend": 2.20}, "quotes"),
        ({"digests": {"train": "latest"}}, "digests.train"),
        ({"gpu_steps": {"memory": "lots"}}, "gpu_steps.memory"),
        ({"cpu_steps": {"priority_class": "low"}}, "needs `queue`"),
        ({"cpu_steps": {"scratch_class": "fast"}}, "needs `scratch`"),
        ({"cpu_steps": {"affinity": {"podAffinity": {}}}}, "nodeAffinity"),
        ({"backend": "2.5", "cpu_steps": {"queue": "team"}}, "2.14 or later"),
        ({"storage": None}, "`storage`"),
        ({"endpoint": {"max_replica": 2}}, "max_replicas"),
        ({"mlflow": "http://me:hunter2@mlflow"}, "`secrets`"),
        ({"storage": "https://me:hunter2@store"}, "storage"),
        ({"environment": {"MLFLOW_TRACKING_PASSWORD": "hunter2"}}, "`secrets`"),
    ],
)
def test_a_mistake_in_the_site_file_is_named_without_its_secrets(cli, changes, named, tmp_path):
    (tmp_path / "site.yaml").write_text(yaml.safe_dump(read_yaml(SITE_FILE) | changes))
    error = cli("compile", "--site", tmp_path / "site.yaml", "--out", tmp_path / "out", expect=2).err
    assert named in error
    assert "hunter2" not in error
    assert not (tmp_path / "out").exists()
