"""CVAT's exports "CVAT for images 1.1" and "CVAT for video 1.1", with their images.

    annotations.xml  images/a.jpg             a project has images/<subset>/a.jpg
    annotations.xml  images/frame_000000.PNG  the frames of a video

Classes are the task's labels. Polygons, boxes, ellipses and masks are drawn, and a higher z-order lies on
top. The ground of a cuboid is ignored. A video's frames that no track is visible in are left out.
"""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise, product
from xml.etree.ElementTree import Element

from uavseg.classes import name_key
from uavseg.errors import UserError
from uavseg.ingest.formats.annotations import AnnotationCollector
from uavseg.ingest.labels import shapes
from uavseg.ingest.labels.class_rows import ClassRow, parse_colour
from uavseg.ingest.labels.types import Annotation, Shape, label_errors
from uavseg.ingest.listing import Format, Listing
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import RelPath, SourceFiles
from uavseg.ingest.source.names import split_named

_CLASS_TYPES = ("any", "rectangle", "box", "polygon", "ellipse", "mask")


def _files(source: SourceFiles) -> list[RelPath]:
    return [name for name in source.with_suffix(".xml") if b"<annotations>" in source.head(name)]


def _read(source: SourceFiles, settings: IngestSettings) -> Listing:
    collector = AnnotationCollector(source)
    rows: dict[str, ClassRow] = {}
    for file in _files(source):
        with label_errors(file):
            root = source.read_xml(file)
            for label in root.iterfind("meta//labels/label"):
                name = label.findtext("name", "")
                colour = label.findtext("color")
                if (label.findtext("type") or "any") in _CLASS_TYPES:
                    collector.class_lists.setdefault(file, set()).add(name_key(name))
                    rows.setdefault(
                        name_key(name), ClassRow(name, None, parse_colour(colour) if colour else None)
                    )
            video_frames = _video_frames(root)
        # A track gives only its frames' positions in the task, which do not tell the names of photos.
        if video_frames and root.find("meta//*[mode='annotation']") is not None:
            raise UserError(
                f"{file} holds tracks, and does not name their photos. Export it as 'CVAT for images 1.1'."
            )
        if video_frames and not any(collector.find_image(_reference(each), file) for each in video_frames):
            raise UserError(
                f"{file} holds tracks, and their frames, such as {video_frames[0].get('name')}.PNG, are "
                "missing. Export it as 'CVAT for images 1.1', with 'Save images' on."
            )
        for frame in [*root.iterfind("image"), *video_frames]:
            with collector.listing.collect_defects(file, frame.get("name")):
                _read_frame(collector, file, frame)
    return collector.finish(rows.values())


def _video_frames(root: Element) -> list[Element]:
    """Regroup the tracks' shapes by frame, as the export for images has them."""
    tasks = defaultdict(list)
    for track in root.iterfind("track"):
        tasks[track.get("task_id"), track.get("subset", "")].append(track)
    sizes = {
        (each.findtext("width"), each.findtext("height")) for each in root.iterfind("meta//original_size")
    }
    frames = []
    for (_, subset), tracks in tasks.items():
        for number, elements in sorted(_shapes_by_frame(tracks).items()):
            frame = Element("image", name=f"frame_{number:06}", subset=subset)
            if len(sizes) == 1:
                frame.attrib.update(zip(("width", "height"), map(str, *sizes), strict=True))
            frame.extend(elements)
            frames.append(frame)
    return frames


def _shapes_by_frame(tracks: list[Element]) -> dict[int, list[Element]]:
    def number(element: Element) -> int:
        return int(element.attrib["frame"])

    frames = defaultdict(list)
    for track in tracks:
        for element in filter(_is_visible, track):
            element.set("label", track.attrib["label"])
            frames[number(element)].append(element)
    # CVAT writes a track's shape in every frame. Other programs may write only its keyframes.
    numbers = sorted(frames)
    for track in tracks:
        for before, after in pairwise(sorted(track, key=number)):
            between = numbers[
                bisect_right(numbers, number(before)) : bisect_right(numbers, number(after) - 1)
            ]
            if between and _is_visible(before):
                raise UserError(
                    f"The track {track.get('id')} has no shape in frame {between[0]}, where its object would "
                    "be learnt as background. Import the file into CVAT, and export it from there."
                )
    return frames


def _is_visible(element: Element) -> bool:
    return element.get("outside") != "1"


def _reference(frame: Element) -> str:
    return f"{frame.get('subset', '')}/{frame.attrib['name']}"


def _read_frame(collector: AnnotationCollector, file: RelPath, frame: Element) -> None:
    found = collector.read_shapes(list(filter(_is_visible, frame)), _shape_in_z_order)
    split = split_named(frame.get("subset", ""))
    image = collector.require_image(_reference(frame), file, split)
    size = (int(frame.attrib["width"]), int(frame.attrib["height"])) if frame.get("width") else None
    collector.add(image, Annotation(file, found, size), split)


def _shape_in_z_order(element: Element) -> Shape:
    return replace(_shape(element), z_order=int(element.get("z_order", 0)))


def _points(element: Element) -> shapes.Points:
    return [[*map(float, point.split(","))] for point in element.attrib["points"].split(";")]


def _shape(element: Element) -> Shape:
    def numbers(*keys: str) -> list[float]:
        return [float(element.attrib[key]) for key in keys]

    label = element.attrib["label"]
    degrees = float(element.get("rotation", 0))
    match element.tag:
        case "polygon":
            return shapes.polygon(label, _points(element))
        case "box":
            left, top, right, bottom = numbers("xtl", "ytl", "xbr", "ybr")
            return shapes.polygon(label, shapes.rectangle_points(left, top, right, bottom, degrees))
        case "ellipse":
            x, y = numbers("cx", "cy")
            outline = shapes.ellipse_points(x, y, *numbers("rx", "ry"))
            return shapes.polygon(label, shapes.rotate_points(outline, degrees, (x, y)))
        case "mask":
            box = {key: int(float(element.attrib[key])) for key in ("left", "top", "width", "height")}
            return Shape(label, "cvat-mask", {**box, "rle": element.attrib["rle"]})
        case "cuboid":
            corners = map("".join, product("tb", "lr", "12"))
            return shapes.enclosure(label, [numbers(f"x{corner}", f"y{corner}") for corner in corners])
        case "points" | "skeleton":
            parts = filter(_is_visible, element.iter("points"))
            return shapes.point(label, [position for part in parts for position in _points(part)])
        case "polyline":
            return shapes.polyline(label, _points(element))
        case "tag":
            return shapes.tag()
    raise shapes.unknown_shape_error(element.tag)


FORMAT = Format(lambda source: bool(_files(source)), _read, settings=("uncovered", "empty_images"))
