"""What the readers of annotation tools' exports share."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from pydantic_core import from_json

from uavseg.classes import name_key
from uavseg.data.dataset import Split
from uavseg.errors import UserError, format_list
from uavseg.ingest.labels.class_rows import Row
from uavseg.ingest.labels.class_table import VOID_NAME, ClassTable, find_table
from uavseg.ingest.source.files import Name, SourceFiles, composed, read_document
from uavseg.ingest.source.listing import Drawing, Item, Listing
from uavseg.ingest.source.names import shared_depth, split_of


class AnnotationCollector:
    """Collects the drawings of an export, and finds the image that each refers to."""

    def __init__(self, tree: SourceFiles) -> None:
        self.tree, self.listing = tree, Listing()
        self.without_area: Counter[str] = Counter()
        self.class_lists: dict[Name, set[str]] = {}
        """The classes that each file declares, by `name_key`."""
        self._images = set(tree.images())
        self._by_stem = defaultdict(list)
        for image in tree.images():
            self._by_stem[image.stem.casefold()].append(image)
        self._depth = shared_depth(tree.files)
        self._items: dict[Name, Item] = {}
        self._contested: set[Name] = set()

    def json(self, file: Name) -> Any:
        content = read_document(self.tree.files[file], file)
        # Unlike the json module, this refuses endless nesting and text that cannot be written again.
        return from_json(content.decode(json.detect_encoding(content)))

    def find(self, reference: str, file: Name, split: Split | None = None) -> Name | None:
        """The image that `file` means. Tools write paths of another machine, so the longest ending wins."""
        wanted = Name(composed(reference).replace("\\", "/").casefold())

        def likeness(image: Name) -> tuple[int, int, bool, bool]:
            pairs = zip(reversed(image.parts[:-1]), reversed(wanted.parts[:-1]), strict=False)
            folders = [mine.casefold() == theirs for mine, theirs in pairs]
            return (
                len({*image.parents} & {*file.parents}),
                [*folders, False].index(False),
                bool(split) and split_of(image.parts[:-1]) == split,
                image.suffix.casefold() == wanted.suffix,
            )

        # Some tools leave the extension out, and Label Studio puts a random prefix on uploads.
        stems = wanted.stem, wanted.name, re.sub(r"^[0-9a-f]{8}(-|__)", "", wanted.stem)
        candidates = next((self._by_stem[stem] for stem in stems if self._by_stem.get(stem)), [])
        best = max(map(likeness, candidates), default=None)
        matches = [image for image in candidates if likeness(image) == best]
        if len(matches) > 1:
            raise UserError(
                f"{file} refers to '{reference}', which fits {format_list(matches)}. Keep one of them."
            )
        return matches[0] if matches else None

    def require(self, reference: str, file: Name, split: Split | None = None) -> Name:
        if (image := self.find(reference, file, split)) is None:
            raise UserError(
                f"{file} refers to the image '{reference}', which is missing. Add it to the source."
            )
        return image

    def leave_out(self, names: Iterable[Name]) -> None:
        """Pictures that are labels, and not photos."""
        for name in names:
            self._by_stem[name.stem.casefold()].remove(name)
            self._images.remove(name)

    def add(self, image: Name, drawing: Drawing, split: Split | None = None) -> None:
        if image in self._items:
            self._contested.add(image)
            raise UserError(
                f"{image} is labelled twice, in {self._items[image].labels.name} and {drawing.name}. "
                "Keep one of them."
            )
        self._items[image] = Item(image, drawing, split or split_of(image.parts[self._depth : -1]))

    def finish(self, declared: Iterable[Row] = ()) -> Listing:
        """`declared` are the export's own classes. Otherwise a class file or the shapes name them."""
        listing, rows = self.listing, tuple(declared)
        for name in self.tree.with_suffix(".json", ".xml"):
            if not self.tree.head(name).strip():
                listing.defect(name, f"{name} is empty. Export it again, or remove it.")
        listing.items = [item for image, item in self._items.items() if image not in self._contested]
        listing.table = lambda: self._table(rows)
        listing.note_files(
            "Images without annotations, which are left out", sorted(self._images - {*self._items})
        )
        if self.without_area:
            kinds = ", ".join(f"{count:,} {kind}" for kind, count in sorted(self.without_area.items()))
            listing.notes.append(f"Annotations that outline no area are left out: {kinds}.")
        return listing

    def _table(self, rows: tuple[Row, ...]) -> ClassTable | None:
        """Files for different splits are one export, though a tool may list only the classes in each."""
        first_in_split: dict[Split | None, Name] = {}
        for item in self.listing.items:
            if (file := item.labels.name) in self.class_lists:
                other = first_in_split.setdefault(item.split, file)
                if differing := sorted(self.class_lists[file] ^ self.class_lists[other]):
                    raise UserError(
                        f"{other} and {file} do not both list {format_list(differing)}, so where that is not "
                        "labelled it would be learnt as background. Ingest them apart and use `uavseg pair`, "
                        "or give --classes if every class is labelled wherever it occurs."
                    )
        if rows:
            return ClassTable(rows, "the export's class list")
        return find_table(self.tree) or names_on(self.listing.items)


def names_on(items: Iterable[Item]) -> ClassTable | None:
    """The classes that shapes name, in alphabetical order."""
    labels = {
        shape.label for item in items if isinstance(item.labels, Drawing) for shape in item.labels.shapes
    }
    names = {name_key(label): label for label in sorted(filter(None, labels), reverse=True)}
    rows = tuple(Row(names[key].strip("_ ")) for key in sorted(names) if key != VOID_NAME)
    rows = tuple(sorted(rows, key=lambda row: name_key(row.name) != "background"))
    return ClassTable(rows, "the names on the shapes") if rows else None
