"""A point layer of where photos were taken, with what each of them shows."""

from collections.abc import Mapping

import numpy as np

from uavseg.imaging.geojson import LONGITUDE_LATITUDE, encode_features, write_geojson
from uavseg.prediction.context import PredictContext
from uavseg.prediction.photos.summary import Ranking
from uavseg.prediction.tables import shares


def write_positions(
    context: PredictContext, ranking: Ranking, counts: Mapping[str, Mapping[str, int]]
) -> bool:
    """Write a point for each photo that has GPS tags, with its `counts`, and return whether any has."""
    placed = [(job, r) for job, r in ranking if None not in r.position[:2]]
    if not placed:
        return False
    placed.sort(key=lambda photo: photo[0].source.name)
    names = [label.name for label in context.classes]
    counted = [label.name for label in context.settings.counted_classes(context.segmenter.info)]
    places = [(r.position[1], r.position[0]) for _, r in placed]
    rows = [
        {
            "photo": job.source.name.encode(errors="backslashreplace").decode(),
            "altitude_m": r.position[2],
            **{f"share_{name}": share for name, share in zip(names, shares(r.class_pixels), strict=True)},
            **{f"count_{name}": counts.get(job.source.location, {}).get(name) for name in counted},
        }
        for job, r in placed
    ]
    with context.output.writing(context.plan.positions_file) as path:
        if path.suffix == ".geojson":  # The default, which needs no GIS library.
            points = [{"type": "Point", "coordinates": place} for place in places]
            write_geojson(path, "photos", encode_features(points, rows, None))
        else:
            import shapely

            from uavseg.imaging.layer_writer import write_layer

            fields = {
                key: np.array([row[key] for row in rows], object if key == "photo" else float)
                for key in rows[0]
            }
            write_layer(path, "photos", LONGITUDE_LATITUDE, "Point", [(shapely.points(places), fields)])
    return True
