"""Counting the objects of chosen classes in the masks that a prediction has written.

`find` traces a mask's regions and has `split` divide those that hold several objects. `raster.count_raster`
writes a raster's points, outlines, `heights` and counts, and `photos.count_photos` those of photos.
"""
