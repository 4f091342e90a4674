"""Which ground is trained on and which is held out. The entry point is `assign.split_images`.

`groups` and `footprints` read where images come from, `blocks` lays blocks over a site and cuts the images,
`choice` picks what is held out, and `history` keeps that as a source grows. `lists` reads a split that the
source supplies, and `leaks` reports what its sides share.
"""
