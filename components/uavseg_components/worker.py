"""The program that torchrun starts once for each GPU, in a step's pod or a TrainJob's."""

import sys

from uavseg.resources import rank
from uavseg_components.runtime.heartbeat import exit_when_abandoned
from uavseg_components.runtime.step import exit_on_user_error, use_gpus
from uavseg_components.runtime.training_job import TrainingJob

if __name__ == "__main__":
    with exit_on_user_error():
        job = TrainingJob.model_validate_json(sys.argv[2])
        exit_when_abandoned(job.state_file("heartbeat"))
        job.raise_recorded_failure()
        with job.record_failure(f"rank-{rank()}"):
            use_gpus(sys.argv[1])
        job.train()
