"""Each kind of model goes through every command, pipeline and REST route, and gives one mask in all."""

import base64
import io
from types import SimpleNamespace

import numpy as np
import pyogrio.raw
import pytest
import rasterio
import requests
import shapely
from rasterio import Affine

from tests.components.site import words
from tests.imaging.fakes import save
from tests.models import TINY, as_options
from tests.pipelines.conftest import steps_in_process  # noqa: F401
from tests.serving.deploy.registry import options
from uavseg.classes import IGNORE
from uavseg.data.synthetic import BUILDING, CLASS_COLOURS, TREE, draw_scene
from uavseg.inference.bundle import Bundle
from uavseg_serving.client import Client

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("steps_in_process")]

SIDE = 384
FIVE_BANDS = "red,green,blue,nir,height"
NARROW = TINY | {"steps": 30, "int8": True}
DEFAULT_NETWORK = {"pretrained": False, "steps": 4, "crop_size": 64, "batch_size": 2, "validation_patches": 4}
KINDS = {
    "rgb": ("csn-2", NARROW),
    "bands": ("csn-2", NARROW),
    "final-fit": ("accurate", DEFAULT_NETWORK | {"final_fit": True}),
    "sparse": ("csn-2", NARROW | {"sparse_labels": True}),
    "paired": ("csn-2", NARROW),
}


def write_site(folder, number, kind):
    """One orthomosaic with its labels. Returns the raster's path."""
    rgb, labels = draw_scene(number, SIDE, SIDE)
    grid = Affine(0.5, 0, 500_000 + 5000 * number, 0, -0.5, 5_000_000)
    pixels = rgb
    names = ["red", "green", "blue"]
    if kind == "bands":
        nir = np.where(labels == TREE, 220, rgb[..., 1])
        pixels = np.dstack([rgb, nir, 120 + 6 * (labels == BUILDING)]).astype(np.float32)
        names += ["nir", "dsm"]
    if kind == "sparse":
        rows, columns = np.indices(labels.shape)
        labels[(rows % 48 > 24) | (columns % 48 > 24)] = IGNORE
    save(folder / "masks" / "site.tif", labels, transform=grid)
    rows = [f"{name},{index}" for index, name in enumerate(CLASS_COLOURS)]
    (folder / "classes.csv").write_text("\n".join(["name,id", *rows]))
    return save(folder / "images" / "site.tif", pixels, None, names, transform=grid)


def read_mask(source):
    with rasterio.open(io.BytesIO(source) if isinstance(source, bytes) else source) as raster:
        return raster.read(1)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_a_model_goes_everywhere(cli, shelf, platform, towns, tmp_path, kind):
    write_site(tmp_path / "source", 0, kind)
    job = SimpleNamespace(
        kind=kind,
        folder=tmp_path,
        name=shelf.name,
        raster=write_site(tmp_path / "later", 1, kind),
        ingest={"bands": FIVE_BANDS} if kind == "bands" else {},
        towns=towns,
    )
    train(cli, job)
    mask = survey(cli, job)
    hand_over(cli, job, mask)
    release(cli, job)
    call(cli, job, platform, mask)
    run_pipelines(cli, job, mask)


def train(cli, job):
    job.dataset = job.held_out = data = job.folder / "dataset"
    cli("ingest", job.folder / "source", "--out", data, *as_options(job.ingest))
    if job.kind == "paired":
        cli("ingest", job.towns, "--out", job.folder / "towns")
        data = job.folder / "pairing"
        cli("pair", job.dataset, job.folder / "towns", "--out", data)
    preset, settings = KINDS[job.kind]
    job.run = job.folder / "run"
    cli("train", data, "--out", job.run, "--preset", preset, *as_options(settings))
    bundle = Bundle.open(job.run)
    assert bundle.info.int8
    assert bundle.reference
    if job.kind == "final-fit":
        assert "final fit" in cli("evaluate", job.run, job.dataset, expect=2).err
        job.held_out = job.folder / "other site"
        cli("ingest", job.folder / "later", "--out", job.held_out)
    job.miou = cli("evaluate", job.run, job.held_out, "--json").json["miou"]


def survey(cli, job):
    """Returns the mask of the later site."""
    out = job.folder / "map"
    extras = "--confidence", "--overlay", "--polygons", "gpkg", "--count", "building"
    cli("predict", job.run, job.raster, "--out", out, *extras)
    mask = read_mask(out / "site.tif")
    points = job.folder / "points.gpkg"
    cli("sample", out / "site.tif", "--out", points, "--count", 60)
    answer_points(points, read_mask(job.folder / "later/masks/site.tif"), job.raster)
    areas = cli("assess", out / "site.tif", points, "--out", job.folder / "survey", "--json").json["areas"]
    assert sum(area["mapped_m2"] for area in areas) == pytest.approx(SIDE**2 / 4, rel=0.01)
    own = job.folder / "own map"
    cli("predict", job.run, job.folder / "source/images/site.tif", "--out", own, "--confidence")
    cli("suggest", own / "site.tif", job.dataset, "--out", job.folder / "squares.gpkg")
    return mask


def answer_points(points, labels, raster):
    meta, _, geometry, fields = pyogrio.raw.read(points)
    with rasterio.open(raster) as site:
        found = [labels[site.index(point.x, point.y)] for point in shapely.from_wkb(geometry)]
    names = [list(CLASS_COLOURS)[index % len(CLASS_COLOURS)] for index in found]
    fields[list(meta["fields"]).index("class")] = np.array(names, object)
    layer = pyogrio.list_layers(points)[0][0]
    pyogrio.raw.write(
        points, geometry, fields, meta["fields"], layer=layer, crs=meta["crs"], geometry_type="Point"
    )


def hand_over(cli, job, mask):
    copy = job.folder / "copy"
    cli("export", job.run, "--dataset", job.dataset, "--out", copy)
    assert Bundle.open(copy).info.int8
    cli("predict", copy, job.raster, "--out", job.folder / "copied map")
    assert (read_mask(job.folder / "copied map/site.tif") == mask).mean() > 0.99
    cli("compare", job.run, copy, job.held_out)
    deepness = "export", job.run, "--format", "deepness", "--out", job.folder / "model.onnx"
    if job.kind == "bands":
        assert "8-bit values" in cli(*deepness, expect=2).err
    else:
        cli(*deepness)


def release(cli, job):
    cli("register", job.run, "--name", job.name)
    cli("promote", job.name, job.held_out)
    assert [move["version"] for move in cli("history", job.name, "--json").json] == [1]


def call(cli, job, platform, mask):
    url = cli("deploy", job.name, *options(test_url=platform.url), "--json").json["url"]
    assert cli("status", job.name, "--json").json["traffic"] == {"1": 100}
    file = job.raster.read_bytes()
    client = Client(url)
    assert np.array_equal(client.predict(file).array(), mask)
    outputs = client.predict(file, "mask,overlay,confidence,shares,rle,geojson,verdict").json()
    assert np.array_equal(read_mask(base64.b64decode(outputs["mask"]["b64"])), mask)
    text = base64.b64encode(file).decode()
    v1 = requests.post(url, json={"instances": [{"b64": text}]}, timeout=60).json()
    assert v1["predictions"][0]["mask"] == outputs["mask"]
    tensor = {"name": "image", "datatype": "BYTES", "shape": [1], "data": [text]}
    infer = url.replace("/v1/", "/v2/").replace(":predict", "/infer")
    v2 = requests.post(infer, json={"inputs": [tensor]}, timeout=60).json()
    assert v2["outputs"][0]["data"] == [outputs["mask"]["b64"]]
    if job.kind != "bands":
        with rasterio.open(job.raster) as site:
            assert np.array_equal(client.predict_array(np.dstack(site.read())), mask)
    cli("undeploy", job.name)


def run_pipelines(cli, job, mask):
    out = job.folder / "batch"
    cli("run", "batch", f"inputs={job.raster}", f"out={out}", f"model=models:/{job.name}@champion", "gpus=0")
    assert np.array_equal(read_mask(out / "site.tif"), mask)
    preset, settings = KINDS[job.kind]
    form = [f"source={job.folder / 'source'}", f"preset={preset}", f"model_name={job.name}", "gpus=0"]
    form.append(f"ingest_settings={words(job.ingest) or 'none'}")
    if job.kind == "final-fit":
        assert "Use `uavseg train`" in cli("run", "single", *form, *as_options(settings), expect=2).err
        return
    pipeline = ["csn", f"aux_source={job.towns}", "baseline=false"] if job.kind == "paired" else ["single"]
    ran = cli("run", *pipeline, *form, *as_options(settings), "--json")
    assert ran.json["miou"] == pytest.approx(job.miou, abs=1e-4)
    student = as_options(settings | {"steps": 2, "int8": False})
    taught = cli("run", "compress", f"teacher={job.run}", *form, *student, "--json").json
    assert taught["teacher_miou"] == pytest.approx(job.miou, abs=1e-4)
