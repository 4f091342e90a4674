import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pyogrio
import pytest
import rasterio
from PIL import Image

from tests.processes import free_port, program
from uavseg.data.synthetic import draw_scene

ROOT = Path(__file__).parent.parent
FIRST, OWN_IMAGERY = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
# The commands run as printed, but for a training of seconds that downloads nothing.
PREAMBLE = """
set -e
trap 'kill $(jobs -p)' EXIT
uavseg() {
    [ $1 = serve ] && exec uavseg "$@"
    [ $1 = run ] && set -- "$@" --set steps=2 --set crop_size=64 --set pretrained=false --set int8=false
    command uavseg "$@"
}
"""


def test_the_two_commands_install_and_then_run_the_demo_and_these_tests():
    """Running them here would run this test again; the demo has its own."""
    demo, test = (
        subprocess.check_output(
            f"MAKEFLAGS=--always-make\\ --dry-run {line}", shell=True, cwd=ROOT, text=True
        )
        for line in FIRST.splitlines()
    )
    assert re.search(r"-m venv .venv\n.*pip install .*\[all\].*\n.*\n.venv/bin/uavseg demo", demo)
    assert re.search(r"pip install .*\[dev\].*\.venv/bin/pytest", test, re.DOTALL)


@pytest.mark.slow
def test_the_commands_for_your_own_imagery_run(scenes, tmp_path):
    program("curl")
    shutil.copytree(scenes, tmp_path / "DUBAI")
    (tmp_path / "DUBAI" / "classes.csv").rename(tmp_path / "dubai-classes.csv")
    (tmp_path / ".venv" / "bin").mkdir(parents=True)
    (tmp_path / ".venv" / "bin" / "activate").write_text(f'PATH="{Path(sys.executable).parent}:$PATH"')
    rgb, _ = draw_scene(7, 160, 120)
    Image.fromarray(rgb).save(tmp_path / "photo.jpg")
    place = {"crs": "EPSG:32640", "transform": rasterio.Affine(0.5, 0, 300_000, 0, -0.5, 2_800_000)}
    with rasterio.open(
        tmp_path / "orthophoto.tif", "w", "GTiff", 160, 120, 3, dtype="uint8", **place
    ) as file:
        file.write(rgb.transpose(2, 0, 1))

    script = PREAMBLE + OWN_IMAGERY.replace("8080", str(free_port()))
    environment = os.environ | {"UAVSEG_HOME": str(tmp_path / "workspace"), "no_proxy": "127.0.0.1"}
    subprocess.run(["bash", "-c", script], cwd=tmp_path, env=environment, check=True, timeout=600)

    assert Image.open(tmp_path / "mask.png").size == (160, 120)
    assert pyogrio.read_info(tmp_path / "predictions" / "orthophoto.gpkg")["features"] > 0
    assert (tmp_path / "predictions" / "orthophoto.overlay.jpg").exists()
