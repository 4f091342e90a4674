"""The stack that a user would assemble to train: smp's DeepLab V3+, albumentations and a DataLoader."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, RandomSampler

from uavseg.classes import IGNORE
from uavseg.data.dataset import Dataset
from uavseg.malloc import reusing_freed_memory
from uavseg.networks.network import IMAGENET_MEAN, IMAGENET_STD
from uavseg.resources import cpu_budget
from uavseg.training.cuda_graph import CudaGraphStep

# isort: split
# These load after uavseg, which turns off their update checks.
import albumentations as A
import cv2
import segmentation_models_pytorch as smp
from albumentations.pytorch import ToTensorV2

Reader = Callable[[], tuple[np.ndarray, np.ndarray]]
"""Gives one whole image and its class indices."""


@dataclass(frozen=True)
class Recipe:
    backbone: str
    steps: int
    batch_size: int
    crop_size: int
    learning_rate: float = 1e-3
    seed: int = 0
    pretrained: bool = True
    mixed: bool = True
    """In bf16."""
    compiled: bool = False
    replayed: bool = False
    """The same arithmetic as one CUDA graph, for runs of which only the score counts."""
    workers: int = max(1, cpu_budget() - 1)


def network(backbone: str, classes: int, pretrained: bool = False, bands: int = 3) -> nn.Module:
    """Takes float NCHW images normalised as for ImageNet, and gives full-size scores."""
    weights = pretrained or None
    return smp.DeepLabV3Plus(f"tu-{backbone}", encoder_weights=weights, classes=classes, in_channels=bands)


def readers_of(dataset: Dataset) -> list[Reader]:
    return [partial(dataset.read, sample) for sample in dataset.split("train")]


class Crops(torch.utils.data.Dataset):
    def __init__(self, readers: Sequence[Reader], size: int, bands: int) -> None:
        self.readers = readers
        self.mean, self.std = (
            [*each, *[np.mean(each)] * (bands - 3)] for each in (IMAGENET_MEAN, IMAGENET_STD)
        )
        self.transform = A.Compose(
            [
                A.RandomCrop(size, size, pad_if_needed=True, fill_mask=IGNORE),
                A.D4(),
                A.RandomBrightnessContrast(0.2, 0.2, p=0.7),
                *([A.RGBShift(12, 12, 12, p=0.5)] if bands == 3 else []),
                A.Normalize(self.mean, self.std),
                ToTensorV2(),
            ]
        )

    def __len__(self) -> int:
        return len(self.readers)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        rgb, labels = self.readers[index]()
        self.transform.set_random_seed(int(torch.randint(2**31, ())))
        crop = self.transform(image=rgb, mask=labels)
        return crop["image"], crop["mask"]


class Training:
    """Cross-entropy plus Dice under AdamW, with a warm-up and cosine decay."""

    def __init__(self, readers: Sequence[Reader], classes: int, recipe: Recipe, device: str) -> None:
        torch.manual_seed(recipe.seed)
        torch.backends.cudnn.benchmark = not recipe.replayed
        cv2.setNumThreads(0)
        self.recipe, self.device = recipe, device
        self.layout = torch.channels_last
        bands = readers[0]()[0].shape[2]
        self.network = network(recipe.backbone, classes, recipe.pretrained, bands)
        self.network.to(device, memory_format=self.layout)
        self.forward = torch.compile(self.network) if recipe.compiled else self.network
        rate = torch.tensor(recipe.learning_rate, device=device) if recipe.replayed else recipe.learning_rate
        self.optimiser = torch.optim.AdamW(
            self.network.parameters(), rate, fused=True, capturable=recipe.replayed
        )
        self.step = CudaGraphStep(self._step) if recipe.replayed else self._step
        self.schedule = torch.optim.lr_scheduler.OneCycleLR(
            self.optimiser, recipe.learning_rate, recipe.steps, pct_start=0.05, cycle_momentum=False
        )
        self.losses = (
            nn.CrossEntropyLoss(ignore_index=IGNORE),
            smp.losses.DiceLoss("multiclass", ignore_index=IGNORE),
        )
        self.crops = crops = Crops(readers, recipe.crop_size, bands)
        self.loader = DataLoader(
            crops,
            recipe.batch_size,
            sampler=RandomSampler(crops, num_samples=recipe.steps * recipe.batch_size),
            num_workers=recipe.workers,
            pin_memory=device == "cuda",
        )

    def steps(self) -> Iterator[Tensor]:
        """Each step's loss, once the step is queued."""
        # On a CPU, an expert would preload a caching allocator, which has this effect.
        with reusing_freed_memory() if self.device == "cpu" else nullcontext():
            for images, labels in self.loader:
                images = images.to(self.device, non_blocking=True, memory_format=self.layout)
                labels = labels.to(self.device, non_blocking=True).long()
                loss = self.step(images, labels)
                self.schedule.step()
                yield loss

    def _step(self, images: Tensor, labels: Tensor) -> Tensor:
        with torch.autocast(self.device, torch.bfloat16, self.recipe.mixed, cache_enabled=False):
            scores = self.forward(images).float()
        loss = sum(criterion(scores, labels) for criterion in self.losses)
        loss.backward()
        self.optimiser.step()
        self.optimiser.zero_grad()
        return loss.detach()

    def logits(self, tiles: Tensor) -> Tensor:
        """Run the network on tiles with values from 0 to 255 and the bands last."""
        mean, std = (
            torch.tensor(each, dtype=torch.float32).to(self.device)
            for each in (self.crops.mean, self.crops.std)
        )
        return self.network(((tiles / 255 - mean) / std).permute(0, 3, 1, 2))

    def fit(self) -> float:
        """Train to the end, and give the seconds that it took."""
        started = time.perf_counter()
        *_, last = self.steps()
        last.item()
        self.network.eval()
        return time.perf_counter() - started
