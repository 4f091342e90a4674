from typing import NamedTuple

from kfp.dsl import Markdown, Output

from uavseg_components.runtime.images import cpu_component


@cpu_component
def summarise(
    model: str,
    scores: str,
    summary: Output[Markdown],
    release: str = "none",
    endpoint_settings: dict = {},  # noqa: B006
) -> NamedTuple("Outputs", [("verdict", str), ("url", str)]):  # type: ignore[valid-type]
    """Say what became of a new version: its scores, the gate's verdict, and the address that serves it.

    Args:
        model: The address that the register step returned.
        scores: The evaluate step's `summary`.
        release: What the run was to do after registering: `none`, `promote` or `deploy`.
        endpoint_settings: The settings that the deploy step got.
    """
    from pathlib import Path

    from uavseg.retry import retry
    from uavseg_components.runtime.step import step
    from uavseg_components.runtime.summary import read_summary

    with step():
        found = retry(lambda: read_summary(model, scores, release, endpoint_settings))
    Path(summary.path).write_text(found.markdown, encoding="utf-8")
    return found.verdict, found.url
