from typing import NamedTuple

from uavseg_components.runtime.images import gpu_component


@gpu_component
def check(
    source: str,
    classes: str = "none",
    ingest_settings: str = "none",
    aux_source: str = "none",
    aux_classes: str = "none",
    aux_ingest_settings: str = "none",
    model_name: str = "uavseg",
    preset: str = "accurate",
    settings: str = "none",
    protocol: str = "standard",
    gpus: str = "0",
    release: str = "none",
    release_settings: str = "none",
    site: str = "{}",
    baseline: str = "false",
    teacher: str = "none",
    unlabelled: str = "none",
    prune: str = "none",
    required: str = "none",
    corrections: str = "none",
) -> NamedTuple(  # type: ignore[valid-type]
    "Outputs",
    [
        ("revision", str),
        ("main_ingest", dict),
        ("aux_revision", str),
        ("aux_ingest", dict),
        ("training_revision", str),
        ("training_settings", dict),
        ("training_gpus", str),
        ("scoring_gpus", str),
        ("baseline_gpus", str),
        ("choosing_gpus", str),
        ("gate_settings", dict),
        ("endpoint_settings", dict),
    ],
):
    """Check the pipeline's parameters, the sources, storage and MLflow on a CPU. Turn its caching off.

    It returns each later step's settings as data. Its revisions change with the files behind the addresses,
    which makes later steps run again.

    Args:
        required: A training setting without which the pipeline makes no sense.
    """
    from uavseg.errors import choose
    from uavseg.evaluation.protocols import PROTOCOLS
    from uavseg.model_uri import model_folder
    from uavseg.resources import in_pod
    from uavseg.settings import parse_count
    from uavseg.training.cache_key import training_key
    from uavseg_components.runtime import preflight
    from uavseg_components.runtime.baseline import parse_baseline
    from uavseg_components.runtime.service_checks import check_services, retry_in_pod
    from uavseg_components.runtime.site import Site
    from uavseg_components.runtime.step import step
    from uavseg_components.runtime.volumes import copied, copy_volumes

    with step():
        cluster, count = Site.model_validate_json(site), parse_count("gpus", gpus)
        choose("protocol", protocol, PROTOCOLS)
        for_baseline = count if parse_baseline(baseline) else 0
        paths = source, classes, corrections, aux_source, aux_classes, teacher, unlabelled
        lines = settings, ingest_settings, aux_ingest_settings
        copy_volumes(cluster, paths, lines)
        source, classes, corrections, aux_source, aux_classes, teacher, unlabelled = map(copied, paths)
        settings, ingest_settings, aux_ingest_settings = map(copied, lines)

        fields = {"teacher": teacher, "unlabelled": unlabelled, "prune": prune}
        resolved, overrides = retry_in_pod(
            lambda: preflight.check_training(preset, settings, fields, required)
        )
        preflight.check_gpu_count(count, resolved, cluster)
        release_outputs = preflight.check_release(release, release_settings, model_name, cluster)
        main = preflight.check_source(source, ingest_settings, classes=classes, corrections=corrections)
        auxiliary = preflight.check_source(aux_source, aux_ingest_settings, classes=aux_classes)
        retry_in_pod(check_services)
        # It covers the starting weights, and whatever else a setting points at.
        training_revision = retry_in_pod(
            lambda: training_key([main[0], auxiliary[0]], resolved, model_folder, on_gpu=count > 0)
        )
        # Outside a cluster, training itself finds a fault in the network moments later.
        if in_pod():
            retry_in_pod(lambda: preflight.check_network(resolved))
    counts = count, min(count, 1), for_baseline, min(for_baseline, 1)
    return *main, *auxiliary, training_revision, overrides, *map(str, counts), *release_outputs
