from typing import Any, NamedTuple

from kfp import dsl

from uavseg_components.pair import pair
from uavseg_pipelines.placement import on_cpu
from uavseg_pipelines.site import Site
from uavseg_pipelines.stages import (
    add_check_task,
    add_ingest_task,
    add_release_tasks,
    add_train_task,
    better_of_baseline_and,
)


class Outputs(NamedTuple):
    model: str
    miou: float
    scored_on: str
    run: str
    dataset: dsl.Dataset
    report: dsl.HTML
    pairing_report: dsl.HTML
    winner: str
    selection: str


def build(site: Site) -> Any:
    @dsl.pipeline(name="uavseg-csn")
    def csn(
        source: str,
        aux_source: str,
        classes: str = "none",
        aux_classes: str = "none",
        model_name: str = "uavseg",
        preset: str = "accurate",
        baseline: str = "true",
        settings: str = "none",
        ingest_settings: str = "none",
        aux_ingest_settings: str = "none",
        protocol: str = "standard",
        gpus: str = "1",
        release: str = "none",
        release_settings: str = "none",
    ) -> Outputs:
        """Train on two datasets with different classes and on the main one alone, and register the better.

        Args:
            source: The main dataset, whose classes the model predicts.
            aux_source: The auxiliary dataset.
            classes: The main class table, if the source has none of its own.
            aux_classes: The auxiliary class table, likewise.
            model_name: The registered model that gets a new version.
            preset: Any preset, which gets a head per dataset. `csn-1` and `csn-2` are the CSN paper's.
            baseline: `false` leaves out the training on the main dataset alone, and registers the paired one.
            settings: Changes to the preset, such as `steps=5000 backbone=resnet50`.
            ingest_settings: For the main dataset, such as `skip_bad=true`.
            aux_ingest_settings: The same for the auxiliary dataset.
            protocol: Which pixels and classes count in the score.
            gpus: GPUs that share the training; 0 uses the CPU.
            release: `promote` makes the version the champion if it beats the last; `deploy` also serves
                the champion; `none` only registers.
            release_settings: For the gate and the endpoint, such as `min_gain=0.01 max_replicas=5`.
        """
        form = add_check_task(
            site,
            source=source,
            classes=classes,
            ingest_settings=ingest_settings,
            aux_source=aux_source,
            aux_classes=aux_classes,
            aux_ingest_settings=aux_ingest_settings,
            model_name=model_name,
            preset=preset,
            baseline=baseline,
            settings=settings,
            protocol=protocol,
            release=release,
            release_settings=release_settings,
            gpus=gpus,
        )
        main = add_ingest_task(site, source, classes, ingest_settings, form.outputs["revision"])
        auxiliary = add_ingest_task(
            site, aux_source, aux_classes, aux_ingest_settings, form.outputs["aux_revision"]
        )
        pairing = on_cpu(site, pair(main=main, auxiliary=auxiliary)).outputs
        choice = better_of_baseline_and(
            site, form, add_train_task(site, form, pairing["pairing"], main), main
        )
        winner, selection = choice.outputs["winner"], choice.outputs["selection"]
        return Outputs(
            *add_release_tasks(site, form, choice, main, selection), pairing["report"], winner, selection
        )

    return csn
