"""The tensors of the v2 protocol, for REST and gRPC. KServe's own decoder turns them into Python lists."""

import math
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import orjson

from uavseg.errors import UserError
from uavseg.imaging.decode import TooLargeError
from uavseg_serving.server.limits import MAX_IMAGES, MAX_NUMBERS
from uavseg_serving.server.outputs import File, output_names
from uavseg_serving.server.parsing import from_base64
from uavseg_serving.server.predictor import SegmentFunction

USAGE = "Send one input: BYTES holding image files, or UINT8, UINT16 or FP32 of shape [height, width, bands]."
TYPECODES = {"UINT8": "B", "UINT16": "H", "FP32": "f"}
LENGTH_BYTES = 4


@dataclass(frozen=True)
class OutputTensor:
    """One named output of a v2 response."""

    name: str
    values: np.ndarray | list[File | bytes]
    """Pixels, or for each image a file or a JSON text."""

    @property
    def header(self) -> dict[str, Any]:
        if isinstance(self.values, np.ndarray):
            return {"name": self.name, "datatype": "UINT8", "shape": list(self.values.shape)}
        return {"name": self.name, "datatype": "BYTES", "shape": [len(self.values)]}


def pack(items: Sequence[bytes]) -> bytes:
    """Return the raw form of a BYTES tensor, in which each item follows its length."""
    return b"".join(part for item in items for part in (len(item).to_bytes(LENGTH_BYTES, "little"), item))


def _unpack(raw: memoryview) -> list[bytes]:
    items: list[bytes] = []
    # One past the limit is enough for the request to be refused.
    while raw and len(items) <= MAX_IMAGES:
        end = LENGTH_BYTES + int.from_bytes(raw[:LENGTH_BYTES], "little")
        if end > len(raw):
            raise UserError("The BYTES input is cut short. Put each file's length before it, in 4 bytes.")
        items.append(bytes(raw[LENGTH_BYTES:end]))
        raw = raw[end:]
    return items


def _files(data: memoryview | Sequence[Any]) -> list[bytes]:
    items = _unpack(data) if isinstance(data, memoryview) else data[: MAX_IMAGES + 1]
    # No image file is all ASCII, and base64 always is.
    return [item if isinstance(item, bytes) and not item.isascii() else from_base64(item) for item in items]


def _pixels(data: memoryview | Sequence[Any], shape: Sequence[int], typecode: str) -> np.ndarray:
    try:
        if not isinstance(data, memoryview):
            if len(data) > MAX_NUMBERS:
                raise TooLargeError(f"A list may hold {MAX_NUMBERS:,} numbers. Send the pixels as raw bytes.")
            numbers: Sequence[Any] = data
            while numbers and isinstance(numbers[0], list):
                numbers = list(chain.from_iterable(numbers))
            if typecode == "f":  # JSON has no NaN.
                numbers = [math.nan if number is None else number for number in numbers]
            data = memoryview(array(typecode, numbers))
        return np.frombuffer(data, typecode).reshape(shape)
    except (ValueError, TypeError, OverflowError) as error:
        raise UserError(f"The input's data does not fit its shape and type ({error}).") from error


def infer(
    segment: SegmentFunction,
    datatype: str,
    shape: Sequence[int],
    data: memoryview | Sequence[Any],
    asked: Sequence[str],
    parameters: Mapping[str, Any],
) -> list[OutputTensor]:
    """Segment a v2 input. Files give files, and pixels give pixels with the same leading dimensions."""
    names = output_names(asked)
    if datatype == "BYTES" and len(shape) <= 2:
        files = _files(data)
        if len(files) <= MAX_IMAGES and len(files) != math.prod(shape):
            raise UserError(f"The input holds {len(files)} files, which does not fit its shape.")
        results = segment(files, names, parameters)
    elif datatype in TYPECODES and len(shape) in (3, 4) and min(shape) > 0:
        images = _pixels(data, shape, TYPECODES[datatype]).reshape(-1, *shape[-3:])
        results = segment(list(images[: MAX_IMAGES + 1]), names, parameters)
    else:
        raise UserError(USAGE)

    def gather(values: list[Any]) -> np.ndarray | list[File | bytes]:
        if isinstance(values[0], np.ndarray):
            return np.stack(values) if len(shape) == 4 else values[0]
        return [value if isinstance(value, File) else orjson.dumps(value) for value in values]

    return [OutputTensor(name, gather([result[name] for result in results])) for name in names]
