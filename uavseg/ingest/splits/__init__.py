"""Which images are trained on and which are held out. The entry point is `assign.assign_splits`.

`groups` reads flights from file names and `footprints` reads positions. `graph` links the images that
overlap, `choice` picks places in it, `holdout` adds their buffer, and `history` keeps them as a source grows.
`lists` reads a split that the source supplies, and `leaks` reports what its sides share.
"""
