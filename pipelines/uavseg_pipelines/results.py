"""What the functions of `uavseg_pipelines.api` return and raise."""

from dataclasses import dataclass
from typing import Any, Literal


class PipelineFailedError(RuntimeError):
    """A step failed, and not through a mistake that it could name."""


@dataclass(frozen=True)
class RunResult:
    """A pipeline's outputs by name. A run on a cluster also has an id, a page in the UI and a last state.

    For a schedule, these are the recurring run's, and the state is `SCHEDULED`.
    """

    outputs: dict[str, Any]
    run_id: str | None = None
    page: str | None = None
    state: str | None = None


@dataclass(frozen=True)
class PipelineVersion:
    """An uploaded pipeline. Its name holds a digest of its YAML."""

    name: str
    pipeline_id: str
    id: str


@dataclass(frozen=True)
class DemoResult:
    """The outputs of the `single` pipeline, with the paths of a new photo and of its mask from the server."""

    outputs: dict[str, Any]
    photo: str
    mask: str


@dataclass(frozen=True)
class CheckResult:
    """One of `doctor`'s checks. `detail` says what passed, or what is wrong and its remedy."""

    name: str
    status: Literal["ok", "failed", "skipped"]
    detail: str
