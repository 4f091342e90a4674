"""The gate and the deploy step, as a pipeline inside each training pipeline.

A task cannot wait for a condition, but it can wait for a pipeline that holds one.
"""

from typing import Any

from kfp import dsl

from uavseg.settings import NONE
from uavseg_components.deploy import deploy
from uavseg_components.promote import promote
from uavseg_components.runtime.site import Site
from uavseg_pipelines.placement import light, on_gpus, when


def build_release(site: Site) -> Any:
    """Return the `release` pipeline. kfp cannot define it while it defines another."""

    @dsl.pipeline
    def release(
        kind: str,
        model: str,
        dataset: dsl.Dataset,
        protocol: str,
        gpus: str,
        gate_settings: dict,  # type: ignore[type-arg]
        endpoint_settings: dict,  # type: ignore[type-arg]
    ) -> None:
        with when(site, kind != NONE, "promote"):
            inputs = {"model": model, "dataset": dataset, "protocol": protocol, "settings": gate_settings}
            gate = on_gpus(site, promote, gpus, **inputs).set_caching_options(False)
            with when(site, kind == "deploy", "deploy"):
                task = deploy(model=model, settings=endpoint_settings)
                light(site, task).set_caching_options(False).after(gate)

    return release
