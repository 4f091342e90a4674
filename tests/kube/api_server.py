"""A real Kubernetes API server with the CRDs that uavseg uses, and no controllers."""

import json
import subprocess
import uuid
from contextlib import contextmanager

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.kube.crds import build_crds
from tests.kube.webhook import admission_webhook
from tests.processes import free_port, program, running, wait_until

ADMIN_TOKEN = "admin-token"


class ApiServer:
    """`kubeconfig` is an administrator's."""

    def __init__(self, folder, port):
        self.folder, self.address, self.rules = folder, f"https://127.0.0.1:{port}", {}
        self.certificate = folder / "apiserver.crt"
        self.kubeconfig = self.write_kubeconfig(folder / "kubeconfig")

    def write_kubeconfig(self, path, namespace="default", token=ADMIN_TOKEN, address=None):
        server = {"server": address or self.address, "certificate-authority": str(self.certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [
                {"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}
            ],
            "current-context": "test",
        }
        path.write_text(json.dumps(config))
        return path

    def kubectl(self, *arguments, input=None):
        """What kubectl prints."""
        command = [program("kubectl"), "--kubeconfig", self.kubeconfig, "--cache-dir", self.folder / "cache"]
        result = subprocess.run([*command, *arguments], input=input, capture_output=True, text=True)
        if result.returncode:
            raise RuntimeError(result.stdout + result.stderr)
        return result.stdout

    def apply(self, *objects):
        self.kubectl(
            "apply", "--server-side", "--validate=false", "-f", "-", input="\n".join(map(json.dumps, objects))
        )

    def install(self, *crds):
        self.apply(*crds)
        names = ",".join(crd["metadata"]["name"] for crd in crds)
        wait_until(lambda: self.kubectl("get", names, "-o", "json"))

    def admit(self, namespace, kind, rule):
        """Have `rule(new, old)` judge each create and update. It may change `new`, or raise `Denied`."""
        self.rules[namespace, kind] = rule


class Namespace:
    def __init__(self, cluster, folder):
        self.name, self.cluster, self._folder = f"test-{uuid.uuid4().hex[:8]}", cluster, folder
        cluster.kubectl("create", "namespace", self.name)

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl("--namespace", self.name, *arguments, **options)

    def items(self, kind):
        return json.loads(self.kubectl("get", kind, "-o", "json"))["items"]

    def service(self):
        (service,) = self.items("inferenceservices")
        return service

    def kubeconfig(self, account=None, address=None):
        """For the administrator, or with a token of one of this namespace's service accounts."""
        token = self.kubectl("create", "token", account).strip() if account else ADMIN_TOKEN
        return str(
            self.cluster.write_kubeconfig(self._folder / f"{account}.kubeconfig", self.name, token, address)
        )


@contextmanager
def api_server(folder):
    port = free_port()
    server = ApiServer(folder, port)
    clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    key = ec.generate_private_key(ec.SECP256R1())
    (folder / "accounts.key").write_bytes(
        key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
    )
    (folder / "tokens.csv").write_text(f'{ADMIN_TOKEN},admin,1,"system:masters"\n')
    etcd = f"""--data-dir etcd --listen-client-urls {clients} --advertise-client-urls {clients}
        --listen-peer-urls {peers} --initial-advertise-peer-urls {peers} --initial-cluster default={peers}"""
    api = f"""--etcd-servers={clients} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
        --endpoint-reconciler-type=none --cert-dir=. --token-auth-file=tokens.csv --authorization-mode=RBAC
        --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key
        --service-account-issuer={server.address} --service-cluster-ip-range=10.96.0.0/24
        --secure-port={port} --disable-admission-plugins=ServiceAccount"""
    with (
        running([program("etcd"), *etcd.split()], folder),
        running([program("kube-apiserver"), *api.split()], folder),
    ):
        crds = build_crds()
        wait_until(lambda: server.kubectl("get", "namespace", "default"))
        with admission_webhook(server.rules, server.certificate, folder / "apiserver.key") as configuration:
            # First, so that the API server knows of it by the time that it serves the CRDs.
            server.apply(configuration)
            server.install(*crds)
            yield server


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("cluster")) as server:
        yield server


@pytest.fixture
def namespace(cluster, tmp_path, monkeypatch):
    """A new namespace, which KUBECONFIG points at."""
    namespace = Namespace(cluster, tmp_path)
    monkeypatch.setenv("KUBECONFIG", namespace.kubeconfig())
    return namespace
