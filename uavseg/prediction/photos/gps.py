"""Where a photo was taken."""

import io
import math
import struct
from typing import Any

from PIL import ExifTags, Image

from uavseg.imaging.decode import is_tiff, open_image

GPS = ExifTags.GPS


def _degrees(tags: dict[int, Any], value: int, reference: int, negative: str, most: int) -> float:
    angle = sum(float(part) / 60**place for place, part in enumerate(tags[value]))
    if not abs(angle) <= most:
        raise ValueError(angle)
    return round(-angle if tags[reference].upper().startswith(negative) else angle, 8)


def _tags(file: bytes, name: str) -> dict[int, Any]:
    if is_tiff(file, name):
        exif = Image.Exif()
        exif.load_from_fp(io.BytesIO(file))
        return exif.get_ifd(ExifTags.IFD.GPSInfo)
    with open_image(file, name) as image:
        return image.getexif().get_ifd(ExifTags.IFD.GPSInfo) if "exif" in image.info else {}


def read_position(file: bytes, name: str) -> tuple[float | None, float | None, float | None]:
    """Return latitude, longitude and altitude from EXIF. What is missing or malformed is None."""
    try:
        tags = _tags(file, name)
        latitude = _degrees(tags, GPS.GPSLatitude, GPS.GPSLatitudeRef, "S", 90)
        longitude = _degrees(tags, GPS.GPSLongitude, GPS.GPSLongitudeRef, "W", 180)
        altitude = float(tags.get(GPS.GPSAltitude, math.nan))
    except (KeyError, TypeError, ValueError, AttributeError, SyntaxError, OSError, struct.error):
        return None, None, None
    if latitude == longitude == 0:  # What a drone writes while it has no fix.
        return None, None, None
    below_sea = tags.get(GPS.GPSAltitudeRef) in (1, b"\x01")
    return (
        latitude,
        longitude,
        round(-altitude if below_sea else altitude, 3) if math.isfinite(altitude) else None,
    )
