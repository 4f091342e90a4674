from typing import Any, NamedTuple

from kfp import dsl

from uavseg_components.merge_batch import merge_batch
from uavseg_components.plan_batch import plan_batch
from uavseg_components.predict_shard import predict_shard
from uavseg_components.runtime.site import Site
from uavseg_pipelines.placement import on_cpu, on_gpus, retried

PARALLEL_SHARDS = 16


class Outputs(NamedTuple):
    model: str
    masks: int


def build(site: Site) -> Any:
    """Return the `batch` pipeline."""

    @dsl.pipeline(name="uavseg-batch")
    def batch(
        inputs: str,
        out: str,
        model: str = "models:/uavseg@champion",
        settings: str = "none",
        shards: int = 4,
        gpus: str = "1",
    ) -> Outputs:
        """Segment a survey on several machines, with the result of `uavseg predict` on one.

        It needs Kubeflow Pipelines 2.14 or later.

        Args:
            inputs: Photos, GeoTIFFs, videos or folders of them, as s3:// or pvc:// URIs with spaces between.
            out: The s3:// folder that gets the outputs.
            model: A registered model or a bundle's address. An alias is looked up once, at the start.
            settings: Such as `polygons=gpkg min_area=2 overlay=true`.
            shards: The most parts into which the work is divided. There are never more than 100.
            gpus: GPUs requested for each shard: 1, or 0 for none.
        """
        planned = plan_batch(
            model=model,
            inputs=inputs,
            out=out,
            settings=settings,
            shards=shards,
            gpus=gpus,
            site=site.as_parameter(),
        )
        # Aliases move and folders fill up behind equal addresses, so nothing here may come from the cache.
        plan = on_cpu(site, planned).set_caching_options(False).outputs["plan"]
        with dsl.ParallelFor(planned.outputs["Output"], parallelism=PARALLEL_SHARDS) as number:
            shard = retried(site, on_gpus(site, predict_shard, gpus, plan=plan, shard=number))
            shard.set_caching_options(False)
        merged = merge_batch(plan=plan, results=dsl.Collected(shard.outputs["result"]))
        retried(site, on_cpu(site, merged), 2).set_caching_options(False)
        return Outputs(merged.outputs["model"], merged.outputs["masks"])

    return batch
