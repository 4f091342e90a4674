import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from segmentation_models_pytorch.losses import DiceLoss

from uavseg.classes import IGNORE
from uavseg.training.losses.segmentation import combine_heads, segmentation_loss
from uavseg.training.settings import LossSettings


def batch(seed, classes=4, present=(0, 1, 3)):
    rng = np.random.default_rng(seed)
    labels = rng.choice([*present, IGNORE], (2, 13, 11)).astype(np.uint8)
    return rng.normal(0, 2, (2, classes, 13, 11)).astype(np.float32), labels


def printed(scores, labels, alpha, gamma, dice_classes):
    """Cross-entropy, Dice and focal loss, pixel by pixel."""
    pixels = [
        (np.exp(scores[n, :, y, x]) / np.exp(scores[n, :, y, x]).sum(), label)
        for (n, y, x), label in np.ndenumerate(labels)
        if label != IGNORE
    ]
    dice = [
        1
        - 2 * sum(p[c] for p, label in pixels if label == c) / sum(p[c] + (label == c) for p, label in pixels)
        for c in dice_classes
    ]
    return (
        np.mean([-math.log(p[label]) for p, label in pixels]),
        np.mean(dice),
        np.mean([-alpha * (1 - p[label]) ** gamma * math.log(p[label]) for p, label in pixels]),
    )


def loss(scores, labels, **settings):
    return segmentation_loss(torch.as_tensor(scores), torch.as_tensor(labels), LossSettings(**settings))


@given(st.integers(0, 1000), st.floats(0.1, 1), st.floats(0, 3), st.sampled_from(["present", "all"]))
def test_losses_match_the_printed_formulas(seed, alpha, gamma, over):
    scores, labels = batch(seed)
    entropy, dice, focal = printed(scores, labels, alpha, gamma, range(4) if over == "all" else (0, 1, 3))
    hybrid = {"loss": "hybrid", "focal_alpha": alpha, "focal_gamma": gamma, "dice_classes": over}
    assert loss(scores, labels, loss="cross-entropy") == pytest.approx(entropy, rel=1e-4)
    assert loss(scores, labels, **hybrid, dice_weight=1) == pytest.approx(dice, rel=1e-4)
    assert loss(scores, labels, **hybrid, dice_weight=0) == pytest.approx(focal, rel=1e-4)
    assert loss(scores, labels, **hybrid) == pytest.approx(0.8 * dice + 0.2 * focal, rel=1e-4)


def test_dices_gradient_matches_smp():
    scores, labels = map(torch.as_tensor, batch(0, present=range(4)))
    scores.requires_grad_()
    (ours,) = torch.autograd.grad(loss(scores, labels, loss="hybrid", dice_weight=1), scores)
    (theirs,) = torch.autograd.grad(
        DiceLoss("multiclass", ignore_index=IGNORE)(scores, labels.long()), scores
    )
    torch.testing.assert_close(ours, theirs, atol=1e-7, rtol=1e-3)


@pytest.mark.parametrize("kind", ["hybrid", "cross-entropy"])
def test_a_batch_without_labels_gives_zero(kind):
    scores = torch.randn(2, 3, 8, 8, requires_grad=True)
    value = loss(scores, np.full((2, 8, 8), IGNORE, np.uint8), loss=kind)
    value.backward()
    assert value == 0
    assert not scores.grad.any()


def test_half_precision_scores_of_a_large_crop_give_the_same_loss():
    scores, labels = torch.randn(1, 2, 512, 512).half(), torch.randint(2, (1, 512, 512))
    assert loss(scores, labels, loss="hybrid") == pytest.approx(loss(scores.float(), labels, loss="hybrid"))


def test_the_combined_loss_is_eight_to_two():
    main, second, third = torch.tensor([1.0, 10.0, 100.0])
    weight = LossSettings().main_weight
    assert combine_heads([main], weight) == 1
    assert combine_heads([main, second], weight) == pytest.approx(0.8 * 1 + 0.2 * 10)
    assert combine_heads([main, second, third], weight) == pytest.approx(0.8 * 1 + 0.1 * 10 + 0.1 * 100)
