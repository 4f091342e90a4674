"""Labels, whatever format they came in: class tables, mask files and drawn shapes.

`class_table` reads the classes, and `label_map.LabelMap` maps mask values and shape names to class indices.
Readers make `shapes`, and `rasterize` turns those into a mask.
"""
