"""Pixels in and out: reading imagery, resampling it, and drawing and encoding masks.

`reader` is the one reader of imagery, and gives a `types.Photo`. `resampling` is the one way that pixels are
resized, `overlay` and `encode` make pictures and mask files, and `vectors` reads GIS polygons.
"""
