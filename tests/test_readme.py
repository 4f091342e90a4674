import csv
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageColor

from tests.processes import free_port, program
from uavseg.data.synthetic import draw_scene

ROOT = Path(__file__).parent.parent
FIRST, EXAMPLE = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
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
def test_the_example_runs(tmp_path):
    program("curl")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    write_like_dubai(tmp_path / "dubai" / "Semantic segmentation dataset")

    script = PREAMBLE + EXAMPLE.replace("8080", str(free_port()))
    environment = os.environ | {"UAVSEG_HOME": str(tmp_path / "workspace"), "no_proxy": "127.0.0.1"}
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
    subprocess.run(["bash", "-c", script], cwd=tmp_path, env=environment, check=True, timeout=600)

    assert Image.open(tmp_path / "mask.png").size == (160, 120)


def write_like_dubai(folder):
    """Write generated scenes in the layout and the colours of the download."""
    with (ROOT / "examples" / "dubai-classes.csv").open() as table:
        colours = np.array([ImageColor.getrgb(row["colour"]) for row in csv.DictReader(table)], np.uint8)
    for number in range(8):
        tile, name = folder / f"Tile {number // 2 + 1}", f"image_part_{number % 2 + 1:03}"
        rgb, labels = draw_scene(number, 160, 120)
        for pixels, file in ((rgb, f"images/{name}.jpg"), (colours[labels % 5], f"masks/{name}.png")):
            (tile / file).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(tile / file)
