"""Which images show the same ground. Splitting and the check of what a model has seen both use it.

`fingerprints` describes an image, `duplicates` finds copies, `matching` finds overlapping photos and crops,
and `layout` places all images on one plane.
"""
