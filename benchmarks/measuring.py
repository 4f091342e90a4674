"""What one `uavseg` command costs."""

import subprocess
import sys
import time
from dataclasses import dataclass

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


def cost_of(*arguments: object) -> Cost:
    command = [sys.executable, "-c", _MEASURE, sys.executable, "-m", "uavseg_cli", *map(str, arguments)]
    started = time.perf_counter()
    kibibytes = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return Cost(time.perf_counter() - started, round(int(kibibytes) * 1024 / 1e6))
