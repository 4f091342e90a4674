"""Masks as COCO's uncompressed run lengths."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from uavseg.classes import LabelClass
from uavseg.imaging.decode import TooLargeError

MAX_RUNS = 1_000_000


def run_starts(ids: np.ndarray) -> np.ndarray:
    """Return where each run of one value starts, counting down the columns."""
    columns = cv2.transpose(ids).ravel()
    changes = columns[1:] != columns[:-1]
    if np.count_nonzero(changes) >= MAX_RUNS:
        raise TooLargeError(f"The mask has more than {MAX_RUNS:,} runs. Ask for it as a PNG.")
    return np.concatenate([[0], np.flatnonzero(changes) + 1])


def run_lengths(ids: np.ndarray, classes: Sequence[LabelClass]) -> list[dict[str, Any]]:
    """Encode each class that occurs. Its `counts` alternate between other pixels and its own."""
    starts = run_starts(ids)
    spans = np.column_stack([starts, np.append(starts[1:], ids.size)])
    values = ids[starts % len(ids), starts // len(ids)]
    encoded = []
    for label in classes:
        if (edges := spans[values == label.id].ravel()).size:
            counts = np.diff(edges, prepend=0, append=ids.size).tolist()
            counts = counts if counts[-1] else counts[:-1]
            encoded.append({"id": label.id, "name": label.name, "size": list(ids.shape), "counts": counts})
    return encoded
