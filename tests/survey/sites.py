"""A predicted site whose truth is known, and a user who labels its check points."""

import csv
from types import SimpleNamespace

import numpy as np
import pyogrio
import pytest
import shapely

from tests.prediction.fakes import CLASSES, IDS, UTM, band, blobs, colour_model, save_mosaic
from uavseg import api

NAMES = {label.id: label.name for label in CLASSES}
ROOF, CROP, WATER = (label.name for label in CLASSES)


def write_boxes(path, boxes, field="name"):
    """`boxes` are pairs of a name and pixel bounds."""
    shapes = [shapely.box(*UTM["transform"] @ box[:2], *UTM["transform"] @ box[2:]) for _, box in boxes]
    names = np.array([name for name, _ in boxes], object)
    pyogrio.raw.write(path, shapely.to_wkb(shapes), [names], [field], geometry_type="Polygon", crs=UTM["crs"])
    return path


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """The model takes the strongest colour. In truth, the lowest third of the site has no water but crops."""
    folder, valid = tmp_path_factory.mktemp("site"), np.ones((300, 400), bool)
    valid[:40, :100] = False
    image = save_mosaic(folder / "ortho.tif", blobs(0, 400, 300), valid)
    model = colour_model(folder / "model", 0.5)
    zones = write_boxes(
        folder / "zones.gpkg", [("<i>west", (0, 0, 200, 300)), ("east", (200, 100, 400, 300))]
    )
    (mask,) = api.predict(model, image, folder / "out", zones=zones, confidence=True).masks
    truth = (ids := band(mask)).copy()
    truth[200:][truth[200:] == IDS[2]] = IDS[1]
    drawn = api.sample(mask, folder / "points.gpkg")
    return SimpleNamespace(
        folder=folder, image=image, model=model, mask=mask, ids=ids, truth=truth, zones=zones, drawn=drawn
    )


def features(path):
    """A layer's rows, each with its `geometry` and the `pixel` (row, column) that this lies in."""
    meta, _, shapes, columns = pyogrio.raw.read(path)
    rows = [dict(zip(meta["fields"], values, strict=True)) for values in zip(*columns, strict=True)]
    for row, shape in zip(rows, shapely.from_wkb(shapes), strict=True):
        column, line = ~UTM["transform"] @ shape.centroid.coords[0]
        row.update(geometry=shape, pixel=(int(line), int(column)))
    return rows


def labelled(site, path=None):
    rows = features(path or site.drawn.points)
    return [row | {"class": NAMES[site.truth[row["pixel"]]]} for row in rows]


def save_layer(path, rows, crs=UTM["crs"], geometry_type="Point"):
    fields = [key for key in rows[0] if key not in ("geometry", "pixel")]
    columns = [np.array([row[key] for row in rows], int if key == "point" else object) for key in fields]
    shapes = shapely.to_wkb([row["geometry"] for row in rows])
    pyogrio.raw.write(path, shapes, columns, fields, geometry_type=geometry_type, crs=crs)
    return path


def save_table(path, rows, above="", header=("point", "class", "code"), encoding="utf-8", **dialect):
    with path.open("w", encoding=encoding, newline="") as file:
        file.write(above)
        table = [header, *([row.get(key.strip().lower(), "") for key in header] for row in rows)]
        csv.writer(file, **dialect).writerows(table)
    return path
