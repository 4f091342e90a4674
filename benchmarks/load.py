"""Load a predictor at twice its capacity, with mixed sizes and bad bodies.

    python benchmarks/load.py MODEL [--seconds 600] [--photo FILE] [--device cuda]

It starts `uavseg serve MODEL`, prints one JSON report, and exits 1 if any answer was wrong or missing.
"""

import argparse
import itertools
import json
import multiprocessing
import random
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import requests
import servers
from load_requests import Call, bad_calls, good_calls

from uavseg.resources import cpu_budget
from uavseg_serving.server.limits import REQUEST_SECONDS

CAPACITY_CALLERS = 4
BAD_SHARE = 0.15
PROBE_SECONDS = 0.05
PERIODS = 10


@dataclass(frozen=True)
class Answer:
    call: Call
    status: int
    """0 if none came."""
    right: bool
    seconds: float


def send(base: str, call: Call) -> Answer:
    started = time.monotonic()
    try:
        reply = requests.post(base + call.path, call.body, headers=call.headers, timeout=REQUEST_SECONDS)
    except requests.RequestException as error:
        print(f"No answer: {error}", file=sys.stderr)
        return Answer(call, 0, False, time.monotonic() - started)
    seconds = time.monotonic() - started
    right = "retry-after" in reply.headers if reply.status_code == 429 else call.is_answered_by(reply)
    return Answer(call, reply.status_code, right, seconds)


def capacity(base: str, calls: list[Call], seconds: float) -> float:
    """Requests a second, over whole rounds of the mix, from callers who each wait for their answer."""
    started, answers = time.monotonic(), []
    with ThreadPoolExecutor(CAPACITY_CALLERS) as pool:
        while not answers or time.monotonic() - started < seconds:
            answers += pool.map(lambda call: send(base, call), calls)
    if failed := [each.status for each in answers if each.status != 200 or not each.right]:
        sys.exit(f"Below its capacity, the predictor gave wrong answers, with the statuses {failed}.")
    return len(answers) / (time.monotonic() - started)


def overload(base: str, good: list[Call], bad: list[Call], rate: float, seconds: float) -> list[Answer]:
    """Calls arrive at random times, whether or not earlier ones are answered. Bad ones come on top."""
    draw, answers, threads = random.Random(0), [], []
    rounds = (call for _ in itertools.count() for call in draw.sample(good, len(good)))
    spoilt, started, due = itertools.cycle(bad), time.monotonic(), 0.0
    while (due := due + draw.expovariate(rate / (1 - BAD_SHARE))) < seconds:
        time.sleep(max(0, started + due - time.monotonic()))
        call = next(spoilt if draw.random() < BAD_SHARE else rounds)
        threads.append(threading.Thread(target=lambda call=call: answers.append(send(base, call))))
        threads[-1].start()
    for thread in threads:
        thread.join()
    if len(answers) < len(threads):
        sys.exit("Some answers could not be read.")
    return answers


def watch(base: str, pid: int, seconds: float) -> np.ndarray:
    """Rows of time, the probe's seconds and resident megabytes. A failed probe ends the benchmark."""
    server, started, rows = psutil.Process(pid), time.monotonic(), []
    while (now := time.monotonic()) - started < seconds:
        requests.get(f"{base}v2/health/ready", timeout=REQUEST_SECONDS).raise_for_status()
        rows.append((now - started, time.monotonic() - now, server.memory_info().rss / 1e6))
        time.sleep(PROBE_SECONDS)
    return np.array(rows)


def spread(values: Any) -> dict[str, float]:
    quantiles = np.quantile(values, [0.5, 0.99, 1]).round(3).tolist()
    return dict(zip(("median", "p99", "max"), quantiles, strict=True))


def report(answers: list[Answer], watched: np.ndarray, seconds: float) -> dict[str, Any]:
    times, probes, memory = watched.T
    served = [each for each in answers if each.status == 200]
    waits: dict[str, list[float]] = {}
    for each in sorted(served, key=lambda each: each.call.size):
        waits.setdefault("{}x{}".format(*each.call.size), []).append(each.seconds)
    periods = [memory[times // (seconds / PERIODS) == period] for period in range(PERIODS)]
    return {
        "requests": len(answers),
        "bad_bodies": sum(each.call.mask is None for each in answers),
        "statuses": dict(sorted(Counter(each.status for each in answers).items())),
        "5xx": sum(each.status >= 500 for each in answers),
        "unanswered": sum(each.status == 0 for each in answers),
        "wrong_masks": sum(not each.right for each in served),
        "wrong_refusals": sum(not each.right for each in answers if 400 <= each.status < 500),
        "seconds_by_size": {size: {"served": len(each), **spread(each)} for size, each in waits.items()},
        "probe_ms": {"count": len(probes), "over_100": int((probes > 0.1).sum()), **spread(1000 * probes)},
        "median_mb_per_tenth": [round(np.median(period)) for period in periods if period.size],
        "peak_mb_per_tenth": [round(period.max()) for period in periods if period.size],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--seconds", type=float, default=600, help="of overload")
    parser.add_argument("--photo", type=Path, help="cut the images from this, instead of generating scenes")
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()

    print("Segmenting each image once without the server, for its right mask.", file=sys.stderr)
    good, bad = good_calls(options.model, options.device, options.photo), bad_calls()
    with servers.ready(*servers.serving(options.model, options.device)) as running:
        base, server = running.base, psutil.Process(running.pid)
        print("Measuring the capacity.", file=sys.stderr)
        rate = capacity(base, good, options.seconds / PERIODS)
        idle = [server.memory_info().rss]
        print(f"Sending {2 * rate:.2f} images a second for {options.seconds:g} s.", file=sys.stderr)
        # In a process of its own, so that the callers' threads do not delay the probes.
        with multiprocessing.get_context("fork").Pool(1) as watcher:
            watching = watcher.apply_async(watch, (base, server.pid, options.seconds))
            answers = overload(base, good, bad, 2 * rate, options.seconds)
            watched = watching.get()
        idle.append(server.memory_info().rss)
    megapixels = np.mean([call.size[0] * call.size[1] for call in good]) / 1e6
    figures = report(answers, watched, options.seconds)
    setting = {
        "threads": cpu_budget(),
        "seconds": options.seconds,
        "capacity": {
            "requests_per_second": round(rate, 3),
            "megapixels_per_second": round(rate * megapixels, 3),
        },
        "idle_mb_before_and_after": [round(size / 1e6) for size in idle],
    }
    print(json.dumps(setting | figures, indent=1))
    sys.exit(not all(each.right for each in answers))


if __name__ == "__main__":
    main()
