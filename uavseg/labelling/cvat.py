"""Drafts in CVAT's "Segmentation mask 1.1" format."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count

from uavseg.classes import Colour, LabelClass, distinct_colour, nodata_id
from uavseg.errors import UserError
from uavseg.imaging.encode import palette
from uavseg.labelling.drafts import Draft, encode_rgb_png

NO_DATA_LABEL = "__ignore__"


def check_class_names(classes: Sequence[LabelClass]) -> None:
    """Refuse class names that CVAT's label map cannot hold."""
    for label in classes:
        if ":" in label.name or label.name.startswith("#"):
            raise UserError(
                f"CVAT's label map cannot hold the class '{label.name}'. Use `uavseg pack --format "
                "label-studio`, or train with a name that has no colon and no leading #."
            )


def distinct_labels(classes: Sequence[LabelClass]) -> list[LabelClass]:
    """Return the classes and then no-data, each in a colour of its own, as masks are read by colour."""
    labels: list[LabelClass] = []
    taken: set[Colour] = set()
    spare = (distinct_colour(index) for index in count())
    for label in (*classes, LabelClass(name=NO_DATA_LABEL, id=nodata_id(classes), colour=(224, 224, 192))):
        colour = label.colour
        while colour in taken:
            colour = next(spare)
        taken.add(colour)
        labels.append(label.model_copy(update={"colour": colour}))
    return labels


def cvat_files(drafts: Iterable[Draft], classes: Sequence[LabelClass]) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each file of the archive."""
    check_class_names(classes)
    labels, names, has_nodata = distinct_labels(classes), [], False
    for draft in drafts:
        yield f"JPEGImages/{draft.file_name}", draft.picture
        yield f"SegmentationClass/{draft.frame.name}.png", encode_rgb_png(palette(labels)[draft.ids])
        names.append(draft.frame.name)
        has_nodata |= labels[-1].id in draft.ids
    yield "ImageSets/Segmentation/default.txt", "".join(f"{name}\n" for name in names).encode()
    lines = [f"{c.name}:{','.join(map(str, c.colour))}::\n" for c in (labels if has_nodata else labels[:-1])]
    yield "labelmap.txt", "".join(["# label:color_rgb:parts:actions\n", *lines]).encode()
