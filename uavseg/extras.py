"""Which extra brings which library, so that a missing one is named."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from uavseg.errors import UserError

# A library that several extras bring is credited to the first.
MODULES = {
    "ingest": ("pycocotools", "pyogrio", "pyproj"),
    "train": (
        "albumentations",
        "huggingface_hub",
        "matplotlib",
        "onnx",
        "safetensors",
        "timm",
        "torch",
        "torchvision",
    ),
    "registry": ("mlflow", "sqlalchemy"),
    "s3": ("boto3", "botocore"),
    "pipelines": ("kfp", "kubernetes", "requests"),
    "serve": (
        "fastapi",
        "grpc",
        "kserve",
        "orjson",
        "prometheus_client",
        "python_multipart",
        "starlette",
        "uvicorn",
    ),
}


def _missing_extras_error(*extras: str) -> UserError:
    return UserError(
        f"This needs libraries that are not installed. Install uavseg with its `{','.join(extras)}` "
        f"extra{'s' * (len(extras) > 1)}."
    )


def require_extras(*extras: str) -> None:
    """Refuse now if an extra is missing, for work that needs several or needs one only much later."""
    if missing := [extra for extra in extras if not all(map(find_spec, MODULES[extra]))]:
        raise _missing_extras_error(*missing)


@contextmanager
def explain_missing_extras() -> Iterator[None]:
    """Turn an import that fails in the block for want of an extra into a UserError that names the extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        for extra, modules in MODULES.items():
            if (error.name or "").partition(".")[0] in modules:
                raise _missing_extras_error(extra) from error
        raise
