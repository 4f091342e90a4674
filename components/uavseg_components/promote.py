from typing import NamedTuple

from kfp.dsl import Dataset, Input, Markdown, Output

from uavseg_components.runtime.images import gpu_component


@gpu_component
def promote(
    model: str,
    dataset: Input[Dataset],
    comparison: Output[Markdown],
    protocol: str = "standard",
    settings: str = "none",
    gpus: str = "0",
) -> NamedTuple("Outputs", [("promoted", bool), ("verdict", str)]):  # type: ignore[valid-type]
    """Make a version the champion if it beats the present one. A refusal does not fail the step.

    Args:
        model: The address that the register step returned.
        protocol: Which pixels and classes count.
        settings: The gate's limits as KEY=VALUE words, such as `min_gain=0.01 max_class_drop=0.02`.
        gpus: The GPUs requested for this step, which fails without them.
    """
    import logging
    from pathlib import Path

    from uavseg.registry import promotion
    from uavseg.retry import retry
    from uavseg.settings import parse_pairs
    from uavseg_components.runtime.step import step

    with step(gpus):
        limits = parse_pairs(settings)
        decision = retry(
            lambda: promotion.promote(model, dataset.path, protocol=protocol, limits=limits, unattended=True)
        )
    logging.getLogger("uavseg_components").info(decision.verdict)
    Path(comparison.path).write_text(decision.markdown(), encoding="utf-8")
    return decision.promoted, decision.verdict
