from typing import Any

from kfp import dsl

from uavseg_pipelines.site import Site
from uavseg_pipelines.stages import (
    Outputs,
    add_check_task,
    add_ingest_task,
    add_release_tasks,
    add_train_task,
)


def build(site: Site) -> Any:
    @dsl.pipeline(name="uavseg-single")
    def single(
        source: str,
        classes: str = "none",
        model_name: str = "uavseg",
        preset: str = "deeplab-enhanced",
        settings: str = "none",
        ingest_settings: str = "none",
        protocol: str = "standard",
        gpus: str = "1",
        release: str = "none",
        release_settings: str = "none",
    ) -> Outputs:
        """From one labelled dataset to a scored version in the MLflow registry.

        Args:
            source: The labelled images: a folder, an archive or an s3:// address.
            classes: The class table, if the source has none of its own.
            model_name: The registered model that gets a new version.
            preset: The network and its recipe; see `uavseg presets`.
            settings: Changes to the preset, such as `steps=5000 backbone=resnet50`, or `start_from=MODEL`
                to fine-tune a model of that preset.
            ingest_settings: Such as `skip_bad=true val_fraction=0.1`.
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
            model_name=model_name,
            preset=preset,
            settings=settings,
            protocol=protocol,
            release=release,
            release_settings=release_settings,
            gpus=gpus,
        )
        dataset = add_ingest_task(site, source, classes, ingest_settings, form.outputs["revision"])
        return add_release_tasks(site, form, add_train_task(site, form, dataset, dataset), dataset)

    return single
