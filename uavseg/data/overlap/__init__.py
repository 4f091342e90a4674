"""Which images are copies of each other or show the same ground. Splitting and the leak checks use it.

`fingerprints` describes an image in 3 kB, `duplicates` finds copies, and `matching` finds overlapping photos.
`ground.Ground` joins those matches with footprints and chip offsets, through `layouts`.
"""
