"""Readers of published datasets, one a file, each with its classes and official split built in."""
