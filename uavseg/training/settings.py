"""The one settings model behind the CLI, YAML files, pipeline parameters and MLflow. It loads no torch."""

from typing import Literal, Self

from pydantic import Field, model_validator

from uavseg.errors import UserError
from uavseg.imaging.settings import BandNames
from uavseg.networks.settings import HUB, NetworkSettings
from uavseg.settings import NONE
from uavseg.storage.documents import Record
from uavseg.training.data.settings import CropSettings

AUTOMATIC = ("steps", "crop_size", "batch_size")
"""The settings that training chooses where they are 0."""
PAIRING_SETTINGS = ("main_weight", "aux_scale", "link_weight", "relation")
"""The settings that only apply to a pairing."""


class LossSettings(Record):
    """The loss, and the weights of its parts."""

    loss: Literal["hybrid", "cross-entropy"] = Field(
        "cross-entropy", description="`hybrid` is the weighted sum of Dice and focal loss."
    )
    dice_weight: float = Field(0.8, ge=0, le=1, description="Hybrid loss: Dice's share; focal has the rest.")
    dice_classes: Literal["present", "all"] = Field(
        "present", description="Hybrid loss: average Dice over the classes in the batch, or over all."
    )
    focal_alpha: float = Field(0.5, gt=0, description="Hybrid loss: the focal loss's factor.")
    focal_gamma: float = Field(2, ge=0, description="Hybrid loss: the focal loss's exponent.")
    main_weight: float = Field(
        0.8,
        gt=0,
        lt=1,
        description="Pairings: the main dataset's share of the loss; the others split the rest.",
    )
    link_weight: float = Field(
        0,
        ge=0,
        description="Pairings: how much the main head learns from the auxiliary labels, through the relation "
        "between the classes. The auxiliary head's own loss has 1; at 0 the heads only share features.",
    )
    relation: str = Field(
        NONE,
        description="Pairings: main classes and the auxiliary classes that they belong to, as in "
        "`oak:tree,pine:tree`. The relation of the other main classes is learnt.",
    )


class ScheduleSettings(Record):
    """The run's length, optimiser and validation."""

    steps: int = Field(0, ge=0, description="Optimiser steps; 0 follows the labelled area and the device.")
    learning_rate: float = Field(1e-3, gt=0, description="AdamW's peak rate.")
    encoder_rate: float = Field(
        0.3, ge=0, description="The learning rate multiplier of a pretrained encoder (backbone)."
    )
    first_layer_rate: float = Field(
        1, gt=0, le=1, description="Layer-wise decay: its first layers' rate, as a fraction of its last's."
    )
    weight_decay: float = Field(0.01, ge=0, description="AdamW's decay.")
    adam_beta2: float = Field(0.999, gt=0, lt=1, description="AdamW's memory of squared gradients.")
    schedule: Literal["cosine", "step"] = Field(
        "cosine", description="`cosine` after a warm-up, or `step`: a tenth of the rate for the last third."
    )
    validate_every: int = Field(
        0, ge=0, description="Steps between validations; 0 is a tenth of `steps`, and at least 50."
    )
    patience: int = Field(
        0, ge=0, description="Stop after this many validations without a better one; 0 never stops early."
    )
    final_fit: bool = Field(
        False,
        description="Train on the held-out images too, and keep the last weights. Such a model has no "
        "held-out score, so measure that with an earlier run of the same settings.",
    )
    select_by: Literal["miou", "loss"] = Field(
        "miou", description="What makes a validation better: the main dataset's mIoU, or the combined loss."
    )
    precision: Literal["auto", "fp32", "bf16", "fp16"] = Field(
        "auto", description="`auto` is bf16 where the hardware has it, else fp16 on a GPU and fp32 on a CPU."
    )


class TransferSettings(Record):
    """The earlier models that a run learns from."""

    start_from: str = Field(
        NONE, description="A model to fine-tune. It gives the preset, the shape and `scale`."
    )
    teacher: str = Field(NONE, description="A model with the same classes, whose logits are distilled.")
    teacher_weight: float = Field(3, gt=0, description="The distillation loss's weight; the labels' has 1.")
    unlabelled: str = Field(
        NONE,
        description="A folder or s3:// prefix of further photos, which are learnt from the teacher alone.",
    )


class RuntimeSettings(Record):
    """The settings that may change when a run is resumed."""

    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="`auto` takes a GPU if there is one.")
    acceleration: Literal["auto", "compile", "graph", "none"] = Field(
        "auto",
        description="On one GPU: `graph` replays each step as a CUDA graph, and `compile` also fuses its "
        "kernels. `auto` compiles runs that are long enough to gain by it.",
    )
    workers: int = Field(
        -1, ge=-1, description="Processes that prepare batches; -1 follows the cores allowed."
    )
    checkpoint_steps: int = Field(1000, ge=1, description="Steps between checkpoints.")
    checkpoint_minutes: float = Field(10, gt=0, description="The longest time between checkpoints.")
    tile_size: int = Field(
        0, ge=0, le=1024, description="Side of the tiles that the model predicts on; 0 is `crop_size`."
    )
    tile_overlap: float = Field(0.0625, ge=0, le=0.5, description="The fraction by which tiles overlap.")
    int8: bool = Field(
        True, description="Export an 8-bit graph for CPUs, if it scores as well on the validation split."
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
        """The number of pixels that the whole run reads from each dataset."""
        return self.steps * self.batch_size * self.crop_size**2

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
