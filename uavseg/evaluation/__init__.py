"""Scoring a model on a dataset. `evaluate.evaluate` is the entry point, and writes the report.

`scoring` runs the model over a split, `protocols` says which pixels count, and `metrics` has the formulas.
`intervals` says how sure a score is, and `comparison` sets two models side by side. `rounds` does so for
`uavseg compare`.
"""
