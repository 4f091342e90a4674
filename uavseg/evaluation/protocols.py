"""Named scoring protocols. Scores are comparable only under the same one."""

from collections.abc import Collection, Sequence
from typing import Any, Self

import cv2
import numpy as np

from uavseg.classes import IGNORE, LabelClass, is_void_name, name_key
from uavseg.errors import UserError
from uavseg.storage.documents import Record


class Protocol(Record):
    """The rules for which pixels and classes count in a score."""

    name: str
    description: str
    needs: tuple[str, ...] = ()
    """The classes that a dataset must have for this protocol to apply."""
    class_count: int | None = None
    ignored: tuple[str, ...] = ()
    """Pixels of these classes are skipped."""
    unscored: tuple[str, ...] = ()
    """Pixels of these classes count, but the classes stay out of the means."""
    erosion: int = 0
    """Pixels this near to another class are skipped."""
    distorted_crops: int = 0
    """If above 0, this many distorted crops are scored in place of the whole images."""

    def check(self, classes: Sequence[LabelClass]) -> None:
        """Refuse a dataset whose classes are not those that the protocol was made for."""
        lacks_a_class = len(indices_of(self.needs, classes)) < len(self.needs)
        if lacks_a_class or self.class_count not in (None, len(classes)):
            raise UserError(
                f"The protocol '{self.name}' is for a dataset of {self.class_count or 'any number of'} "
                f"classes that include {', '.join(self.needs)}. This one has: "
                f"{', '.join(label.name for label in classes)}. Use the protocol 'standard'."
            )

    def skipping_void(self, *class_lists: Sequence[LabelClass]) -> Self:
        """Return the protocol that also skips a class such as `unlabeled` which only some of the lists have.

        Ingest leaves such classes out, but an older model or dataset may have kept one.
        """
        void = [{name_key(c.name) for c in classes if is_void_name(c.name)} for classes in class_lists]
        unshared = set.union(*void) - set.intersection(*void) - set(self.ignored)
        return self.model_copy(update={"ignored": (*self.ignored, *sorted(unshared))})

    def unscored_indices(self, classes: Sequence[LabelClass]) -> list[int]:
        """Return the indices of the classes that stay out of the means."""
        return indices_of(self.ignored + self.unscored, classes)


def indices_of(names: Collection[str], classes: Sequence[LabelClass]) -> list[int]:
    """Return the indices of the classes that have one of these names."""
    keys = set(map(name_key, names))
    return [index for index, label in enumerate(classes) if name_key(label.name) in keys]


def erode_borders(labels: np.ndarray, radius: int) -> np.ndarray:
    """Ignore pixels within `radius` of another class. Borders that are ignored already do not grow."""
    y, x = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    disc = (x * x + y * y <= radius * radius).astype(np.uint8)
    lowest, highest = cv2.erode(labels, disc), cv2.dilate(labels * (labels != IGNORE), disc)
    return np.where(lowest == highest, labels, np.uint8(IGNORE))


_AEROSCAPES: dict[str, Any] = {"needs": ("background", "drone", "obstacle"), "class_count": 12}
_POTSDAM: dict[str, Any] = {"needs": ("low vegetation", "car", "clutter"), "class_count": 6}
_ERODED = "pixels within 3 px of a border are skipped"

PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        Protocol(name="standard", description="every labelled pixel and every class"),
        Protocol(name="aeroscapes", description="12 classes, background among them", **_AEROSCAPES),
        Protocol(
            name="aeroscapes-no-background",
            description="means over 11 classes; background pixels still count against them",
            unscored=("background",),
            **_AEROSCAPES,
        ),
        Protocol(
            name="uavid",
            description="8 classes, clutter among them",
            needs=("clutter", "static car", "moving car"),
            class_count=8,
        ),
        Protocol(name="potsdam", description="6 classes, full borders", **_POTSDAM),
        Protocol(
            name="potsdam-no-clutter",
            description="means over 5 classes, full borders",
            unscored=("clutter",),
            **_POTSDAM,
        ),
        Protocol(name="potsdam-eroded", description=f"6 classes; {_ERODED}", erosion=3, **_POTSDAM),
        Protocol(
            name="potsdam-eroded-no-clutter",
            description=f"means over 5 classes; {_ERODED}",
            unscored=("clutter",),
            erosion=3,
            **_POTSDAM,
        ),
        Protocol(
            name="sdd",
            description="22 classes; unlabeled and conflicting pixels are skipped",
            needs=("paved-area", "ar-marker"),
            ignored=("unlabeled", "conflicting"),
        ),
        Protocol(
            name="csn-distorted",
            description="every class, on 500 rotated, enlarged and tilted crops, as in the CSN paper",
            distorted_crops=500,
        ),
    )
}
