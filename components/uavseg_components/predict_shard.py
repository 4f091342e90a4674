from kfp.dsl import Artifact, Input, Output

from uavseg_components.runtime.images import gpu_component


@gpu_component
def predict_shard(plan: Input[Artifact], shard: str, result: Output[Artifact], gpus: str = "0") -> None:
    """Segment one shard's photos, videos and raster blocks."""
    from pathlib import Path

    from uavseg.prediction.sharding import run_shard
    from uavseg_components.runtime.step import step

    with step(gpus):
        # Kubeflow's own store is small and shared, so it gets only the address.
        Path(result.path).write_text(run_shard(Path(plan.path), int(shard)))
