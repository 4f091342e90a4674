"""Ingest: detect a source's format, check it, store its pixels and split it."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from uavseg.classes import LabelClass
from uavseg.data.dataset import AUDIT_PAGE, OWN_STORE, Dataset, Manifest
from uavseg.data.leases import leased_manifests
from uavseg.errors import UserError
from uavseg.imaging.settings import ReadSettings
from uavseg.ingest import formats
from uavseg.ingest.audit import audit_page
from uavseg.ingest.corrections import has_corrections, join_corrections
from uavseg.ingest.exports import read_exports
from uavseg.ingest.labels.class_table import read_class_table
from uavseg.ingest.manifest import build_manifest, content_digest
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import SourceFiles, without_archive_suffix
from uavseg.ingest.splits.history import SplitHistory, StoredSplit, sides_of
from uavseg.ingest.store import Store
from uavseg.ingest.validate import validate_and_store
from uavseg.storage.atomic import exclusive_lock, require_own_folder, require_utf8
from uavseg.storage.documents import NewerFormatError, json_digest
from uavseg.storage.mirror import local_path
from uavseg.storage.paths import is_s3_uri, storage_path

_SCRATCH = ".partial-ingest"


def ingest(
    source: str | Path, out: Path, settings: IngestSettings | None = None, *, pixel_store: Path | None = None
) -> Dataset:
    """Turn a folder, archive or s3:// URI into a dataset in `out`.

    Pixels go to `out/pixels`, or to `pixel_store`, which datasets can share and which is never pruned.
    """
    settings, out = settings or IngestSettings(), out.absolute()
    if not (out / _SCRATCH).is_dir():
        require_own_folder(out, Manifest.FILE)
    path = local_path(source).absolute()
    require_utf8(path)
    require_utf8(out)
    if not path.exists():
        raise UserError(f"{source} does not exist. Give a folder, a zip or tar, or an s3:// URI.")
    with _scratch_folder(out) as scratch:
        name = without_archive_suffix(path.resolve().name if path.name == ".." else path.name)
        if pixel_store:
            home = pixel_store.absolute()
            store = Store(home, home, f"journals/{json_digest(name)[:24]}")
        else:
            store = Store(out / OWN_STORE, scratch / OWN_STORE, "journal")
        origin = str(source if is_s3_uri(source) else path)
        histories = [history := SplitHistory(origin, out, settings)]
        earlier = _earlier_dataset(out)
        if _is_dataset(path):
            manifest = _copy_dataset(Dataset.open(path), store, settings)
        else:
            files = SourceFiles(path, scratch / "source")
            classes = earlier.manifest.classes if earlier else ()
            manifest = _build(files, name, origin, store, history, classes, settings)
        corrected = earlier if earlier and has_corrections(earlier.manifest) else None
        location = settings.corrections
        if location or corrected:
            exports_origin = str(storage_path(location or out))
            histories.append(SplitHistory(exports_origin, out, settings, "corrections"))
            unpacked = scratch / "source" / "corrections"
            exports = read_exports(location, manifest, store, unpacked, settings) if location else []
            manifest = join_corrections(manifest, exports, store, settings, histories[-1], corrected)
        manifest = manifest.model_copy(update={"pixel_store": str(home) if pixel_store else OWN_STORE})
        if earlier and _content(earlier.manifest) == _content(manifest):
            # Runs and pairings know the dataset by its digest, which 0.2.0 took without the resolutions.
            manifest = manifest.model_copy(update={"digest": earlier.manifest.digest})
        page = audit_page(manifest, store.path)
        store.commit(manifest.files)
        for each in histories:
            each.save()
        split = StoredSplit(source=origin, images=history.split.images | sides_of(manifest.images))
        manifest.write(
            out, {AUDIT_PAGE: page, split.FILE: split.model_dump_json(indent=1, exclude_none=True)}
        )
        store.prune(manifest.files.union(*(leased.files for leased in leased_manifests(out))))
    return Dataset(out, manifest)


@contextmanager
def _scratch_folder(out: Path) -> Iterator[Path]:
    """Yield a folder for unfinished work. An error removes it; Ctrl-C or a kill leaves it to resume from."""
    scratch = out / _SCRATCH
    made = [folder for folder in (out, *out.parents) if not folder.exists()]
    try:
        scratch.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write to {out}: {error.strerror}. Choose another folder.") from error
    refusal = f"Another ingest is writing to {out}. Wait for it, or give another --out."
    with exclusive_lock(scratch / "lock", refusal):
        shutil.rmtree(scratch / "source", ignore_errors=True)
        try:
            yield scratch
        except Exception:
            if not (out / Manifest.FILE).exists():
                shutil.rmtree(out / OWN_STORE, ignore_errors=True)
            shutil.rmtree(scratch, ignore_errors=True)
            for folder in made:
                if not any(folder.iterdir()):
                    folder.rmdir()
            raise
        shutil.rmtree(scratch)


def _earlier_dataset(out: Path) -> Dataset | None:
    try:
        return Dataset.open(out)
    except NewerFormatError:
        raise
    except UserError:  # There is no dataset yet, or a damaged one.
        return None


def _content(manifest: Manifest) -> str:
    return content_digest(manifest.classes, manifest.bands, manifest.samples)


def _build(
    source: SourceFiles,
    name: str,
    origin: str,
    store: Store,
    history: SplitHistory,
    earlier: Sequence[LabelClass],
    settings: IngestSettings,
) -> Manifest:
    table = read_class_table(local_path(settings.classes), settings.classes) if settings.classes else None
    format_name = formats.detect_format(source, settings, origin)
    _refuse_unused_settings(settings, format_name)
    listing = formats.read_listing(source, format_name, settings)
    table = table or listing.table()
    source.opened |= {file for file in source.paths if file.name == Path(settings.classes or "").name}
    listing.list_unread(source, format_name)
    checked = validate_and_store(listing, table, source, store, settings)
    name = format_name if format_name in formats.PUBLISHED else name
    return build_manifest(
        checked,
        listing,
        settings,
        store,
        history,
        earlier,
        name=name,
        source=origin,
        source_format=format_name,
    )


def _refuse_unused_settings(settings: IngestSettings, format_name: str) -> None:
    keys = ["masks", "label_field", "uncovered"]
    if not settings.corrections:  # Otherwise it may be meant for them.
        keys.append("empty_images")
    for key in keys:
        if getattr(settings, key) and key not in formats.FORMATS[format_name].settings:
            raise UserError(f"The setting {key} does not apply to the format {format_name}. Leave it out.")


def _is_dataset(folder: Path) -> bool:
    """Return whether the folder is already ingested. Other tools also write a dataset.json."""
    if not (folder / Manifest.FILE).is_file():
        return False
    with (folder / Manifest.FILE).open("rb") as file:
        return b'"format_version"' in file.read(64)


def _copy_dataset(dataset: Dataset, store: Store, settings: IngestSettings) -> Manifest:
    """Link or copy a dataset's pixel files into `store`, and return its manifest."""
    for_exports = (
        {*ReadSettings.model_fields, "corrections", "ignore", "empty_images"}
        if settings.corrections
        else set()
    )
    if changed := sorted(settings.model_dump(exclude_defaults=True).keys() - {"skip_bad"} - for_exports):
        raise UserError(
            f"{dataset.folder} is already ingested, so {', '.join(changed)} cannot apply. "
            "Leave that out, or ingest the original source."
        )
    store.take_over(dataset, dataset.manifest.files)
    return dataset.manifest
