from kfp.dsl import HTML, Artifact, Input, Output

from uavseg_components.runtime.images import gpu_component


@gpu_component
def report_study(
    plan: Input[Artifact],
    results: Input[list[Artifact]],
    tables: Output[Artifact],
    report: Output[HTML],
    gpus: str = "0",
) -> int:
    """Time each network on this one device, write the comparison, and return the number of failed trials."""
    from pathlib import Path

    from uavseg.evaluation.evaluate import REPORT_FILE
    from uavseg.studies.report import write_report
    from uavseg_components.runtime.step import publish_page, report_outputs, step

    with step(gpus):
        trials = [folder for result in results for folder in Path(result.path).iterdir()]
        comparison = write_report(Path(plan.path), trials, Path(tables.path))
    publish_page(Path(tables.path, REPORT_FILE).read_text("utf-8"), report)
    report_outputs(failed_trials=comparison.failed_trials, tables=tables.uri, report=report.uri)
    return comparison.failed_trials
