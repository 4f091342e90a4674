"""The demo on a cluster, which checks each part of the three uses in the order in which a team meets them.

It trains and promotes a model under a new name, deploys it, and calls it through the gateway. It then trains
a second version, moves the alias as a person would in MLflow, and waits for that version's answer.
"""

import logging
import os
import time
import uuid
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import requests

from uavseg.data.synthetic import draw_scene
from uavseg.errors import UserError
from uavseg.imaging.encode import encode_jpeg
from uavseg.registry.client import connect
from uavseg.registry.lookup import resolve_champion
from uavseg.registry.names import CHAMPION
from uavseg.retry import retry
from uavseg_components.runtime.cluster import StepCluster
from uavseg_components.runtime.service_checks import check_mlflow
from uavseg_components.runtime.site import Site
from uavseg_components.runtime.step import DEMO_SOURCE
from uavseg_pipelines import demo, remote
from uavseg_pipelines.doctor import SkippedError, run_check
from uavseg_pipelines.kfp_client import KfpClient
from uavseg_pipelines.results import CheckResult, PipelineFailedError
from uavseg_pipelines.room import check_room, sees_room
from uavseg_serving import api
from uavseg_serving.client import AccessError, Client
from uavseg_serving.deploy.cluster import Cluster
from uavseg_serving.deploy.endpoint import find_endpoint, get_endpoint

logger = logging.getLogger(__name__)

EXPERIMENT = "uavseg-demo"
COOKIE_VARIABLE = "UAVSEG_COOKIE"
ROLLOUT_SECONDS = 900
POLL_SECONDS = 5
# Each check, and the one that must have passed before it.
NEEDS = {
    "pipelines": "mlflow",
    "room": "pipelines",
    "training": "room",
    "endpoint": "training",
    "gateway": "endpoint",
    "mlflow page": "training",
    "second version": "endpoint",
    "alias": "second version",
    "new answer": "alias",
}


def _login_cookie() -> str | None:
    """Return the Cookie header of a person's Kubeflow login, if UAVSEG_COOKIE holds that cookie's value."""
    value = os.environ.get(COOKIE_VARIABLE, "").strip()
    if not (value.isascii() and value.isprintable()):
        raise UserError(f"{COOKIE_VARIABLE} is not one line of plain text. Copy the cookie's value again.")
    return f"oauth2_proxy_kubeflow={value}" if value else None


class ClusterDemo:
    """One demo. All that it creates has its own name, so it touches no other model or endpoint."""

    def __init__(self, client: KfpClient, site: Site, gateway: str | None) -> None:
        self._client = client
        self._site = site
        self._gateway = gateway and gateway.rstrip("/")
        self._name = f"uavseg-demo-{uuid.uuid4().hex[:6]}"
        self._namespace = ""
        self._unfinished_run: str | None = None

    def run(self) -> list[CheckResult]:
        """Return the result of each check. The demo's model and endpoint are deleted, whatever happens."""
        checks: dict[str, Callable[[], str]] = {
            "mlflow": self._reach_mlflow,
            "pipelines": self._reach_pipelines,
            "room": self._find_room,
            "training": self._train_champion,
            "endpoint": self._deploy,
            "gateway": lambda: self._predict(1),
            "mlflow page": self._open_mlflow,
            "second version": self._train_challenger,
            "alias": self._move_alias,
            "new answer": lambda: self._predict(2),
        }
        results: dict[str, CheckResult] = {}
        try:
            for name, check in checks.items():
                if name in NEEDS and results[NEEDS[name]].status != "ok":
                    results[name] = CheckResult(name, "skipped", f"It needs the check '{NEEDS[name]}'.")
                else:
                    results[name] = run_check(name, check)
                    logger.info(f"The check '{name}' is {results[name].status}.")
        finally:
            results["clean-up"] = run_check("clean-up", self._clean_up)
        return list(results.values())

    def _reach_mlflow(self) -> str:
        if not os.environ.get("MLFLOW_TRACKING_URI", "").startswith("http"):
            raise UserError(
                "Run `kubectl port-forward -n PROFILE service/uavseg-mlflow 5000`, and set "
                "MLFLOW_TRACKING_URI=http://127.0.0.1:5000, or to your own server."
            )
        return check_mlflow()

    def _reach_pipelines(self) -> str:
        version, _ = self._client.connect()
        namespace = self._site.endpoint.get("namespace") or self._client.steps_namespace()
        # A cluster that cannot be reached now could not be cleaned up later.
        find_endpoint(Cluster(namespace), self._name)
        self._namespace = namespace
        return f"{version or 'unknown version'}; the demo's model is {self._name}"

    def _find_room(self) -> str:
        """A step without room would wait for ever. Nodes that cannot be seen are no reason to stop."""
        cluster = StepCluster(self._namespace)
        if not sees_room(cluster):
            return "this account sees no nodes, so the room is unknown"
        return check_room(cluster, self._site, has_kserve=True, adds_endpoint=True)

    def _run_pipeline(self, name: str, parameters: dict[str, Any]) -> str:
        started = remote.submit(self._client, name, parameters, self._site, EXPERIMENT)
        self._unfinished_run = started.run_id
        try:
            remote.follow(self._client, started)
        except PipelineFailedError as error:
            self._unfinished_run = None
            raise UserError(f"{error}\n`uavseg doctor` checks what the steps depend on.") from error
        self._unfinished_run = None
        return str(started.page)

    def _train(self, seed: int, release: str) -> str:
        parameters = {"source": DEMO_SOURCE, "model_name": self._name, "gpus": 0, "release": release}
        return self._run_pipeline("single", parameters | {"settings": f"{demo.SETTINGS} seed={seed}"})

    def _train_champion(self) -> str:
        page = self._train(0, "promote")
        if not resolve_champion(self._name):
            raise UserError(f"The gate made no {CHAMPION}. The run's summary says why, at {page}")
        return f"version 1 is the {CHAMPION}; its run is at {page}"

    def _train_challenger(self) -> str:
        return f"version 2 is registered; its run is at {self._train(1, 'none')}"

    def _deploy(self) -> str:
        self._run_pipeline("deploy", {"model": self._name, "settings": f"name={self._name}"})
        return "a step got a prediction from inside the cluster"

    def _require_gateway(self) -> str:
        if not self._gateway:
            raise SkippedError("Give --gateway, the address at which you open Kubeflow's dashboard.")
        return self._gateway

    def _predict(self, version: int) -> str:
        gateway = self._require_gateway()
        endpoint = get_endpoint(Cluster(self._namespace), self._name)
        outside = urlsplit(endpoint.predict_url(endpoint.status.get("url")) or "")
        rgb, truth = draw_scene(1000, 640, 480)
        client = Client(f"{gateway}{outside.path}", host=outside.netloc, cookie=_login_cookie())
        try:
            answer = client.predict(encode_jpeg(rgb, 92))
        except AccessError as error:
            raise UserError(f"{error} A person's login cookie goes into {COOKIE_VARIABLE}.") from error
        if answer.version != str(version):
            raise UserError(f"Version {answer.version} answered in place of {version}. Check --gateway.")
        right = np.mean(answer.array() == truth)
        return f"version {version} got {right:.0%} of a new scene right, with Host: {outside.netloc}"

    def _open_mlflow(self) -> str:
        gateway = self._require_gateway()
        if not (self._site.mlflow_ui or "").startswith("/"):
            raise SkippedError("The site file's `mlflow_ui` is no path on the gateway.")
        if not (cookie := _login_cookie()):
            raise SkippedError(
                f"MLflow's pages admit only people. Put your login cookie into {COOKIE_VARIABLE}."
            )
        pages = f"{gateway}{self._site.mlflow_ui}"
        reply = requests.get(
            f"{pages}ajax-api/2.0/mlflow/registered-models/get",
            params={"name": self._name},
            headers={"Cookie": cookie},
            timeout=60,
            allow_redirects=False,
        )
        # The dashboard answers any path that has no route with its own page.
        if reply.status_code != 200 or self._name not in reply.text:
            raise UserError(
                f"{pages} did not show the model (HTTP {reply.status_code}). Log in as a member of the "
                "profile, and check that the overlay's profile/mlflow.yaml is applied."
            )
        return f"{pages} shows the model"

    def _move_alias(self) -> str:
        with connect() as client:
            client.set_registered_model_alias(self._name, CHAMPION, "2")
        started = time.monotonic()
        while True:
            status = retry(lambda: api.status(self._name, self._namespace))
            waited = time.monotonic() - started
            if status.state == "Current" and status.traffic == {2: 100}:
                return f"the endpoint followed it to version 2 in {waited:.0f} seconds"
            if status.state == "Failed" or status.last_failure or waited > ROLLOUT_SECONDS:
                raise UserError(
                    f"The endpoint did not follow the alias. {status.last_failure or status.cause} See "
                    f"`kubectl logs -n {self._namespace} deployment/uavseg-reconciler`."
                )
            time.sleep(POLL_SECONDS)

    def _clean_up(self) -> str:
        if not self._namespace:
            raise SkippedError("Nothing was created.")
        deleted = []
        try:
            if self._unfinished_run:
                self._client.call("POST", f"runs/{self._unfinished_run}:terminate")
            if find_endpoint(Cluster(self._namespace), self._name):
                api.undeploy(self._name, self._namespace)
                deleted.append("endpoint")
            with connect() as client:
                if client.search_registered_models(f"name = '{self._name}'"):
                    client.delete_registered_model(self._name)
                    deleted.append("model")
        except UserError as error:
            raise UserError(f"{error} Delete the endpoint and the model {self._name} yourself.") from error
        if not deleted:
            return f"found no endpoint and no model named {self._name}"
        return f"deleted the {' and the '.join(deleted)} {self._name}; its runs stay in {EXPERIMENT}"
