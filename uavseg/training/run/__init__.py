"""A run's folder: its description (`info`), `checkpoint` files, location (`folder`) and `export`."""
