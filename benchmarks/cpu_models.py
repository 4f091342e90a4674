"""The small models behind the CPU rows."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import models
import peer
import peer_inference
import torch

from uavseg.data.dataset import Dataset
from uavseg.export.int8 import try_int8
from uavseg.export.onnx import export_onnx
from uavseg.inference.bundle import GRAPH_FILE, BundleInfo
from uavseg.networks.network import Network
from uavseg.resources import cpu_budget
from uavseg.storage.atomic import atomic_folder
from uavseg.storage.documents import file_digest
from uavseg.training.run.export import int8_crops
from uavseg.training.settings import TrainSettings

RECIPE = peer.Recipe("resnet18", steps=300, batch_size=4, crop_size=256, workers=0)


@dataclass(frozen=True)
class Models:
    """Each is made when first asked for."""

    dataset: Dataset
    work: Path

    @property
    def classes(self) -> int:
        return len(self.dataset.manifest.classes)

    def bundle(self, separable: bool = True) -> Path:
        """With `separable`, the network has the shape of smp's."""
        folder = self.work / ("cpu-separable" if separable else "cpu-dense")
        return models.ours(self.dataset, folder, RECIPE, "cpu", separable=separable, validation_patches=64)

    def peers_bundle(self) -> Path:
        """smp's own network and weights through uavseg's export, so that only the way to run them differs."""
        if not (folder := self.work / "cpu-smp-bundle").exists():
            smp, info = self.network(), BundleInfo.read(self.bundle())
            head = torch.nn.Sequential(smp.decoder, smp.segmentation_head[0])
            with atomic_folder(folder) as scratch:
                export_onnx(Network(smp.encoder, [head], info.tiling.stride), graph := scratch / GRAPH_FILE)
                settings = TrainSettings.model_validate(info.lineage.settings)
                int8 = try_int8(graph, info, int8_crops(self.dataset, settings, info.tiling.scale))
                info.model_copy(update={"hashes": {GRAPH_FILE: file_digest(graph)}, "int8": int8}).write(
                    scratch
                )
        return folder

    def weights(self) -> Path:
        if not (file := self.work / "cpu-smp.pt").exists():
            models.theirs(self.dataset, file, RECIPE, "cpu")
        return file

    def network(self) -> torch.nn.Module:
        return peer_inference.load(self.weights(), RECIPE.backbone, self.classes)

    def graph(self, width: int, height: int) -> Path:
        """The peer's network for inputs of one size."""
        if not (file := self.work / f"cpu-smp-{width}x{height}.onnx").exists():
            with warnings.catch_warnings(action="ignore"):
                example = (torch.zeros(1, 3, height, width),)
                torch.onnx.export(self.network(), example, file, input_names=["images"], dynamo=False)
        return file

    def peer_arguments(self, file: Path) -> tuple[object, ...]:
        return self.classes, RECIPE.backbone, file

    def tiled(self, on_onnx_runtime: bool) -> peer_inference.Tiled:
        torch.set_num_threads(cpu_budget())
        if on_onnx_runtime:
            graph = self.graph(peer_inference.TILE, peer_inference.TILE)
            return peer_inference.Tiled(
                peer_inference.on_onnx_runtime(graph, cpu_budget()), self.classes, "cpu"
            )
        return peer_inference.Tiled(peer_inference.eager(self.network(), "cpu"), self.classes, "cpu")
