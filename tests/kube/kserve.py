"""The little of KServe's controller that the tests need."""

import json
import os
from pathlib import Path

from tests.serving.endpoints import started

MANIFESTS = Path(__file__).parents[2] / "serving" / "manifests"


def mark_ready(kubectl, name, url):
    status = {"url": url, "address": {"url": url}, "conditions": [{"type": "Ready", "status": "True"}]}
    patch = json.dumps({"status": status})
    kubectl("patch", "inferenceservice", name, "--subresource=status", "--type=merge", "-p", patch)


def start_pod(service, home, **secret):
    """Run the service's container as a process on loopback, with its variables and an empty home."""
    (container,) = service["spec"]["predictor"]["containers"]
    program, *arguments = container["command"] + container["args"]
    assert program == "uavseg"
    variables = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_TRACKING")}
    variables |= {each["name"]: each["value"].replace("/tmp", str(home)) for each in container["env"]}
    return started(*arguments, "--host", "127.0.0.1", env=variables | secret)
