"""A training in a pipeline. It has one run folder, whichever attempt or pipeline run gets to it."""

import os
import shutil
import subprocess
import sys
import traceback
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self

from kfp.dsl import HTML, Model

from uavseg import api
from uavseg.data.pairing import open_training_data
from uavseg.errors import UserError
from uavseg.inference.bundle import FOLDER_IN_RUN, Bundle
from uavseg.model_uri import model_folder
from uavseg.registry.names import PIPELINE_RUN_VARIABLE
from uavseg.resources import rank
from uavseg.retry import UnavailableError, retry
from uavseg.settings import NONE
from uavseg.storage.atomic import write_text
from uavseg.storage.documents import Record, json_digest
from uavseg.storage.mirror import local_path
from uavseg.storage.paths import FileInfo, StoragePath, storage_path
from uavseg.storage.workspace import storage_uri
from uavseg.training.cache_key import training_key
from uavseg.training.presets import resolve_settings
from uavseg.training.settings import AUTOMATIC, PAIRING_SETTINGS
from uavseg_components.runtime.step import publish_page, restore_integers

WORKER = "uavseg_components.worker"


def open_bundle(run: str) -> Bundle:
    """Return the bundle of the run folder at `run`, without fetching its checkpoints."""
    return Bundle.open(local_path(f"{run}/{FOLDER_IN_RUN}"))


def publish_model(run: str, model: Model) -> Bundle:
    """Copy a run's bundle into a step's output, and return it."""
    bundle = open_bundle(run)
    shutil.copytree(bundle.folder, model.path, dirs_exist_ok=True)
    lineage = bundle.info.lineage
    model.metadata.update(digest=bundle.info.digest, step=lineage.step, mlflow_run=lineage.mlflow_run_id)
    return bundle


def publish_training(
    run: str, settings: dict[str, Any], model: Model, curves: HTML
) -> tuple[str, dict[str, Any]]:
    """Fill a step's outputs. Return the run, and the settings that repeat it on one dataset."""
    # Steps that never train lack matplotlib.
    from uavseg.registry.curves import curves_page

    lineage = publish_model(run, model).info.lineage
    publish_page(retry(partial(curves_page, lineage)), curves)
    unpaired = {key: value for key, value in settings.items() if key not in PAIRING_SETTINGS}
    return run, unpaired | {key: lineage.settings[key] for key in AUTOMATIC}


def skip_training(model: Model, curves: HTML) -> tuple[str, dict[str, Any]]:
    """Return the outputs of a training that is not wanted. Older backends pass none out of a condition."""
    for output in (model, curves):
        write_text(Path(output.path), "This training was not wanted.\n")
    return NONE, {}


class TrainingJob(Record):
    """The arguments of `api.train`, and the storage folder in which the attempts at it leave their state."""

    data: str
    run: str
    preset: str
    settings: dict[str, Any]
    attempts: str

    @classmethod
    def plan(cls, data: str, preset: str, settings: dict[str, Any], gpus: int) -> Self:
        """Return the job, or raise the mistake that an earlier attempt of this pipeline run recorded."""
        settings = restore_integers(settings)
        digests = [dataset.manifest.digest for dataset in open_training_data(Path(data))]
        resolved = retry(partial(resolve_settings, preset, settings, model_folder))
        key = retry(partial(training_key, digests, resolved, model_folder, on_gpu=gpus > 0))
        pipeline_run = json_digest([os.environ.get(PIPELINE_RUN_VARIABLE) or uuid.uuid4().hex, key])[:24]
        run, attempts = storage_uri(f"runs/{key}"), storage_uri(f"attempts/{pipeline_run}")
        job = cls(data=data, run=run, preset=preset, settings=settings, attempts=attempts)
        job.raise_recorded_failure("Retrying cannot mend this. Put it right, and start a new run.")
        return job

    def state_file(self, name: str) -> StoragePath:
        """Return a file that the job's attempts and processes share, such as "heartbeat"."""
        return storage_path(self.attempts) / name

    def raise_recorded_failure(self, advice: str = "") -> None:
        """Raise the mistake that `record_failure` stored, if there is one."""
        if message := self.state_file("failure").read_text():
            raise UserError(f"{message} {advice}".rstrip())

    @contextmanager
    def record_failure(self, role: str) -> Iterator[None]:
        """Store a failure in the block that no retry can mend, so that this run's later attempts end at once.

        That is a user's mistake, or a crash that repeats the last one of this `role` word for word.
        """
        latest, attempt = self.state_file(role), uuid.uuid4().hex
        latest.write_text(attempt)
        try:
            yield
        except UnavailableError:
            raise
        except Exception as error:
            # An attempt that a retry has replaced, say on a node that came back, must not end the retries.
            if latest.read_text() != attempt:
                raise UnavailableError(f"A later attempt has taken over from this one. {error}") from error
            message = str(error)
            if not isinstance(error, UserError):
                crash, trace = self.state_file(f"crashes/{role}"), traceback.format_exc()
                # torch.distributed reports every lost node in the same words.
                if crash.read_text() != trace or type(error).__module__ == "torch.distributed":
                    crash.write_text(trace)
                    raise
                message = f"The training crashed twice in the same way.\n{trace}"
            self.state_file("failure").write_text(message)
            raise UserError(message) from error

    def read_crashes(self) -> set[str]:
        """Return the last traceback of each process that has crashed."""
        folder = self.state_file("crashes")
        return {(folder / name).read_text() or "" for name in folder.list_files()}

    def list_checkpoints(self) -> dict[str, FileInfo]:
        """Return the run's checkpoints, which change as long as the training gets on."""
        files = storage_path(self.run).list_files()
        return {name: info for name, info in files.items() if name.startswith("checkpoint")}

    def train(self) -> None:
        """Train or resume in this process."""
        with self.record_failure(f"rank-{rank()}"):
            retry(partial(api.train, self.data, self.run, self.preset, **self.settings))

    def launch_torchrun(self, processes: int, gpus: int) -> None:
        """Train or resume in several processes on this machine."""
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        command = [*torchrun, f"--nproc-per-node={processes}", *self.worker_arguments(gpus)]
        if subprocess.run(command, env=os.environ | {"NCCL_SOCKET_IFNAME": "lo"}).returncode:
            self.raise_recorded_failure()
            raise UnavailableError("A training process died; see the log above. Run it again to resume.")

    def worker_arguments(self, gpus: int) -> list[str]:
        """Return torchrun's arguments for a node with this many GPUs."""
        return ["--module", WORKER, str(gpus), self.model_dump_json()]
