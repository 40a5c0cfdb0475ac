import numpy as np
import pytest
import torch

from lamina.model.review import Evidence, Profile, ReviewScorer
from lamina.model.segmenter import Doubt

NAMES = ["liver", "spleen"]


def evidence(doubt=0.05, sizes=(6.0, 5.0), pieces=(1, 1)):
    profile = Profile(appearance=(0.0,) * 10, sizes=sizes, pieces=pieces)
    return Evidence(doubt=(doubt, doubt), disagreement=0, disorder=0, profile=profile)


def test_doubt_and_disagreement_by_hand():
    # Every second row and column counts: one pixel 90% sure of class 1, one 80% sure of class 0.
    sure = torch.tensor([[0.1, 0.5, 0.8], [0.9, 0.5, 0.2]]).log()[None, :, None]
    doubt = Doubt(2)
    doubt.add(sure, [sure, torch.tensor([0.0, 1.0]).view(1, 2, 1, 1).expand_as(sure)])
    assert doubt.doubt([1]) == pytest.approx([1 - 2 * 0.9 / (1 + 0.9 + 0.2)])
    assert doubt.disagreement([1]) == pytest.approx(1 - 2 * 2 / (2 + 3))


def test_the_fitted_score_is_the_expected_error():
    doubts = np.linspace(0.01, 0.3, 200)
    reviewer = ReviewScorer.fit(
        [evidence().profile] * 5, list(map(evidence, doubts)), 0.02 + 2 * doubts
    )
    assert reviewer.review(evidence(0.2), NAMES).score == pytest.approx(0.42, abs=0.005)


@pytest.mark.parametrize(
    ("odd", "reason"),
    [
        (evidence(sizes=(8.0, 5.0)), "liver is unusually large"),
        (evidence(sizes=(6.0, None), pieces=(1, 0)), "No spleen was found"),
        (evidence(pieces=(1, 6)), "spleen in 6 pieces"),
        (evidence(doubt=0.2), "Uncertain boundaries: liver, spleen"),
    ],
)
def test_each_oddity_has_its_reason(odd, reason):
    reviewer = ReviewScorer.fit([evidence().profile] * 5, [evidence()] * 3, [0.05] * 3)
    assert reviewer.review(evidence(), NAMES).reasons == ("Nothing unusual was found",)
    assert reason in "; ".join(reviewer.review(odd, NAMES).reasons)
