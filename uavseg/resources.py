"""How much of the machine this process may use, and its place among those that torchrun starts."""

import gc
import math
import os
from pathlib import Path

from uavseg.settings import parse_count

CGROUP = Path("/sys/fs/cgroup")
# The quota and its period, under version 2 and version 1 of cgroups.
CPU_LIMIT_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))
MEMORY_LIMIT_FILES = ("memory.max", "memory/memory.limit_in_bytes")


def world_size() -> int:
    """Return the number of processes that train together, on all nodes."""
    return int(os.environ["WORLD_SIZE"]) if "LOCAL_RANK" in os.environ else 1


def local_world_size() -> int:
    """Return the number of processes that train together on this node."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def rank() -> int:
    """Return this process's rank. Only rank 0 writes files and logs progress."""
    return int(os.environ["RANK"]) if world_size() > 1 else 0


def cpu_budget() -> int:
    """Return the size for thread pools: `UAVSEG_THREADS`, or this process's share of the allowed cores."""
    if threads := os.environ.get("UAVSEG_THREADS"):
        return max(1, parse_count("UAVSEG_THREADS", threads))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in CPU_LIMIT_FILES:
        if (CGROUP / names[0]).exists():
            quota, period = " ".join((CGROUP / name).read_text() for name in names).split()
            if quota not in ("max", "-1"):
                cores = min(cores, math.ceil(int(quota) / int(period)))
    return max(1, cores // local_world_size())


def memory_budget() -> int:
    """Return the machine's memory in bytes, or the container's limit if that is lower."""
    limits = [(CGROUP / name).read_text().strip() for name in MEMORY_LIMIT_FILES if (CGROUP / name).exists()]
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([installed, *(int(limit) for limit in limits if limit != "max")])


def collect_garbage_rarely() -> None:
    """Put off full collections, which take a tenth of the time of importing large libraries."""
    gc.set_threshold(*gc.get_threshold()[:2], 200)


def in_pod() -> bool:
    """Return whether this process runs in Kubernetes."""
    return "KUBERNETES_SERVICE_HOST" in os.environ


def gpu_driver_present() -> bool:
    """Return whether an NVIDIA driver is loaded, which is far quicker to ask than importing torch."""
    return any(Path(node).exists() for node in ("/dev/nvidiactl", "/dev/dxg"))
