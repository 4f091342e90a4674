from typing import NamedTuple

from uavseg_components.base import gpu_component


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
) -> NamedTuple(  # type: ignore[valid-type]
    "Outputs",
    [
        ("revision", str),
        ("aux_revision", str),
        ("training_revision", str),
        ("training_gpus", str),
        ("scoring_gpus", str),
        ("gate_settings", str),
        ("endpoint_settings", str),
    ],
):
    """Check the form, the sources, storage and MLflow on a CPU. Turn caching off for this step.

    Its revisions change with the files behind the addresses, which makes later steps run again.
    """
    from uavseg.errors import choose
    from uavseg.evaluation.protocols import PROTOCOLS
    from uavseg.settings import whole_number
    from uavseg_components.form import Source, check_access, check_release, check_training
    from uavseg_components.site_facts import SiteFacts
    from uavseg_components.step import step

    with step():
        facts, count = SiteFacts.model_validate_json(site), whole_number("gpus", gpus)
        choose("protocol", protocol, PROTOCOLS)
        training = check_training(preset, settings, count, facts)
        releasing = check_release(release, release_settings, model_name, facts)
        main = Source(source, classes, ingest_settings)
        auxiliary = Source(aux_source, aux_classes, aux_ingest_settings)
        revisions = check_access([main, auxiliary], training, facts)
    return *revisions, str(count), str(min(count, 1)), *releasing
