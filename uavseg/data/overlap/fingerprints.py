"""Fingerprints, by which an image is recognised in a copy, a crop, or another photo of its ground.

A fingerprint holds a thumbnail and ORB keypoints of the whole image, reduced to a fixed size. A small crop
shows in neither, so it also holds landmarks: bright spots at half of the image's own resolution, each with
a BRIEF descriptor. A crop has the same ones as the image from which it was cut.
"""

import base64
import math
from collections.abc import Iterable

import cv2
import numpy as np

VERSION = 2
THUMBNAIL_SIDE = 16
KEYPOINTS = 224
DESCRIPTOR_BYTES = 12
"""ORB orders its bits by how much they tell, and those past the first 96 add little."""
MOST_LANDMARKS = 2048

OVERVIEW = np.dtype(
    [
        ("aspect", "<f4"),  # width / height
        ("thumbnail", "u1", (THUMBNAIL_SIDE, THUMBNAIL_SIDE)),
        ("count", "<u2"),  # of the keypoints in use
        ("points", "u1", (KEYPOINTS, 2)),  # x and y, in 256ths of the width and height
        ("descriptors", "u1", (KEYPOINTS, DESCRIPTOR_BYTES)),
    ]
)
LANDMARK = np.dtype([("point", "<u2", 2), ("descriptor", "<u8")])  # x and y are in units of two pixels
FINGERPRINT = np.dtype([("overview", OVERVIEW), ("landmarks", object)])

_WORKING_PIXELS = 288**2
_MARGIN = 16
# NumPy promises that this generator never changes, and stored descriptors depend on it.
_BRIEF_OFFSETS = np.random.RandomState(0).randint(-10, 11, (2, 2, 64))


def encode_fingerprint(rgb: np.ndarray, valid: np.ndarray | None = None, version: int = VERSION) -> str:
    """Return an image's fingerprint as text. `valid` is False where the image holds no data.

    Keypoints match well only within a `version`.
    """
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    record = np.zeros((), OVERVIEW)
    record["aspect"] = grey.shape[1] / grey.shape[0]
    scale = min(1, math.sqrt(_WORKING_PIXELS / grey.size))
    size = [math.ceil(side * scale) for side in grey.shape[::-1]]
    # OpenCV shrinks far quicker by halves, so those do most of the way.
    halves = [grey]
    while len(halves) < 2 or halves[-1].shape[1] >= 2 * size[0]:
        if min(halves[-1].shape) < 2:
            break
        halves.append(cv2.resize(halves[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    grey = cv2.resize(halves[-1] if scale <= 0.5 else grey, size, interpolation=cv2.INTER_AREA)
    record["thumbnail"] = cv2.resize(grey, (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)
    landmarks = b""
    if min(size) > 4 * _MARGIN:
        # No keypoint lies in the margin, which would take much of a small image.
        zoom = min(2, math.sqrt(_WORKING_PIXELS / grey.size))
        grey = cv2.resize(grey, None, fx=zoom, fy=zoom) if zoom > 1 else grey
        points, descriptors = _detect_keypoints(grey, valid, version)
        record["count"] = len(points)
        record["points"][: len(points)] = points * 256 / grey.shape[::-1]
        record["descriptors"][: len(points)] = descriptors
        landmarks = _detect_landmarks(halves[1]).tobytes()
    return base64.b64encode(record.tobytes() + landmarks).decode()


def decode_fingerprints(texts: Iterable[str]) -> np.ndarray:
    """Return an array with one FINGERPRINT for each text."""
    records = [
        (np.frombuffer(data, OVERVIEW, 1)[0], np.frombuffer(data, LANDMARK, offset=OVERVIEW.itemsize))
        for data in map(base64.b64decode, texts)
    ]
    return np.array(records, FINGERPRINT)


def blank_fingerprints(count: int) -> np.ndarray:
    """Return fingerprints that match nothing."""
    return decode_fingerprints([encode_fingerprint(np.zeros((1, 1, 3), np.uint8))] * count)


def _detect_landmarks(half: np.ndarray) -> np.ndarray:
    """Find the local maxima of a band-pass filter. A large image keeps the strongest in each grid cell."""
    smooth = cv2.blur(half, (3, 3))
    response = cv2.subtract(smooth, cv2.blur(half, (9, 9)))
    peaks = cv2.max(cv2.dilate(response, np.ones((7, 7), np.uint8)), 3)
    inner = np.s_[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    is_peak = response[inner] == peaks[inner]
    rows, columns = np.add(np.divmod(np.flatnonzero(is_peak), is_peak.shape[1]), _MARGIN)
    if len(rows) > MOST_LANDMARKS:
        side = math.ceil(math.sqrt(half.size / MOST_LANDMARKS))
        strongest_first = np.argsort(255 - response[rows, columns], kind="stable")
        cells = rows // side * half.shape[1] + columns // side
        kept = strongest_first[np.unique(cells[strongest_first], return_index=True)[1]]
        rows = rows[kept]
        columns = columns[kept]
    steps = _BRIEF_OFFSETS[0] * half.shape[1] + _BRIEF_OFFSETS[1]
    values = smooth.ravel()[(rows * half.shape[1] + columns)[:, None, None] + steps]
    landmarks = np.zeros(len(rows), LANDMARK)
    landmarks["point"] = np.column_stack([columns, rows])
    landmarks["descriptor"] = np.packbits(values[:, 0] > values[:, 1], axis=1).view("<u8")[:, 0]
    return landmarks


def _detect_keypoints(
    grey: np.ndarray, valid: np.ndarray | None, version: int
) -> tuple[np.ndarray, np.ndarray]:
    mask = None
    if valid is not None:
        # The outline of the no-data looks alike in images of different ground.
        mask = cv2.resize(valid.astype(np.uint8), grey.shape[::-1], interpolation=cv2.INTER_NEAREST)
        mask = 255 * cv2.erode(mask, np.ones((_MARGIN, _MARGIN), np.uint8))
    smooth = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), 0.8)
    # With even contrast everywhere, a town cannot take all keypoints from the fields around it.
    detail = smooth - cv2.blur(smooth, (31, 31))
    contrast = cv2.sqrt(cv2.blur(detail * detail, (31, 31)) + 1)
    picture = cv2.convertScaleAbs(32 * (detail / contrast + 4).clip(0) if version > 1 else smooth)
    orb = cv2.ORB.create(KEYPOINTS, nlevels=4, edgeThreshold=_MARGIN, fastThreshold=20 if version > 1 else 2)
    keypoints, descriptors = orb.detectAndCompute(picture, mask)
    if not keypoints:
        return np.zeros((0, 2)), np.zeros((0, DESCRIPTOR_BYTES))
    return np.array(cv2.KeyPoint.convert(keypoints[:KEYPOINTS])), descriptors[:KEYPOINTS, :DESCRIPTOR_BYTES]
