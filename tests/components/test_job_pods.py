"""Following a Job's pods through a real API server."""

import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.components.pods import add_pod, ended, set_status
from uavseg_components.runtime import job_pods
from uavseg_components.runtime.cluster import StepCluster
from uavseg_components.runtime.site import Site

pytestmark = pytest.mark.slow


@pytest.fixture
def logs(namespace):
    """The lines that the kubelet of the node `logging` serves, for the previous and the current container."""
    lines = {"previous": [], "current": []}

    class Kubelet(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(
                "".join(lines["previous" if "previous=true" in self.path else "current"]).encode()
            )

        def log_message(self, *_):
            pass

    cluster, context = namespace.cluster, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cluster.certificate, cluster.folder / "apiserver.key")
    with HTTPServer(("127.0.0.1", 0), Kubelet) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        cluster.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "logging"}})
        status = {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}
        status["daemonEndpoints"] = {"kubeletEndpoint": {"Port": server.server_port}}
        set_status(namespace, "node/logging", status)
        yield lines
        cluster.kubectl("delete", "node", "logging")
        server.shutdown()


def test_the_first_pods_log_is_copied_once_across_a_restart(namespace, profile, logs, capfd):
    def line(fraction, text):
        return f"2026-01-01T00:00:00.{fraction:09}Z {text}\n"

    for index in (0, 1):
        add_pod(namespace, "job", index, {"nodeName": "logging"}, state={"running": {}})
    pods = job_pods.JobPods(StepCluster(), "job")
    logs["current"] = [line(1, "step 1")]
    pods.refresh()
    logs["previous"], logs["current"] = [line(1, "step 1"), line(2, "step 2")], [line(3, "resumed")]
    add_pod(
        namespace,
        "job",
        0,
        {"nodeName": "logging"},
        state={"running": {}},
        restartCount=1,
        lastState=ended(139),
    )
    pods.refresh()
    pods.refresh()
    copied = [each for each in capfd.readouterr().err.splitlines() if "Pod 0" not in each]
    assert copied == ["step 1", "step 2", "resumed"]
    assert pods.exits == ["Pod 0 failed: Error, exit code 139."]
    assert pods.find_obstacle() is None


def test_a_lack_of_room_is_named_and_waited_out_for_longer_than_a_fault(namespace, profile):
    condition = {"type": "PodScheduled", "status": "False", "message": "4 Insufficient nvidia.com/gpu."}
    add_pod(namespace, "job", phase="Pending", conditions=[condition])
    pods = job_pods.JobPods(StepCluster(), "job")
    pods.refresh()
    assert pods.find_obstacle() == ("A pod is pending. 4 Insufficient nvidia.com/gpu.", job_pods.ROOM_SECONDS)


def test_a_job_inherits_a_steps_proxy_but_not_a_shells(monkeypatch):
    monkeypatch.setenv("https_proxy", "http://proxy.invalid")
    proxy, site = {"name": "https_proxy", "value": "http://proxy.invalid"}, Site()
    assert proxy not in job_pods.build_environment(site, site.gpu_steps)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    assert proxy in job_pods.build_environment(site, site.gpu_steps)
