"""Georeferenced rasters, whose labels are matched by location.

`reader` holds the formats `geo` and `geo-mask`, `photos` picks the orthophotos out of a survey's folder, and
`polygons` lays GIS polygons on them.
"""
