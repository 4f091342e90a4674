"""Ending a local pipeline's processes together with the command that started them, however that ends."""

import fcntl
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

LIFELINE_VARIABLE = "UAVSEG_LIFELINE"
# Ctrl-C reaches the steps too, which then have this long to close their records.
GRACE_SECONDS = 3


@contextmanager
def holding(lifeline: Path) -> Iterator[None]:
    """The system lets go for a holder that is killed."""
    with lifeline.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def end_with_holder() -> None:
    """Exit once nothing holds the lifeline that the environment names, if it names one."""

    def wait(lifeline: Path) -> None:
        with lifeline.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH)
        time.sleep(GRACE_SECONDS)
        os._exit(1)

    if path := os.environ.get(LIFELINE_VARIABLE):
        threading.Thread(target=wait, args=[Path(path)], daemon=True).start()
