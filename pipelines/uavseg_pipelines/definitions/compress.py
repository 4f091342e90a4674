from typing import Any

from kfp import dsl

from uavseg_components.runtime.site import Site
from uavseg_components.score_teacher import score_teacher
from uavseg_pipelines.definitions.stages import Stages, extend_outputs

TEACHER_OUTPUTS = {
    "teacher_miou": float,
    "megapixels_per_second": float,
    "teacher_megapixels_per_second": float,
    "timed_with": str,
}
Outputs = extend_outputs(**TEACHER_OUTPUTS)


def build(site: Site) -> Any:
    """Return the `compress` pipeline."""

    @dsl.pipeline(name="uavseg-compress")
    def compress(
        teacher: str,
        source: str,
        classes: str = "none",
        unlabelled: str = "none",
        prune: str = "none",
        model_name: str = "uavseg-fast",
        preset: str = "fast",
        settings: str = "none",
        ingest_settings: str = "none",
        protocol: str = "standard",
        gpus: str = "1",
        release: str = "none",
        release_settings: str = "none",
    ) -> Outputs:  # type: ignore[valid-type]
        """Distil a model into a small one, prune and quantise that, and register it.

        Args:
            teacher: The model to imitate: models:/NAME@ALIAS, models:/NAME/N, an s3:// URI or a folder.
            source: Labelled images with the teacher's classes: a folder, an archive, or a URI.
            classes: The class table, if the source has none of its own.
            unlabelled: A folder or s3:// prefix of further photos, on which the teacher alone is imitated.
            prune: The fraction of the backbone's inner channels to cut, such as `0.25`. It costs accuracy.
            model_name: The registered model that gets a new version.
            preset: The small network and its recipe.
            settings: Changes to the preset, such as `steps=5000 teacher_weight=2`.
            ingest_settings: Such as `skip_bad=true`. It must hold out no image that the teacher trained on.
            protocol: Which pixels and classes count in the score.
            gpus: GPUs that share the training; 0 uses the CPU.
            release: `promote` makes the version the champion if it beats the last; `deploy` also serves
                the champion; `none` only registers.
            release_settings: For the gate and the endpoint, such as `min_gain=0.01 max_replicas=5`.
        """
        stages = Stages(site, locals() | {"required": "teacher"})
        student = stages.add_train_task(stages.dataset)
        beside = stages.add_scoring_task(score_teacher, model=student.outputs["model"]).outputs
        return Outputs(*stages.add_release_tasks(student), *(beside[name] for name in TEACHER_OUTPUTS))

    return compress
