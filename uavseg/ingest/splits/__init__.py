"""Which images are trained on and which are held out. The entry point is `assign.assign_splits`.

`groups` reads flights from file names and `footprints` reads positions. `graph` links the images that
overlap, `holdout` chooses places in it, and `history` keeps that choice as a source grows.
`lists` reads a split that the source supplies, and `leaks` reports what its sides share.
"""
