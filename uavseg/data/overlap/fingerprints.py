"""Fingerprints: the 3 kB by which an image is recognised in a copy, or in another photo of its ground."""

import base64
import math
from collections.abc import Iterable

import cv2
import numpy as np

THUMBNAIL_SIDE = 16
KEYPOINTS = 224
DESCRIPTOR_BYTES = 12
"""ORB orders its bits by how much they tell, and those past the first 96 add little."""

FINGERPRINT = np.dtype(
    [
        ("aspect", "<f4"),  # width / height
        ("thumbnail", "u1", (THUMBNAIL_SIDE, THUMBNAIL_SIDE)),
        ("count", "<u2"),  # of the keypoints in use
        ("points", "u1", (KEYPOINTS, 2)),  # x and y, in 256ths of the width and height
        ("descriptors", "u1", (KEYPOINTS, DESCRIPTOR_BYTES)),
    ]
)

_WORKING_PIXELS = 288**2
_MARGIN = 16


def encode_fingerprint(rgb: np.ndarray, valid: np.ndarray | None = None) -> str:
    """An image's fingerprint, as text. `valid` is False where the image holds no data."""
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    record = np.zeros((), FINGERPRINT)
    record["aspect"] = grey.shape[1] / grey.shape[0]
    scale = min(1, math.sqrt(_WORKING_PIXELS / grey.size))
    size = [math.ceil(side * scale) for side in grey.shape[::-1]]
    # OpenCV shrinks far quicker by a whole factor, so that does most of the way.
    if (step := min(int(1 / scale), *grey.shape)) > 1:
        grey = cv2.resize(grey, None, fx=1 / step, fy=1 / step, interpolation=cv2.INTER_AREA)
    grey = cv2.resize(grey, size, interpolation=cv2.INTER_AREA)
    record["thumbnail"] = cv2.resize(grey, (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)
    if min(size) > 4 * _MARGIN:
        # No keypoint lies in the margin, which would take much of a small image.
        zoom = min(2, math.sqrt(_WORKING_PIXELS / grey.size))
        grey = cv2.resize(grey, None, fx=zoom, fy=zoom) if zoom > 1 else grey
        points, descriptors = _detect_keypoints(grey, valid)
        record["count"] = count = len(points)
        record["points"][:count], record["descriptors"][:count] = points * 256 / grey.shape[::-1], descriptors
    return base64.b64encode(record.tobytes()).decode()


def decode_fingerprints(texts: Iterable[str]) -> np.ndarray:
    """An array with one FINGERPRINT record for each text."""
    return np.frombuffer(b"".join(map(base64.b64decode, texts)), FINGERPRINT)


def _detect_keypoints(grey: np.ndarray, valid: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    mask = None
    if valid is not None:
        # The outline of the no-data looks alike in images of different ground.
        mask = cv2.resize(valid.astype(np.uint8), grey.shape[::-1], interpolation=cv2.INTER_NEAREST)
        mask = 255 * cv2.erode(mask, np.ones((_MARGIN, _MARGIN), np.uint8))
    grey = cv2.GaussianBlur(grey, (0, 0), 0.8)
    for threshold in (8, 2):  # Water and sand have faint corners only.
        orb = cv2.ORB.create(KEYPOINTS, nlevels=4, edgeThreshold=_MARGIN, fastThreshold=threshold)
        keypoints, descriptors = orb.detectAndCompute(grey, mask)
        if len(keypoints) >= KEYPOINTS:
            break
    if not keypoints:
        return np.zeros((0, 2)), np.zeros((0, DESCRIPTOR_BYTES))
    points = np.array([keypoint.pt for keypoint in keypoints[:KEYPOINTS]])
    return points, descriptors[:KEYPOINTS, :DESCRIPTOR_BYTES]
