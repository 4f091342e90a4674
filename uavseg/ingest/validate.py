"""Checks and stores every item of a listing, collecting all defects in one pass."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from uavseg.classes import IGNORE
from uavseg.errors import UserError, format_list
from uavseg.ingest.convert import Converter, ImageInfo, StoredSample
from uavseg.ingest.labels.class_table import ClassTable
from uavseg.ingest.labels.encoding import STRAY_SHARE, MaskHistogram
from uavseg.ingest.labels.label_map import LabelMap, list_values
from uavseg.ingest.labels.masks import MaskStats
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.listing import Item, Listing, MaskFile
from uavseg.ingest.workers import in_parallel

MOST_DEFECTS_SHOWN = 200


@dataclass(frozen=True)
class InspectedSample:
    item: Item
    look: ImageInfo
    label_size: tuple[int, int] | None


@dataclass(frozen=True)
class ValidatedSamples:
    legend: LabelMap
    white_level: int | None
    samples: list[tuple[Item, ImageInfo, StoredSample]]


def check_and_store(
    listing: Listing, table: ClassTable | None, converter: Converter, settings: IngestSettings
) -> ValidatedSamples:
    """Adds defects and notes to `listing`."""
    seen, census = _look_at_all(listing, converter)
    if not seen:
        raise refusal(listing, "No image has usable labels.")
    if isinstance(seen[0].item.labels, MaskFile):
        legend = LabelMap.for_masks(table, census, settings.ignore)
        _require_fit(legend, seen, converter)
        _require_two_classes(legend, census)
        if "threshold" in legend.readings.values():
            listing.notes.append("The masks are black and white: two classes, divided at the grey value 128.")
        if table is None:
            listing.notes.append("The classes are the values found in the masks. Name them with --classes.")
    elif table is None:
        raise refusal(listing, "The labels name no class.")
    elif all(getattr(entry.item.labels, "file", None) for entry in seen):
        legend = LabelMap.for_names(table, settings.ignore)
    else:
        legend = LabelMap.for_drawings(table, settings.ignore)
    white_level = _white_level(seen, settings, listing)
    turned = _turned_labels(seen, settings, listing)

    def convert(entry: InspectedSample) -> StoredSample:
        level = None if entry.look.brightest is None else white_level
        return converter.convert(entry.item, entry.look, legend, entry.item.name in turned, level)

    samples = []
    for entry, stored in zip(seen, in_parallel(convert, seen, "Storing"), strict=True):
        if isinstance(stored, UserError):
            listing.defect(entry.item.name, stored)
        else:
            samples.append((entry.item, entry.look, stored))
    if listing.defects and not (settings.skip_bad and samples):
        remedy = (
            "Correct them, or leave those samples out with --skip-bad." if samples else "No sample is left."
        )
        raise refusal(listing, remedy)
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
        legend, white_level, [sample for sample in samples if any(sample[2].class_pixels)]
    )


def refusal(listing: Listing, conclusion: str) -> UserError:
    reasons = list(dict.fromkeys(defect.reason for defect in listing.defects))
    lines = [f"The source has {len(reasons):,} defect{'s' * (len(reasons) > 1)}:"] if reasons else []
    lines += [f"  {reason}" for reason in reasons[:MOST_DEFECTS_SHOWN]]
    if len(reasons) > MOST_DEFECTS_SHOWN:
        lines.append(f"  and {len(reasons) - MOST_DEFECTS_SHOWN:,} more.")
    return UserError("\n".join([*lines, conclusion]))


def _look_at_all(listing: Listing, converter: Converter) -> tuple[list[InspectedSample], MaskHistogram]:
    def look_at(item: Item) -> tuple[ImageInfo, MaskStats | None]:
        look = converter.look(item)
        return look, converter.survey(item.labels, item.box) if isinstance(item.labels, MaskFile) else None

    seen, census = [], MaskHistogram()
    for item, result in zip(listing.items, in_parallel(look_at, listing.items, "Checking"), strict=True):
        if isinstance(result, UserError):
            listing.defect(item.name, result)
            continue
        look, survey = result
        if survey:
            census.add(survey)
        seen.append(
            InspectedSample(item, look, survey.size if survey else getattr(item.labels, "size", None))
        )
    return seen, census


def _require_fit(legend: LabelMap, seen: Sequence[InspectedSample], converter: Converter) -> None:
    """When most masks disagree with the table, the table is at fault, and skipping them is no remedy."""
    values: Counter[str] = Counter()
    misfits = []
    for entry in seen:
        assert isinstance(entry.item.labels, MaskFile)
        survey = converter.survey(entry.item.labels, entry.item.box)
        strays = legend.unexplained(survey)
        if strays.total() >= STRAY_SHARE * survey.size[0] * survey.size[1]:
            values.update(strays)
            misfits.append(entry.item.labels.name)
    if len(misfits) > len(seen) / 2:
        raise UserError(
            f"The classes of {legend.table.origin} do not fit the masks: {len(misfits):,} of {len(seen):,} "
            f"hold other values, among them {format_list(misfits, 2)}. "
            f"Those values are {list_values(values)}. "
            "Give --classes a CSV that lists them: `name`, and either `id` or `r,g,b`."
        )


def _require_two_classes(legend: LabelMap, census: MaskHistogram) -> None:
    """Masks of 0 and 255 under a table without the id 255 would train a model on the background alone."""
    values = census.counts(legend.readings).keys() & {*legend.table.ids, IGNORE}
    if values == {0, IGNORE} and all(lookup.get(IGNORE) == IGNORE for lookup in legend.by_key.values()):
        raise UserError(
            f"The masks hold only 0 and 255, and {legend.table.origin} has no class with the id 255, so that "
            "value would be ignored and one class left. Give its class the id 255."
        )


def _white_level(seen: Sequence[InspectedSample], settings: IngestSettings, listing: Listing) -> int | None:
    peaks = [entry.look.brightest for entry in seen if entry.look.brightest is not None]
    if not peaks:
        return settings.white_level
    # The top of the sensor's bits clips nothing, and stays the same as photos are added.
    level = settings.white_level or 2 ** max(8, max(peaks).bit_length()) - 1
    listing.notes.append(
        f"16-bit images are scaled so that {level} becomes 255; their brightest value is {max(peaks)}."
    )
    return level


def _turned_labels(seen: Sequence[InspectedSample], settings: IngestSettings, listing: Listing) -> set[str]:
    """The items whose labels fit an EXIF-rotated photo as stored, and not as shown."""
    rotated = [entry for entry in seen if entry.look.orientation != 1]
    if settings.labels_drawn_on != "auto":
        turned = rotated if settings.labels_drawn_on == "stored" else []
    else:
        telling = [
            entry for entry in rotated if entry.label_size and entry.look.size != entry.look.upright_size
        ]
        turned = [entry for entry in telling if entry.label_size == entry.look.size]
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
