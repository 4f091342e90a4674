"""Writing a trained network as a bundle."""

import logging
import shutil
from pathlib import Path

from safetensors.torch import save

from uavseg.data.dataset import Dataset
from uavseg.data.lineage import TRAINED_ON_FILE
from uavseg.export.folder import staged_bundle
from uavseg.export.int8 import Int8Crops, try_int8
from uavseg.export.onnx import export_onnx
from uavseg.export.reference import feature_engine, fit_reference, read_windows
from uavseg.imaging.bands import input_dtype
from uavseg.inference.bundle import (
    FOLDER_IN_RUN,
    GRAPH_FILE,
    REFERENCE_FILE,
    WEIGHTS_FILE,
    Bundle,
    BundleInfo,
)
from uavseg.inference.engines.engine import FloatEngine, Int8Engine
from uavseg.inference.unfamiliar import Reference
from uavseg.networks.features import feature_layers
from uavseg.networks.network import Network
from uavseg.storage.documents import file_digest

logger = logging.getLogger(__name__)


def write_bundle(
    network: Network,
    info: BundleInfo,
    out: Path,
    run_folder: Path,
    dataset: Dataset | None = None,
    crops: Int8Crops | None = None,
) -> Bundle:
    """Write a single-head network, if its graph agrees with torch. With `crops`, an 8-bit graph is tried.

    The bundle takes over the run's record of its training images. Its reference for unfamiliar imagery is
    fitted to `dataset`, or else taken over from the run's own bundle.
    """
    with staged_bundle(out) as scratch:
        # The library's own save_file would make a file that only its owner can read.
        (scratch / WEIGHTS_FILE).write_bytes(save(network.state_dict()))
        hashes, graph = {WEIGHTS_FILE: file_digest(scratch / WEIGHTS_FILE)}, scratch / GRAPH_FILE
        reference = None if dataset else _reference_of(run_folder, hashes[WEIGHTS_FILE])
        layers = reference.layers if reference else feature_layers(network) if dataset else ()
        export_onnx(network, graph, input_dtype(info.bands).name, layers)
        if (run_folder / TRAINED_ON_FILE).is_file():
            shutil.copyfile(run_folder / TRAINED_ON_FILE, scratch / TRAINED_ON_FILE)
        floats = feature_engine(graph, FloatEngine) if dataset and layers else None
        if int8 := try_int8(graph, info, crops) if crops else None:
            logger.info(str(int8))
        if dataset and floats:
            quantised = feature_engine(graph, Int8Engine) if int8 and int8.passed else None
            reference = fit_reference(layers, read_windows(floats, quantised, dataset, info.tiling))
        hashes[GRAPH_FILE] = file_digest(graph)
        if reference:
            reference.write(scratch / REFERENCE_FILE)
            hashes[REFERENCE_FILE] = file_digest(scratch / REFERENCE_FILE)
        info.model_copy(update={"hashes": hashes, "int8": int8}).write(scratch)
    return Bundle.open(out)


def _reference_of(run_folder: Path, weights_digest: str) -> Reference | None:
    """Return the reference of the run's own bundle, if that has these weights."""
    own = Bundle.open(run_folder) if (run_folder / FOLDER_IN_RUN / BundleInfo.FILE).is_file() else None
    if own and own.info.hashes[WEIGHTS_FILE] == weights_digest and own.reference:
        return own.reference
    logger.warning("The model will not flag unfamiliar imagery. For that, export it with its dataset.")
    return None
