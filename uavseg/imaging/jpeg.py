"""Which JPEGs a faster decoder than Pillow may have: those fill in a damaged file without an error."""

from typing import Any

import numpy as np

_MARK, _END, _SCAN = 0xFF, 0xD9, 0xDA
_FIRST_RESTART, _LAST_RESTART = 0xD0, 0xD7
_BYTES_AT_ONCE = 2**18


def is_plain_jpeg(image: Any, file: bytes) -> bool:
    """One scan in YCbCr that runs to its end mark. `image` is Pillow's view of the file."""
    return (
        image.format in ("JPEG", "MPO")
        and [component[0] for component in image.layer] == [1, 2, 3]
        and image.info.get("adobe_transform", 1) == 1
        and "progressive" not in image.info
        and _mark_after(np.frombuffer(file, np.uint8)[_scan_start(file) :]) == _END
    )


def _scan_start(file: bytes) -> int:
    """By the segments' lengths, since one of them may hold a thumbnail with a scan of its own."""
    at = 2
    while at + 4 <= len(file) and file[at] == _MARK:
        kind, at = file[at + 1], at + 2 + int.from_bytes(file[at + 2 : at + 4])
        if kind == _SCAN:
            return at
    return len(file)


def _mark_after(scan: np.ndarray) -> int | None:
    """The first mark that is neither an escaped byte nor a restart."""
    for start in range(0, len(scan), _BYTES_AT_ONCE):
        part = scan[start : start + _BYTES_AT_ONCE + 1]
        marks = part[np.flatnonzero(part[:-1] == _MARK) + 1]
        if len(marks := marks[(marks > 0) & ((marks < _FIRST_RESTART) | (marks > _LAST_RESTART))]):
            return int(marks[0])
    return None
