"""The pipeline steps' entry points, until they call uavseg_serving.api."""

from collections.abc import Mapping
from typing import Any

from uavseg.registry.lookup import resolve_champion
from uavseg.registry.names import parse_address
from uavseg.settings import validate
from uavseg_serving.deploy import run
from uavseg_serving.deploy.results import DeployResult
from uavseg_serving.deploy.settings import DeploySettings


def check_deployable(model_name: str, settings: Mapping[str, Any]) -> None:
    run.check_endpoint(model_name, validate(DeploySettings, settings))


def deploy_champion(address: str, settings: Mapping[str, Any]) -> DeployResult | None:
    name = parse_address(address)["name"]
    return run.deploy(name, validate(DeploySettings, settings)) if resolve_champion(name) else None
