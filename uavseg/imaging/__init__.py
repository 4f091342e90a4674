"""Pixels in and out: reading imagery, resampling it, and drawing and encoding masks.

`reader.open_imagery` is the one reader of imagery, with its `settings`, and `scenes` says which files it
reads together. `bands` picks bands, `model_input` scales them for a model, and `grid` and `camera` say where
an image lies. Below the reader, `layers` interprets each file, which `decode` (photos) or `rasters` (GDAL,
with `vrt` and `s3_raster`) opens. `resampling` resizes pixels, `overlay` and `encode` make pictures and mask
files, and `vectors` reads GIS polygons.
"""
