"""Checks and stores every item of a listing, collecting all defects in one pass."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from uavseg.classes import IGNORE
from uavseg.errors import UserError, format_list
from uavseg.ingest.convert import Converter, ImageInfo, StoredSample
from uavseg.ingest.labels.class_table import ClassTable
from uavseg.ingest.labels.encoding import MAX_STRAY_SHARE, MaskHistogram
from uavseg.ingest.labels.label_map import LabelMap, format_pixel_counts
from uavseg.ingest.labels.masks import MaskStats
from uavseg.ingest.labels.types import MaskFile
from uavseg.ingest.listing import Item, Listing
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.workers import map_in_threads

MAX_DEFECTS_SHOWN = 200


@dataclass(frozen=True)
class InspectedSample:
    """An item whose image and labels could be opened."""

    item: Item
    info: ImageInfo
    label_size: tuple[int, int] | None


@dataclass(frozen=True)
class ValidatedSamples:
    """The items that were stored, and the classes that their labels refer to."""

    label_map: LabelMap
    white_level: int | None
    samples: list[tuple[Item, ImageInfo, StoredSample]]


def validate_and_store(
    listing: Listing, table: ClassTable | None, converter: Converter, settings: IngestSettings
) -> ValidatedSamples:
    """Check and store all items, adding defects and notes to `listing`."""
    inspected, histogram = _inspect_all(listing, converter)
    if not inspected:
        raise defects_error(listing, "No image has usable labels.")
    if isinstance(inspected[0].item.labels, MaskFile):
        label_map = LabelMap.for_masks(table, histogram, settings.ignore)
        _require_fit(label_map, inspected, converter)
        _require_two_classes(label_map, histogram)
        if "threshold" in label_map.encodings.values():
            listing.notes.append("The masks are black and white: two classes, divided at the grey value 128.")
        if table is None:
            listing.notes.append("The classes are the values found in the masks. Name them with --classes.")
    elif table is None:
        raise defects_error(listing, "The labels name no class.")
    elif all(getattr(entry.item.labels, "file", None) for entry in inspected):
        label_map = LabelMap.for_names(table, settings.ignore)
    else:
        label_map = LabelMap.for_annotations(table, settings.ignore)
    white_level = _white_level(inspected, settings, listing)
    turned = _labels_to_rotate(inspected, settings, listing)

    def convert(entry: InspectedSample) -> StoredSample:
        level = None if entry.info.brightest is None else white_level
        return converter.convert(entry.item, entry.info, label_map, entry.item.name in turned, level)

    samples = []
    for entry, stored in zip(inspected, map_in_threads(convert, inspected, "Storing"), strict=True):
        if isinstance(stored, UserError):
            listing.add_defect(entry.item.name, stored)
        else:
            samples.append((entry.item, entry.info, stored))
    if listing.defects and not (settings.skip_bad and samples):
        remedy = (
            "Correct them, or leave those samples out with --skip-bad." if samples else "No sample is left."
        )
        raise defects_error(listing, remedy)
    strays = [
        f"{item.labels.name} ({stored.stray_pixels:,} px)"
        for item, _, stored in samples
        if stored.stray_pixels
    ]
    listing.note_files("Masks with stray values under 0.1% of their pixels, which are ignored", strays)
    listing.note_files(
        "Left out for having no labelled pixel",
        [item.name for item, _, stored in samples if not any(stored.class_pixels)],
    )
    return ValidatedSamples(
        label_map, white_level, [sample for sample in samples if any(sample[2].class_pixels)]
    )


def defects_error(listing: Listing, conclusion: str) -> UserError:
    """Return the error that lists all defects, followed by `conclusion`."""
    reasons = list(dict.fromkeys(defect.reason for defect in listing.defects))
    lines = [f"The source has {len(reasons):,} defect{'s' * (len(reasons) > 1)}:"] if reasons else []
    lines += [f"  {reason}" for reason in reasons[:MAX_DEFECTS_SHOWN]]
    if len(reasons) > MAX_DEFECTS_SHOWN:
        lines.append(f"  and {len(reasons) - MAX_DEFECTS_SHOWN:,} more.")
    return UserError("\n".join([*lines, conclusion]))


def _inspect_all(listing: Listing, converter: Converter) -> tuple[list[InspectedSample], MaskHistogram]:
    def inspect(item: Item) -> tuple[ImageInfo, MaskStats | None]:
        info = converter.inspect_image(item)
        return info, converter.inspect_mask(item.labels, item.box) if isinstance(
            item.labels, MaskFile
        ) else None

    inspected, histogram = [], MaskHistogram()
    for item, result in zip(listing.items, map_in_threads(inspect, listing.items, "Checking"), strict=True):
        if isinstance(result, UserError):
            listing.add_defect(item.name, result)
            continue
        info, stats = result
        if stats:
            histogram.add(stats)
        inspected.append(
            InspectedSample(item, info, stats.size if stats else getattr(item.labels, "size", None))
        )
    return inspected, histogram


def _require_fit(label_map: LabelMap, inspected: Sequence[InspectedSample], converter: Converter) -> None:
    """When most masks disagree with the table, the table is at fault, and skipping them is no remedy."""
    values: Counter[str] = Counter()
    misfits = []
    for entry in inspected:
        assert isinstance(entry.item.labels, MaskFile)
        stats = converter.inspect_mask(entry.item.labels, entry.item.box)
        strays = label_map.count_strays(stats)
        if strays.total() >= MAX_STRAY_SHARE * stats.size[0] * stats.size[1]:
            values.update(strays)
            misfits.append(entry.item.labels.name)
    if len(misfits) > len(inspected) / 2:
        raise UserError(
            f"The classes of {label_map.table.origin} do not fit the masks: {len(misfits):,} of "
            f"{len(inspected):,} hold other values, among them {format_list(misfits, 2)}. "
            f"Those values are {format_pixel_counts(values)}. "
            "Give --classes a CSV that lists them: `name`, and either `id` or `r,g,b`."
        )


def _require_two_classes(label_map: LabelMap, histogram: MaskHistogram) -> None:
    """Masks of 0 and 255 under a table without the id 255 would train a model on the background alone."""
    values = histogram.counts(label_map.encodings).keys() & {*label_map.table.ids, IGNORE}
    if values == {0, IGNORE} and all(lookup.get(IGNORE) == IGNORE for lookup in label_map.by_key.values()):
        raise UserError(
            f"The masks hold only 0 and 255, and {label_map.table.origin} has no class with the id 255, "
            "so that value would be ignored and one class left. Give its class the id 255."
        )


def _white_level(
    inspected: Sequence[InspectedSample], settings: IngestSettings, listing: Listing
) -> int | None:
    peaks = [entry.info.brightest for entry in inspected if entry.info.brightest is not None]
    if not peaks:
        return settings.white_level
    # The top of the sensor's bits clips nothing, and stays the same as photos are added.
    level = settings.white_level or 2 ** max(8, max(peaks).bit_length()) - 1
    listing.notes.append(
        f"16-bit images are scaled so that {level} becomes 255; their brightest value is {max(peaks)}."
    )
    return level


def _labels_to_rotate(
    inspected: Sequence[InspectedSample], settings: IngestSettings, listing: Listing
) -> set[str]:
    """The items whose labels fit an EXIF-rotated photo as stored, and not as shown."""
    rotated = [entry for entry in inspected if entry.info.orientation != 1]
    if settings.labels_drawn_on != "auto":
        turned = rotated if settings.labels_drawn_on == "stored" else []
    else:
        telling = [
            entry for entry in rotated if entry.label_size and entry.info.size != entry.info.upright_size
        ]
        turned = [entry for entry in telling if entry.label_size == entry.info.size]
        # A half turn or a square photo has the same size either way, so it follows those that tell.
        if len(turned) > len(telling) / 2:
            told = {entry.item.name for entry in telling}
            turned += [entry for entry in rotated if entry.item.name not in told]
    names = {entry.item.name for entry in turned}
    listing.note_files("EXIF-rotated photos whose labels were turned upright with them", sorted(names))
    listing.note_files(
        "EXIF-rotated photos whose labels are taken as upright; if their overlays do not match, set "
        "labels_drawn_on=stored",
        [entry.item.name for entry in rotated if entry.item.name not in names],
    )
    return names
