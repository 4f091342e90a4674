"""Checking a map of a site against random points, and reporting its areas.

`sampling.sample` draws the points over a `mask`, and `labelling` makes the page on which they are named.
`assessment.assess` reads the `points` back, corrects the areas with the `estimator`, and writes the `report`.
`suggestions.suggest` says where more training labels would help. `outputs` writes its layer, and that of the
points. `site_map` outlines and labels zones and squares on the pages' maps.
"""
