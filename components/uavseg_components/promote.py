from typing import NamedTuple

from kfp.dsl import Dataset, Input, Markdown, Output

from uavseg_components.runtime.images import gpu_component


@gpu_component
def promote(
    model: str,
    dataset: Input[Dataset],
    comparison: Output[Markdown],
    protocol: str = "standard",
    settings: dict = {},  # noqa: B006
    gpus: str = "0",
) -> NamedTuple("Outputs", [("promoted", bool), ("verdict", str)]):  # type: ignore[valid-type]
    """Make a version the champion if it beats the present one. A refusal does not fail the step.

    Args:
        model: The address that the register step returned.
        protocol: Which pixels and classes count.
        settings: The gate's settings, such as `{"min_gain": 0.01}`.
        gpus: The GPUs requested for this step, which fails without them.
    """
    from pathlib import Path

    from uavseg import api
    from uavseg.retry import retry
    from uavseg_components.runtime.step import report_outputs, restore_integers, step

    with step(gpus, "release_settings") as logger:
        limits = restore_integers(settings)
        decision = retry(
            lambda: api.promote(model, dataset.path, protocol=protocol, limits=limits, unattended=True)
        )
    logger.info(decision.verdict)
    Path(comparison.path).write_text(decision.markdown(), encoding="utf-8")
    report_outputs(promoted=decision.promoted, verdict=decision.verdict)
    return decision.promoted, decision.verdict
