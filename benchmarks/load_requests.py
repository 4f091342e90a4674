"""The requests of load.py, each with the one answer that is right for it."""

import base64
import hashlib
import io
import json
import sys
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
import requests
from PIL import Image
from servers import NAME
from urllib3 import encode_multipart_formdata

from uavseg import api
from uavseg.data.synthetic import draw_scene
from uavseg.imaging.reader import read_photo

PREDICT, INFER = f"v1/models/{NAME}:predict", f"v2/models/{NAME}/infer"
# One round of the mix: how many images of each width and height. Most share their size with another.
SIZES = {(6000, 4000): 1, (2400, 1600): 3, (1280, 720): 12, (512, 512): 24}


@dataclass(frozen=True)
class Call:
    path: str
    body: bytes
    headers: dict[str, str] = field(default_factory=dict)
    status: int = 200
    size: tuple[int, int] = (0, 0)
    mask: str | None = None
    """The digest of the right mask."""

    def is_answered_by(self, reply: requests.Response) -> bool:
        if reply.status_code != self.status or self.mask is None:
            return reply.status_code == self.status
        png = reply.content
        if reply.headers["content-type"] != "image/png":
            told = reply.json()
            text = (
                told["outputs"][0]["data"][0] if self.path == INFER else told["predictions"][0]["mask"]["b64"]
            )
            png = base64.b64decode(text)
        return _digest(np.asarray(Image.open(io.BytesIO(png)))) == self.mask


def _digest(ids: np.ndarray) -> str:
    return f"{ids.shape} {hashlib.sha256(ids.tobytes()).hexdigest()}"


def _encode(rgb: np.ndarray, kind: str = "JPEG") -> bytes:
    Image.fromarray(rgb).save(file := io.BytesIO(), kind)
    return file.getvalue()


def _wrapped(file: bytes, way: int) -> tuple[str, bytes, dict[str, str]]:
    """As the body, in a form, as v1 JSON or with v2's binary extension."""
    if way == 0:
        return PREDICT, file, {}
    if way == 1:
        form, content_type = encode_multipart_formdata({"file": ("photo.jpg", file)})
        return PREDICT, form, {"content-type": content_type}
    if way == 2:
        return PREDICT, json.dumps({"instances": [{"b64": base64.b64encode(file).decode()}]}).encode(), {}
    tensor = {"name": "image", "datatype": "BYTES", "shape": [1]}
    head = json.dumps({"inputs": [tensor | {"parameters": {"binary_data_size": len(file) + 4}}]}).encode()
    body = head + len(file).to_bytes(4, "little") + file
    return INFER, body, {"inference-header-content-length": str(len(head))}


def good_calls(model: str, device: str, photo: Path | None) -> list[Call]:
    """The largest come first, so that a round does not end with one caller alone."""
    segmenter, draw, calls = api.load_model(model, device), np.random.default_rng(0), []
    source = read_photo(photo, str(photo)).rgb if photo else draw_scene(0, 1600, 1200)[0]
    for index, (width, height) in enumerate(size for size, count in SIZES.items() for _ in range(count)):
        top, left = draw.integers(source.shape[:2])
        mirrored = cv2.copyMakeBorder(source, 0, height, 0, width, cv2.BORDER_REFLECT)
        file = _encode(mirrored[top : top + height, left : left + width])
        mask = _digest(segmenter.mask(read_photo(file, "A cut of the photo")))
        calls.append(Call(*_wrapped(file, index % 4), size=(width, height), mask=mask))
    if len({call.mask for call in calls}) < 0.75 * len(calls):
        sys.exit(
            "Many images get the same mask, so a mix-up would not show. Give a --photo that suits the model."
        )
    return calls


def bad_calls() -> list[Call]:
    photo = _encode(draw_scene(0, 1280, 720)[0])
    Image.new("1", (12_000, 11_000)).save(too_many_pixels := io.BytesIO(), "PNG")
    unreadable = (b"", b"no image", photo[: len(photo) // 2], np.random.default_rng(0).bytes(5_000_000))
    return [
        *(Call(*_wrapped(body, way), status=400) for way, body in enumerate(unreadable)),
        Call(PREDICT, photo[: len(photo) // 2], status=400),
        Call(INFER, b'{"inputs": [', status=400),
        Call(PREDICT, too_many_pixels.getvalue(), status=413),
        Call(PREDICT, bytes(201_000_000), status=413),
    ]
