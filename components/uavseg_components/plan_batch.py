from kfp.dsl import Artifact, Output

from uavseg_components.runtime.images import cpu_component


@cpu_component
def plan_batch(
    model: str,
    inputs: str,
    out: str,
    plan: Output[Artifact],
    settings: str = "none",
    shards: int = 4,
    gpus: str = "0",
    site: str = "{}",
) -> list[str]:
    """Fix the model's version, list the inputs and divide them into shards. Turn its caching off."""
    from pathlib import Path

    from uavseg.api.prediction import plan_batch
    from uavseg.errors import UserError
    from uavseg.resources import in_pod
    from uavseg.settings import parse_count, parse_pairs, split_words
    from uavseg.storage.paths import is_s3_uri
    from uavseg_components.runtime.service_checks import retry_in_pod
    from uavseg_components.runtime.site import Site
    from uavseg_components.runtime.step import MAX_LOOP_STEPS, require_at_most_one_gpu, step
    from uavseg_components.runtime.volumes import copied, copy_volumes

    with step():
        require_at_most_one_gpu(gpus, "shard")
        if in_pod() and not is_s3_uri(out):
            raise UserError(f"{out} would be lost with its pod. Give an s3:// URI as `out`.")
        count = min(parse_count("shards", shards), MAX_LOOP_STEPS)
        copy_volumes(Site.model_validate_json(site), [model], [inputs, settings])
        files, values = split_words(copied(inputs)), parse_pairs(copied(settings))
        batch = retry_in_pod(lambda: plan_batch(copied(model), files, out, Path(plan.path), count, values))
    # kfp.local loops only over a step's unnamed output.
    return [str(number) for number in range(len(batch.shards))]
