"""The baseline's training as a command: `python peer_training.py DATASET WEIGHTS.pt DEVICE RECIPE_JSON`."""

import json
import sys
from pathlib import Path

import peer
import torch

from uavseg.data.dataset import Dataset


def main(folder: str, weights: str, device: str, recipe: str) -> None:
    dataset = Dataset.open(Path(folder))
    classes = len(dataset.manifest.classes)
    training = peer.Training(peer.readers_of(dataset), classes, peer.Recipe(**json.loads(recipe)), device)
    training.fit()
    torch.save(training.network.state_dict(), weights)


if __name__ == "__main__":
    main(*sys.argv[1:])
