"""A study's runs in MLflow: a parent run for each table, and a nested run with the result of each trial."""

import tempfile
from pathlib import Path

from uavseg.evaluation.evaluate import Evaluation
from uavseg.registry.client import connect, find_run
from uavseg.registry.tracking import log_evaluation, start_run

RESULT_FILE = "result.json"


def parent_run(name: str, key: str) -> str:
    """Return the id of a study table's run, creating it if need be."""
    with connect() as client:
        return find_run(client, "study_key", key) or start_run(client, name, {"study_key": key}, {})


def stored_result(key: str) -> str | None:
    """Return the JSON result of the finished trial with this key, if there is one."""
    with connect() as client, tempfile.TemporaryDirectory() as scratch:
        if run_id := find_run(client, "trial_key", key):
            return Path(client.download_artifacts(run_id, RESULT_FILE, scratch)).read_text("utf-8")
    return None


def store_result(run_id: str, key: str, result: str, evaluations: list[Evaluation]) -> None:
    """Attach a trial's scores and JSON result to its run."""
    with connect() as client:
        for evaluation in evaluations:
            log_evaluation(client, run_id, evaluation)
        client.log_text(run_id, result, RESULT_FILE)
        # Set last: this tag is what marks the trial as finished.
        client.set_tag(run_id, "trial_key", key)


def finish_study(parent: str, report: Path, complete: bool) -> None:
    """Attach the report to a table's run, and end the run."""
    with connect() as client:
        client.log_artifact(parent, str(report))
        client.set_terminated(parent, "FINISHED" if complete else "FAILED")
