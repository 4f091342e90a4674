"""The one training loop, for every network and any number of datasets."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from uavseg.data.dataset import Dataset
from uavseg.errors import UserError
from uavseg.networks.network import Network
from uavseg.progress import Progress
from uavseg.resources import rank, world_size
from uavseg.training import distributed
from uavseg.training.class_priors import correct_priors
from uavseg.training.cuda_graph import CudaGraphStep, Step
from uavseg.training.data.sampler import TrainingBatches, ValidationBatches
from uavseg.training.hardware import Hardware
from uavseg.training.losses.distillation import Teacher
from uavseg.training.losses.objective import Objective
from uavseg.training.optim import WeightAverage, build_optimiser, update_lr
from uavseg.training.run.checkpoint import Checkpoint, TrainState
from uavseg.training.schedule import end_of_decay, has_levelled_off, lr_lambda
from uavseg.training.settings import TrainSettings
from uavseg.training.validation import validate

logger = logging.getLogger(__name__)

LogMetrics = Callable[[int, dict[str, float]], None]

# Reading the loss makes the host wait for the device, so it is read only this often.
STEPS_BETWEEN_LOGS = 20
STEPS_BETWEEN_AVERAGED_WEIGHTS = 10
LONG_ON_A_CPU_SECONDS = 3600


class Trainer:
    """Fits a network to one dataset for each of its heads."""

    def __init__(
        self,
        network: Network,
        datasets: Sequence[Dataset],
        settings: TrainSettings,
        teacher: Teacher | None = None,
        unlabelled: Dataset | None = None,
    ) -> None:
        self.datasets, self.settings, self.hardware = datasets, settings, Hardware(settings)
        self.network = network.to(self.hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if settings.freeze_norm and settings.encoder_is_trained:
            network.freeze_encoder_norm()
        self.objective = Objective(datasets, settings, teacher)
        self.objective.to(self.hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimiser = build_optimiser(network, settings, capturable=self.hardware.uses_cuda_graph)
        self.scaler = torch.amp.GradScaler(self.hardware.device, enabled=self.hardware.precision == "fp16")
        self.batches = TrainingBatches(datasets, settings, np.s_[rank() :: world_size()], unlabelled)
        share = settings.model_copy(update={"batch_size": settings.batch_share(world_size())})
        self.validation = [
            ValidationBatches(dataset, share, scale)
            for dataset, scale in zip(datasets, self.batches.scales, strict=True)
        ]
        # Without a validation split, the score on training images tells when a run has levelled off.
        self._watches_training = settings.is_open_ended and not len(self.validation[0])
        self._training_crops = ValidationBatches(datasets[0], share, settings.factors, "train")
        self._average = WeightAverage(self.network)
        self.hardware.fit_workers(self.batches.batch_bytes // world_size())
        self._forward: torch.nn.Module = self.network
        self._loss: Step = self._batch_loss
        if self.hardware.acceleration == "compile":
            self._loss = torch.compile(self._batch_loss, dynamic=False)
        self._optimise: Step = (
            CudaGraphStep(self._backward_and_update)
            if self.hardware.uses_cuda_graph
            else self._backward_and_update
        )
        self.state = TrainState()
        self.best: dict[str, Tensor] = {}

    def fit(self, save: Callable[[Checkpoint], None] | None, log: LogMetrics) -> None:
        """Train to the end. Only rank 0 is given `save`."""
        if self.state.finished:
            return
        with self.hardware.explaining_lack_of_memory(), self.hardware.tuned_for(self.network):
            self._run(save, log)

    @property
    def last_step(self) -> int:
        """The step at which the run ends, as far as that is known."""
        if self.state.levelled_off_at:
            return end_of_decay(self.state.levelled_off_at)
        return self.settings.step_limit

    def _run(self, save: Callable[[Checkpoint], None] | None, log: LogMetrics) -> None:
        settings, state = self.settings, self.state
        self._forward = distributed.wrap_ddp(self.network, self.hardware.device)
        # Synchronised BatchNorm layers are new ones, which have yet to be frozen.
        self.network.train()
        losses = list(torch.tensor(state.unlogged_losses, device=self.hardware.device))
        timed_from = started_at = state.step
        logged_at = saved_at = time.monotonic()
        with Progress("Training", self.last_step, state.step) as progress:
            for images, labels in self.hardware.load(self.batches, range(state.step, self.last_step)):
                losses.append(self.train_step(images, labels))
                if self._rate_is_stable() and state.step % STEPS_BETWEEN_AVERAGED_WEIGHTS == 0:
                    state.averaged += 1
                    self._average.add(state.averaged)
                state.finished = state.step == self.last_step
                validating = state.finished or state.step % settings.validation_interval(state.step) == 0
                if validating or state.step % STEPS_BETWEEN_LOGS == 0:
                    loss_sum = distributed.all_reduce_sum(torch.stack(losses).mean()).item()
                    loss = self._finite(loss_sum / world_size())
                    seen = (state.step - timed_from) * len(images) * world_size()
                    metrics = {
                        "loss": loss,
                        "learning_rate": settings.learning_rate * self._rate(state.step - 1),
                        "images_per_second": seen / (time.monotonic() - logged_at),
                    }
                    state.history.append((state.step, metrics))
                    if validating:
                        metrics.update(self._validate())
                        self._end_if_levelled_off()
                    log(state.step, metrics)
                    if timed_from == started_at:
                        self._warn_if_slow(len(images) * world_size() / metrics["images_per_second"])
                    best = f", best mIoU {state.best_miou:.3f}" if state.best_miou is not None else ""
                    progress.detail = f"(loss {loss:.3f}{best})"
                    progress.total = self.last_step
                    losses = []
                    logged_at = time.monotonic()
                    timed_from = state.step
                overdue = time.monotonic() - saved_at > 60 * settings.checkpoint_minutes
                if save and (state.finished or overdue or state.step % settings.checkpoint_steps == 0):
                    state.unlogged_losses = [each.item() for each in losses]
                    save(self.checkpoint())
                    saved_at = time.monotonic()
                progress.advance()
                if state.finished:
                    break

    def _rate(self, step: int) -> float:
        return lr_lambda(step, self.settings, self.last_step)

    def _rate_is_stable(self) -> bool:
        return self.settings.schedule == "wsd" and self._rate(self.state.step) == 1

    def _end_if_levelled_off(self) -> None:
        state = self.state
        if not self.settings.is_open_ended or state.levelled_off_at or not self._rate_is_stable():
            return
        if has_levelled_off(state.scores("train_miou" if self._watches_training else "val_miou")):
            state.levelled_off_at = state.step
            logger.info(f"The score has levelled off, so training winds down until step {self.last_step}.")

    def train_step(self, images: Tensor, labels: Tensor) -> Tensor:
        """Take one optimiser step, and return its loss, which stays on the device."""
        settings, step = self.settings, self.state.step
        torch.manual_seed(int(np.random.SeedSequence([settings.seed, step]).generate_state(1)[0]) + rank())
        update_lr(self.optimiser, self._rate(step))
        self.objective.progress.fill_(step / settings.planned_steps)
        self.state.step += 1
        return self._optimise(images, labels)

    def _batch_loss(self, images: Tensor, labels: Tensor) -> Tensor:
        with self.hardware.autocast():
            logits = self._forward(images, whole_batch=bool(self.objective.relations))
        return self.objective(images, logits, labels, self.hardware.autocast)

    def _backward_and_update(self, images: Tensor, labels: Tensor) -> Tensor:
        loss = self._loss(images, labels)
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.optimiser.zero_grad()
        return loss.detach()

    def _validate(self) -> dict[str, float]:
        """Score the weights, or their average at a stable rate, and keep them if they are the best so far."""
        settings, state = self.settings, self.state
        with self._average.applied() if self._rate_is_stable() else nullcontext():
            metrics = validate(self.network, self.validation, self.hardware, settings)
            self._keep_if_best(metrics)
            if self._watches_training:
                on_training = validate(self.network, [self._training_crops], self.hardware, settings)
                metrics["train_miou"] = on_training["val_miou"]
        state.averaged = 0
        if 0 < settings.patience <= state.validations_since_best:
            logger.info(f"Stopping early, as validation has not improved since step {state.best_step}.")
            state.finished = True
        if state.finished and self.objective.sparse[0]:
            self.network.load_state_dict(self.best)
            correct_priors(self.network, self.datasets[0], settings, self.hardware)
            self._keep_as_best()
            metrics |= validate(self.network, self.validation, self.hardware, settings)
            state.best_miou = metrics.get("val_miou")
        return metrics

    def _keep_if_best(self, metrics: dict[str, float]) -> None:
        state = self.state
        metric = None
        if metrics:
            loss = self._finite(metrics["val_loss"])
            metric = metrics["val_miou"] if self.settings.select_by == "miou" else -loss
        if metric is not None and state.best_metric is not None and metric <= state.best_metric:
            state.validations_since_best += 1
            return
        state.best_step = state.step
        state.best_metric = metric
        state.best_miou = metrics.get("val_miou")
        state.validations_since_best = 0
        self._keep_as_best()

    def _keep_as_best(self) -> None:
        self.best = {name: value.to("cpu", copy=True) for name, value in self.network.state_dict().items()}

    def _warn_if_slow(self, seconds_a_step: float) -> None:
        left = (self.last_step - self.state.step) * seconds_a_step
        if self.hardware.device == "cpu" and left > LONG_ON_A_CPU_SECONDS and self.settings.preset != "fast":
            logger.warning(
                f"This can take {left / 3600:.1f} hours on this CPU. "
                "The preset `fast` takes a fraction of that, for a less accurate model."
            )

    def _finite(self, value: float) -> float:
        if not math.isfinite(value):
            raise UserError(
                f"Training diverged by step {self.state.step}: the loss or the weights are not finite. "
                f"Train into a new folder with a learning_rate below {self.settings.learning_rate:g}, "
                "or with precision=fp32."
            )
        return value

    def checkpoint(self) -> Checkpoint:
        """Return all that is needed to resume from this step."""
        relations = self.objective.learnt.state_dict()
        if self.state.finished:
            return Checkpoint(self.state, {"best": self.best, "relations": relations})
        weights = self.network.state_dict()
        self._finite(torch.stack([value.float().sum() for value in weights.values()]).sum().item())
        self.state.scaler = self.scaler.state_dict()
        moments = {
            f"{index}/{name}": value
            for index, state in self.optimiser.state_dict()["state"].items()
            for name, value in state.items()
        }
        groups = {
            "network": weights,
            "best": self.best,
            "optimiser": moments,
            "average": self._average.weights,
        }
        return Checkpoint(self.state, groups | {"relations": relations})

    def restore(self, checkpoint: Checkpoint) -> None:
        """Continue from a checkpoint."""
        self.state, self.best = checkpoint.state, checkpoint.groups["best"]
        self.objective.learnt.load_state_dict(checkpoint.groups["relations"])
        if self.state.finished:
            return
        self.network.load_state_dict(checkpoint.groups["network"])
        self._average.weights = checkpoint.groups["average"]
        parameters = [parameter for group in self.optimiser.param_groups for parameter in group["params"]]
        states: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, value in checkpoint.groups["optimiser"].items():
            index, name = key.split("/")
            # The fused optimiser walks raw memory, so a moment needs its parameter's channels-last layout.
            laid_out = torch.empty_like(parameters[int(index)]).copy_(value) if value.ndim else value.clone()
            states[int(index)][name] = laid_out
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": states})
        if self.state.scaler:
            self.scaler.load_state_dict(self.state.scaler)
