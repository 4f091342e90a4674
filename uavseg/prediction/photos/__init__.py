"""Outputs for photos: masks (`predict`), a table and contact sheet (`summary`), and `drafts` to label."""
