"""A generated site, and flights of overlapping photos over it whose true places are known."""

from functools import cache

import cv2
import numpy as np
import shapely

from tests.ingest.fakes import save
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


def fly(source, folder, columns, rows, overlap, start=(110, 110), seed=0):
    """Write a flight that turns round after each strip, and return each photo's outline by its name."""
    outlines = {}
    for number, (row, column) in enumerate(np.ndindex(rows, columns)):
        along = columns - 1 - column if row % 2 else column
        x, y = start + (1 - overlap) * np.array([along * WIDTH, row * HEIGHT])
        name = f"{folder}/images/DJI_{number:04}.jpg"
        rgb, labels, outlines[name] = take_photo(x, y, 180 * row + number % 7, seed)
        save(source / name, cv2.convertScaleAbs(rgb, alpha=1 - start[0] % 5 / 20), quality=85)
        save(source / f"{folder}/masks/DJI_{number:04}.png", labels)
    return outlines


def true_share(outlines, splits, held_out, other="train"):
    """The share of a split's ground that the `other` split shows too, measured without uavseg."""
    held, trained = (
        shapely.union_all([outline for name, outline in outlines.items() if splits[name] == split])
        for split in (held_out, other)
    )
    return held.intersection(trained).area / held.area
