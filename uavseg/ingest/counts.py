"""Counts what became of a source's annotations.

Readers count every annotation when they meet it, before anything can go wrong with it or its image. Each
stored sample says how many pixels its shapes cover. What was met and is in no stored sample was skipped.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from uavseg.classes import IGNORE
from uavseg.data.dataset import AnnotationCounts
from uavseg.ingest.labels.label_map import LabelMap
from uavseg.ingest.labels.types import Shape
from uavseg.ingest.listing import Listing

_TOO_SMALL = "empty shape"


def count_annotations(
    listing: Listing, stored: Iterable[tuple[Sequence[Shape], Sequence[int]]], label_map: LabelMap
) -> AnnotationCounts:
    """Return the counts, given each sample's shapes and their pixels, and note what is not drawn."""
    outcomes = Counter(listing.unplaced)
    features: dict[tuple[int, int], str] = {}
    for shapes, areas in stored:
        for shape, pixels in zip(shapes, areas, strict=True):
            outcome = _outcome(shape, pixels, label_map)
            if shape.feature is None:
                outcomes[outcome] += 1
            elif pixels or shape.feature not in features:
                features[shape.feature] = outcome
    outcomes.update(features.values())
    skipped = listing.annotations_met - outcomes.total()
    drawn = outcomes.pop("drawn", 0)
    ignored = outcomes.pop("ignored", 0)
    outside = outcomes.pop("outside", 0)
    kinds = [f"{count:,} {kind}{'s' if count > 1 else ''}" for kind, count in sorted((+outcomes).items())]
    if kinds:
        listing.notes.append(f"Annotations that outline no area label no pixel: {', '.join(kinds)}.")
    return AnnotationCounts(
        drawn=drawn, ignored=ignored, without_area=outcomes.total(), outside=outside, skipped=skipped
    )


def _outcome(shape: Shape, pixels: int, label_map: LabelMap) -> str:
    if not shape.has_area:
        return shape.kind
    if not pixels:
        return _TOO_SMALL
    if shape.label is None or label_map.index_of_name(shape.label, "A shape") == IGNORE:
        return "ignored"
    return "drawn"
