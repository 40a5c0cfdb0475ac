import pytest
import torch

from lamina.training.optimisers import Muon, learning_rate, orthogonal
from lamina.training.plan import PUBLISHED, Recipe


@pytest.mark.parametrize("shape", [(16, 144), (24, 24), (90, 20), (170, 700)])
def test_orthogonal_keeps_the_singular_vectors_and_evens_the_values(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0)) + 2 * torch.eye(*shape)
    u, _, vh = torch.linalg.svd(matrix, full_matrices=False)
    middle = u.T @ orthogonal(torch.stack([1e3 * matrix.flip(0), matrix]))[1] @ vh.T
    torch.testing.assert_close(middle, middle.diag().diag(), atol=1e-3, rtol=0)
    assert middle.diag().min() > 0.6 and middle.diag().max() < 1.25


def test_muon_steps_along_the_polar_factor_of_its_nesterov_momentum():
    random = torch.Generator().manual_seed(0)
    first, second = torch.randn(2, 16, 16, 2, 2, generator=random)
    weight = torch.nn.Parameter(torch.ones(16, 16, 2, 2))
    muon = Muon([weight], lr=0.1, weight_decay=0.5, dtype=torch.float32)
    for gradient, direction in (first, first), (second, 0.081 * first + 0.19 * second):
        before, weight.grad = weight.detach().clone(), gradient
        muon.step()
        u, _, vh = torch.linalg.svd(direction.flatten(1), full_matrices=False)
        # Decay takes 5%, and the step is scaled by 0.2 √64.
        middle = u.T @ (0.95 * before - weight.detach()).flatten(1) @ vh.T / (0.1 * 1.6)
        torch.testing.assert_close(middle, middle.diag().diag(), atol=1e-3, rtol=0)
        assert middle.diag().min() > 0.6 and middle.diag().max() < 1.25


def test_the_schedules():
    lightreseg, merit = Recipe(**PUBLISHED["lightreseg"]), Recipe(**PUBLISHED["merit-acdc"])
    assert [learning_rate(lightreseg, 0.5, e) for e in (39, 40, 80)] == [1e-3, 5e-4, 2.5e-4]
    assert learning_rate(merit, 0, 0) == learning_rate(merit, 1, 399) == 1e-4
    cosine = merit.model_copy(update={"schedule": "cosine"})
    rates = [learning_rate(cosine, progress, 0) for progress in (0, 0.5, 1)]
    assert rates == pytest.approx([5e-6, 5e-5, 0])
