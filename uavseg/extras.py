"""Which extra brings which library, so that a missing one is named."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from uavseg.errors import UserError

# A library that several extras bring is credited to the first.
MODULES = {
    "ingest": ("pycocotools", "pyogrio", "pyproj", "shapely"),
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
    "registry": ("mlflow",),
    "s3": ("boto3", "botocore"),
    "pipelines": ("kfp", "kubernetes", "requests"),
    "serve": ("grpc", "kserve", "orjson", "prometheus_client", "python_multipart", "starlette", "uvicorn"),
}


def _lacking(*extras: str) -> UserError:
    return UserError(
        f"This needs libraries that are not installed. Install uavseg with its `{','.join(extras)}` "
        f"extra{'s' * (len(extras) > 1)}."
    )


def require_extras(*extras: str) -> None:
    """For work that needs several, or needs one only after a long time."""
    if missing := [extra for extra in extras if not all(map(find_spec, MODULES[extra]))]:
        raise _lacking(*missing)


@contextmanager
def explain_missing_extras() -> Iterator[None]:
    """An import that fails in the block for want of an extra becomes a user's error."""
    try:
        yield
    except ModuleNotFoundError as error:
        for extra, modules in MODULES.items():
            if (error.name or "").partition(".")[0] in modules:
                raise _lacking(extra) from error
        raise
