import math
from contextlib import nullcontext

import pytest
import torch

from lamina import LaminaError, MutationLoss
from lamina.losses import chunked, fused
from lamina.losses.sums import plain_sums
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
    monkeypatch.setattr(chunked, "CPU_CHUNK_VALUES", 1)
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


def test_learned_weights_start_at_one_and_cannot_collapse():
    maps, target = case(3)
    loss = MutationLoss(ignore=IGNORE, learned_weights=3)
    assert_same(loss(maps, target), literal(maps, target), maps)
    optimiser = torch.optim.Adam(loss.parameters(), lr=1)
    for _ in range(20):
        optimiser.zero_grad()
        loss(maps, target).backward()
        optimiser.step()
    weights = loss.subset_weights()
    assert weights.max() > 3
    assert weights.min() >= 0.5
    assert weights.sum().item() == pytest.approx(7)


@pytest.mark.parametrize(
    ("settings", "change", "message"),
    [
        ({"ignore": None}, lambda target: target, "holds 255"),
        ({}, lambda target: target - 1, "classes 0 to 4"),
        ({}, lambda target: target.float(), "whole class indices"),
        ({}, lambda target: target[:, None], "batch, row, column"),
        ({}, lambda target: target[:2], "maps have shapes"),
        ({"learned_weights": 3}, lambda target: target, "Set it to 4"),
        ({"dice_weight": 7}, None, "dice_weight"),
        ({"subsets": "some"}, None, "subsets"),
        ({"interpolation": "cubic"}, None, "bicubic"),
    ],
)
def test_refusals(settings, change, message):
    maps, target = case()
    with pytest.raises(LaminaError, match=message):
        MutationLoss(**{"ignore": IGNORE, **settings})(maps, change(target))


def test_inside_a_compiled_step():
    maps, target = case()
    compiled = torch.compile(MutationLoss(ignore=IGNORE), backend="eager")
    assert_same(compiled(maps, target), literal(maps, target), maps)
