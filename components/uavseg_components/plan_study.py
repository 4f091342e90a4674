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
    site: str = "{}",
) -> list[str]:
    """Check the studies and every variant's settings, ingest the datasets, and list the trials."""
    from pathlib import Path

    from uavseg.studies.plan import make_plan
    from uavseg.studies.request import Request
    from uavseg_components.runtime.service_checks import check_services, retry_in_pod
    from uavseg_components.runtime.site import Site
    from uavseg_components.runtime.step import MAX_LOOP_STEPS, OF_A_STUDY, require_at_most_one_gpu, step
    from uavseg_components.runtime.volumes import copied, copy_volumes

    with step(parameter=OF_A_STUDY):
        require_at_most_one_gpu(gpus, "trial")
        retry_in_pod(check_services)
        lines = study, datasets, classes, ingest_settings, settings
        copy_volumes(Site.model_validate_json(site), lines=lines)
        study, datasets, classes, ingest_settings, settings = map(copied, lines)
        request = Request(study, datasets, classes, ingest_settings, variants, int(seeds), size, settings)
        keys = list(retry_in_pod(lambda: make_plan(request, Path(plan.path))).trials)
    return [" ".join(keys[first::MAX_LOOP_STEPS]) for first in range(min(len(keys), MAX_LOOP_STEPS))]
