"""From checked and stored items to the samples of a manifest: groups, duplicates and splits."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from uavseg.classes import IGNORE, LabelClass
from uavseg.data.dataset import Sample
from uavseg.errors import UserError, format_list
from uavseg.ingest.labels.label_map import BACKGROUND
from uavseg.ingest.labels.types import Annotation
from uavseg.ingest.listing import Item
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import RelPath
from uavseg.ingest.source.names import shared_depth
from uavseg.ingest.splits import leaks
from uavseg.ingest.splits.duplicates import clusters, find_duplicates
from uavseg.ingest.splits.groups import Group, find_groups, identity
from uavseg.ingest.splits.holdout import hold_out
from uavseg.ingest.validate import ValidatedSamples


def assemble_samples(
    checked: ValidatedSamples, settings: IngestSettings, notes: list[str]
) -> tuple[list[Sample], list[tuple[str, ...]]]:
    """The samples, and the sets of duplicates among them. Adds to `notes`."""
    items = [item for item, _, _ in checked.samples]
    groups = find_groups(items)
    samples = [
        Sample(
            name=item.name,
            file=stored.file,
            image_digest=stored.image_digest,
            width=info.upright_size[0],
            height=info.upright_size[1],
            split=item.split or "train",
            group=group.name,
            class_pixels=stored.class_pixels,
            metres_per_pixel=info.metres_per_pixel or settings.metres_per_pixel or item.metres_per_pixel,
            exif_rotated=info.orientation != 1,
        )
        for (item, info, stored), group in zip(checked.samples, groups, strict=True)
    ]
    if not samples or len(checked.label_map.classes) < 2:
        names = ", ".join(label.name for label in checked.label_map.classes) if samples else ""
        raise UserError(
            f"A model needs two classes, and the labels leave only: {names or 'none'}. "
            "Check the labels, the class table and `ignore`."
        )
    pairs = find_duplicates(
        [sample.image_digest for sample in samples], [stored.signature for _, _, stored in checked.samples]
    )
    samples = hold_out(samples, pairs, settings)
    if items[0].box and isinstance(items[0].labels, Annotation):
        notes += _background_note(samples, checked.label_map.by_name[BACKGROUND])
    notes += leaks.duplicate_leaks(samples, pairs)
    notes += _name_leaks(samples, items, groups)
    notes += _split_notes(samples, checked.label_map.classes, settings)

    sets = defaultdict(list)
    for sample, cluster in zip(samples, clusters(len(samples), pairs), strict=True):
        sets[cluster].append(sample.name)
    return samples, [tuple(names) for names in sets.values() if len(names) > 1]


def _background_note(samples: Sequence[Sample], background: int) -> list[str]:
    """Annotation tools define what no shape covers. A GIS does not."""
    pixels = sum(sample.class_pixels[background] for sample in samples) if background != IGNORE else 0
    note = (
        f"What no polygon covers is learnt as the class background: "
        f"{pixels / sum(sum(sample.class_pixels) for sample in samples):.1%} of the pixels. That is right if "
        "every object there is outlined. If the polygons are only examples, use --set ignore=background."
    )
    return [note] if pixels else []


def _name_leaks(samples: Sequence[Sample], items: Sequence[Item], groups: Sequence[Group]) -> list[str]:
    depth = shared_depth(item.image for item in items)
    scenes, loose, files, cut_sequence = [], [], Counter[str](), False
    for sample, item, group in zip(samples, items, groups, strict=True):
        if group.kind == "scene":
            scenes.append((group.name, sample))
        elif sample.split != (item.split or "train"):
            cut_sequence |= group.kind == "stretch"
        else:
            loose.append((identity(item, depth), sample))
            files[RelPath(item.name).name] += 1
    notes = leaks.group_leaks(scenes, "videos, scenes or sites")
    if max(files.values(), default=0) == 1:  # otherwise each split numbers its files afresh
        notes += leaks.group_leaks(loose, "photos' augmented copies") + leaks.neighbour_leaks(loose)
    if cut_sequence and any(item.box for item in items):
        notes.append(
            "Validation takes blocks of a raster that is also trained on, so scores hold for that site and "
            "are optimistic for others. A second raster avoids that."
        )
    elif cut_sequence:
        notes.append(
            "The names show no separate flights or scenes, so validation takes stretches of consecutive "
            "images. Where those adjoin training images, scores are optimistic. "
            "One folder per flight avoids that."
        )
    return notes


def _present(samples: Sequence[Sample]) -> set[int]:
    return {index for sample in samples for index, count in enumerate(sample.class_pixels) if count}


def _split_notes(
    samples: Sequence[Sample], classes: Sequence[LabelClass], settings: IngestSettings
) -> list[str]:
    notes = []
    sizes = Counter(sample.split for sample in samples)
    if not sizes["train"]:
        notes.append("The source has no train split, so the dataset serves for evaluation only.")
    elif not sizes["val"] and settings.val_fraction:
        notes.append(
            "There is no val split: the images are one scene, or copies of each other. Add images of "
            "another scene, or put some in a folder named val."
        )
    anywhere = _present(samples)
    if unused := [label.name for index, label in enumerate(classes) if index not in anywhere]:
        notes.append(f"Classes without any pixel: {format_list(unused, 10)}.")
    for split in ("train", "val"):
        missing = anywhere - _present([sample for sample in samples if sample.split == split])
        if missing and sizes[split]:
            notes.append(
                f"Classes missing from {split}: "
                f"{format_list([classes[at].name for at in sorted(missing)], 10)}."
            )
    return notes
