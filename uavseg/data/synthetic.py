"""Generated top-down scenes with exact labels, for trying the product without a dataset."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from uavseg.storage.atomic import atomic_folder

CLASS_COLOURS = {
    "grass": (110, 200, 90),
    "road": (128, 64, 128),
    "building": (220, 70, 50),
    "tree": (20, 100, 40),
    "water": (40, 110, 230),
}
GRASS, ROAD, BUILDING, TREE, WATER = range(len(CLASS_COLOURS))
_LOOKS = np.array([(112, 140, 78), (105, 104, 108), (168, 104, 84), (48, 84, 46), (58, 92, 128)])
_ROUGHNESS = np.array([9, 4, 6, 18, 2])


def draw_scene(seed: int, width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
    """Return an RGB image and its class ids."""
    rng = np.random.default_rng(seed)
    labels = np.full((height, width), GRASS, np.uint8)

    def spot() -> tuple[int, int]:
        return int(rng.integers(width)), int(rng.integers(height))

    def sizes(low: int, high: int) -> tuple[int, int]:
        return int(rng.integers(low, high)), int(rng.integers(low, high))

    cv2.ellipse(labels, spot(), sizes(25, 60), rng.uniform(0, 180), 0, 360, WATER, cv2.FILLED)
    cv2.line(labels, (0, spot()[1]), (width, spot()[1]), ROAD, 20)
    cv2.line(labels, (spot()[0], 0), (spot()[0], height), ROAD, 16)
    for _ in range(1 + width * height // 16_000):
        corners = cv2.boxPoints((spot(), sizes(26, 60), rng.uniform(0, 90)))
        cv2.fillConvexPoly(labels, corners.astype(np.int32), BUILDING)
        cv2.circle(labels, spot(), int(rng.integers(11, 24)), TREE, cv2.FILLED)

    looks = _LOOKS + rng.normal(0, 6, _LOOKS.shape)
    light = cv2.resize(rng.uniform(0.85, 1.15, (4, 4)), (width, height), interpolation=cv2.INTER_CUBIC)
    grain = rng.normal(size=labels.shape) * _ROUGHNESS[labels]
    rgb = cv2.GaussianBlur(looks[labels] * light[..., None] + grain[..., None], (3, 3), 0.6)
    return rgb.clip(0, 255).astype(np.uint8), labels


def write_scenes(folder: Path, count: int, size: tuple[int, int] = (384, 288), seed: int = 0) -> None:
    """Write `images/`, `masks/` and `classes.csv`, replacing `folder`."""
    with atomic_folder(folder) as scratch:
        (scratch / "images").mkdir()
        (scratch / "masks").mkdir()
        for index in range(count):
            rgb, labels = draw_scene(seed + index, *size)
            Image.fromarray(rgb).save(scratch / "images" / f"{index:03}.jpg", quality=92)
            Image.fromarray(labels).save(scratch / "masks" / f"{index:03}.png")
        rows = [f"{name},{i},{r},{g},{b}" for i, (name, (r, g, b)) in enumerate(CLASS_COLOURS.items())]
        (scratch / "classes.csv").write_text("\n".join(["name,id,r,g,b", *rows, ""]))
