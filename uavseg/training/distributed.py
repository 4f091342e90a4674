"""Distributed data parallel (DDP) training under torchrun. In a single process, all of this does nothing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar, cast

import torch
from timm.layers import convert_sync_batchnorm
from torch import Tensor, distributed, nn

from uavseg.errors import UserError
from uavseg.resources import local_world_size, world_size

T = TypeVar("T")

# The others wait this long while the first process exports, or waits for a service.
LONGEST_WAIT = timedelta(hours=1)


@contextmanager
def process_group(device: str) -> Iterator[None]:
    """Join the process group for the duration of the block."""
    if world_size() == 1 or distributed.is_initialized():
        yield
        return
    if device == "cuda":
        if (found := torch.cuda.device_count()) < local_world_size():
            raise UserError(f"{local_world_size()} processes share {found} GPUs. Lower --nproc-per-node.")
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("nccl" if device == "cuda" else "gloo", timeout=LONGEST_WAIT)
    yield
    # Not after an error: this would wait for the others, which torchrun stops once this process has ended.
    distributed.destroy_process_group()


def wrap_ddp(network: nn.Module, device: str) -> nn.Module:
    """Wrap the network so that all ranks share its gradients and, on GPUs, its BatchNorm statistics."""
    if world_size() == 1:
        return network
    if device == "cuda":
        # torch's own conversion drops the activation inside timm's fused layers.
        network = convert_sync_batchnorm(network)
    # A static graph may hold parameters that are never used, as some backbones do.
    return nn.parallel.DistributedDataParallel(network, static_graph=True)


def all_reduce_sum(tensor: Tensor) -> Tensor:
    """Sum the tensor over all ranks, in place."""
    if world_size() > 1:
        distributed.all_reduce(tensor)
    return tensor


def broadcast_object(value: T | None) -> T:
    """Return the value that rank 0 passes."""
    values = [value]
    if world_size() > 1:
        distributed.broadcast_object_list(values)
    return cast(T, values[0])


def broadcast_buffers(network: nn.Module) -> None:
    """Copy rank 0's buffers to every rank, so that all validate the network that is saved."""
    if world_size() > 1:
        for buffer in network.buffers():
            shared = buffer.contiguous()
            distributed.broadcast(shared, 0)
            buffer.copy_(shared)
