"""How many pixels get the same class from GeoDeep as from `uavseg predict`.

    python -m venv /tmp/geodeep && /tmp/geodeep/bin/pip install geodeep
    python benchmarks/deepness.py /tmp/geodeep/bin/python MODEL RASTER

GeoDeep is under the AGPL, so it runs in an environment of its own. MODEL must know its ground resolution, and
RASTER must have that resolution.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import rasterio

from uavseg import api
from uavseg.classes import ids_by_index, nodata_id

SEGMENT = (
    "import sys, geodeep, numpy; "
    "numpy.save(sys.argv[3], geodeep.segment(sys.argv[1], sys.argv[2], output_type='raw', max_threads=1))"
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("python", "model", "raster"):
        parser.add_argument(name)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        api.export(arguments.model, file := folder / "model.onnx", format="deepness")
        command = [arguments.python, "-I", "-c", SEGMENT, arguments.raster, file, folder / "mask.npy"]
        subprocess.run(command, check=True)
        classes = api.load_model(arguments.model, "cpu").info.classes
        theirs = ids_by_index(classes)[np.load(folder / "mask.npy")]
        with rasterio.open(api.predict(arguments.model, arguments.raster, folder / "out").masks[0]) as mask:
            ours = mask.read(1)
    equal = (ours == theirs)[ours != nodata_id(classes)]
    print(f"{equal.mean():.2%} of {equal.size:,} pixels with data are equal.")


if __name__ == "__main__":
    main()
