from typing import NamedTuple

from kfp.dsl import HTML, Artifact, ClassificationMetrics, Dataset, Input, Metrics, Model, Output

from uavseg_components.runtime.images import gpu_component


@gpu_component
def evaluate(
    model: Input[Model],
    dataset: Input[Dataset],
    evaluation: Output[Artifact],
    metrics: Output[Metrics],
    confusion_matrix: Output[ClassificationMetrics],
    report: Output[HTML],
    protocol: str = "standard",
    gpus: str = "0",
) -> NamedTuple("Outputs", [("miou", float), ("scored_on", str), ("summary", str)]):  # type: ignore[valid-type]
    """Score a model on the dataset's test split, or else its validation split.

    Args:
        protocol: Which pixels and classes count.
        gpus: The GPUs requested for this step, which fails without them.
    """
    import json
    from pathlib import Path

    from uavseg import api
    from uavseg_components.runtime.step import publish_page, report_outputs, step

    with step(gpus):
        scored = api.evaluate(model.path, dataset.path, protocol=protocol, out=evaluation.path)
    result = scored.evaluation
    per_class = {f"iou {row.name}": row.iou for row in result.per_class if row.iou is not None}
    interval = dict(zip(("miou_low", "miou_high"), result.intervals["miou"] or (), strict=False))
    for name, value in (result.headline | interval | per_class).items():
        metrics.log_metric(name, value)
    names = [row.name for row in result.per_class]
    confusion_matrix.log_confusion_matrix(names, [list(row) for row in result.confusion_matrix])
    for output in (metrics, confusion_matrix):
        # kfp.local takes a step from its cache only if each output is a file.
        Path(output.path).write_text(json.dumps(output.metadata))
    publish_page(scored.report.read_text("utf-8"), report)
    report_outputs(report=report.uri)
    return result.miou, result.conditions, result.summary
