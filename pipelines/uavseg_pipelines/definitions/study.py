from typing import Any, NamedTuple

from kfp import dsl

from uavseg_components.fail_study import fail_study
from uavseg_components.plan_study import plan_study
from uavseg_components.report_study import report_study
from uavseg_components.run_trial import run_trial
from uavseg_components.runtime.site import Site
from uavseg_pipelines.placement import light, on_cpu, on_gpus, retried, when

PARALLEL_TRIALS = 8


class Outputs(NamedTuple):
    failed_trials: int
    tables: dsl.Artifact
    report: dsl.HTML


def build(site: Site) -> Any:
    """Return the `study` pipeline."""

    @dsl.pipeline(name="uavseg-study")
    def study(
        datasets: str,
        study: str = "ablation networks csn",
        classes: str = "none",
        ingest_settings: str = "none",
        variants: str = "all",
        seeds: int = 3,
        size: str = "full",
        settings: str = "none",
        gpus: str = "1",
    ) -> Outputs:
        """Train variants in parallel over several seeds, and compare them in one report.

        It needs Kubeflow Pipelines 2.14 or later.

        Args:
            datasets: NAME=SOURCE words. The names aeroscapes, uavid, sdd and potsdam take their parts in the
                papers. Otherwise the first is the main dataset and the others are auxiliary.
            study: Built-in studies (ablation, networks, csn, reconstruction) or study files.
            classes: NAME=FILE words, for sources that have no class table of their own.
            ingest_settings: NAME.KEY=VALUE words, such as `farm.skip_bad=true`.
            variants: The variants to run, or `all`.
            seeds: Runs per variant.
            size: `full` as published, or `small` for a CPU.
            settings: Changes to every variant, as KEY=VALUE words.
            gpus: GPUs requested for each trial: 1, or 0 for none.
        """
        planned = plan_study(
            study=study,
            datasets=datasets,
            classes=classes,
            ingest_settings=ingest_settings,
            variants=variants,
            seeds=seeds,
            size=size,
            settings=settings,
            gpus=gpus,
            site=site.as_parameter(),
        )
        plan = on_cpu(site, planned).set_caching_options(False).outputs["plan"]
        with dsl.ParallelFor(planned.outputs["Output"], parallelism=PARALLEL_TRIALS) as keys:
            # A cached failure would never be tried again, and MLflow has the finished trials.
            trial = retried(site, on_gpus(site, run_trial, gpus, plan=plan, trial=keys))
            trial.set_caching_options(False)
        results = dsl.Collected(trial.outputs["result"])
        report = on_gpus(site, report_study, gpus, plan=plan, results=results).set_caching_options(False)
        with when(site, report.outputs["Output"] > 0, "failed"):
            light(site, fail_study(failed_trials=report.outputs["Output"])).set_caching_options(False)
        return Outputs(*(report.outputs[name] for name in ("Output", "tables", "report")))

    return study
