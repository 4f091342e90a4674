"""Finished pieces of a long job, kept so that it can go on after a kill."""

from pathlib import Path

import cv2
import numpy as np

from uavseg.errors import UserError
from uavseg.storage.atomic import atomic_write


def write_part(part: Path, pixels: np.ndarray) -> None:
    with atomic_write(part) as scratch:
        scratch.write_bytes(cv2.imencode(".png", pixels)[1].tobytes())


def read_part(part: Path) -> np.ndarray:
    content = np.fromfile(part, np.uint8)
    pixels = cv2.imdecode(content, cv2.IMREAD_UNCHANGED) if content.size else None
    if pixels is None:
        part.unlink()
        raise UserError(f"{part} was damaged, as by a power cut, and is now removed. Run the command again.")
    return pixels
