"""A training step: one run folder for each job, whichever attempt or pipeline run gets to it."""

import os
import shutil
import subprocess
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

from kfp.dsl import Model

from uavseg import api
from uavseg.data.pairing import open_training_data
from uavseg.errors import UserError
from uavseg.inference.bundle import FOLDER_IN_RUN, Bundle
from uavseg.resources import rank
from uavseg.retry import UnavailableError, retry
from uavseg.settings import NONE, parse_pairs
from uavseg.storage.atomic import write_text
from uavseg.storage.documents import json_digest
from uavseg.storage.mirror import local_path
from uavseg.storage.paths import storage_path
from uavseg.storage.workspace import storage_uri
from uavseg.training.presets import resolve_settings
from uavseg.training.run_info import training_key
from uavseg.training.settings import AUTOMATIC
from uavseg_components.runtime.step import PIPELINE_RUN_VARIABLE, as_words

WORKER = "uavseg_components.worker"


def bundle_of(run: str) -> Bundle:
    return Bundle.open(local_path(f"{run}/{FOLDER_IN_RUN}"))


def publish_model(run: str, model: Model) -> Bundle:
    """Later steps get the bundle. Checkpoints stay in the run folder."""
    bundle = bundle_of(run)
    shutil.copytree(bundle.folder, model.path, dirs_exist_ok=True)
    lineage = bundle.info.lineage
    model.metadata.update(digest=bundle.info.digest, step=lineage.step, mlflow_run=lineage.mlflow_run_id)
    return bundle


def skipped(model: Model) -> tuple[str, str]:
    """The outputs of a training that is not wanted. Older backends pass none on from under a condition."""
    write_text(Path(model.path), "This training was not wanted.\n")
    return NONE, NONE


class TrainingJob(NamedTuple):
    data: str
    run: str
    preset: str
    settings: str
    failure: str
    """Where a mistake is recorded, so that this pipeline run's retries end at once."""

    @classmethod
    def plan(cls, data: str, preset: str, settings: str, gpus: int) -> Self:
        digests = [dataset.manifest.digest for dataset in open_training_data(Path(data))]
        resolved = retry(partial(resolve_settings, preset, parse_pairs(settings), api.model_folder))
        key = retry(partial(training_key, digests, resolved, api.model_folder))
        if gpus and not all(getattr(resolved, name) for name in AUTOMATIC):
            # A GPU chooses a longer training, for which a CPU's finished one must not stand in.
            key = json_digest([key, "gpu"])[: len(key)]
        attempt = json_digest([os.environ.get(PIPELINE_RUN_VARIABLE) or uuid.uuid4().hex, key])[:24]
        job = cls(data, storage_uri(f"runs/{key}"), preset, settings, storage_uri(f"attempts/{attempt}"))
        job.raise_recorded_failure("Retrying cannot mend this. Put it right, and start a new run.")
        return job

    @property
    def heartbeat(self) -> str:
        return f"{self.failure}.heartbeat"

    def raise_recorded_failure(self, advice: str = "") -> None:
        if message := storage_path(self.failure).read_text():
            raise UserError(f"{message} {advice}".rstrip())

    @contextmanager
    def recording_failure(self, role: str) -> Iterator[None]:
        """An attempt that a retry has replaced, say on a node that came back, must not end the retries."""
        latest, attempt = f"{self.failure}.{role}", uuid.uuid4().hex
        storage_path(latest).write_text(attempt)
        try:
            yield
        except UserError as error:
            if not isinstance(error, UnavailableError) and storage_path(latest).read_text() == attempt:
                storage_path(self.failure).write_text(str(error))
            raise

    def train(self) -> None:
        with self.recording_failure(f"rank-{rank()}"):
            retry(partial(api.train, self.data, self.run, self.preset, **parse_pairs(self.settings)))

    def train_together(self, processes: int, gpus: int) -> None:
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        command = [*torchrun, f"--nproc-per-node={processes}", *self.worker_arguments(gpus)]
        if subprocess.run(command, env=os.environ | {"NCCL_SOCKET_IFNAME": "lo"}).returncode:
            self.raise_recorded_failure()
            raise UnavailableError("A training process died; see the log above. The same job resumes.")

    def worker_arguments(self, gpus: int) -> list[str]:
        return ["--module", WORKER, str(gpus), *self]

    def outputs(self, model: Model, revision: str) -> tuple[str, str]:
        """The run, and its settings with the automatic ones as they were chosen."""
        used = publish_model(self.run, model).info.lineage.settings
        model.metadata["revision"] = revision
        return self.run, as_words(parse_pairs(self.settings) | {key: used[key] for key in AUTOMATIC})
