import math
from contextlib import nullcontext
from itertools import combinations

import pytest
import torch

from lamina import LaminaError, MutationLoss, create_network
from lamina.losses import fused
from lamina.losses.mutation import plain_sums
from tests.losses.literal import IGNORE, assert_same, case, literal


@pytest.mark.parametrize(
    ("count", "settings"),
    [
        *((count, {}) for count in range(1, 6)),
        *((4, {"interpolation": mode}) for mode in ("nearest-exact", "area", "bicubic")),
        *((3, {"subsets": rule}) for rule in ("single", "sum")),
        *((2, {"dice_weight": weight}) for weight in (0, 1)),
    ],
)
def test_value_and_gradient_match_the_literal_loss(count, settings):
    maps, target = case(count)
    ours = MutationLoss(ignore=IGNORE, **settings)(maps, target)
    assert_same(ours, literal(maps, target, **settings), maps)


def test_confidently_wrong_logits_keep_their_whole_cost():
    maps, target = case(spread=100)
    assert_same(MutationLoss(ignore=IGNORE)(maps, target), literal(maps, target), maps)


def test_chunks_that_do_not_divide_the_batch(monkeypatch):
    monkeypatch.setattr(fused, "CPU_VALUES", 2 * 4 * 5 * 19 * 13)
    monkeypatch.setattr("lamina.losses.chunked.CPU_CHUNK_VALUES", 1)
    maps, target = case()
    maps = [each.contiguous(memory_format=torch.channels_last) for each in maps]
    assert_same(MutationLoss(ignore=IGNORE)(maps, target.byte()), literal(maps, target), maps)


def test_fused_sums_match_the_plain_ones():
    maps, target = case(3)
    arguments = maps, target.clamp(max=5), ((0,), (0, 2), (0, 1, 2)), "bilinear"
    torch.testing.assert_close(
        fused.fused_sums(*arguments), plain_sums(*arguments), rtol=1e-5, atol=1e-5
    )


def test_by_hand():
    # p = 1/2 everywhere. Class 0 has 3 pixels: Dice 3 / (1 + 3). Class 1 has 1: 1 / (1 + 1).
    one = 0.7 * (1 / 4 + 1 / 2) / 2 + 0.3 * math.log(2)
    logits, target = torch.zeros(1, 2, 2, 2), torch.tensor([[[0, 0], [0, 1]]])
    assert MutationLoss()(logits, target).item() == pytest.approx(one, rel=1e-5)
    assert MutationLoss()([logits] * 4, target).item() == pytest.approx(15 * one, rel=1e-5)


def test_a_batch_with_no_labels_costs_nothing():
    maps, target = case()
    loss = MutationLoss(ignore=IGNORE)(maps, torch.full_like(target, IGNORE))
    assert loss == 0
    assert not any(gradient.any() for gradient in torch.autograd.grad(loss, maps))


def test_autocast_leaves_it_in_float32():
    maps, target = case()
    halves = [each.bfloat16() for each in maps]
    with torch.autocast("cpu"):
        loss = MutationLoss(ignore=IGNORE)(halves, target)
        loss.backward()
    assert loss.item() == pytest.approx(literal(halves, target).item(), rel=1e-5)


def test_it_never_reads_a_value_back_from_an_accelerator(monkeypatch):
    # A meta tensor has no values, so any wait for the device raises.
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    maps, target = case(device="meta")
    MutationLoss(ignore=IGNORE)(maps, target).backward()
    assert [each.grad.shape for each in maps] == [each.shape for each in maps]


def stages(dims):
    """Three maps of four classes, a target, and each subset's added logits at the target's size."""
    torch.manual_seed(dims)
    size = (5, 12, 10)[-dims:]
    maps = [torch.randn(2, 4, *[-(-n // by) for n in size], requires_grad=True) for by in (4, 2, 1)]
    mode = "trilinear" if dims == 3 else "bilinear"
    full = [torch.nn.functional.interpolate(each, size, mode=mode) for each in maps]
    added = [sum(subset) for count in (1, 2, 3) for subset in combinations(full, count)]
    return maps, torch.randint(4, (2, *size)), added


@pytest.mark.slow
@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize("weights", [None, [0.2, 1.0, 3.0, 0.5]])
@pytest.mark.parametrize("background", [True, False])
def test_weights_and_background_match_monai(dims, weights, background):
    from monai.data import MetaTensor
    from monai.losses import DiceCELoss

    maps, target, added = stages(dims)
    theirs = DiceCELoss(
        include_background=background,
        to_onehot_y=True,
        softmax=True,
        squared_pred=True,
        batch=True,
        lambda_dice=0.7,
        lambda_ce=0.3,
        weight=weights and torch.tensor(weights),
    )
    ours = MutationLoss(class_weights=weights, include_background=background)
    in_monai_form = MetaTensor(target[:, None].float())
    expected = sum(theirs(logits, target[:, None]) for logits in added)
    assert MutationLoss(loss=theirs)(maps, in_monai_form).item() == pytest.approx(expected.item())
    assert_same(ours(maps, in_monai_form), expected, maps)


@pytest.mark.parametrize("dims", [2, 3])
def test_any_loss_is_summed_over_the_subsets(dims):
    maps, target, added = stages(dims)
    loss = torch.nn.functional.cross_entropy
    assert_same(MutationLoss(loss=loss)(maps, target), sum(loss(z, target) for z in added), maps)


@pytest.mark.parametrize("dims", [2, 3])
def test_every_form_of_target_costs_the_same(dims):
    maps, target, _ = stages(dims)
    one_hot = torch.nn.functional.one_hot(target).movedim(-1, 1)
    for form in (target[:, None], target.float(), one_hot, one_hot.float(), one_hot.bool()):
        assert MutationLoss()(maps, form) == MutationLoss()(maps, target)


def test_it_takes_the_volume_networks_own_output():
    maps = create_network("unet-3d", classes=3, widths=[4, 8])(torch.randn(2, 1, 4, 8, 8))
    target = torch.randint(3, (2, 4, 8, 8))
    expected = torch.nn.functional.cross_entropy(maps[0], target)
    assert_same(MutationLoss(dice_weight=0)(maps, target), expected, maps)


@pytest.mark.parametrize(
    ("settings", "change", "message"),
    [
        ({"ignore": None}, lambda target: target, "holds 255"),
        ({}, lambda target: target - 1, "classes 0 to 4"),
        ({}, lambda target: target.clamp(max=1) / 2, "holds 0.5"),
        ({}, lambda target: target[:, 0], "batch, row, column"),
        ({}, lambda target: torch.full((3, 5, 19, 13), 0.2), "not one-hot"),
        ({}, lambda target: target[:2], "maps have shapes"),
        ({"class_weights": [1, 2]}, lambda target: target, "has 2 numbers.*5 classes"),
        ({"class_weights": [1, -2]}, None, "negative"),
        ({"loss": torch.nn.CrossEntropyLoss()}, None, "ignore is a setting of the default loss"),
        ({"dice_weight": 7}, None, "dice_weight"),
        ({"subsets": "some"}, None, "subsets"),
        ({"interpolation": "cubic"}, None, "bicubic"),
    ],
)
def test_refusals(settings, change, message):
    maps, target = case()
    with pytest.raises(LaminaError, match=message):
        MutationLoss(**{"ignore": IGNORE, **settings})(maps, change(target))


@pytest.mark.slow
def test_inside_a_compiled_step():
    maps, target = case()
    compiled = torch.compile(MutationLoss(ignore=IGNORE), backend="eager")
    assert_same(compiled(maps, target), literal(maps, target), maps)
