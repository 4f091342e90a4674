"""Samples that use a part of an image. They share the image's pixel file, and ignore its other labels."""

import math
from collections.abc import Callable, Sequence
from functools import cache

import cv2
import numpy as np
import shapely

from uavseg.data.dataset import Part, Sample
from uavseg.data.pixels import outline_mask
from uavseg.imaging.types import Box
from uavseg.storage.documents import json_digest

ReadLabels = Callable[[Sample, Box], np.ndarray]
"""Gives the class indices in a box of a whole image."""


def repaired(shape: shapely.Geometry) -> shapely.Geometry:
    """Return a valid shape, without the lines and points that an intersection can leave."""
    if isinstance(shape, shapely.Polygon) and shape.is_valid:
        return shape
    return shapely.buffer(shapely.make_valid(shape, method="structure", keep_collapsed=False), 0)


def bounding_box(image: Sample, shape: shapely.Geometry, context: int = 0) -> Box:
    """Return the box of an image that holds a shape and `context` pixels around it."""
    left, top, right, bottom = shape.bounds
    left = max(0, math.floor(left) - context)
    top = max(0, math.floor(top) - context)
    right = min(image.width, math.ceil(right) + context)
    bottom = min(image.height, math.ceil(bottom) + context)
    return left, top, right - left, bottom - top


def without_context(sample: Sample) -> Sample:
    """Return a part cropped to its outline, and a whole image as it is."""
    if sample.part is None:
        return sample
    left, top, right, bottom = map(round, sample.shape.bounds)
    part = sample.part.model_copy(update={"left": left, "top": top})
    return sample.model_copy(update={"part": part, "width": right - left, "height": bottom - top})


def read_once(image: Sample, shapes: Sequence[shapely.Geometry], read: ReadLabels) -> ReadLabels:
    """Return a reader for the boxes of these shapes that decodes the image's labels once at most."""

    @cache
    def decode() -> tuple[Box, np.ndarray]:
        box = bounding_box(image, shapely.box(*shapely.total_bounds(shapes)), 1)
        return box, read(image, box)

    def read_within(_: Sample, box: Box) -> np.ndarray:
        (left, top, _width, _height), labels = decode()
        return labels[box[1] - top :, box[0] - left :][: box[3], : box[2]]

    return read_within


def count_classes(image: Sample, shape: shapely.Geometry, read: ReadLabels) -> np.ndarray:
    """Return each class's pixels within a shape of a whole image."""
    counts = np.zeros(len(image.class_pixels), np.int64)
    shape = repaired(shape & image.shape)
    if shape.area >= image.width * image.height:
        return counts + image.class_pixels
    if shape.is_empty:
        return counts
    box = bounding_box(image, shape)
    labels = read(image, box)
    inside = outline_mask(shape, box, labels.shape).view(np.uint8)
    # OpenCV is far quicker than NumPy, but its counts are floats, which are exact only up to 2**24.
    rows = max(1, 2**24 // labels.shape[1])
    for top in range(0, len(labels), rows):
        strip = np.s_[top : top + rows]
        found = cv2.calcHist([labels[strip]], [0], inside[strip], [len(counts)], [0, len(counts)])
        counts += found.ravel().astype(np.int64)
    return counts


def cut_part(image: Sample, shape: shapely.Geometry, read: ReadLabels, context: int | None = None) -> Sample:
    """Return the sample that uses a shape of a whole image. With `context`, it is cropped to that shape."""
    shape = repaired(shapely.intersection(repaired(shape), image.shape, grid_size=1))
    whole = image.model_copy(update={"blocks": (), "laid_at": None, "labelled": None})
    area = image.width * image.height
    if shape.area >= area:
        return whole
    left, top, width, height = (0, 0, image.width, image.height)
    if context is not None and shape.area:
        left, top, width, height = bounding_box(image, shape, context)
    outline = shape.normalize().wkt
    changes = {
        "image_digest": json_digest([image.image_digest, outline]),
        "width": width,
        "height": height,
        "class_pixels": tuple(count_classes(image, shape, read).tolist()),
        # What a part leaves out must not make its labels look sparse.
        "nodata_pixels": width * height - round(shape.area * (1 - image.nodata_pixels / area)),
        "part": Part(image=image.name, left=left, top=top, outline=outline),
    }
    return whole.model_copy(update=changes)
