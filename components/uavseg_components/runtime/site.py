"""The part of the site file that a running step needs."""

import math
from collections.abc import Mapping
from typing import Any

from uavseg.errors import UserError
from uavseg.settings import validate
from uavseg.storage.documents import Record
from uavseg_serving.deploy.settings import DeploySettings


class RuntimeSite(Record):
    """What `uavseg compile` hands to the check step, as JSON."""

    gpus_per_node: int = 8
    trainer_nodes: int = 0
    endpoint: dict[str, Any] = {}
    serving_images: tuple[str, str] | None = None
    """For the CPU and for a GPU."""

    def endpoint_settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the settings of `deploy`: the site's, with `given` on top."""
        settings = {key: value for key, value in self.endpoint.items() if value is not None} | dict(given)
        on_gpu = validate(DeploySettings, settings).gpus
        if self.serving_images:
            settings.setdefault("image", self.serving_images[on_gpu])
        return settings


def spread_gpus(gpus: int, gpus_per_node: int) -> tuple[int, int]:
    """Return the number of nodes, and the number of GPUs on each."""
    nodes = max(1, math.ceil(gpus / gpus_per_node))
    if gpus % nodes:
        raise UserError(f"gpus={gpus} does not divide among {nodes} nodes. Ask for {nodes * gpus_per_node}.")
    return nodes, gpus // nodes
