"""MLflow: `tracking` logs training runs, `versions` registers bundles, and `lookup` finds them again.

`promotion` moves the champion alias by the rules in `gate`, and `history` records each move.
`study_runs` keeps the results of a study's trials.
"""
