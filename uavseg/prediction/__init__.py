"""Running a model over a user's photos, rasters and videos, and writing what it finds.

`plan.make_plan` lists the inputs (`sources`) and names their outputs. `run.predict` carries the plan out
through `photos/`, `raster/` and `video`, into a resumable `output_dir`. `sharding` divides the same plan
among the machines of the batch pipeline. The segmenter itself is in `uavseg.inference`.
"""
