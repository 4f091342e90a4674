"""Running a bundle on pixels.

`segmenter.Segmenter` is the entry point. It cuts an image into tiles (`tiling`), runs them on one of the
`engines`, with test-time augmentation if asked (`tta`), blends their logits (`blending`) and upsamples those
to a class per pixel (`upsampling`), where it can only along the classes' `boundaries`. `tile_stats` gathers
the tiles' confidence and their distance from the training imagery (`unfamiliar`). `bundle` is the stored
model; `rle` and `polygons` encode masks for REST.
"""
