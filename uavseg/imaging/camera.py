"""What a drone's camera wrote into a photo: where it was taken, and at what ground resolution."""

import math
import re
import struct
from dataclasses import dataclass
from typing import Any

from PIL import ExifTags, Image

GPS, TAG = ExifTags.GPS, ExifTags.Base

MOST_TILT = 15
"""In degrees from straight down. Beyond it, the ground resolution varies too much across a photo."""
HEIGHTS = (5, 1000)
"""In metres above the take-off point. Lower flights say little about the height above the ground."""

_THERMAL_SIGNATURE = re.compile(rb"FLIR\0|.{4}IJPEG\0", re.DOTALL)
_MALFORMED = (
    KeyError,
    TypeError,
    ValueError,
    AttributeError,
    ArithmeticError,
    SyntaxError,
    OSError,
    struct.error,
)


@dataclass(frozen=True)
class Camera:
    """A photo's tags. What is missing, malformed or implausible is None."""

    latitude: float | None = None
    longitude: float | None = None
    altitude: float | None = None
    metres_per_pixel: float | None = None
    make: str | None = None
    heading: float | None = None
    """Where the top of a photo that looks straight down points, in degrees clockwise from north."""
    bands: tuple[str, ...] = ()
    """What a multispectral or thermal camera calls the photo's bands."""


def parse_camera(exif: Image.Exif, xmp: bytes, size: tuple[int, int]) -> Camera:
    """Interpret a photo's tags. `size` is the photo's width and height as stored."""
    try:
        position = _position(exif.get_ifd(ExifTags.IFD.GPSInfo))
    except _MALFORMED:
        position = None, None, None
    try:
        resolution = _ground_resolution(exif.get_ifd(ExifTags.IFD.Exif), xmp, size)
    except _MALFORMED:
        resolution = None
    make = str(exif.get(TAG.Make, "")).strip("\0 ") or None
    return Camera(*position, resolution, make, _heading(xmp) if resolution else None, _band_names(xmp))


def _band_names(xmp: bytes) -> tuple[str, ...]:
    """The tag `BandName` is an attribute, an element, or an element that holds a list."""
    text = xmp.decode(errors="replace")
    attribute = re.search(r":BandName=[\"']([^\"']+)", text)
    if attribute:
        return (attribute[1],)
    element = text.partition(":BandName>")[2].partition(":BandName>")[0]
    return tuple(name.strip() for name in re.findall(r">([^<>]+)<", f">{element}") if name.strip())


def is_radiometric(image: Image.Image) -> bool:
    """Return whether a JPEG carries a thermal sensor's values beside its picture.

    FLIR's and InfiRay's formats sign a segment. DJI's fills APP3 segments, or in the XT S APP4 segments, with
    2 bytes for each pixel of the sensor, which may have a quarter as many as the picture.
    """
    segments = getattr(image, "applist", ())
    if any(_THERMAL_SIGNATURE.match(content) for _, content in segments):
        return True
    raw_bytes = sum(len(content) for kind, content in segments if kind in ("APP3", "APP4"))
    is_large = raw_bytes >= image.width * image.height / 4
    return is_large and str(image.getexif().get(TAG.Make, "")).startswith("DJI")


def _heading(xmp: bytes) -> float | None:
    try:
        yaw = _xmp_number(xmp, "GimbalYawDegree")
        roll = _xmp_number(xmp, "GimbalRollDegree")
    except ValueError:
        return None
    # Looking straight down, a roll turns the picture as a yaw does, and some gimbals report 180 of each.
    heading = yaw if math.isnan(roll) else yaw + roll
    return heading if math.isfinite(heading) else None


def _degrees(tags: dict[int, Any], value: int, reference: int, negative: str, most: int) -> float:
    angle = sum(float(part) / 60**place for place, part in enumerate(tags[value]))
    if not abs(angle) <= most:
        raise ValueError(angle)
    return round(-angle if tags[reference].upper().startswith(negative) else angle, 8)


def _position(tags: dict[int, Any]) -> tuple[float | None, float | None, float | None]:
    latitude = _degrees(tags, GPS.GPSLatitude, GPS.GPSLatitudeRef, "S", 90)
    longitude = _degrees(tags, GPS.GPSLongitude, GPS.GPSLongitudeRef, "W", 180)
    if latitude == longitude == 0:  # What a drone writes while it has no fix.
        return None, None, None
    altitude = float(tags.get(GPS.GPSAltitude, math.nan))
    if tags.get(GPS.GPSAltitudeRef) in (1, b"\x01"):
        altitude = -altitude
    return latitude, longitude, round(altitude, 3) if math.isfinite(altitude) else None


def _xmp_number(xmp: bytes, name: str) -> float:
    """XMP holds a value as an attribute or as an element."""
    found = re.search(rf":{name}(?:=[\"']|>)\s*([-+]?[\d.]+)".encode(), xmp)
    return float(found[1]) if found else math.nan


def _ground_resolution(tags: dict[int, Any], xmp: bytes, size: tuple[int, int]) -> float | None:
    """Known only for a whole frame that looks straight down from a stated height above the take-off point."""
    height, pitch = _xmp_number(xmp, "RelativeAltitude"), _xmp_number(xmp, "GimbalPitchDegree")
    if not (HEIGHTS[0] <= height <= HEIGHTS[1] and abs(pitch + 90) <= MOST_TILT):
        return None
    # A smaller copy keeps the frame's shape, and a crop does not.
    frame = sorted(float(tags[key]) for key in (TAG.ExifImageWidth, TAG.ExifImageHeight))
    shape = max(size) / min(size)
    if abs(frame[1] / frame[0] / shape - 1) > 0.01 or float(tags.get(TAG.DigitalZoomRatio, 1)) > 1.01:
        return None
    # The equivalent focal length goes by the sensor's diagonal. A 16:9 frame keeps a 4:3 sensor's width.
    sensor = 4 / 3 if shape > 1.6 else shape
    width = math.hypot(36, 24) * sensor / math.hypot(sensor, 1)
    if not 10 <= (focal_length := float(tags[TAG.FocalLengthIn35mmFilm])) <= 400:
        return None
    return float(f"{height * width / focal_length / max(size):.3g}")
