"""ONNX Runtime as export, calibration and prediction all run it. Importing this does not load torch."""

from pathlib import Path
from typing import Any

from uavseg.resources import cpu_budget


def open_session(graph: Path | bytes) -> Any:
    """Load a graph for the CPU, within the process's share of cores."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cpu_budget()
    # Tile sizes vary with the image, and a plan for each would hold on to memory.
    options.enable_mem_pattern = False
    # Failures are raised, so the runtime need not print them as well.
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
