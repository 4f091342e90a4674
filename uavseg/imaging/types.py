"""The values that readers of imagery give."""

from dataclasses import dataclass

import numpy as np

Box = tuple[int, int, int, int]
"""Left, top, width, height."""


@dataclass(frozen=True)
class Photo:
    rgb: np.ndarray
    """Height x width x 3, uint8, upright."""
    valid: np.ndarray | None = None
    """Height x width, False where the file holds no data; None when every pixel is valid."""
    metres_per_pixel: float | None = None

    def window(self, box: Box) -> "Photo":
        left, top, width, height = box
        part = np.s_[top : top + height, left : left + width]
        return Photo(self.rgb[part], None if self.valid is None else self.valid[part], self.metres_per_pixel)
