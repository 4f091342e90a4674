"""Studies: variants of a network, each trained with several seeds and compared in one report.

The pipeline calls `plan.make_plan`, then `trial.run_isolated` for each trial, and `report.write_report`.
"""
