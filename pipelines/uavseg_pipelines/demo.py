"""The whole product on generated scenes: no GPU, server or download."""

import json
import logging
import subprocess
import sys
import urllib.request
from pathlib import Path

from PIL import Image

from uavseg.data.synthetic import draw_scene, write_scenes
from uavseg.storage.workspace import workspace
from uavseg_pipelines.local import run_locally
from uavseg_pipelines.results import DemoResult, PipelineFailedError

logger = logging.getLogger(__name__)

SETTINGS = "backbone=resnet18 pretrained=false steps=120 crop_size=96 batch_size=8 learning_rate=0.002"


def _mask_over_rest(model: str, photo: Path) -> bytes:
    command = [sys.executable, "-m", "uavseg_cli", "serve", model, "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            announcement = server.stdout.readline() if server.stdout else b""
            if not announcement:
                raise PipelineFailedError("The predictor did not start.")
            without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            return without_proxy.open(json.loads(announcement)["url"], photo.read_bytes(), 120).read()
        finally:
            server.terminate()


def run_demo() -> DemoResult:
    """Run the single-dataset pipeline, serve its registered model, and send it a scene it has not seen."""
    folder = workspace() / "demo"
    write_scenes(folder / "scenes", count=30)
    outputs = run_locally("single", {"source": folder / "scenes", "model_name": "demo", "settings": SETTINGS})
    photo, mask = folder / "photo.jpg", folder / "mask.png"
    Image.fromarray(draw_scene(1000, 640, 480)[0]).save(photo, quality=92)
    logger.info(f"Serving {outputs['model']} for one REST call.")
    mask.write_bytes(_mask_over_rest(outputs["model"], photo))
    return DemoResult(outputs, str(photo), str(mask))
