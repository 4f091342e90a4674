"""What a network costs: parameters, arithmetic and time."""

import statistics
import time

import torch
from torch.utils.flop_counter import FlopCounterMode

from uavseg.networks.factory import build_network
from uavseg.networks.network import Network
from uavseg.training.hardware import Hardware
from uavseg.training.presets import shape_settings
from uavseg.training.settings import TrainSettings

# The size at which the enhanced DeepLab paper counts its FLOPs.
FLOP_SIZE = (720, 1080)
TIMED_SIZE = (512, 512)
TIMED_RUNS = 7


def _weightless(settings: TrainSettings, classes: int) -> Network:
    with torch.device("meta"):
        return build_network(shape_settings(settings), [classes]).eval()


def count_parameters(settings: TrainSettings, classes: int) -> int:
    """Count the parameters of the exported model, which has one head."""
    return sum(parameter.numel() for parameter in _weightless(settings, classes).parameters())


def count_gflops(settings: TrainSettings, classes: int) -> float:
    """Count twice the multiply-adds of convolutions and matrix products, for one image of FLOP_SIZE."""
    network = _weightless(settings, classes).requires_grad_(False)
    with FlopCounterMode(display=False) as counter:
        network(torch.empty(1, *FLOP_SIZE, 3, dtype=torch.uint8, device="meta"))
    return counter.get_total_flops() / 1e9


@torch.no_grad()
def images_per_second(settings: TrainSettings, classes: int, hardware: Hardware) -> float:
    """Time single images of TIMED_SIZE, from uint8 pixels on the device to class indices."""
    network = build_network(shape_settings(settings), [classes]).eval()
    network.to(hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    image = torch.randint(256, (1, *TIMED_SIZE, 3), dtype=torch.uint8, device=hardware.device)
    seconds = []
    for _ in range(TIMED_RUNS + 2):
        started = time.perf_counter()
        with hardware.autocast():
            network(image)[0].argmax(1).cpu()
        seconds.append(time.perf_counter() - started)
    return 1 / statistics.median(seconds[2:])
