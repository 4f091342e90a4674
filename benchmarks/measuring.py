"""What one `uavseg` command costs."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

# Linux hands a parent's peak memory down to its child, so a small process in between takes the reading.
_MEASURE = (
    "import resource, subprocess, sys; code = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(code)"
)


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: int | None
    """The peak memory of the largest process."""

    def __str__(self) -> str:
        return f"{self.seconds:.3g} s" + (f", {self.megabytes} MB" if self.megabytes else "")


def use_new_workspace(folder: Path) -> None:
    """Keep later commands from the user's own workspace and services."""
    os.environ["UAVSEG_HOME"] = str(folder / "workspace")
    for variable in ("MLFLOW_TRACKING_URI", "UAVSEG_STORAGE"):
        os.environ.pop(variable, None)
    # MLflow makes its database on first use, which no later command pays for.
    subprocess.run([sys.executable, "-m", "uavseg_cli", "history", "none"], capture_output=True, check=False)


def cost_of(*arguments: object) -> Cost:
    command = [sys.executable, "-c", _MEASURE, sys.executable, "-m", "uavseg_cli", *map(str, arguments)]
    started = time.perf_counter()
    kibibytes = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return Cost(time.perf_counter() - started, round(int(kibibytes) * 1024 / 1e6))
