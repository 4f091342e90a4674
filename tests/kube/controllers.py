"""Doubles of KServe's and Knative's controllers and of a gateway, for one namespace of the real API server.

They hold only the rules that a rollout relies on. KServe's files are under pkg/, at v0.15.2 and v0.20.0, and
Knative's at v1.16.2. Deployments and ReplicaSets are run by Kubernetes' real controllers.
"""

import itertools
import ssl
import threading
import time
from collections import Counter
from functools import partial
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from tests.kube.api_server import ADMIN_TOKEN
from tests.kube.kserve import (
    KNATIVE_FLAGGED_FIELDS,
    KNATIVE_POD_FIELDS,
    admit_knative_service,
    admit_service,
    resolve_mode,
)
from tests.kube.kubelet import Kubelet
from tests.processes import program, running, wait_until

ROOTS = {
    "inferenceservices": "apis/serving.kserve.io/v1beta1",
    "revisions": "apis/serving.knative.dev/v1",
    "deployments": "apis/apps/v1",
}
POD_FIELDS = KNATIVE_POD_FIELDS | KNATIVE_FLAGGED_FIELDS
real_sleep = time.sleep


class Api:
    """The doubles' own client, so that they share no code with what they test."""

    def __init__(self, namespace):
        server, self._namespace = namespace.cluster, namespace.name
        tls, headers = (
            ssl.create_default_context(cafile=server.certificate),
            {"authorization": f"Bearer {ADMIN_TOKEN}"},
        )
        self.http = httpx.Client(base_url=server.address, verify=tls, headers=headers, timeout=120)

    def call(self, method, plural, suffix="", body=None):
        path = f"/{ROOTS.get(plural, 'api/v1')}/namespaces/{self._namespace}/{plural}{suffix}"
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        reply = self.http.request(method, path, json=body, headers={"content-type": kind})
        assert reply.is_success or reply.status_code == 404, reply.text
        return reply.json() if reply.is_success else None

    def get(self, plural, name):
        return self.call("GET", plural, f"/{name}")

    def list(self, plural):
        return self.call("GET", plural)["items"]

    def set_status(self, plural, name, status):
        self.call("PATCH", plural, f"/{name}/status", {"status": status})


def _template(service):
    """buildObjectMeta in controller/v1beta1/inferenceservice/components/predictor.go."""
    metadata, predictor = service["metadata"], service["spec"]["predictor"]
    own = {"serving.kserve.io/inferenceservice": metadata["name"], "component": "predictor"}
    labels = metadata["labels"] | predictor.get("labels", {}) | own
    annotations = metadata["annotations"] | predictor.get("annotations", {})
    pod = {key: value for key, value in predictor.items() if key in POD_FIELDS}
    return {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod}


class Platform:
    """Runs the namespace's one InferenceService.

    `history` lists, in order, each split of the traffic that there has been, as {version: percent}. The
    controllers react between any two writes, and pods move on at each `tick`.
    """

    def __init__(self, namespace, fork_server, folder):
        self.api, self.version, self.history = Api(namespace), (0, 15, 2), []
        self.kubelet = Kubelet(self.api, fork_server, folder)
        self.knative_fields, self.url = set(), None
        self.outside_url = None
        self.mesh_admits = lambda method, path: True
        self.injects_token = None
        self.revisions, self._routes, self._turns = {}, [], itertools.count()
        namespace.cluster.admit(namespace.name, "InferenceService", self._admit)
        namespace.cluster.admit(
            namespace.name, "Service", partial(admit_knative_service, self.knative_fields)
        )

    def _admit(self, new, old):
        if old:
            self.sync()
        admit_service(self.version, new, old)

    def tick(self, times=1):
        for _ in range(times):
            self.sync()
            self.kubelet.tick()
            self.sync()

    def start_first_pod(self):
        """For a thread of its own, while a pipeline's step creates the endpoint and waits for it."""
        wait_until(lambda: self.api.list("inferenceservices"), 600)
        wait_until(lambda: self.tick() or self._routes)

    def take_history(self):
        """The splits since the last call, starting with the one that held then."""
        history, self.history = self.history, self.history[-1:]
        return history

    def sync(self):
        for service in self.api.list("inferenceservices"):
            mode = resolve_mode(self.version, service)
            run = self._run_knative if mode in ("Serverless", "Knative") else self._run_deployment
            is_ready, status = run(service)
            status |= {"url": self.outside_url or self.url, "address": {"url": self.url}}
            status |= {"conditions": [{"type": "Ready", "status": str(is_ready)}]}
            if self.version >= (0, 15, 2):
                status["deploymentMode"] = mode
            self.api.set_status("inferenceservices", service["metadata"]["name"], status)
            split = Counter()
            for pod, percent in self._routes:
                split[self.kubelet.running[pod][1]] += percent
            if self.history[-1:] != [dict(+split)]:
                self.history.append(dict(+split))

    def _run_knative(self, service):
        predictor, template = service["spec"]["predictor"], _template(service)
        before = service.get("status", {}).get("components", {}).get("predictor", {})
        # Knative's reconciler/configuration/configuration.go: each change of the template is a revision.
        if list(self.revisions.values())[-1:] != [template]:
            name = f"{service['metadata']['name']}-predictor-{len(self.revisions) + 1:05}"
            self.revisions[name] = template
            named = template | {"metadata": template["metadata"] | {"name": name}}
            self.api.call("POST", "pods", body=named)
            self.api.call(
                "POST", "revisions", body=named | {"apiVersion": "serving.knative.dev/v1", "kind": "Revision"}
            )
        created = list(self.revisions)[-1]
        self.api.set_status("revisions", created, {"conditions": [self._revision_condition(created)]})
        ready = next((name for name in reversed(self.revisions) if name in self.kubelet.running), None)

        # KServe's reconcilers/knative/ksvc_reconciler.go. Knative's latestRevision is the latest ready one.
        percent, rolled_out = predictor.get("canaryTrafficPercent"), before.get("latestRolledoutRevision")
        percent = percent if percent is not None and rolled_out else 100
        self._routes = ([(ready, percent)] if ready else []) + [(rolled_out, 100 - percent)] * (percent < 100)
        # PropagateStatus in apis/serving/v1beta1/inference_service_status.go.
        previous = before.get("previousRolledoutRevision")
        if ready != rolled_out and percent == 100:
            previous, rolled_out = rolled_out, ready
        elif ready == rolled_out == created and percent < 100 and previous:
            rolled_out = previous
        # Knative scales a revision that no route names to zero, which frees its GPU.
        for name in self.revisions.keys() - {created, ready, rolled_out}:
            if ready and name < ready:
                self.api.call("DELETE", "pods", f"/{name}")
        status = {
            "latestCreatedRevision": created,
            "latestReadyRevision": ready,
            "latestRolledoutRevision": rolled_out,
            "previousRolledoutRevision": previous,
            "traffic": [{"revisionName": name, "percent": share} for name, share in self._routes],
        }
        return ready == created, {"components": {"predictor": status}}

    def _revision_condition(self, name):
        """Knative's reconciler/revision/reconcile_resources.go, which does not report a failed pull."""
        status = self.api.get("pods", name)["status"]
        for each in status.get("conditions", []):
            if each["status"] == "False":
                return {
                    "type": "Ready",
                    "status": "False",
                    "reason": each["reason"],
                    "message": each["message"],
                }
        for each in status.get("containerStatuses", []):
            if ended := each["lastState"].get("terminated"):
                return {
                    "type": "Ready",
                    "status": "False",
                    "reason": "ExitCode2",
                    "message": ended.get("message", ""),
                }
        return {"type": "Ready", "status": "True" if name in self.kubelet.running else "Unknown"}

    def _run_deployment(self, service):
        """KServe's reconcilers/deployment/deployment_reconciler.go, and PropagateRawStatus at v0.15.2."""
        name, predictor, template = (
            f"{service['metadata']['name']}-predictor",
            service["spec"]["predictor"],
            _template(service),
        )
        template["metadata"]["labels"] |= (selector := {"app": f"isvc.{name}"})
        spec = {
            "replicas": predictor["minReplicas"],
            "selector": {"matchLabels": selector},
            "template": template,
        }
        deployment = {
            "metadata": {"name": name},
            "spec": spec | {"strategy": predictor.get("deploymentStrategy", {})},
        }
        if self.api.get("deployments", name):
            self.api.call("PUT", "deployments", f"/{name}", deployment)
        else:
            self.api.call("POST", "deployments", body=deployment)
        real_sleep(0.05)
        self.kubelet.forget_deleted(self.api.list("pods"))
        self._routes = [(pod, 100 // len(self.kubelet.running)) for pod in self.kubelet.running]
        return bool(self._routes), {}

    def route(self):
        """The address of the pod for the next request. Any hundred in a row follow the split exactly."""
        pods = [pod for pod, percent in self._routes for _ in range(percent)]
        return self.kubelet.running[pods[next(self._turns) * 37 % len(pods)]][0] if pods else None


def _gateway(platform):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def forward(self):
            body = self.rfile.read(int(self.headers["content-length"] or 0))
            platform.last_host = self.headers["host"]
            if not platform.mesh_admits(self.command, self.path):
                status, headers, content = 403, [], b"RBAC: access denied"
            elif address := platform.route():
                token = (
                    {"Authorization": f"Bearer {platform.injects_token}"} if platform.injects_token else {}
                )
                pod = HTTPConnection(address.removeprefix("http://"))
                pod.request(self.command, self.path, body, dict(self.headers) | token)
                reply = pod.getresponse()
                status, content = reply.status, reply.read()
                headers = [each for each in reply.getheaders() if each[0].startswith("x-")]
                pod.close()
            else:
                status, headers, content = 503, [], b"no healthy upstream"
            self.send_response(status)
            for header in [*headers, ("content-length", len(content))]:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = forward

        def log_message(self, *_):
            pass

    return ThreadingHTTPServer(("127.0.0.1", 0), Handler)


@pytest.fixture(scope="module")
def deployment_controllers(cluster):
    options = "--controllers=deployment-controller,replicaset-controller --leader-elect=false --secure-port=0"
    with running(
        [program("kube-controller-manager"), "--kubeconfig", cluster.kubeconfig, *options.split()],
        cluster.folder,
    ):
        yield


@pytest.fixture
def platform(namespace, fork_server, tmp_path, monkeypatch):
    """The doubles at work in `namespace`. Each wait of a second or more in this thread is a tick instead."""
    (folder := tmp_path / "pods").mkdir()
    platform, thread = Platform(namespace, fork_server, folder), threading.current_thread()

    def sleep(seconds):
        return (
            platform.tick() if seconds >= 1 and threading.current_thread() is thread else real_sleep(seconds)
        )

    monkeypatch.setattr(time, "sleep", sleep)
    with _gateway(platform) as gateway, platform.api.http:
        platform.url = f"http://127.0.0.1:{gateway.server_port}"
        threading.Thread(target=gateway.serve_forever, args=[0.05], daemon=True).start()
        yield platform
        gateway.shutdown()
        platform.kubelet.forget_deleted([])
