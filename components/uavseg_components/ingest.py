from kfp.dsl import HTML, Dataset, Output

from uavseg_components.runtime.images import cpu_component


@cpu_component
def ingest(
    source: str,
    revision: str,
    dataset: Output[Dataset],
    audit: Output[HTML],
    settings: dict = {},  # noqa: B006
    parameter: str = "ingest_settings",
) -> None:
    """Check, split and store labelled images.

    Args:
        source: A folder, an archive or an s3:// URI, or a pvc:// URI that the check step was given too.
        revision: The check step's, without which Kubeflow's cache would miss a change in the files.
        settings: Ingest settings, with the class table as `classes`.
        parameter: The pipeline's parameter that holds those settings, which messages name.
    """
    from pathlib import Path

    from uavseg.data.dataset import AUDIT_PAGE
    from uavseg.data.synthetic import write_scenes
    from uavseg.ingest.audit import describe, findings
    from uavseg.ingest.settings import IngestSettings
    from uavseg.ingest.shared_store import ingest_shared
    from uavseg.settings import validate
    from uavseg.storage.workspace import workspace
    from uavseg_components.runtime.step import DEMO_SOURCE, publish_page, restore_integers, reword_page, step
    from uavseg_components.runtime.volumes import copied

    with step(parameter=parameter) as logger:
        if source == DEMO_SOURCE:
            write_scenes(scenes := workspace() / "demo" / "scenes", count=30)
            source = str(scenes)
        chosen = validate(IngestSettings, restore_integers(settings))
        manifest = ingest_shared(copied(source), Path(dataset.path), chosen).manifest
    dataset.metadata.update(digest=manifest.digest, samples=len(manifest.samples), revision=revision)
    page = Path(dataset.path, AUDIT_PAGE)
    reword_page(page, [*manifest.notes, *(entry.reason for entry in manifest.skipped)], parameter)
    publish_page(page.read_text("utf-8"), audit)
    for line in [*describe(manifest), *findings(manifest), f"Audit page: {audit.uri}"]:
        logger.info(line)
