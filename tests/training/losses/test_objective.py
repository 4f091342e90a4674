import numpy as np
import pytest
import torch
import torch.nn.functional as F

from uavseg.classes import IGNORE
from uavseg.data.pairing import stated_relations
from uavseg.errors import UserError
from uavseg.training.losses.objective import Objective
from uavseg.training.losses.relation import LEAST_RELEVANCE, ClassRelation
from uavseg.training.losses.segmentation import segmentation_loss
from uavseg.training.losses.smoothness import smoothness_loss
from uavseg.training.presets import resolve_settings


def sure_of(labels, classes):
    return 20.0 * F.one_hot(labels.long(), classes).permute(0, 3, 1, 2)


def test_the_relation_is_learnt_from_labelled_pixels_despite_stray_answers():
    generator = torch.Generator().manual_seed(0)
    fine = torch.randint(4, (4, 256, 256), generator=generator)
    stray = torch.rand(fine.shape, generator=generator) < 0.2
    answers = (fine // 2) ^ stray
    fine[0], answers[0] = IGNORE, 1
    relation = ClassRelation(torch.zeros(4, 2))
    relation.update(sure_of(answers, 2), fine.byte())
    right = 0.8**2 / (0.8**2 + 0.2**2)
    expected = np.repeat([[right, 1 - right], [1 - right, right]], 2, 0)
    assert relation.matrix().numpy() == pytest.approx(expected, abs=0.04)


def test_a_stated_row_wins_over_a_learnt_one(dataset, other_dataset):
    first, second = (label.name for label in dataset.manifest.classes[:2])
    statement = f" {first.upper()} : road, {second}:roof,{second}:ROAD,"
    (stated,) = stated_relations(statement, [dataset, other_dataset])
    relation = ClassRelation(torch.from_numpy(stated))
    relation.update(sure_of(torch.zeros(5, 8, 8), 3), torch.arange(5).view(5, 1, 1).expand(5, 8, 8))
    expected = [[0, 1, 0], [0, 0.5, 0.5], [1, 0, 0]]
    assert relation.matrix()[:3].numpy() == pytest.approx(np.array(expected), abs=1e-3)


@pytest.mark.parametrize(
    ("statement", "named"),
    [("road", "MAIN_CLASS:"), ("rood:roof", "main class 'rood'"), ("road:rof", "Did you mean 'roof'")],
)
def test_a_wrong_statement_is_named(dataset, other_dataset, statement, named):
    with pytest.raises(UserError, match=named):
        stated_relations(statement, [dataset, other_dataset])


def test_auxiliary_labels_teach_the_main_head_once_it_has_warmed_up(dataset, other_dataset):
    related = dataset.manifest.classes[2].name
    objective = Objective(
        [dataset, other_dataset], resolve_settings("fast", {"relation": f"{related}:roof"}), None
    )
    images, labels = torch.zeros(2, 8, 8, 3), torch.full((2, 8, 8), 2)

    def pull_on_the_auxiliary_crop(progress):
        objective.progress.fill_(progress)
        logits = [torch.zeros(2, classes, 8, 8, requires_grad=True) for classes in (5, 3)]
        objective(images, logits, labels, torch.enable_grad).backward()
        return -logits[0].grad[1].sum((1, 2))

    assert not pull_on_the_auxiliary_crop(0.1).any()
    assert pull_on_the_auxiliary_crop(0.3).argmax() == 2


@pytest.mark.parametrize(("related", "weight"), [(True, 1), (False, LEAST_RELEVANCE)])
def test_a_dataset_counts_only_if_its_classes_tell_of_the_main_ones(dataset, other_dataset, related, weight):
    objective = Objective([dataset, other_dataset], resolve_settings("fast", {}), None)
    fine, unrelated = torch.randint(5, (2, 1, 128, 128), generator=torch.Generator().manual_seed(0))
    labels, unsure = torch.cat([fine, fine // 2]), torch.zeros(1, 3, 128, 128)
    answers = sure_of((fine if related else unrelated) // 2, 3)
    logits = [sure_of(labels, 5), torch.cat([answers, unsure])]
    loss = objective(torch.zeros(2, 128, 128, 3), logits, labels, torch.enable_grad)
    # The main head is right, so all that is left is the auxiliary head's half.
    auxiliary = segmentation_loss(unsure, fine // 2, objective.settings).item()
    assert loss.item() == pytest.approx(weight * auxiliary / 2, rel=1e-3)


def test_a_border_costs_nothing_only_where_the_colour_changes():
    def right_of(column):
        return (torch.arange(64) >= column).expand(1, 64, 64)

    image = (200 * right_of(32))[..., None].expand(-1, -1, -1, 3)
    on_the_edge, beside_it = (smoothness_loss(sure_of(right_of(column), 2), image) for column in (32, 16))
    assert on_the_edge == pytest.approx(0, abs=1e-6)
    # One of 15 pairs a cell apart crosses it, and three of 13 pairs three cells apart.
    assert beside_it == pytest.approx((1 / 15 + 3 / 13) / 4, rel=1e-3)


@pytest.mark.parametrize(("preset", "stride"), [("fast", 2), ("deeplab-enhanced", 1)])
def test_only_the_papers_presets_take_the_loss_of_every_pixel(dataset, preset, stride):
    torch.manual_seed(0)
    settings, labels = resolve_settings(preset, {}), torch.randint(5, (2, 9, 9))
    logits = torch.randn(2, 5, 9, 9)
    loss = Objective([dataset], settings, None)(torch.zeros(2, 9, 9, 3), [logits], labels, torch.enable_grad)
    kept = torch.full_like(labels, IGNORE)
    kept[:, ::stride, ::stride] = labels[:, ::stride, ::stride]
    assert loss == pytest.approx(segmentation_loss(logits, kept, settings))
