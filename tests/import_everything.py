"""Imports every module of the packages in its arguments, and fails if that changes the process's state."""

import ast
import logging
import os
import sys
import warnings
from importlib import import_module
from pathlib import Path

import uavseg  # noqa: F401 - sets the telemetry switches


def state():
    from PIL import Image

    levels = {name: logging.getLogger(name).level for name in ("", "mlflow", "alembic", "kserve", "rasterio")}
    return {
        **os.environ,
        "filters": list(warnings.filters),
        "handlers": list(logging.root.handlers),
        "levels": levels,
        "pixels": Image.MAX_IMAGE_PIXELS,
    }


files = {path: Path(package).parent for package in sys.argv[1:] for path in Path(package).rglob("*.py")}
# What a library does on its own import is not uavseg's doing.
for path in files:
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.Import | ast.ImportFrom) and "uavseg" not in ast.unparse(node):
            exec(ast.unparse(node), {})
before = state()
for path, root in files.items():
    if path.stem != "__main__":
        import_module(".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"))
after = state()
assert not (changed := [key for key in before | after if before.get(key) != after.get(key)]), changed
