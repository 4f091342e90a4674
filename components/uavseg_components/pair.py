from kfp.dsl import HTML, Dataset, Input, Output

from uavseg_components.runtime.images import cpu_component


@cpu_component
def pair(
    main: Input[Dataset], auxiliary: Input[Dataset], pairing: Output[Dataset], report: Output[HTML]
) -> None:
    """Pair a main dataset with one whose classes, sizes and resolution may all differ."""
    from pathlib import Path

    from uavseg import api
    from uavseg.data.pairing import PAIRING_PAGE
    from uavseg_components.runtime.step import publish_page, step

    with step():
        pairing.metadata["members"] = api.pair(main.path, [auxiliary.path], pairing.path).summary()
    publish_page(Path(pairing.path, PAIRING_PAGE).read_text("utf-8"), report)
