from kfp.dsl import Markdown, Output

from uavseg_components.runtime.images import cpu_component


@cpu_component
def summarise(
    model: str,
    scores: str,
    summary: Output[Markdown],
    verdict: str = "none",
    url: str = "none",
    serves: str = "none",
    notes: str = "none",
) -> None:
    """Say what became of a new version: its scores, the gate's verdict, and the endpoint's address.

    Args:
        model: The address that the register step returned.
        scores: The evaluate step's `summary`.
        verdict: The promote step's output, if that step ran.
        url: The deploy step's output, if that step ran. So are `serves` and `notes`.
    """
    from pathlib import Path

    from uavseg_components.runtime.summary import describe_endpoint, describe_verdict, describe_version

    paragraphs = [
        *describe_version(model, scores),
        *describe_verdict(verdict),
        *describe_endpoint(url, serves, notes),
    ]
    Path(summary.path).write_text("\n\n".join(paragraphs) + "\n", encoding="utf-8")
