from kfp.dsl import Artifact, Output

from uavseg_components.runtime.images import cpu_component


@cpu_component
def plan_study(
    study: str,
    datasets: str,
    classes: str,
    ingest_settings: str,
    variants: str,
    seeds: int,
    size: str,
    settings: str,
    plan: Output[Artifact],
    gpus: str = "0",
) -> list[str]:
    """Check the studies and every variant's settings, ingest the datasets, and list the trials."""
    from pathlib import Path

    from uavseg.studies.plan import make_plan
    from uavseg.studies.request import Request
    from uavseg_components.runtime.service_checks import check_services
    from uavseg_components.runtime.step import OF_A_STUDY, require_at_most_one_gpu, step

    with step(parameter=OF_A_STUDY):
        require_at_most_one_gpu(gpus, "trial")
        check_services()
        request = Request(study, datasets, classes, ingest_settings, variants, int(seeds), size, settings)
        return list(make_plan(request, Path(plan.path)).trials)
