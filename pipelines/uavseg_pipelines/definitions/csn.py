from typing import Any

from kfp import dsl

from uavseg_components.pair import pair
from uavseg_components.runtime.site import Site
from uavseg_pipelines.definitions.stages import Stages, extend_outputs
from uavseg_pipelines.placement import on_cpu

Outputs = extend_outputs(pairing_report=dsl.HTML, winner=str, selection=str)


def build(site: Site) -> Any:
    """Return the `csn` pipeline."""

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
    ) -> Outputs:  # type: ignore[valid-type]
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
        stages = Stages(site, locals())
        auxiliary = stages.add_ingest_task("aux_source", "aux_revision", "aux_ingest", "aux_ingest_settings")
        pairing = on_cpu(site, pair(main=stages.dataset, auxiliary=auxiliary)).outputs
        choice = stages.add_baseline_tasks(stages.add_train_task(pairing["pairing"]))
        winner, selection = choice.outputs["winner"], choice.outputs["selection"]
        return Outputs(*stages.add_release_tasks(choice, selection), pairing["report"], winner, selection)

    return csn
