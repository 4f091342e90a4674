"""Real servers: SeaweedFS and MLflow. The Kubernetes API server is in tests/kube."""

import json
import sys
import tempfile
import uuid
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from tests.processes import free_port, free_port_pairs, program, running, wait_until

KEY, SECRET, BUCKET = "test-key", "test-secret", "uavseg-test"
# SeaweedFS also listens this far above each of its ports.
GRPC_OFFSET = 10_000


@pytest.fixture(scope="session")
def s3_server():
    """SeaweedFS, with the AWS variables pointing at it. Yields `client`, `bucket` and `endpoint`."""
    import boto3
    from botocore.config import Config

    master, volume, filer, s3 = free_port_pairs(4, GRPC_OFFSET)
    endpoint = f"http://127.0.0.1:{s3}"
    # Not pytest's tmp_path: that can be too long for a Unix socket.
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        identity = {
            "name": "test",
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin", "Read", "Write", "List", "Tagging"],
        }
        Path(folder, "s3.json").write_text(json.dumps({"identities": [identity]}))
        for name, value in {
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": endpoint,
            "MLFLOW_S3_ENDPOINT_URL": endpoint,
            "AWS_EC2_METADATA_DISABLED": "true",
        }.items():
            patch.setenv(name, value)
        for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"):
            patch.delenv(name, raising=False)
        options = f"""-dir={folder} -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false
            -master.peers=none -master.port={master} -master.volumeSizeLimitMB=256 -volume.port={volume}
            -volume.max=40 -filer.port={filer} -filer.localSocket={folder}/filer.sock -s3 -s3.port={s3}
            -s3.port.iceberg=0 -s3.config={folder}/s3.json -s3.localSocket={folder}/s3.sock"""
        # A server that has just started can answer a write with a 500.
        config = Config(request_checksum_calculation="when_required", retries={"mode": "standard"})
        client = boto3.Session().client("s3", config=config)
        with running([program("weed"), "server", *options.split()], Path(folder)):
            wait_until(lambda: client.list_buckets()["Buckets"] or client.create_bucket(Bucket=BUCKET))
            wait_until(lambda: client.put_object(Bucket=BUCKET, Key="ready", Body=b"yes"))
            yield SimpleNamespace(client=client, bucket=BUCKET, endpoint=endpoint)


@pytest.fixture
def services(s3_server, mlflow_server, tmp_path, monkeypatch):
    """Both servers, as a site sets them up: a new experiment, and an empty storage, which is returned."""
    name = uuid.uuid4().hex[:8]
    monkeypatch.setenv("UAVSEG_STORAGE", f"s3://{BUCKET}/{name}")
    monkeypatch.setenv("UAVSEG_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_server)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", name)
    return f"s3://{BUCKET}/{name}"


@pytest.fixture(scope="session")
def mlflow_server(tmp_path_factory):
    """The address of a server that proxies artifacts. Tests set MLFLOW_TRACKING_URI themselves."""
    port = free_port()
    options = f"--host 127.0.0.1 --port {port} --workers 1 --backend-store-uri sqlite:///mlflow.db".split()
    with running([sys.executable, "-m", "mlflow", "server", *options], tmp_path_factory.mktemp("mlflow")):
        wait_until(lambda: httpx.get(f"http://127.0.0.1:{port}/health").is_success)
        yield f"http://127.0.0.1:{port}"
