"""What torchrun starts once for each GPU, in a step's pod or a TrainJob's."""

import sys

from uavseg_components.heartbeat import watch
from uavseg_components.launch import Job
from uavseg_components.step import step

if __name__ == "__main__":
    with step(gpus=sys.argv[1]):
        job = Job(*sys.argv[2:])
        watch(job.heartbeat)
        job.train()
