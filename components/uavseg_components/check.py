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
    preset: str = "deeplab-enhanced",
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
) -> NamedTuple(  # type: ignore[valid-type]
    "Outputs",
    [
        ("revision", str),
        ("aux_revision", str),
        ("training_revision", str),
        ("training_settings", str),
        ("training_gpus", str),
        ("scoring_gpus", str),
        ("baseline_gpus", str),
        ("choosing_gpus", str),
        ("gate_settings", str),
        ("endpoint_settings", str),
    ],
):
    """Check the form, the sources, storage and MLflow on a CPU. Turn caching off for this step.

    Its revisions change with the files behind the addresses, which makes later steps run again.

    Args:
        required: A training setting without which the pipeline makes no sense.
    """
    from uavseg.errors import choose
    from uavseg.evaluation.protocols import PROTOCOLS
    from uavseg.settings import parse_count
    from uavseg_components.runtime.baseline import is_wanted
    from uavseg_components.runtime.preflight import (
        Source,
        check_access,
        check_release,
        check_training,
        training_words,
    )
    from uavseg_components.runtime.site import SiteFacts
    from uavseg_components.runtime.step import step

    with step():
        facts, count = SiteFacts.model_validate_json(site), parse_count("gpus", gpus)
        choose("protocol", protocol, PROTOCOLS)
        for_baseline = count if is_wanted(baseline) else 0
        words = training_words(
            settings, {"teacher": teacher, "unlabelled": unlabelled, "prune": prune}, required
        )
        training = check_training(preset, words, count, facts)
        releasing = check_release(release, release_settings, model_name, facts)
        main = Source(source, classes, ingest_settings)
        auxiliary = Source(aux_source, aux_classes, aux_ingest_settings)
        revisions = check_access([main, auxiliary], training, facts)
    counts = count, min(count, 1), for_baseline, min(for_baseline, 1)
    return *revisions, words, *map(str, counts), *releasing
