"""Which ground is trained on and which is held out. The entry point is `assign.split_images`.

`groups` and `footprints` read where images come from, and `sites` lays them out. `assign` decides whether
blocks, sites or runs are held out, and `choice` picks them. `blocks` cuts the images, `places` groups what is
held out for resampling, and `history` keeps the sides as a source grows. `lists` reads a split that the
source supplies, and `leaks` reports what its sides share.
"""
