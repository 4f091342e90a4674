"""Starts `uavseg` commands by forking, so that each pod of a test need not import the libraries again."""

import json
import os
import signal
import sys

import uavseg_serving.api
import uavseg_serving.server.run  # noqa: F401
from uavseg_cli.main import main

if __name__ == "__main__":
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin:
        job = json.loads(line)
        if process := os.fork():
            print(process, flush=True)
            continue
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for stream, name in ((1, "stdout"), (2, "stderr")):
            os.dup2(os.open(job[name], os.O_WRONLY), stream)
        os.environ.clear()
        os.environ.update(job["env"])
        sys.argv = job["command"]
        main()
