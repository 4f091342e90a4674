"""Tiny sources for the ingest tests."""

import json
import resource
import zlib
from contextlib import contextmanager

import cv2
import numpy as np
import rasterio
from PIL import Image

HEIGHT, WIDTH = 40, 60
LABELS = np.zeros((HEIGHT, WIDTH), np.uint8)
LABELS[5:20, 10:30] = 1
LABELS[25:35, 35:55] = 2
CRS, TO_MAP = "EPSG:32633", rasterio.Affine(0.1, 0, 500_000, 0, -0.1, 5_000_000)
NAMES = ["soil", "crop", "weed"]
COLOURS = np.array([(120, 70, 20), (0, 200, 0), (250, 0, 90)], np.uint8)


def photo(seed, height=HEIGHT, width=WIDTH):
    """Smooth, and unlike the photo of any other seed."""
    coarse = np.random.default_rng(zlib.crc32(str(seed).encode())).integers(0, 256, (8, 8, 3), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def save(path, content, palette=None, **options):
    """Write an array as an image, a dict or list as JSON, or text."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        image = Image.fromarray(content)
        if palette is not None:
            image.putpalette(np.asarray(palette, np.uint8).tobytes())
        image.save(path, **options)
    else:
        path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return path


def pair(root, image, mask, labels=LABELS, **options):
    save(root / image, photo(image, *labels.shape[:2]))
    save(root / mask, labels, **options)


def save_raster(path, bands, driver="GTiff", **profile):
    path.parent.mkdir(parents=True, exist_ok=True)
    count, height, width = bands.shape
    with rasterio.open(path, "w", driver, width, height, count, dtype=bands.dtype, **profile) as raster:
        raster.write(bands)
    return path


@contextmanager
def files_limited_to(size):
    """Writing past `size` fails as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def counts(names, *labels):
    """Pixels by class name, counted without uavseg; classes without any are left out."""
    totals = {name: sum(int((mask == index).sum()) for mask in labels) for index, name in enumerate(names)}
    return {name: total for name, total in totals.items() if total}


def pixels_of(result):
    return {entry["name"]: entry["pixels"] for entry in result["classes"] if entry["pixels"]}
