import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from uavseg import api
from uavseg.data.pairing import open_training_data
from uavseg.data.synthetic import ROAD


def test_pairing_reports_shared_classes(cli, dataset, other_dataset, towns, tmp_path):
    main, auxiliary = cli("pair", dataset.folder, other_dataset.folder, "--out", tmp_path, "--json").json[
        "members"
    ]
    assert (main["role"], auxiliary["role"]) == ("main", "auxiliary")
    (road,) = auxiliary["shared_with_main"]
    ids = [
        np.asarray(Image.open(towns / "masks" / Path(sample.name).name)).ravel()
        for sample in other_dataset.split("train")
    ]
    assert (road["name"], road["share"]) == ("Road", pytest.approx((np.concatenate(ids) == 40).mean()))
    labels = np.concatenate([dataset.read(sample)[1].ravel() for sample in dataset.split("train")])
    assert road["main_share"] == pytest.approx((labels == ROAD).mean())
    page = (tmp_path / "pairing.html").read_text()
    assert all(
        text in page for text in (f"{100 * road['share']:.1f}", "open &lt;i&gt;land", "metres_per_pixel=")
    )


def test_the_table_and_the_page_give_the_scale_that_matches(cli, scenes, towns, dataset, tmp_path):
    main = api.ingest(scenes, tmp_path / "main", metres_per_pixel=0.04)
    auxiliary = api.ingest(towns, tmp_path / "aux", metres_per_pixel=0.11)
    shown = cli("pair", main.folder, auxiliary.folder, "--out", tmp_path / "pair").out
    assert shown.splitlines()[2].split()[-2:] == ["11", "2.75"]
    assert "<td>2.75</td>" in (page := (tmp_path / "pair" / "pairing.html").read_text())
    assert "unknown" not in shown + page
    shown = cli("pair", dataset.folder, auxiliary.folder, "--out", tmp_path / "pair").out
    assert shown.splitlines()[2].split()[-2:] == ["11", "unknown"]
    assert "resolution of scenes is unknown" in shown


def test_a_dataset_is_not_paired_with_itself(cli, dataset, tmp_path):
    assert "twice" in cli("pair", dataset.folder, dataset.folder, "--out", tmp_path / "pair", expect=2).err
    assert not (tmp_path / "pair").exists()


def test_held_out_images_are_left_out_of_an_auxiliary_set(cli, dataset, scenes, tmp_path):
    whole = api.ingest(scenes, tmp_path / "whole", val_fraction=0)
    assert "is left out of 2 images" in cli("pair", dataset.folder, whole.folder, "--out", tmp_path / "p").out
    trained = {sample.name for sample in open_training_data(tmp_path / "p")[1].split("train")}
    assert trained == {sample.name for sample in dataset.split("train")}


def test_a_stale_pairing_is_refused(cli, dataset, towns, tmp_path):
    source = shutil.copytree(towns, tmp_path / "towns")
    api.ingest(source, tmp_path / "aux")
    api.pair(dataset.folder, [tmp_path / "aux"], tmp_path / "pair")
    for kind in ("images", "masks"):
        (source / kind / "0.png").unlink()
    api.ingest(source, tmp_path / "aux")
    assert "uavseg pair" in cli("train", tmp_path / "pair", "--out", tmp_path / "run", expect=2).err


def test_a_pairing_moves_with_its_datasets(scenes, towns, tmp_path):
    main, auxiliary = (api.ingest(each, tmp_path / "old" / "data" / each.name) for each in (scenes, towns))
    api.pair(main.folder, auxiliary.folder, tmp_path / "old" / "pairings" / "both")
    new = (tmp_path / "old").rename(tmp_path / "new")
    found = open_training_data(new / "pairings" / "both")
    assert [dataset.folder for dataset in found] == [new / "data" / "scenes", new / "data" / "towns"]
