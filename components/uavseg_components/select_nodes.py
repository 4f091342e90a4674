from typing import NamedTuple

from uavseg_components.runtime.images import cpu_component


@cpu_component
def select_nodes(gpus: str, selector: dict, affinity: dict) -> NamedTuple(  # type: ignore[valid-type]
    "Outputs", [("node_selector", dict), ("node_affinity", dict)]
):
    """Pass on the GPU nodes' selector and affinity, or none if the next step requests no GPU."""
    return (selector, affinity) if gpus.strip() != "0" else ({}, {})
