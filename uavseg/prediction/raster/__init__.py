"""Outputs for georeferenced rasters of any size, made block by block in bounded memory.

`predict.predict_raster` writes the mask (`cog`), the `areas` and the `polygons`, which
`regions` traces after `sieve` has merged the small ones.
"""
