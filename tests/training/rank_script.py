"""One of the processes of test_peers.py: a few steps and a validation, with all that it saw saved."""

import sys
from pathlib import Path

import torch

from uavseg.data.dataset import Dataset
from uavseg.networks.factory import build_network
from uavseg.resources import rank
from uavseg.training import distributed
from uavseg.training.settings import TrainSettings
from uavseg.training.trainer import Trainer
from uavseg.training.validation import score_head

if __name__ == "__main__":
    settings, dataset = TrainSettings.model_validate_json(sys.argv[1]), Dataset.open(Path(sys.argv[2]))
    with distributed.process_group(settings.device):
        # Different starting weights, which the first process's must replace.
        torch.manual_seed(rank())
        trainer = Trainer(build_network(settings, [5]), [dataset], settings)
        trainer.fit(None, lambda step, metrics: None)
        with torch.no_grad():
            _, matrix = score_head(trainer.network.eval(), trainer.validation[0], trainer.hardware, settings)
        seen = {
            "weights": trainer.best,
            "matrix": torch.from_numpy(matrix),
            "miou": trainer.state.best_miou,
        }
        torch.save(seen | {"crops": torch.from_numpy(trainer.batches[1][0])}, f"{rank()}.pt")
