"""Which images are trained on and which are held out.

`holdout.hold_out` chooses among the `groups` that file names show, and keeps `duplicates` together.
`lists` reads a split that the source supplies, and `leaks` reports what its sides share.
"""
