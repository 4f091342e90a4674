"""Writing a trained network as a bundle."""

import logging
import shutil
from pathlib import Path

from safetensors.torch import save

from uavseg.data.lineage import TRAINED_ON_FILE
from uavseg.export.folder import staged_bundle
from uavseg.export.int8 import Int8Crops, try_int8
from uavseg.export.onnx import export_onnx
from uavseg.imaging.bands import input_dtype
from uavseg.inference.bundle import GRAPH_FILE, WEIGHTS_FILE, Bundle, BundleInfo
from uavseg.networks.network import Network
from uavseg.storage.documents import file_digest

logger = logging.getLogger(__name__)


def write_bundle(
    network: Network,
    info: BundleInfo,
    out: Path,
    crops: Int8Crops | None = None,
    run_folder: Path | None = None,
) -> Bundle:
    """Write a single-head network, if its graph agrees with torch. With `crops`, an 8-bit graph is tried.

    The bundle takes over the record of the training images that `run_folder` holds.
    """
    with staged_bundle(out) as scratch:
        # The library's own save_file would make a file that only its owner can read.
        (scratch / WEIGHTS_FILE).write_bytes(save(network.state_dict()))
        export_onnx(network, scratch / GRAPH_FILE, input_dtype(info.bands).name)
        if run_folder and (run_folder / TRAINED_ON_FILE).is_file():
            shutil.copyfile(run_folder / TRAINED_ON_FILE, scratch / TRAINED_ON_FILE)
        if int8 := try_int8(scratch / GRAPH_FILE, info, crops) if crops else None:
            logger.info(str(int8))
        hashes = {name: file_digest(scratch / name) for name in (WEIGHTS_FILE, GRAPH_FILE)}
        info.model_copy(update={"hashes": hashes, "int8": int8}).write(scratch)
    return Bundle.open(out)
