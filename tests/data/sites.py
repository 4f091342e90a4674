"""A generated site, and flights of overlapping photos over it whose true places are known."""

from collections import defaultdict
from functools import cache

import cv2
import numpy as np
import shapely
from PIL import ExifTags, Image

from tests.ingest.fakes import save
from uavseg.classes import IGNORE
from uavseg.data.synthetic import draw_scene

WIDTH, HEIGHT = 176, 132


@cache
def site(seed=0, width=1300, height=800):
    """A picture with texture everywhere, and its class ids."""
    rgb, labels = draw_scene(seed, width, height)
    texture = cv2.GaussianBlur(np.random.default_rng(seed).normal(0, 130, labels.shape), (0, 0), 2.5)
    return (rgb + texture[..., None]).clip(0, 255).astype(np.uint8), labels


def take_photo(x, y, heading=0, seed=0):
    """The photo that is centred on x, y, its labels, and its outline on the site."""
    to_photo = cv2.getRotationMatrix2D((float(x), float(y)), heading, 1)
    to_photo[:, 2] += WIDTH / 2 - x, HEIGHT / 2 - y
    rgb, labels = (
        cv2.warpAffine(layer, to_photo, (WIDTH, HEIGHT), flags=flags)
        for layer, flags in zip(site(seed), (cv2.INTER_LINEAR, cv2.INTER_NEAREST), strict=True)
    )
    corners = np.array([[(0, 0), (WIDTH, 0), (WIDTH, HEIGHT), (0, HEIGHT)]], float)
    return rgb, labels, shapely.Polygon(cv2.transform(corners, cv2.invertAffineTransform(to_photo))[0])


def fly(source, folder, columns, rows, overlap, start=(110, 110), seed=0, gps=False):
    """Write a flight that turns round after each strip, and return each photo's outline by its name."""
    outlines = {}
    for number, (row, column) in enumerate(np.ndindex(rows, columns)):
        along = columns - 1 - column if row % 2 else column
        x, y = start + (1 - overlap) * np.array([along * WIDTH, row * HEIGHT])
        name = f"{folder}/images/DJI_{number:04}.jpg"
        rgb, labels, outlines[name] = take_photo(x, y, 180 * row + number % 7, seed)
        save(
            source / name,
            cv2.convertScaleAbs(rgb, alpha=1 - start[0] % 5 / 20),
            quality=85,
            **(gps_tags(x / 2, y / 2) if gps else {}),
        )
        save(source / f"{folder}/masks/DJI_{number:04}.png", labels)
    return outlines


def true_ground(dataset, outlines):
    """Count how often each split has labels for every pixel of the site, from where the images truly lie."""
    width, height = np.ceil(shapely.total_bounds(list(outlines.values()))[2:]).astype(int)
    counts = defaultdict(lambda: np.zeros((height, width), np.uint8))
    manifest = dataset.manifest
    for sample, image in zip(manifest.samples, manifest.images_of(manifest.samples), strict=True):
        corners = np.float32([(0, 0), (image.width, 0), (image.width, image.height)])
        if sample.part:
            corners -= np.float32([sample.part.left, sample.part.top])
        pose = cv2.getAffineTransform(corners, np.float32(outlines[image.name].exterior.coords[:3]))
        labelled = (dataset.read(sample)[1] != IGNORE).view(np.uint8)
        counts[sample.split] += cv2.warpAffine(labelled, pose, (width, height), flags=cv2.INTER_NEAREST)
    return counts


def box(left, top, width, height):
    """An upright outline, with its corners in the order of a photo's."""
    return shapely.Polygon(
        [(left, top), (left + width, top), (left + width, top + height), (left, top + height)]
    )


def gps_tags(east, south, heading=None):
    """What a drone writes into a photo, so many metres from 47 north, 8 east. A pixel is then 0.5 m."""
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: (46, 59, 60 - south / 30.887), 3: "E", 4: (8, 0, east / 21.065)}
    if heading is None:
        return {"exif": exif}
    exif[ExifTags.IFD.Exif] = {0xA002: WIDTH, 0xA003: HEIGHT, 0xA405: 24}
    xmp = f'<x d:RelativeAltitude="61" d:GimbalPitchDegree="-90" d:GimbalYawDegree="{heading}"/>'
    return {"exif": exif, "xmp": xmp.encode()}
