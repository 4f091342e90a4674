"""The one settings model behind the CLI, YAML files, pipeline parameters and MLflow. It loads no torch."""

import math
from typing import Literal, Self

from pydantic import Field, model_validator

from uavseg.errors import UserError
from uavseg.imaging.settings import BandNames
from uavseg.networks.settings import HUB, NetworkSettings
from uavseg.settings import NONE
from uavseg.storage.documents import Record
from uavseg.training.data.settings import CropSettings

AUTOMATIC = ("steps", "max_steps", "crop_size", "batch_size", "scale")
"""The settings that training can choose."""
MAX_STEPS = {"cpu": 4000, "cuda": 40_000}
USUAL_STEPS = 1000
"""An open-ended run is planned as one of this length, since it may end soon whatever its limit."""
PAIRING_SETTINGS = ("main_weight", "aux_scale", "link_weight", "relation")
"""The settings that only apply to a pairing."""


class LossSettings(Record):
    """The loss, and the weights of its parts."""

    loss: Literal["hybrid", "cross-entropy"] = Field(
        "cross-entropy", description="`hybrid` is a weighted sum of Dice loss and focal loss."
    )
    dice_weight: float = Field(
        0.8, ge=0, le=1, description="The share of Dice loss in the hybrid loss. Focal loss has the rest."
    )
    dice_classes: Literal["present", "all"] = Field(
        "present",
        description="Whether Dice loss is averaged over the classes `present` in a batch, or over `all`.",
    )
    focal_alpha: float = Field(0.5, gt=0, description="The factor of the focal loss.")
    focal_gamma: float = Field(2, ge=0, description="The exponent of the focal loss.")
    loss_stride: int = Field(
        1, ge=1, le=4, description="Compute the training loss on every Nth row and column, to save time."
    )
    main_weight: float = Field(
        0.8,
        gt=0,
        lt=1,
        description="The main dataset's share of a pairing's loss.",
    )
    link_weight: float = Field(
        0,
        ge=0,
        description="How strongly the auxiliary labels teach the main head, compared with their own head. "
        "At 0, the heads only share features.",
    )
    relation: str = Field(
        NONE,
        description="Which auxiliary class each main class belongs to, as in `oak:tree,pine:tree`. The rest "
        "is learnt.",
    )


class ScheduleSettings(Record):
    """The run's length, optimiser and validation."""

    steps: int = Field(
        0,
        ge=0,
        description="The number of training steps. At 0, the schedule `wsd` goes on until the score levels "
        "off, and the others take a number that suits the labelled area and the device.",
    )
    max_steps: int = Field(
        0,
        ge=0,
        description="The most steps of a run that goes on until its score levels off. At 0, the limit is "
        f"{MAX_STEPS['cpu']:,} on a CPU and {MAX_STEPS['cuda']:,} on a GPU.",
    )
    learning_rate: float = Field(1e-3, gt=0, description="The peak learning rate of the AdamW optimiser.")
    encoder_rate: float = Field(
        0.3, ge=0, description="The learning rate multiplier of a pretrained backbone."
    )
    first_layer_rate: float = Field(
        1,
        gt=0,
        le=1,
        description="Layer-wise decay: the learning rate of the backbone's first layers, as a fraction of "
        "that of its last.",
    )
    freeze_norm: bool = Field(
        False,
        description="Keep the BatchNorm statistics of a pretrained backbone, which makes it less sensitive "
        "to light and new ground.",
    )
    weight_decay: float = Field(0.01, ge=0, description="AdamW's weight decay.")
    adam_beta2: float = Field(
        0.999, gt=0, lt=1, description="AdamW's decay rate for the average of squared gradients."
    )
    schedule: Literal["cosine", "step", "wsd"] = Field(
        "cosine",
        description="`cosine` warms up and then decays the learning rate. `step` cuts it to a tenth for the "
        "last third. `wsd` (warm-up, stable, decay) holds it until the last fifth, so a run can end at any "
        "step.",
    )
    validate_every: int = Field(
        0,
        ge=0,
        description="The steps between validations. At 0, they are 100 at first and grow with the run.",
    )
    patience: int = Field(
        0,
        ge=0,
        description="Stop after this many validations without improvement. At 0, training never stops early.",
    )
    final_fit: bool = Field(
        False,
        description="Train on the held-out images too, and keep the last weights. Such a model has no "
        "held-out score, so measure that with an earlier run of the same settings.",
    )
    select_by: Literal["miou", "loss"] = Field(
        "miou", description="Whether the best checkpoint is chosen by `miou` or by `loss`."
    )
    precision: Literal["auto", "fp32", "bf16", "fp16"] = Field(
        "auto",
        description="`auto` uses `bf16` where the hardware has it, and otherwise `fp16` on a GPU and `fp32` "
        "on a CPU.",
    )

    @property
    def is_open_ended(self) -> bool:
        """Whether the run goes on until its score levels off."""
        return self.schedule == "wsd" and not self.steps

    @property
    def step_limit(self) -> int:
        """The step at which the run ends at the latest."""
        return self.steps or self.max_steps

    @property
    def planned_steps(self) -> int:
        """The length that warm-ups and the choice of scale are fitted to."""
        return self.steps or min(USUAL_STEPS, math.ceil(self.max_steps / 4))

    def validation_interval(self, step: int) -> int:
        """Return the steps between validations around `step`. One takes about ten steps' time."""
        if self.validate_every:
            return self.validate_every
        if self.is_open_ended:
            # Progress slows down, so the score is taken four times whenever the run doubles.
            return 100 * 2 ** max(0, math.ceil(math.log2(step / 800)))
        return max(self.steps // 10, 100 if self.steps >= 200 else 50)


class TransferSettings(Record):
    """The earlier models that a run learns from."""

    start_from: str = Field(
        NONE,
        description="A model to fine-tune. It supplies the preset and the network, and `scale` unless the "
        "preset chooses that.",
    )
    teacher: str = Field(
        NONE, description="A model with the same classes, which the new one learns to imitate (distillation)."
    )
    teacher_weight: float = Field(
        3, gt=0, description="The weight of the distillation loss, where the labels' loss has the weight 1."
    )
    unlabelled: str = Field(
        NONE,
        description="A folder or s3:// prefix of further photos, which are learnt from the teacher alone.",
    )


class RuntimeSettings(Record):
    """The settings that may change when a run is resumed."""

    device: Literal["auto", "cpu", "cuda"] = Field(
        "auto", description="`auto` uses `cuda` if there is a GPU, and otherwise the `cpu`."
    )
    acceleration: Literal["auto", "compile", "graph", "none"] = Field(
        "auto",
        description="On one GPU, `graph` replays each step as a CUDA graph, and `compile` also fuses its "
        "kernels. On several GPUs, `compile` only fuses them. `auto` compiles runs that are long enough to "
        "gain by it.",
    )
    workers: int = Field(
        -1,
        ge=-1,
        description="The number of processes that prepare batches. At -1, it follows the available cores.",
    )
    checkpoint_steps: int = Field(1000, ge=1, description="The number of steps between checkpoints.")
    checkpoint_minutes: float = Field(10, gt=0, description="The longest time between checkpoints.")
    tile_size: int = Field(
        0,
        ge=0,
        le=1024,
        description="The side of the tiles that the model predicts on, in pixels. At 0, it equals "
        "`crop_size`.",
    )
    tile_overlap: float = Field(0.0625, ge=0, le=0.5, description="The fraction by which tiles overlap.")
    int8: bool = Field(
        True,
        description="Quantise the model to 8 bits for CPUs, if it then scores as well on the validation "
        "split.",
    )


class TrainSettings(
    RuntimeSettings, TransferSettings, ScheduleSettings, LossSettings, CropSettings, NetworkSettings
):
    """All settings of a training."""

    preset: str = Field(description="The named settings that the others change.")
    bands: BandNames = Field(
        (), description="Learn from only these of the dataset's bands. By default, from all."
    )

    @model_validator(mode="after")
    def _weights_are_used(self) -> Self:
        if not self.pretrained and self.weights != HUB:
            raise ValueError("`weights` is given but pretrained is false. Leave one of the two out.")
        return self

    @property
    def encoder_is_trained(self) -> bool:
        """Whether the encoder starts from trained weights."""
        return self.pretrained or self.start_from != NONE

    @property
    def pixels(self) -> int:
        """How many pixels the run reads from each dataset. For an open-ended run it is a guess."""
        steps = self.steps or self.max_steps // 8
        return steps * self.batch_size * self.crop_size**2

    @property
    def open_keys(self) -> list[str]:
        """The settings that training has yet to choose."""
        length = "max_steps" if self.is_open_ended else "steps"
        keys = [key for key in (length, "crop_size", "batch_size") if not getattr(self, key)]
        if self.scale == "auto":
            keys.append("scale")
        return keys

    def batch_share(self, processes: int) -> int:
        """Return the crops per process. The batch is divided, so a recipe suits any number of GPUs."""
        if self.batch_size % processes or 0 < self.batch_size < 2 * processes:
            raise UserError(
                f"batch_size={self.batch_size} does not give each of {processes} GPUs or processes an equal "
                f"share of two crops or more. Set it to a multiple of {processes}, from {2 * processes}."
            )
        return self.batch_size // processes

    def part(self, kind: type[Record]) -> dict[str, object]:
        """Return the values of one of the classes that make up these settings."""
        return self.model_dump(mode="json", include=set(kind.model_fields))

    def recipe(self) -> dict[str, object]:
        """Return the settings that decide the weights."""
        return self.model_dump(mode="json", exclude=set(RuntimeSettings.model_fields))
