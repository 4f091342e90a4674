"""One pipeline to a file. Each file's `build(site)` returns the pipeline, fitted to that site.

`single`, `csn` and `compress` train a model, and share the tasks in `stages`.
"""
