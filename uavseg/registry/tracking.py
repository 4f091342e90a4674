"""A training's run in MLflow: its settings, curves and scores."""

import logging
import re
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from uavseg.errors import UserError
from uavseg.evaluation.evaluate import Evaluation
from uavseg.inference.bundle import DatasetOrigin
from uavseg.registry.client import connect, experiment_id, find_run, has_run
from uavseg.retry import retry
from uavseg.training.run.info import RunInfo

logger = logging.getLogger(__name__)

KEY_TAG = "run_key"
STEPS_PER_REQUEST = 50


def origin_tags(datasets: tuple[DatasetOrigin, ...], code_version: str) -> dict[str, str]:
    """Return the tags that name a model's datasets and code."""
    main, *others = datasets
    tags = {"dataset": main.name, "dataset_source": main.source, "dataset_digest": main.digest}
    if others:
        tags["paired_with"] = ", ".join(f"{other.name} ({other.digest})" for other in others)
    return tags | {"code_version": code_version}


def _points(step: int, metrics: Mapping[str, float]) -> list[Metric]:
    now = round(time.time() * 1000)
    return [Metric(name, value, now, step) for name, value in metrics.items()]


def _log_settings(client: MlflowClient, run_id: str, settings: Mapping[str, object]) -> None:
    client.log_batch(run_id, params=[Param(key, str(value)) for key, value in settings.items()])


def start_run(
    client: MlflowClient, name: str, tags: Mapping[str, str], settings: Mapping[str, object]
) -> str:
    """Create a run with `settings` as its parameters, and return its id."""
    run_id = client.create_run(experiment_id(client), tags=dict(tags), run_name=name).info.run_id
    _log_settings(client, run_id, settings)
    return run_id


def _open_run(run: RunInfo, name: str | None, tags: Mapping[str, str]) -> tuple[str, set[int]]:
    """Find or create the training's MLflow run. Return its id, and the steps that it has metrics for."""
    with connect() as client:
        run_id = run.mlflow_run_id
        if run_id := run_id if has_run(client, run_id) else find_run(client, KEY_TAG, run.key):
            client.update_run(run_id, status="RUNNING")
            # A kill may have come between the run's creation and this.
            _log_settings(client, run_id, run.settings.recipe())
            return run_id, {point.step for point in client.get_metric_history(run_id, "loss")}
        datasets = tuple(head.dataset for head in run.heads)
        name = name or f"{run.settings.preset} on {datasets[0].name}"
        tags = {**origin_tags(datasets, run.code_version), KEY_TAG: run.key, **tags}
        tags |= {f"{role}_digest": digest for role, digest in run.sources.items()}
        if run.scale_reason:
            tags["scale_reason"] = run.scale_reason
        return start_run(client, name, tags, run.settings.recipe()), set()


class _MetricLogger:
    """Sends metrics in the background, and holds them while MLflow is down."""

    def __init__(self, run_id: str, known_steps: set[int]) -> None:
        self._run_id, self._known_steps = run_id, known_steps
        self._waiting: deque[list[Metric]] = deque()
        self._sender = ThreadPoolExecutor(1)
        self._sending: Future[None] | None = None
        self._warned = False

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        if step not in self._known_steps:
            self._waiting.append(_points(step, metrics))
            if not self._sending or self._sending.done():
                self._sending = self._sender.submit(self._try_to_send)

    def close(self, status: str) -> None:
        self._sender.shutdown()
        self._send()
        with connect() as client:
            client.set_terminated(self._run_id, status)

    def _try_to_send(self) -> None:
        try:
            self._send()
            self._warned = False
        except UserError as error:
            if not self._warned:
                logger.warning(f"{error}\nTraining goes on, and its curves are sent later.")
            self._warned = True

    def _send(self) -> None:
        with connect() as client:
            while count := min(len(self._waiting), STEPS_PER_REQUEST):
                client.log_batch(self._run_id, [point for n in range(count) for point in self._waiting[n]])
                for _ in range(count):
                    self._waiting.popleft()


@contextmanager
def track_training(
    run: RunInfo, name: str | None = None, tags: Mapping[str, str] | None = None
) -> Iterator[tuple[str, Callable[[int, Mapping[str, float]], None]]]:
    """Start the run's MLflow run, or go on with the one it has. Logging never holds up training."""
    opening = partial(_open_run, run, name, tags or {})
    # Until MLflow has answered once, its silence more likely means a wrong address.
    run_id, known_steps = retry(opening) if run.mlflow_run_id else opening()
    metric_logger = _MetricLogger(run_id, known_steps)
    try:
        yield run_id, metric_logger.log
    except BaseException:
        with suppress(UserError):
            metric_logger.close("FAILED")
        raise
    retry(partial(metric_logger.close, "FINISHED"))


def log_evaluation(client: MlflowClient, run_id: str, evaluation: Evaluation) -> None:
    """Log scores under names such as `test/standard/miou`, so that protocols never share a column."""
    per_class = {"iou/" + re.sub(r"[^\w -]", "_", row.name): row.iou for row in evaluation.per_class}
    prefix = f"{evaluation.split}/{evaluation.protocol.name}"
    scores = {f"{prefix}/{name}": value for name, value in per_class.items() if value is not None}
    scores |= {f"{prefix}/{name}": value for name, value in evaluation.headline.items()}
    for name, interval in evaluation.intervals.items():
        scores |= dict(zip((f"{prefix}/{name}_low", f"{prefix}/{name}_high"), interval or (), strict=False))
    client.log_batch(run_id, _points(0, scores))
