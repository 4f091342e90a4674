"""A large photo from its file to its mask at several working resolutions, through Python, the CLI and REST.

The model is the same at each `scale`, so its masks are realistic only near the one that it learnt at.
"""

import argparse
import shutil
import statistics
import tempfile
from functools import partial
from pathlib import Path

import requests
import servers
from ratios import interleaved, markdown, seconds_of, seconds_to_exit

from uavseg import api
from uavseg.inference.bundle import Bundle
from uavseg.inference.segmenter import Segmenter
from uavseg.prediction.plan import make_plan
from uavseg.prediction.run import predict
from uavseg.prediction.settings import PredictSettings

SCALES = 1, 0.5, 0.354, 0.25, 0.177, 0.125, 0.0625
ROUNDS = 3


def _at_scale(bundle: Path, scale: float, folder: Path) -> Path:
    info = Bundle.open(shutil.copytree(bundle, folder)).info
    tiling = info.tiling.model_copy(update={"scale": (scale, scale)})
    info.model_copy(update={"tiling": tiling, "metres_per_pixel": None}).write(folder)
    return folder


# Each in a new folder, since finished work is not done again.
def _loaded(segmenter: Segmenter, photo: Path) -> float:
    with tempfile.TemporaryDirectory() as out:
        return seconds_of(partial(predict, segmenter, make_plan([photo], PredictSettings()), Path(out)))


def _command(bundle: Path, photo: Path, device: str) -> float:
    with tempfile.TemporaryDirectory() as out:
        return seconds_to_exit(*servers.UAVSEG, "predict", bundle, photo, "--out", out, "--device", device)


def _request(server: servers.Running, jpeg: bytes) -> float:
    url = f"{server.base}v1/models/{servers.NAME}:predict"
    return seconds_of(lambda: requests.post(url, jpeg, timeout=600).raise_for_status())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path, help="A bundle's folder.")
    parser.add_argument("photo", type=Path, help="A JPEG of about 24 megapixels.")
    parser.add_argument("--scales", type=float, nargs="+", default=SCALES)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    rows = []
    for scale in options.scales:
        with tempfile.TemporaryDirectory() as work:
            bundle = _at_scale(options.bundle, scale, Path(work, "bundle"))
            with servers.ready(*servers.serving(bundle, options.device)) as server:
                ways = {
                    "Python, with the model loaded": partial(
                        _loaded, api.load_model(bundle, options.device), options.photo
                    ),
                    "The whole command": partial(_command, bundle, options.photo, options.device),
                    "REST": partial(_request, server, options.photo.read_bytes()),
                }
                timings = interleaved(ways, ROUNDS)
        rows.append([f"{scale:g}", *(f"{statistics.median(each):.3g} s" for each in timings.values())])
    print(markdown(["`scale`", *timings], rows))


if __name__ == "__main__":
    main()
