import math

import pytest
import torch

from tests.models import TINY
from uavseg.networks.factory import build_network
from uavseg.training.class_priors import prior_shift
from uavseg.training.presets import resolve_settings
from uavseg.training.trainer import Trainer


def test_the_shift_follows_bayes_rule_and_leaves_untaught_classes_alone():
    taught, found = torch.tensor([50.0, 50, 0]), torch.tensor([9.0, 0.5, 0.5])
    assert prior_shift(taught, found).tolist() == pytest.approx([math.log(1.8), math.log(0.1), 0])


@pytest.mark.slow
@pytest.mark.parametrize("sparse", [True, False])
def test_only_sparse_labels_lower_the_score_of_a_class_that_the_ground_lacks(dataset, sparse):
    values = {"steps": 1, "crop_size": 32, "learning_rate": 1e-9, "workers": 0, "sparse_labels": sparse}
    settings = resolve_settings("csn-2", TINY | values)
    torch.manual_seed(0)
    network = build_network(settings, [5])
    bias = network.classifier(0).bias
    bias.data[3] = -8
    trainer = Trainer(network, [dataset], settings)
    trainer.fit(None, lambda *_: None)
    name = next(name for name, parameter in network.named_parameters() if parameter is bias)
    assert (trainer.best[name][3] < -10) == sparse
