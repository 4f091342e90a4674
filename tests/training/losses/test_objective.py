import numpy as np
import pytest
import torch
import torch.nn.functional as F

from uavseg.classes import IGNORE
from uavseg.data.pairing import stated_relations
from uavseg.errors import UserError
from uavseg.training.losses.objective import Objective
from uavseg.training.losses.relation import LEAST_RELEVANCE, ClassRelation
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


@pytest.mark.parametrize(("related", "weight", "kept"), [(True, 1, 4), (False, LEAST_RELEVANCE, 1)])
def test_a_dataset_whose_classes_say_nothing_of_the_main_ones_fades_out(
    dataset, other_dataset, related, weight, kept
):
    objective = Objective([dataset, other_dataset], resolve_settings("fast", {}), None)
    (relation,), generator = objective.relations, torch.Generator().manual_seed(0)
    fine, unrelated = torch.randint(5, (2, 4, 64, 64), generator=generator)
    relation.update(sure_of((fine if related else unrelated) // 2, 3), fine)
    assert relation.relevance() == pytest.approx(weight)

    images, labels = torch.arange(8).view(8, 1, 1, 1).expand(8, 2, 2, 3), torch.ones(8, 2, 2).byte()
    shown, truths = objective.thin_out(images, labels)
    assert shown[:, 0, 0, 0].tolist() == [*range(4 + kept), *range(kept, 4)]
    assert truths[:, 0, 0].tolist() == [1] * (4 + kept) + [IGNORE] * (4 - kept)


def test_a_border_costs_nothing_only_where_the_colour_changes():
    def right_of(column):
        return (torch.arange(64) >= column).expand(1, 64, 64)

    image = (200 * right_of(32))[..., None].expand(-1, -1, -1, 3)
    on_the_edge, beside_it = (smoothness_loss(sure_of(right_of(column), 2), image) for column in (32, 16))
    assert on_the_edge == pytest.approx(0, abs=1e-6)
    # One of 15 pairs a cell apart crosses it, and three of 13 pairs three cells apart.
    assert beside_it == pytest.approx((1 / 15 + 3 / 13) / 4, rel=1e-3)
