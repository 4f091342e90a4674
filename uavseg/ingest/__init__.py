"""Ingest turns labelled imagery, as a user has it, into a stored dataset. `run.ingest` is the entry point.

In order: `source/` lists the files, a reader in `formats/` pairs images with labels (`listing`), `validate`
checks each pair and has `convert` store it, `splits/` holds out samples, and `manifest` and `audit` describe
the result. `labels/` turns masks and shapes into class indices. `chips` cuts large rasters, and
`orientation` fits labels to EXIF-rotated photos. `exports` reads corrected exports, which `corrections` adds
to the dataset.
"""
