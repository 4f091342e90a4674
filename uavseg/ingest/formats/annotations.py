"""What the readers of annotation tools share: counting shapes, finding their image, and the class list."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from uavseg.classes import name_key
from uavseg.data.dataset import Split
from uavseg.errors import UserError, format_list
from uavseg.ingest.labels.class_rows import ClassRow
from uavseg.ingest.labels.class_table import LABELME_IGNORE, ClassTable, find_class_table
from uavseg.ingest.labels.label_map import BACKGROUND
from uavseg.ingest.labels.types import Annotation, Shape
from uavseg.ingest.listing import Item, Listing
from uavseg.ingest.source.files import RelPath, SourceFiles, normalize_unicode
from uavseg.ingest.source.names import shared_depth, split_of

T = TypeVar("T")


class AnnotationCollector:
    """Collects the annotations of a tool's export into a listing."""

    def __init__(self, source: SourceFiles) -> None:
        self.source, self.listing = source, Listing()
        self.class_lists: dict[RelPath, set[str]] = {}
        """The classes that each file declares, by `name_key`."""
        self._images = set(source.images())
        self._by_stem = defaultdict(list)
        for image in source.images():
            for stem in {name.stem.casefold() for name in (image, *source.scene_files(image).values())}:
                self._by_stem[stem].append(image)
        self._depth = shared_depth(source.paths)
        self._items: dict[RelPath, Item] = {}
        self._labelled_twice: set[RelPath] = set()

    def read_shapes(self, entries: Sequence[T], read: Callable[[T], Shape]) -> list[Shape]:
        """Count an image's annotations, and make one shape of each. Call it before the image is sought."""
        self.listing.annotations_met += len(entries)
        return [read(entry) for entry in entries]

    def find_image(self, reference: str, file: RelPath, split: Split | None = None) -> RelPath | None:
        """Find the image that `file` refers to. Paths are another machine's, so the longest ending wins."""
        wanted = RelPath(normalize_unicode(reference).replace("\\", "/").casefold())

        def likeness(image: RelPath) -> tuple[int, int, bool, bool]:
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

    def require_image(self, reference: str, file: RelPath, split: Split | None = None) -> RelPath:
        """Find an image as `find_image` does, and refuse a missing one."""
        if (image := self.find_image(reference, file, split)) is None:
            raise UserError(
                f"{file} refers to the image '{reference}', which is missing. Add it to the source."
            )
        return image

    def exclude(self, names: Iterable[RelPath]) -> None:
        """Take pictures that are labels out of the images."""
        for name in names:
            self._by_stem[name.stem.casefold()].remove(name)
            self._images.remove(name)

    def add(self, image: RelPath, annotation: Annotation, split: Split | None = None) -> None:
        """Record an image's annotation. An image with two is a defect."""
        if image in self._items:
            self._labelled_twice.add(image)
            first = self._items[image].labels.name
            if first == annotation.name:
                raise UserError(f"{image} is labelled twice in {first}. Keep one of its entries there.")
            raise UserError(f"{image} is labelled twice, in {first} and {annotation.name}. Keep one of them.")
        self._items[image] = Item(image, annotation, split or split_of(image.parts[self._depth : -1]))

    def finish(self, declared: Iterable[ClassRow] = (), numbers_are_ids: bool = False) -> Listing:
        """Return the listing. Its classes are `declared`, or else a class file's or the shapes' names."""
        listing, rows = self.listing, tuple(declared)
        with listing.collect_defects("the labels"):
            self.source.refuse_utf16()
        for name in self.source.with_suffix(".json", ".xml", ".yaml"):
            if not self.source.head(name).strip():
                listing.add_defect(name, f"{name} is empty. Export it again, or remove it.")
        listing.items = [item for image, item in self._items.items() if image not in self._labelled_twice]
        listing.table = lambda: self._table(rows, numbers_are_ids)
        listing.leave_out(
            "Images without usable annotations, which are left out", sorted(self._images - {*self._items})
        )
        return listing

    def _table(self, rows: tuple[ClassRow, ...], numbers_are_ids: bool) -> ClassTable | None:
        """Files for different splits are one export, though a tool may list only the classes in each."""
        first_in_split: dict[Split | None, RelPath] = {}
        for item in self.listing.items:
            if (file := item.labels.name) in self.class_lists:
                other = first_in_split.setdefault(item.split, file)
                if differing := sorted(self.class_lists[file] ^ self.class_lists[other]):
                    raise UserError(
                        f"{other} and {file} do not both list {format_list(differing)}, so where that is not "
                        "labelled it would be learnt as background. Ingest them separately and use "
                        "`uavseg pair`, or give --classes if every class is labelled wherever it occurs."
                    )
        if rows:
            return ClassTable(rows, "the export's class list")
        return find_class_table(self.source) or table_from_shapes(self.listing.items, numbers_are_ids)


def settle_empty_images(listing: Listing, choice: str | None, may_be_unfinished: bool) -> None:
    """Keep or leave out the images without annotations. Some tools export those that nobody has opened."""
    bare = [item for item in listing.items if _is_empty(item)]
    empty = [item.image for item in bare]
    if may_be_unfinished and not choice and len(empty) > len(listing.items) / 2:
        raise UserError(
            f"{len(empty):,} of {len(listing.items):,} images have no annotation: {format_list(empty)}. If "
            "they are not labelled yet, give --set empty_images=skip. If they show none of the classes, give "
            "--set empty_images=background."
        )
    if choice == "skip":
        listing.items = [item for item in listing.items if not _is_empty(item)]
        listing.unplaced["tag"] += sum(len(item.shapes) for item in bare)
        listing.leave_out("Images without any annotation, which are left out", empty)
    else:
        listing.note_files("Images whose annotation has no shape, so that nothing covers them", empty)


def _is_empty(item: Item) -> bool:
    """A tag does not show that anybody has outlined the image's objects."""
    return isinstance(item.labels, Annotation) and all(shape.kind == "tag" for shape in item.shapes)


def table_from_shapes(items: Iterable[Item], numbers_are_ids: bool = False) -> ClassTable | None:
    """Make a table of the classes that the shapes name, in alphabetical order."""
    labels = {shape.label for item in items for shape in item.shapes if shape.has_area and shape.label}
    labels.discard(LABELME_IGNORE)
    if numbers_are_ids and all(label.isdecimal() for label in labels):
        rows = [ClassRow(f"class {number}", number) for number in sorted({*map(int, labels)})]
    else:
        names = {name_key(label): label.strip("_ ") for label in sorted(labels, reverse=True)}
        # A row's number is its class's id, which background keeps at 0 and `ignore` must not shift.
        order = sorted(names, key=lambda key: (key != BACKGROUND, key == "ignore", key))
        rows = [ClassRow(names[key]) for key in order]
    return ClassTable(tuple(rows), "the names on the shapes") if rows else None
