"""The image sizes that networks take. Importing this does not load torch."""

SIZE_MULTIPLE = 32
"""Networks halve their input five times, so its sides are multiples of this."""
