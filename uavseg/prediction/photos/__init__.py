"""Outputs for photos: masks (`predict`), a `summary`, a layer of `positions`, and `drafts` to label."""
