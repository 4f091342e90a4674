"""Checks and stores every item of a listing, collecting all defects in one pass."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from uavseg.classes import IGNORE
from uavseg.data.dataset import AnnotationCounts
from uavseg.errors import UserError, format_list, without_repeated_advice
from uavseg.imaging.bands import HEIGHT, common_bands
from uavseg.imaging.layers.naming import standard_order
from uavseg.imaging.reader import IMAGE
from uavseg.imaging.scenes import HEIGHT_ROLES, UNREAD_SUFFIXES
from uavseg.imaging.settings import ReadSettings
from uavseg.ingest.convert import Converter, ImageInfo, InspectedSample, StoredSample
from uavseg.ingest.counts import count_annotations
from uavseg.ingest.labels.class_table import ClassTable
from uavseg.ingest.labels.encoding import MAX_STRAY_SHARE, MaskHistogram
from uavseg.ingest.labels.label_map import LabelMap, format_pixel_counts, uncovered_error
from uavseg.ingest.labels.masks import MaskStats
from uavseg.ingest.labels.types import Annotation, MaskFile
from uavseg.ingest.listing import Item, Listing
from uavseg.ingest.orientation import find_labels_to_rotate
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import SourceFiles
from uavseg.ingest.store import Store
from uavseg.ingest.workers import map_in_threads

MAX_DEFECTS_SHOWN = 200

_FEW_CHIPS = 4
_KEPT_MASK_BYTES = 200_000_000


@dataclass(frozen=True)
class ValidatedSamples:
    """The items that were stored, and the classes that their labels refer to."""

    label_map: LabelMap
    samples: list[tuple[Item, ImageInfo, StoredSample]]
    annotations: AnnotationCounts | None
    """None if the labels are masks."""


def validate_and_store(
    listing: Listing, table: ClassTable | None, source: SourceFiles, store: Store, settings: IngestSettings
) -> ValidatedSamples:
    """Check and store all items, adding defects and notes to `listing`."""
    _require_outlines(listing)
    reading = ReadSettings(**{key: getattr(settings, key) for key in ReadSettings.model_fields})
    converter = Converter(source, store, reading)
    if listing.file_bands:
        reading = reading.model_copy(update={"bands": listing.file_bands})
        converter = Converter(source, store, reading, standard_order(settings.bands) or None)
    converter = replace(converter, mask_allowance=_KEPT_MASK_BYTES // max(1, len(listing.items)))
    inspected, histogram = _inspect_all(listing, converter)
    if not inspected:
        raise _defects_error(listing, "No image can be read with its labels.")
    bands = common_bands({str(sample.item.image): sample.info.band_names for sample in inspected})
    converter = replace(converter, band_names=bands)
    _list_unused_bands(listing, source, bands)
    label_map = _map_labels(listing, table, inspected, histogram, converter, settings)
    rotated = find_labels_to_rotate(inspected, converter, label_map, settings.labels_drawn_on)
    listing.note_files("EXIF-rotated photos whose labels were turned upright with them", sorted(rotated))

    samples, results = [], _store_all(inspected, converter, label_map, rotated)
    for (item, info, _), stored in zip(inspected, results, strict=True):
        if isinstance(stored, UserError):
            listing.add_defect(item.name, stored)
        else:
            samples.append((item, info, stored))
    if listing.defects and not (settings.skip_bad and samples):
        remedy = "Correct them, or leave those samples out with --skip-bad."
        raise _defects_error(listing, remedy if samples else "No sample is left.")
    if listing.uncovered_is_ambiguous and label_map.uncovered_index != IGNORE:
        _check_uncovered(listing, [stored for *_, stored in samples], label_map, settings)
    strays = [f"{item.labels.name} ({s.stray_pixels:,} px)" for item, _, s in samples if s.stray_pixels]
    listing.note_files("Masks with stray values under 0.1% of their pixels, which are ignored", strays)
    listing.note_files(
        "Images with a black or white border, whose labels are ignored without --set keep_borders=true",
        [f"{item.name} ({s.border_pixels:,} px)" for item, _, s in samples if s.border_pixels],
    )
    listing.note_files(
        "Masks that lack an object which has a bounding box, whose ground is ignored",
        [
            item.labels.name
            for item, _, s in samples
            if isinstance(item.labels, MaskFile) and any(s.shape_pixels)
        ],
    )
    empty = [item.name for item, _, stored in samples if not any(stored.class_pixels)]
    listing.leave_out("Left out for having no labelled pixel", empty)
    drawings = [
        (item.labels.shapes, stored.shape_pixels)
        for item, _, stored in samples
        if isinstance(item.labels, Annotation)
    ]
    counts = count_annotations(listing, drawings, label_map) if drawings else None
    return ValidatedSamples(label_map, [sample for sample in samples if any(sample[2].class_pixels)], counts)


def _defects_error(listing: Listing, conclusion: str) -> UserError:
    """Return the error that lists all defects, followed by `conclusion`."""
    reasons = list(dict.fromkeys(defect.reason for defect in listing.defects))
    lines = [f"The source has {len(reasons):,} defect{'s' * (len(reasons) > 1)}:"] if reasons else []
    lines += [f"  {reason}" for reason in without_repeated_advice(reasons[:MAX_DEFECTS_SHOWN])]
    if len(reasons) > MAX_DEFECTS_SHOWN:
        lines.append(f"  and {len(reasons) - MAX_DEFECTS_SHOWN:,} more.")
    # A missing image may be there in a format that is not read.
    unread = [entry.file for entry in listing.unread if Path(entry.file).suffix.lower() in UNREAD_SUFFIXES]
    if unread:
        lines.append(f"These images cannot be read: {format_list(unread)}. Save them as TIFF.")
    return UserError("\n".join([*lines, conclusion]))


def _require_outlines(listing: Listing) -> None:
    """Refuse labels of which none gives a class to an area."""
    shapes = [shape for item in listing.items for shape in item.shapes if shape.kind != "tag"]
    if not shapes or any(shape.has_area and shape.label is not None for shape in shapes):
        return
    kinds = sorted({"bounding boxes" if shape.has_area else f"{shape.kind}s" for shape in shapes})
    raise _defects_error(
        listing,
        f"{listing.items[0].labels.name} and the other labels that can be read hold only "
        f"{' and '.join(kinds)}. Export polygons or masks.",
    )


def _inspect_all(listing: Listing, converter: Converter) -> tuple[list[InspectedSample], MaskHistogram]:
    def inspect(item: Item) -> tuple[InspectedSample, MaskStats | None]:
        info = converter.inspect_image(item)
        if isinstance(item.labels, Annotation):
            return InspectedSample(item, info, item.labels.size), None
        stats = converter.inspect_mask(item, item.labels, info)
        return InspectedSample(item, info, stats.size), stats

    inspected, histogram = [], MaskHistogram()
    for item, result in zip(listing.items, map_in_threads(inspect, listing.items, "Checking"), strict=True):
        if isinstance(result, UserError):
            listing.add_defect(item.name, result)
            continue
        inspected.append(result[0])
        if result[1]:
            histogram.add(result[1])
    return inspected, histogram


def _store_all(
    samples: Sequence[InspectedSample], converter: Converter, label_map: LabelMap, rotated: set[str]
) -> Iterator[StoredSample | UserError]:
    def convert(sample: InspectedSample) -> StoredSample:
        return converter.convert(sample, label_map, sample.item.name in rotated)

    chips = Counter(sample.item.image for sample in samples)
    batches = groupby(samples, lambda s: s.item.image if chips[s.item.image] > _FEW_CHIPS else None)
    for raster, batch in batches:
        with converter.keeping_open(raster) if raster else nullcontext():
            results = list(map_in_threads(convert, list(batch), f"Storing {raster or 'images'}"))
        yield from results


def _list_unused_bands(listing: Listing, source: SourceFiles, bands: Sequence[str]) -> None:
    files = {pair for item in listing.items for pair in source.scene_files(item.image).items()}
    heights = sorted(file for role, file in files if role in HEIGHT_ROLES and HEIGHT not in bands)
    others = sorted(file for role, file in files if role not in (IMAGE, *HEIGHT_ROLES, *bands))
    listing.leave_out(
        f"Heights, which are learnt from only with --set bands={','.join([*bands, HEIGHT])}", heights
    )
    listing.leave_out("Files of the bands that the setting `bands` leaves out", others)


def _map_labels(
    listing: Listing,
    table: ClassTable | None,
    inspected: Sequence[InspectedSample],
    histogram: MaskHistogram,
    converter: Converter,
    settings: IngestSettings,
) -> LabelMap:
    if isinstance(inspected[0].item.labels, MaskFile):
        label_map = LabelMap.for_masks(table, histogram, settings)
        _require_fit(label_map, inspected, converter)
        _require_two_classes(label_map, histogram)
        listing.notes += _mask_notes(label_map, histogram)
        if table is None:
            listing.notes.append("The classes are the values found in the masks. Name them with --classes.")
    elif table is None:
        raise _defects_error(listing, "The labels name no class.")
    elif all(getattr(sample.item.labels, "panoptic_png", None) for sample in inspected):
        label_map = LabelMap.for_names(table, settings)
    else:
        label_map = LabelMap.for_annotations(table, settings)
    if void := ",".join(label_map.void_classes):
        note = f"Pixels labelled {void} are ignored. If that is a class, give --set keep={shlex.quote(void)}."
        if len(label_map.classes) < 2:
            raise UserError(f"A model needs two classes. {note}")
        listing.notes.append(note)
    if max(label_map.table.ids) > 255:
        listing.notes.append("An id is above 255, so predicted masks carry the classes' row numbers instead.")
    return label_map


def _mask_notes(label_map: LabelMap, histogram: MaskHistogram) -> Iterator[str]:
    if "threshold" in label_map.encodings.values():
        yield "The masks are black and white: two classes, divided at the grey value 128."
    ignored = histogram.nodata_pixels
    if label_map.nodata_zero_index != IGNORE:
        name, ignored = label_map.classes[label_map.nodata_zero_index].name, ignored - histogram.nodata_zeros
        yield f"The masks mark 0 as no-data, as GIS and paint programs often do. It is read as '{name}'."
    if ignored:
        yield f"The masks have no data for {ignored / histogram.pixels:.1%} of the pixels, which are ignored."


def _check_uncovered(
    listing: Listing, samples: Sequence[StoredSample], label_map: LabelMap, settings: IngestSettings
) -> None:
    """Refuse to learn most of the ground as background if polygons of several classes may be only samples."""
    share = sum(s.uncovered_pixels for s in samples) / max(1, sum(s.valid_pixels for s in samples))
    names = {shape.label for item in listing.items for shape in item.shapes}
    drawn = {label_map.find_index(name) for name in names} - {IGNORE}
    if share > 0.5 and len(drawn) > 1 and not settings.uncovered:
        raise uncovered_error(f"The polygons leave {share:.1%} of the ground around them uncovered")
    if share:
        listing.notes.append(f"What no polygon covers is the class background: {share:.1%} of the pixels.")


def _require_fit(label_map: LabelMap, inspected: Sequence[InspectedSample], converter: Converter) -> None:
    """When most masks disagree with the table, the table is at fault, and skipping them is no remedy."""
    values: Counter[str] = Counter()
    misfits = []
    for entry in inspected:
        assert isinstance(entry.item.labels, MaskFile)
        stats = converter.inspect_mask(entry.item, entry.item.labels, entry.info)
        strays = label_map.count_strays(stats)
        if strays.total() >= MAX_STRAY_SHARE * stats.size[0] * stats.size[1]:
            values.update(strays)
            misfits.append(entry.item.labels.name)
    if len(misfits) > len(inspected) / 2:
        raise UserError(
            f"The classes of {label_map.table.origin} do not fit the masks: {len(misfits):,} of "
            f"{len(inspected):,} hold other values, among them {format_list(misfits, 2)}. "
            f"Those values are {format_pixel_counts(values)}. "
            "List them in a CSV of `name` and either `id` or `r,g,b`, and give it as --classes."
        )


def _require_two_classes(label_map: LabelMap, histogram: MaskHistogram) -> None:
    """Masks of 0 and 255 under a table without the id 255 would train a model on the background alone."""
    values = histogram.counts(label_map.encodings).keys() & {*label_map.table.ids, IGNORE}
    if values == {0, IGNORE} and all(lookup.get(IGNORE) == IGNORE for lookup in label_map.by_key.values()):
        raise UserError(
            f"The masks hold only 0 and 255, and {label_map.table.origin} has no class with the id 255, "
            "so that value would be ignored and one class left. Give its class the id 255."
        )
