"""Ending a local pipeline's processes together with the command that started them, however that ends."""

import fcntl
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PARENT_LOCK_VARIABLE = "UAVSEG_PARENT_LOCK"
# Ctrl-C reaches the steps too, which then have this long to close their records.
GRACE_SECONDS = 3


@contextmanager
def hold_parent_lock(lock: Path) -> Iterator[None]:
    """Hold the lock that child processes watch. The system releases it if this process is killed."""
    with lock.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def exit_with_parent() -> None:
    """Exit this process once the parent has released the lock that the environment names, if any."""

    def wait(lock: Path) -> None:
        with lock.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH)
        time.sleep(GRACE_SECONDS)
        os._exit(1)

    if path := os.environ.get(PARENT_LOCK_VARIABLE):
        threading.Thread(target=wait, args=[Path(path)], daemon=True).start()
