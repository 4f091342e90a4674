import pytest

from tests.registry.painted import FIELD, POND, write_bundle
from uavseg import api

UNTIMED = {"max_slowdown": 1e6}


@pytest.mark.slow
def test_the_gate_passes_new_colours_and_asks_before_new_names(shelf, tmp_path):
    def promoted(model, name, **changes):
        folder = api.export(model, tmp_path / name, **changes).folder if changes else model
        api.evaluate(folder, shelf.dataset.folder, "val")
        return api.promote(api.register(folder, shelf.name).address, shelf.dataset.folder, limits=UNTIMED)

    first, better = write_bundle(tmp_path / "first", {POND: FIELD}), write_bundle(tmp_path / "better")
    assert promoted(first, "first").promoted
    recoloured = promoted(first, "recoloured", colours={"road": "#010203"})
    assert (recoloured.version, recoloured.promoted) == (2, True)
    assert "The masks are the same" in promoted(first, "renamed", rename={"road": "track"}).verdict
    api.promote(f"models:/{shelf.name}/3", force=True)
    assert "export --rename" in promoted(better, "better").verdict
    decision = promoted(better, "better-renamed", rename={"road": "track"})
    assert decision.promoted
    assert decision.comparison.gain > 0.3
    assert "track" in decision.markdown()
