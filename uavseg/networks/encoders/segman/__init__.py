"""segman."""
