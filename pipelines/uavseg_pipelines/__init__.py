"""The Kubeflow pipelines, and the ways to compile and run them.

`api` has one function for each command. `definitions` holds the pipelines, and `catalog` finds and
compiles them. `site` reads a cluster's site file, which `placement` applies to each task. `local` runs a
pipeline on this machine, and `remote` submits one to a cluster, or schedules it there with `cron`.
"""
