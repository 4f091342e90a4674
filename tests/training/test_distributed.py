import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import confusion_matrix, jaccard_score

from tests.models import TINY
from tests.processes import running
from uavseg.classes import IGNORE
from uavseg.networks.factory import build_network
from uavseg.training.data.sampler import TrainingBatches, ValidationBatches
from uavseg.training.presets import resolve_settings

pytestmark = pytest.mark.slow

needs_two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="fewer than two GPUs")
# Five crops make three batches, so the two processes' shares are uneven.
VALUES = TINY | {"width": 4, "crop_size": 32, "steps": 4, "validation_patches": 5, "precision": "fp32"}


@pytest.mark.parametrize(
    ("device", "acceleration"),
    [("cpu", "auto"), *(pytest.param("cuda", how, marks=needs_two_gpus) for how in ("auto", "compile"))],
)
def test_two_processes_share_each_batch_and_count_each_pixel_once(dataset, device, acceleration, tmp_path):
    settings = resolve_settings("csn-2", VALUES | {"device": device, "acceleration": acceleration})
    torchrun = [Path(sys.executable).with_name("torchrun"), "--standalone", "--local-addr=127.0.0.1"]
    script = Path(__file__).with_name("rank_script.py"), settings.model_dump_json(), dataset.folder
    with running([*torchrun, "--nproc-per-node=2", *script], tmp_path) as process:
        assert process.wait(600) == 0, (tmp_path / "torchrun.log").read_text()
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert all(torch.equal(value, second["weights"][name]) for name, value in first["weights"].items())
    interleaved = torch.stack([first["crops"], second["crops"]], 1).flatten(0, 1)
    assert np.array_equal(interleaved, TrainingBatches([dataset], settings)[1][0])

    network = build_network(settings, [5]).eval()
    network.load_state_dict(first["weights"])
    images, labels = ValidationBatches(dataset, settings.model_copy(update={"batch_size": 5}), (1, 1))[0]
    truth, predicted = (
        labels[labels != IGNORE],
        network(torch.from_numpy(images))[0].argmax(1).numpy()[labels != IGNORE],
    )
    expected = confusion_matrix(truth, predicted, labels=range(5))
    for each in (first, second):
        assert each["matrix"].sum(1).tolist() == expected.sum(1).tolist()
        # Kernels round differently by batch size, which may tip a near tie.
        assert np.abs(each["matrix"].numpy() - expected).sum() <= 10
        assert each["miou"] == pytest.approx(jaccard_score(truth, predicted, average="macro"), abs=5e-3)
