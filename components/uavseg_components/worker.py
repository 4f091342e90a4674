"""What torchrun starts once for each GPU, in a step's pod or a TrainJob's."""

import sys

from uavseg_components.runtime.heartbeat import watch
from uavseg_components.runtime.step import step
from uavseg_components.runtime.training_job import TrainingJob

if __name__ == "__main__":
    with step(gpus=sys.argv[1]):
        job = TrainingJob(*sys.argv[2:])
        watch(job.heartbeat)
        job.train()
