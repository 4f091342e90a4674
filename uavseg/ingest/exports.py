"""Finds the corrected exports at a location, and reads each in the classes and bands of a dataset."""

from dataclasses import dataclass, replace
from pathlib import Path

from uavseg.data.dataset import Manifest
from uavseg.errors import UserError
from uavseg.imaging.bands import RGB
from uavseg.ingest import formats
from uavseg.ingest.labels.class_rows import ClassRow
from uavseg.ingest.labels.class_table import ClassTable, read_class_table
from uavseg.ingest.listing import Listing
from uavseg.ingest.settings import DRAFT_NOTICE, IngestSettings
from uavseg.ingest.source.archives import SUFFIX
from uavseg.ingest.source.files import SourceFiles, is_junk, without_archive_suffix
from uavseg.ingest.source.names import natural_order
from uavseg.ingest.store import Store
from uavseg.ingest.validate import ValidatedSamples, validate_and_store
from uavseg.storage.mirror import local_path
from uavseg.storage.paths import is_s3_uri, storage_path


@dataclass(frozen=True)
class Export:
    """A corrected export whose samples are stored."""

    name: str
    listing: Listing
    checked: ValidatedSamples


def read_exports(
    location: str, base: Manifest, store: Store, scratch: Path, settings: IngestSettings
) -> list[Export]:
    """Read the one export at `location`, or those in it in the order of their names."""
    remote = storage_path(location)
    # S3 has no empty folders, and a recurring run may be set up before the first export.
    if is_s3_uri(location) and not remote.info() and not remote.list_files():
        return []
    if not (path := local_path(location).resolve()).exists():
        raise UserError(f"corrections={location} does not exist. Give an export, or a folder of exports.")
    exports = []
    for number, each in enumerate(_find_exports(path, scratch)):
        try:
            listing, checked = _read(SourceFiles(each, scratch / str(number)), base, store, settings)
        except UserError as error:
            where = location if each == path else remote / each.name
            raise UserError(f"In the corrected export {where}: {error}") from error
        exports.append(Export(f"corrections/{without_archive_suffix(each.name)}", listing, checked))
    return exports


def _find_exports(path: Path, scratch: Path) -> list[Path]:
    """A folder is a folder of exports if anything in it is an export by itself."""
    if not path.is_dir():
        return [path]
    entries = sorted((e for e in path.iterdir() if not is_junk(e.name)), key=lambda e: natural_order(e.name))
    inner = [entry for entry in entries if entry.is_dir() or SUFFIX.search(entry.name)]
    if entries and not any(entry.is_file() or _is_export(SourceFiles(entry, scratch)) for entry in inner):
        return [path]
    if loose := [entry for entry in entries if entry.suffix.lower() in (".json", ".xml") and entry.is_file()]:
        raise UserError(
            f"{loose[0].name} lies between the corrected exports. Put it in a folder with its images."
        )
    return inner


def _is_export(source: SourceFiles) -> bool:
    return bool(source.images()) and any(each.detect(source) for each in formats.FORMATS.values())


def _read(
    source: SourceFiles, base: Manifest, store: Store, settings: IngestSettings
) -> tuple[Listing, ValidatedSamples]:
    # These describe the source alone. Packed pictures show RGB as the model took it, whatever the files were.
    own = {"format", "masks", *(("bands", "white_level") if base.bands == RGB else ())}
    settings = IngestSettings(**settings.model_dump(exclude=own))
    name = formats.detect_format(source, settings, "it")
    if name == "cvat-masks" and any(file.name == DRAFT_NOTICE for file in source.paths):
        raise UserError(
            "its masks are the model's own drafts. Give CVAT's export of them, or delete "
            f"{DRAFT_NOTICE} if you corrected the files themselves."
        )
    unused = {"label_field", "uncovered", "empty_images"} - set(formats.FORMATS[name].settings)
    settings = IngestSettings(**settings.model_dump(exclude=unused))
    listing = formats.read_listing(source, name, settings)
    table = replace(listing.table() or _source_table(base, settings), joins=base.classes)
    listing.list_unread(source, name)
    checked = validate_and_store(listing, table, source, store, settings)
    wanted = [f"{band.name} ({band.dtype})" for band in base.bands]
    for item, _, stored in checked.samples:
        if (found := [f"{band.name} ({band.dtype})" for band in stored.band_stats]) != wanted:
            raise UserError(
                f"{item.name} has the bands {', '.join(found)}, and the dataset has {', '.join(wanted)}. "
                "Put the original images in place of the export's."
            )
    return listing, checked


def _source_table(base: Manifest, settings: IngestSettings) -> ClassTable:
    """Masks that come without a class table hold the source's own ids or colours."""
    if settings.classes:
        return read_class_table(local_path(settings.classes), settings.classes)
    return ClassTable(tuple(ClassRow(c.name, c.id, c.colour) for c in base.classes), "the dataset's classes")
