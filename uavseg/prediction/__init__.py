"""Running a model over a user's photos, rasters and videos, and writing what it finds.

`plan.make_plan` lists the inputs (`sources`, `zones`) and names their outputs. `run.predict` carries it out
through `photos/`, `raster/` and `video`, into a resumable `output_dir`, and `objects/` counts in the masks.
`sharding` divides the same plan among the machines of the batch pipeline.
The segmenter itself is in `uavseg.inference`.
"""
