from typing import Any

from kfp import dsl

from uavseg_components.runtime.site import Site
from uavseg_pipelines.definitions.stages import Outputs, Stages


def build(site: Site) -> Any:
    """Return the `single` pipeline."""

    @dsl.pipeline(name="uavseg-single")
    def single(
        source: str,
        classes: str = "none",
        model_name: str = "uavseg",
        preset: str = "accurate",
        settings: str = "none",
        ingest_settings: str = "none",
        protocol: str = "standard",
        gpus: str = "1",
        release: str = "none",
        release_settings: str = "none",
        corrections: str = "none",
    ) -> Outputs:
        """From one labelled dataset to a scored version in the MLflow registry.

        Args:
            source: The labelled images: a folder, an archive, an s3:// or pvc:// URI, or demo://scenes.
            classes: The class table, if the source has none of its own.
            model_name: The registered model that gets a new version.
            preset: The network and its recipe.
            settings: Changes to the preset, such as `steps=5000 backbone=resnet50`, or `start_from=MODEL`
                to fine-tune a model of that preset.
            ingest_settings: Such as `skip_bad=true val_fraction=0.1`.
            protocol: Which pixels and classes count in the score.
            gpus: GPUs that share the training; 0 uses the CPU.
            release: `promote` makes the version the champion if it beats the last; `deploy` also serves
                the champion; `none` only registers.
            release_settings: For the gate and the endpoint, such as `min_gain=0.01 max_replicas=5`.
            corrections: A folder or s3:// prefix of an annotation tool's exports, which join the dataset.
        """
        stages = Stages(site, locals())
        return stages.add_release_tasks(stages.add_train_task(stages.dataset))

    return single
