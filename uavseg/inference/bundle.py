"""The stored model: a flat folder with safetensors, ONNX and one JSON file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import model_serializer, model_validator

from uavseg.classes import LabelClass, name_key
from uavseg.errors import UserError, unknown_name_error
from uavseg.imaging.bands import RGB, Bands, band_names, white_level_bands
from uavseg.inference.unfamiliar import Reference
from uavseg.networks.factory import build_network, stored_shape
from uavseg.storage.documents import Document, Record, file_digest, json_digest

if TYPE_CHECKING:
    from uavseg.networks.network import Network

if TYPE_CHECKING:
    from uavseg.data.dataset import Manifest

GRAPH_FILE = "model.onnx"
WEIGHTS_FILE = "model.safetensors"
REFERENCE_FILE = "familiar.npz"
FOLDER_IN_RUN = "bundle"


class Normalisation(Record):
    """The graph applies `mean` and `std` itself, to pixels that the bundle's `bands` have scaled."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    white_level: int | None = None
    """How format version 1 scaled 16-bit imagery."""


class Tiling(Record):
    """How an image is cut into tiles for the network."""

    size: int
    overlap: int
    stride: int
    """Image pixels per logit."""
    scale: tuple[float, float]
    """Factors by which width and height are resized before tiling."""


class DatasetOrigin(Record):
    """Identifies a dataset, and says where it came from."""

    name: str
    source: str
    digest: str

    @classmethod
    def of(cls, manifest: "Manifest") -> Self:
        """Return the origin of the dataset with this manifest."""
        return cls(name=manifest.name, source=manifest.source, digest=manifest.digest)


class Lineage(Record):
    """What a model was trained on, and how."""

    datasets: tuple[DatasetOrigin, ...]
    """The dataset whose classes the model predicts, then those that it was paired with."""
    settings: dict[str, Any]
    code_version: str
    step: int
    mlflow_run_id: str | None
    trained_on: tuple[str, ...]
    """Digests of the training images, by which a leak into a test set shows."""
    class_pixels: tuple[int, ...] = ()
    """Each class's pixel count in the training split."""


class Int8Check(Record):
    """How the 8-bit graph scored beside the float one, on validation crops."""

    passed: bool
    float_miou: float
    int8_miou: float
    worst_class: str
    worst_loss: float

    def __str__(self) -> str:
        return (
            f"CPUs run the {'INT8' if self.passed else 'float'} graph: on validation crops, INT8 takes mIoU "
            f"from {self.float_miou:.4f} to {self.int8_miou:.4f}, and changes the IoU of its worst class, "
            f"{self.worst_class}, by {-self.worst_loss:+.4f}."
        )


class BundleInfo(Document):
    """A bundle's JSON file: all that is needed to run the model, besides its weights."""

    FILE: ClassVar[str] = "bundle.json"
    MADE_BY: ClassVar[str] = "uavseg train"

    format_version: int = 2
    classes: tuple[LabelClass, ...]
    former_names: tuple[tuple[str, ...], ...] = ()
    """The names of all classes before each renaming, the oldest first."""
    bands: Bands = RGB
    """The graph's input channels, in their order."""
    network: dict[str, Any]
    normalisation: Normalisation
    tiling: Tiling
    metres_per_pixel: float | None
    lineage: Lineage
    hashes: dict[str, str]
    int8: Int8Check | None = None
    """If this passed, the graph is the 8-bit one. The weights file is always float."""

    @model_validator(mode="before")
    @classmethod
    def _read_version_1(cls, content: Any) -> Any:
        if isinstance(content, dict) and "bands" not in content and "normalisation" in content:
            return content | {"bands": white_level_bands(dict(content["normalisation"]).get("white_level"))}
        return content

    @model_serializer(mode="wrap")
    def _write_version_1(self, serialise: Callable[[Self], dict[str, Any]]) -> dict[str, Any]:
        """A bundle that format version 1 can describe stays in it, so that older servers can load it."""
        content = serialise(self)
        if not self.former_names:
            content.pop("former_names", None)
        if self.bands == white_level_bands(self.normalisation.white_level):
            content.pop("bands", None)
        if "format_version" in content:
            content["format_version"] = 2 if content.keys() & {"bands", "former_names"} else 1
        return content

    @property
    def flags_unfamiliar(self) -> bool:
        """Whether the model can tell imagery that is unlike what it learnt on."""
        return REFERENCE_FILE in self.hashes

    @property
    def digest(self) -> str:
        """Equal for two bundles that give the same masks by the same files."""
        decisive = {"classes", "bands", "normalisation", "tiling", "metres_per_pixel", "hashes"}
        return json_digest(self.model_dump(include=decisive))

    def is_copy_of(self, other: Self) -> bool:
        """Return whether two bundles differ at most in the names and colours of their classes."""
        same_ids = [label.id for label in self.classes] == [label.id for label in other.classes]
        return same_ids and self.model_copy(update={"classes": other.classes}).digest == other.digest

    def class_index(self, name: str) -> int:
        """Return the index of the class that a user named."""
        keys = [name_key(label.name) for label in self.classes]
        if name_key(name) not in keys:
            raise unknown_name_error("class", name, (label.name for label in self.classes))
        return keys.index(name_key(name))

    def classes_named(self, names: Sequence[str]) -> tuple[LabelClass, ...]:
        """Return the classes under these names."""
        pairs = zip(self.classes, names, strict=True)
        return tuple(label.model_copy(update={"name": name}) for label, name in pairs)

    def classes_named_as(self, manifest: "Manifest") -> tuple[LabelClass, ...]:
        """Return the classes under those of their present or former names that fit a dataset best."""
        namings = [*self.former_names, tuple(label.name for label in self.classes)]
        # If two classes swapped their names, all namings fit. The newest wins, but for the training data.
        if self.former_names and manifest.digest not in [each.digest for each in self.lineage.datasets[:1]]:
            namings.reverse()
        wanted = {name_key(label.name) for label in manifest.classes}
        return self.classes_named(max(namings, key=lambda names: len(wanted & set(map(name_key, names)))))


@dataclass(frozen=True)
class Bundle:
    """A bundle's folder and its description."""

    folder: Path
    info: BundleInfo

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Open a bundle folder, or the bundle of a run folder."""
        if (folder / FOLDER_IN_RUN / BundleInfo.FILE).is_file():
            folder = folder / FOLDER_IN_RUN
        return cls(folder.absolute(), BundleInfo.read(folder))

    def checked_file(self, name: str) -> Path:
        """Return the path of one of the bundle's files, after checking its hash."""
        path = self.folder / name
        if not path.is_file() or file_digest(path) != self.info.hashes[name]:
            raise UserError(f"{path} is missing or does not match its hash. Copy or export the bundle again.")
        return path

    @cached_property
    def reference(self) -> Reference | None:
        """What the training imagery looks like, if the bundle flags unfamiliar imagery."""
        return Reference.read(self.checked_file(REFERENCE_FILE)) if self.info.flags_unfamiliar else None

    def verify(self, digest: str) -> None:
        """Refuse any bundle but the one with this digest, whole."""
        if self.info.digest != digest:
            raise UserError(
                f"{self.folder} has the digest {self.info.digest}, not {digest}. Deploy the model again."
            )
        for name in self.info.hashes:
            self.checked_file(name)


def load_network(bundle: Bundle) -> "Network":
    """Return a bundle's network in torch, on the CPU and in evaluation mode."""
    from safetensors.torch import load_file

    network = build_network(
        stored_shape(bundle.info.network), [len(bundle.info.classes)], band_names(bundle.info.bands)
    )
    network.load_state_dict(load_file(bundle.checked_file(WEIGHTS_FILE)))
    return network.eval()
