from kfp.dsl import HTML, Dataset, Output

from uavseg_components.runtime.images import cpu_component


@cpu_component
def ingest(
    source: str,
    revision: str,
    dataset: Output[Dataset],
    audit: Output[HTML],
    classes: str = "none",
    settings: str = "none",
) -> None:
    """Check, split and store labelled images.

    Args:
        source: A folder, an archive or an s3:// address.
        revision: The check step's, without which Kubeflow's cache would miss a change in the files.
        classes: The class table, if the source has none of its own.
        settings: Ingest settings, as KEY=VALUE words.
    """
    from pathlib import Path

    from uavseg.ingest.shared_store import ingest_shared
    from uavseg_components.runtime.preflight import Source
    from uavseg_components.runtime.step import show_page, step

    with step():
        chosen = Source(source, classes, settings).ingest_settings()
        manifest = ingest_shared(source, Path(dataset.path), chosen).manifest
    dataset.metadata.update(digest=manifest.digest, samples=len(manifest.samples), revision=revision)
    show_page(Path(dataset.path, "audit.html"), audit)
