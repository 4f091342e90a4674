"""The stored dataset, as training and evaluation read it. `uavseg.ingest` writes it.

`dataset.Dataset` opens one and reads its samples, through `pixels` and, from S3, `pixel_cache`.
`pairing` joins datasets whose classes differ, and `synthetic` generates labelled scenes.
"""
