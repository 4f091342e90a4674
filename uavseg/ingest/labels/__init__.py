"""Labels, whatever format they came in: class tables, mask files and drawn shapes.

`class_table` reads the classes, `label_map.LabelMap` maps mask values and shape names to class indices, and
`rasterize.rasterize_annotation` turns shapes into a mask.
"""
