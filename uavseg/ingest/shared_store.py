"""Ingest for pipelines, whose steps pass manifests while the pixels stay in one shared store."""

from pathlib import Path

from uavseg.data.dataset import Dataset
from uavseg.ingest.run import ingest
from uavseg.ingest.settings import IngestSettings
from uavseg.storage.paths import StoragePath, is_s3_uri, storage_path
from uavseg.storage.transfer import transfer_all
from uavseg.storage.workspace import storage_uri, workspace


def _upload(dataset: Dataset, store: StoragePath) -> None:
    """Files are named by their content, so one of the right name and size is there already."""
    stored, folder = {file: info.size for file, info in store.list_files().items()}, dataset.pixel_store
    files = {sample.file for sample in dataset.manifest.samples}
    missing = [file for file in files if stored.get(file) != (folder / file).stat().st_size]
    transfer_all(lambda file: (store / file).upload(folder / file), missing, "Storing pixels")


def ingest_shared(source: str, out: Path, settings: IngestSettings) -> Dataset:
    store = storage_uri("pixels")
    local_store = workspace() / "pixels" if is_s3_uri(store) else Path(store)
    dataset = ingest(source, out, settings, pixel_store=local_store)
    if is_s3_uri(store):
        _upload(dataset, storage_path(store))
        dataset.manifest.model_copy(update={"pixel_store": store}).write(out)
    return Dataset.open(out)
