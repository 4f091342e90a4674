from kfp.dsl import Artifact, Input, Output

from uavseg_components.runtime.images import gpu_component


@gpu_component
def run_trial(plan: Input[Artifact], trial: str, result: Output[Artifact], gpus: str = "0") -> None:
    """Train and score one variant with one seed, unless MLflow has the result. A failure is a result too.

    Args:
        trial: The trial's key. In a large study, it holds several with spaces between.
    """
    from pathlib import Path

    from uavseg.studies.trial import run_isolated
    from uavseg_components.runtime.step import step

    with step(gpus):
        for key in trial.split():
            run_isolated(Path(plan.path), key).write(Path(result.path, key))
