"""Ingest for pipelines, whose steps pass manifests while the pixels stay in one shared store."""

from pathlib import Path

from uavseg.data.dataset import Dataset
from uavseg.ingest.run import ingest
from uavseg.ingest.settings import IngestSettings
from uavseg.storage.paths import LocalPath, storage_path
from uavseg.storage.transfer import transfer_all
from uavseg.storage.workspace import storage_uri, workspace


def ingest_shared(source: str, out: Path, settings: IngestSettings) -> Dataset:
    """Ingest `source` with its manifest in `out` and its pixels in the storage that all steps share."""
    store = storage_path(storage_uri("pixels"))
    if isinstance(store, LocalPath):
        return ingest(source, out, settings, pixel_store=store.path)
    dataset = ingest(source, out, settings, pixel_store=(folder := workspace() / "pixels"))
    # Files are named by their content, so one of the right name and size is there already.
    stored = {file: info.size for file, info in store.list_files().items()}
    missing = [file for file in dataset.manifest.files if stored.get(file) != (folder / file).stat().st_size]
    transfer_all(lambda file: (store / file).upload(folder / file), missing, "Storing pixels")
    dataset.manifest.model_copy(update={"pixel_store": str(store)}).write(out)
    return Dataset.open(out)
