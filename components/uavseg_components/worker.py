"""The program that torchrun starts once for each GPU, in a step's pod or a TrainJob's."""

import sys

from uavseg_components.runtime.heartbeat import exit_when_abandoned
from uavseg_components.runtime.step import step
from uavseg_components.runtime.training_job import TrainingJob

if __name__ == "__main__":
    with step(gpus=sys.argv[1]):
        job = TrainingJob.model_validate_json(sys.argv[2])
        exit_when_abandoned(job.state_file("heartbeat"))
        job.raise_recorded_failure()
        job.train()
