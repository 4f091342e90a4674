"""Ending a TrainJob that no step follows any more.

Terminating a pipeline run kills the step's process and keeps its pod, so neither a signal handler nor an
owner reference can tell that from a lost node. The step therefore leaves the time in the shared storage.
"""

import logging
import os
import threading
import time
from contextlib import suppress

from uavseg.retry import UnavailableError, no_retry
from uavseg.storage.paths import StoragePath

logger = logging.getLogger(__name__)

# Longer than an outage that is waited out, and than the error that S3 allows a client's clock.
ABANDONED_SECONDS = 20 * 60
POLL_SECONDS = 60


def write_heartbeat(file: StoragePath) -> None:
    """Store the time. An outage of the storage only skips this beat."""
    with suppress(UnavailableError), no_retry():
        file.write_text(str(time.time()))


def exit_when_abandoned(file: StoragePath) -> None:
    """End this process, now or later, once the heartbeat in `file` has stopped."""

    def check() -> None:
        with suppress(UnavailableError), no_retry():
            if (last := file.read_text()) and time.time() - float(last) > ABANDONED_SECONDS:
                logger.error("No pipeline step follows this training, so it stops. A new run resumes it.")
                # The main thread may be waiting for a rank that has left already.
                os._exit(1)

    def poll() -> None:
        while True:
            time.sleep(POLL_SECONDS)
            check()

    check()
    threading.Thread(target=poll, daemon=True).start()
