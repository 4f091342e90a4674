from kfp.dsl import Artifact, Input, Output

from uavseg_components.runtime.images import gpu_component


@gpu_component
def run_trial(plan: Input[Artifact], trial: str, result: Output[Artifact], gpus: str = "0") -> None:
    """Train and score one variant with one seed, unless MLflow has the result. A failure is a result too."""
    from pathlib import Path

    from uavseg.studies.trial import run_isolated
    from uavseg_components.runtime.step import step

    with step(gpus):
        run_isolated(Path(plan.path), trial).write(Path(result.path))
