"""Choosing the frames most worth labelling, and packing them with their masks for an annotation tool.

`selection` ranks frames by what a model made of them, and `drafts` pairs a frame's picture with its mask.
`store` holds the frames that endpoints capture. `pack` is the entry point, and writes the best drafts in the
format of `cvat` or `label_studio`.
"""
