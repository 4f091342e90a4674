"""TrainJobs against a real API server. The test stands in for Trainer's controller and the kubelet."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch
from kfp import dsl

from tests.components.pods import add_pod, add_warning, ended
from tests.components.site import SITE_FILE
from tests.components.trainer import pod_patches, set_status, trainjob_crd
from tests.kube.crds import build_crd
from tests.models import TINY
from tests.processes import free_port, running, wait_until
from uavseg import api
from uavseg.errors import UserError
from uavseg.inference.bundle import Bundle
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.shared_store import ingest_shared
from uavseg.registry.client import connect, experiment_id
from uavseg.retry import UnavailableError
from uavseg.settings import read_yaml
from uavseg.storage.paths import storage_path
from uavseg_components.check import check
from uavseg_components.runtime import job_pods, trainjob
from uavseg_components.runtime import step as step_module
from uavseg_components.runtime.cluster import StepCluster
from uavseg_components.runtime.site import Site
from uavseg_components.runtime.training_job import TrainingJob
from uavseg_components.train import train
from uavseg_components.train_job import train_job

pytestmark = pytest.mark.slow


def example_site(**changes):
    return Site.model_validate(read_yaml(SITE_FILE) | {"trainer": {}, "retries": 1} | changes)


@pytest.fixture
def controller(cluster, profile, services, monkeypatch):
    monkeypatch.setattr(trainjob, "POLL_SECONDS", 0.1)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("UAVSEG_PIPELINE_RUN", profile)

    class Controller:
        def jobs(self):
            return json.loads(cluster.kubectl("get", "trainjobs", "-n", profile, "-o", "json"))["items"]

        def new_job(self):
            return wait_until(lambda: [job for job in self.jobs() if "status" not in job], 30)[0]

        def mark(self, job, outcome=None):
            set_status(cluster, profile, f"trainjob/{job['metadata']['name']}", outcome)

    with ThreadPoolExecutor(1) as pool:
        Controller.start = lambda _, data, settings, **site: pool.submit(
            train_job.python_func,
            *(dsl.Dataset(uri=str(data)), example_site(**site).model_dump_json()),
            *("csn-2", settings, "8"),
        )
        yield Controller()
        cluster.kubectl("delete", "trainjobs", "--all", "-n", profile)


def run_on_two_cpu_nodes(job, folder):
    """The job's own command, with the variables that Trainer sets, and one CPU process for each node."""
    spec, port = job["spec"]["trainer"], free_port()
    module, worker, _gpus, *arguments = spec["args"]
    command = [Path(sys.executable).with_name(*spec["command"]), module, worker, "0", *arguments]
    shared = {
        "PET_NNODES": "2",
        "PET_NPROC_PER_NODE": "1",
        "PET_MASTER_ADDR": "127.0.0.1",
        "PET_MASTER_PORT": str(port),
    }
    with ExitStack() as stack:
        nodes = []
        for rank in "01":
            (folder / rank).mkdir()
            own = {"PET_NODE_RANK": rank, "UAVSEG_HOME": str(folder / rank)}
            nodes.append(stack.enter_context(running(command, folder / rank, env=os.environ | shared | own)))
        codes = [node.wait(600) for node in nodes]
    logs = [(folder / rank / "torchrun.log").read_text() for rank in "01"]
    assert codes == [0, 0], "\n".join(logs)
    return logs


def test_two_nodes_train_csn_and_only_the_first_writes(controller, scenes, towns, services, tmp_path):
    main, auxiliary = (
        ingest_shared(str(each), tmp_path / each.name, IngestSettings()) for each in (scenes, towns)
    )
    api.pair(main.folder, [auxiliary.folder], tmp_path / "pairing")
    settings = TINY | {"width": 4, "crop_size": 32, "batch_size": 8, "steps": 40}
    step = controller.start(tmp_path / "pairing", settings)

    controller.mark(lost := controller.new_job(), "Failed")
    job = controller.new_job()
    assert job["metadata"]["uid"] != lost["metadata"]["uid"]
    spec = job["spec"]["trainer"]
    assert (spec["numNodes"], spec["numProcPerNode"]) == (2, 4)
    assert spec["resourcesPerNode"]["limits"] == {
        "cpu": "8",
        "memory": "32Gi",
        "nvidia.com/gpu": "4",
    }
    first, second = run_on_two_cpu_nodes(job, tmp_path)
    controller.mark(job, "Complete")
    run, step_gpus = step.result(60)
    nothing, model = dsl.Dataset(uri=str(tmp_path / "absent")), dsl.Model(uri=str(tmp_path / "model"))
    curves = dsl.HTML(uri=str(tmp_path / "curves"))
    assert train.python_func(nothing, model, curves, gpus=step_gpus, trained=run)[0] == run
    assert "The model has the weights of step" in (tmp_path / "curves.html").read_text()

    assert " on 2 x " in first
    assert "[uavseg]" not in second
    assert [(tmp_path / rank / "cache" / "runs").exists() for rank in "01"] == [True, False]
    assert len(Bundle.open(tmp_path / "model").info.lineage.datasets) == 2
    assert "checkpoint.safetensors" in storage_path(run).list_files()
    assert not controller.jobs()
    with connect() as client:
        (record,) = client.search_runs([experiment_id(client)])
        curve = sorted(
            (each.step, each.value) for each in client.get_metric_history(record.info.run_id, "loss")
        )
    assert [step for step, _ in curve] == [20, 40]
    assert curve[1][1] < curve[0][1]


def test_one_node_trains_in_the_step_itself(controller, dataset):
    site = example_site().model_dump_json()
    assert train_job.python_func(dsl.Dataset(uri=str(dataset.folder)), site, gpus="4") == ("none", "4")
    assert not controller.jobs()


def test_a_worker_without_its_gpus_ends_the_job(controller, dataset, capfd):
    step = controller.start(dataset.folder, {})
    _, *arguments = controller.new_job()["spec"]["trainer"]["args"]
    assert subprocess.run([sys.executable, "-m", *arguments], capture_output=True).returncode == 2
    assert step.exception(30).code == 2
    assert "torch finds 0. Check the driver" in capfd.readouterr().err
    assert not controller.jobs()


def kueue_refusal(namespace, job):
    """The message is that of Kueue 0.16's pkg/scheduler/flavorassigner/flavorassigner.go."""
    namespace.cluster.install(build_crd("workloads.kueue.x-k8s.io", "Workload", "v1beta2"))
    labels = {"kueue.x-k8s.io/job-uid": job["metadata"]["uid"]}
    metadata = {"name": "job", "namespace": namespace.name, "labels": labels}
    namespace.cluster.apply({"apiVersion": trainjob.KUEUE, "kind": "Workload", "metadata": metadata})
    message = "resource nvidia.com/gpu unavailable in ClusterQueue"
    status = {"conditions": [{"type": "QuotaReserved", "status": "False", "message": message}]}
    namespace.kubectl(
        "patch", "workload/job", "--subresource=status", "--type=merge", "-p", json.dumps({"status": status})
    )
    set_status(namespace.cluster, namespace.name, f"trainjob/{job['metadata']['name']}", "Suspended")


@pytest.mark.parametrize("named", ["ImagePullBackOff", "serviceaccount", "unavailable in ClusterQueue"])
def test_a_job_that_cannot_start_says_why_and_is_removed(
    controller, namespace, dataset, capfd, monkeypatch, named
):
    for module in (job_pods, trainjob):
        monkeypatch.setattr(module, "FAULT_SECONDS", 0.2)
    step = controller.start(dataset.folder, {})
    job = controller.new_job()
    nodes = f"{job['metadata']['name']}-node-0"
    if named == "ImagePullBackOff":
        add_pod(namespace, nodes, phase="Pending", state={"waiting": {"reason": named}})
    elif named == "serviceaccount":
        add_warning(namespace, nodes, 'Error creating: serviceaccount "trainer" not found')
    else:
        kueue_refusal(namespace, job)
    assert step.exception(30).code == 2
    assert named in capfd.readouterr().err.partition("does not start.")[2]
    assert not controller.jobs()


def test_a_job_that_fails_twice_without_a_new_checkpoint_ends_the_retries(
    controller, namespace, dataset, capfd
):
    step = controller.start(dataset.folder, {}, retries=20)
    job = controller.new_job()
    add_pod(namespace, f"{job['metadata']['name']}-node-0", state=ended(137, "OOMKilled"))
    controller.mark(job, "Failed")
    job = controller.new_job()
    run = TrainingJob.model_validate_json(job["spec"]["trainer"]["args"][-1]).run
    storage_path(f"{run}/checkpoint-000000100.safetensors").write_text("weights")
    controller.mark(job, "Failed")
    controller.mark(controller.new_job(), "Failed")
    assert step.exception(30).code == 2
    assert "keeps failing: node lost. Pod 0 failed: It ran out of memory." in capfd.readouterr().err
    assert controller.start(dataset.folder, {}).exception(30).code == 2
    assert "start a new run" in capfd.readouterr().err
    assert not controller.jobs()


def test_training_stops_once_no_step_follows_it(controller, dataset, monkeypatch):
    controller.start(dataset.folder, {})
    argument = controller.new_job()["spec"]["trainer"]["args"][-1]
    job = TrainingJob.model_validate_json(argument)
    heartbeat = job.state_file("heartbeat")
    first = float(heartbeat.read_text())
    wait_until(lambda: float(heartbeat.read_text()) > first)

    code = f"""import time; from uavseg_components.runtime import heartbeat as h; h.POLL_SECONDS = 0.05
from uavseg.storage.paths import storage_path
h.exit_when_abandoned(storage_path({heartbeat.uri!r})); print(flush=True); time.sleep(100)"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as worker:
        assert worker.stdout.readline()
        # The step's last sign of life is now an hour old.
        monkeypatch.setattr(trainjob, "write_heartbeat", lambda file: file.write_text(str(first - 3600)))
        assert worker.wait(30) == 1
    restarted = [sys.executable, "-m", "uavseg_components.worker", "0", argument]
    assert "No pipeline step follows" in subprocess.run(restarted, capture_output=True, text=True).stderr
    # A step that comes back after all may start it again.
    assert job.state_file("failure").read_text() is None


@pytest.fixture(params=trainjob.POD_FIELDS)
def release(request, cluster, profile):
    """The Trainer release whose CRD the cluster has."""

    def install(release):
        cluster.apply(trainjob_crd(release))
        wait_until(lambda: trainjob.check_trainjob(StepCluster(), example_site(), 4) == release)

    install(request.param)
    yield request.param
    install("2.2 or later")


def test_each_shipped_trainer_admits_the_job_and_kubernetes_its_pods(cluster, profile, release, monkeypatch):
    monkeypatch.setenv(step_module.ACCOUNT_VARIABLE, "default-editor")
    settings = {"backbone": "$(AWS_SECRET_ACCESS_KEY)"}
    job = TrainingJob(data="data", run="run", preset="csn-2", settings=settings, attempts="attempts")
    terms = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "zone", "operator": "Exists"}]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    pods = {"queue": "gpus", "priority_class": "low", "affinity": affinity, "node_selector": {"pool": "gpu"}}
    pods |= {"scratch": "80Gi", "scratch_class": "fast"}
    site = example_site(labels={"team": "survey"}, annotations={"owner": "ana"}, gpu_steps=pods)
    body = trainjob.build_trainjob(job, site, 8, trainjob.POD_FIELDS[release])
    stored = StepCluster().request_trainjob("post", body=body)
    # Kubernetes would otherwise put the variable's value there.
    assert '"$$(AWS_SECRET_ACCESS_KEY)"' in stored["spec"]["trainer"]["args"][-1]
    kueue = {"kueue.x-k8s.io/queue-name": "gpus", "kueue.x-k8s.io/priority-class": "low"}
    assert stored["metadata"]["labels"].items() >= (kueue | {"team": "survey"}).items()
    ((_, patch),) = pod_patches(stored["spec"])
    assert (patch["metadata"]["labels"]["team"], patch["metadata"]["annotations"]) == (
        "survey",
        {"owner": "ana"},
    )
    assert (patch["spec"]["affinity"], patch["spec"]["nodeSelector"]) == (affinity, {"pool": "gpu"})
    assert patch["spec"]["serviceAccountName"] == "default-editor"
    claim = patch["spec"]["volumes"][0]["ephemeral"]["volumeClaimTemplate"]["spec"]
    assert (claim["storageClassName"], claim["resources"]["requests"]) == ("fast", {"storage": "80Gi"})
    assert "ephemeral-storage" not in stored["spec"]["trainer"]["resourcesPerNode"]["requests"]

    # Kubeflow's profiles enforce the baseline, and only Trainer 2.2 can set what `restricted` asks for.
    standard = "baseline" if release == "2.1" else "restricted"
    cluster.kubectl("label", "namespace", profile, f"pod-security.kubernetes.io/enforce={standard}")
    patch["spec"]["containers"][0] |= {key: stored["spec"]["trainer"][key] for key in ("image", "env")}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "node"}, "spec": patch["spec"]}
    options = "--dry-run=server", "--validate=strict", "-n", profile, "-f", "-"
    assert "created" in cluster.kubectl("create", *options, input=json.dumps(pod))
    ((_, patch),) = pod_patches(trainjob.build_trainjob(job, site, 0, trainjob.POD_FIELDS[release])["spec"])
    assert not patch["spec"].keys() & {"nodeSelector", "affinity"}


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"trainer": {"runtime": "absent"}}, "clusterTrainingRuntime must be created"),
        ({"environment": {"PET_NNODES": "2"}}, "reserved envs"),
    ],
)
def test_the_first_step_hears_the_webhooks_refusal(controller, scenes, capfd, changes, named):
    with pytest.raises(SystemExit, match="2"):
        check.python_func(str(scenes), gpus="8", site=example_site(**changes).model_dump_json())
    assert named in capfd.readouterr().err
    assert not controller.jobs()


def test_a_workers_mistake_ends_the_job_before_jobset_restarts_it(controller, dataset, capfd):
    step = controller.start(dataset.folder, {})
    job = TrainingJob.model_validate_json(controller.new_job()["spec"]["trainer"]["args"][-1])
    with pytest.raises(UserError), job.record_failure("rank-3"):
        raise UserError("The loss diverged.")
    assert step.exception(30).code == 2
    assert "Error: The loss diverged." in capfd.readouterr().err
    assert not controller.jobs()


def test_a_crash_is_logged_and_ends_the_job_when_it_repeats(controller, dataset, capfd):
    step = controller.start(dataset.folder, {})
    job = TrainingJob.model_validate_json(controller.new_job()["spec"]["trainer"]["args"][-1])
    lost, bug = torch.distributed.DistBackendError("peer left"), KeyError("a bug")
    for error, raised in ((lost, type(lost)), (lost, type(lost)), (bug, KeyError), (bug, UserError)):
        assert not step.done()
        with pytest.raises(raised), job.record_failure("rank-0"):
            raise type(error)(*error.args)
        if raised is KeyError:
            wait_until(lambda: "KeyError: 'a bug'" in capfd.readouterr().err, 30)
    assert step.exception(30).code == 2
    assert "crashed twice in the same way" in capfd.readouterr().err


def test_the_time_limit_counts_from_the_start_of_the_pods(controller, dataset, capfd):
    step = controller.start(dataset.folder, {}, retries=0, gpu_steps={"timeout_seconds": 1})
    job = controller.new_job()
    time.sleep(1.2)
    assert not step.done()
    controller.mark(job)
    assert step.exception(30).code == 2
    assert "more than the site's 1 seconds" in capfd.readouterr().err
    assert not controller.jobs()


@pytest.mark.parametrize(("error", "deadline"), [(UserError, 0), (UnavailableError, None), (OSError, None)])
def test_only_a_mistake_stops_the_run_from_being_retried(namespace, profile, monkeypatch, error, deadline):
    namespace.cluster.install(build_crd("workflows.argoproj.io", "Workflow", "v1alpha1"))
    metadata = {"name": "run", "namespace": profile}
    namespace.cluster.apply(
        {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": metadata, "spec": {}}
    )
    monkeypatch.setenv(step_module.WORKFLOW_VARIABLE, "run")
    with pytest.raises(SystemExit, match="2"), step_module.exit_on_user_error():
        raise error("It went wrong.")
    assert namespace.items("workflows")[0]["spec"].get("activeDeadlineSeconds") == deadline


def test_a_step_with_two_processes_reports_their_mistake(dataset, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "notes.txt").touch()
    places = {"run": str(tmp_path / "run"), "attempts": str(tmp_path / "attempts")}
    job = TrainingJob(data=str(dataset.folder), preset="csn-2", settings={"width": 4}, **places)
    with pytest.raises(UserError, match="other files"):
        job.launch_torchrun(2, 2 if torch.cuda.device_count() > 1 else 0)
