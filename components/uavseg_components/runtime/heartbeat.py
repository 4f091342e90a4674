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
from uavseg.storage.paths import storage_path

logger = logging.getLogger(__name__)

# Longer than an outage that is waited out, and than the error that S3 allows a client's clock.
ABANDONED_SECONDS = 20 * 60
SECONDS_BETWEEN_LOOKS = 60


def beat(address: str) -> None:
    with suppress(UnavailableError), no_retry():
        storage_path(address).write_text(str(time.time()))


def _exit_if_abandoned(address: str) -> None:
    with suppress(UnavailableError), no_retry():
        if (last := storage_path(address).read_text()) and time.time() - float(last) > ABANDONED_SECONDS:
            logger.info("No pipeline step follows this training any more, so it stops. A new run resumes it.")
            # The main thread may be waiting for a peer that has left already.
            os._exit(1)


def watch(address: str) -> None:
    """End this process, now or later, once the beats at `address` have stopped."""

    def keep_looking() -> None:
        while True:
            time.sleep(SECONDS_BETWEEN_LOOKS)
            _exit_if_abandoned(address)

    _exit_if_abandoned(address)
    threading.Thread(target=keep_looking, daemon=True).start()
