import numpy as np
import pytest
import torch

from lamina import LaminaWarning
from lamina.core.description import Description
from lamina.model.info import Architecture, ModelInfo
from lamina.model.preprocessing import Preprocessing, Stack
from lamina.model.review import Evidence, Profile
from lamina.model.segmenter import Segmenter
from lamina.training.cache import Frame
from lamina.training.plan import PUBLISHED, Recipe
from lamina.training.tuning import candidate_decodings, choose_decoding
from lamina.training.validation import Outcome, _without_specks

PLAIN = ModelInfo(
    network=Architecture(name="unet"),
    values=(0, 4, 9),
    description=Description(labels={4: "liver", 9: "spleen"}),
    preprocessing=Preprocessing(),
)
FLIPS = PLAIN.decoded(flips=("across",))
PROFILE = Profile(appearance=(0,) * 10, sizes=(1, 1), pieces=(1, 1))
EVIDENCE = Evidence(doubt=(0.1, 0.1), disagreement=0, disorder=0, profile=PROFILE)


def outcome(whole, cleaned=None, specks=None):
    specks = [specks or [whole[0]] * 4, [whole[1]] * 4]
    return Outcome(
        volume="",
        partial=False,
        evidence=EVIDENCE,
        whole=whole,
        cleaned=cleaned or whole,
        specks=specks,
    )


def chosen(options, *records, tune=True):
    return choose_decoding(options, records, [PROFILE], tune)


@pytest.mark.parametrize(("gain", "flips"), [(0.0005, ()), (0.002, ("across",))])
def test_flips_must_repay_their_time(gain, flips):
    record = {"plain": outcome([0.8, 0.9]), "flips": outcome([0.8 + gain, 0.9 + gain])}
    info = chosen({"plain": PLAIN, "flips": FLIPS}, record)
    assert info.decoding.flips == flips
    assert info.validation.trials == pytest.approx({"plain": 0.85, "flips": 0.85 + gain})


def test_a_candidate_that_missed_a_case_does_not_compete():
    easy = {"plain": outcome([0.9, 0.9]), "flips": outcome([0.9, 0.9])}
    info = chosen({"plain": PLAIN, "flips": FLIPS}, easy, {"plain": outcome([0.5, 0.5])})
    assert not info.decoding.flips and info.validation.dice == pytest.approx(0.7)


def test_layers_are_ordered_even_at_a_cost():
    options = {order: PLAIN.decoded(layers=order) for order in ("free", "solid", "gaps")}
    scores = {"free": outcome([0.9] * 2), "solid": outcome([0.7] * 2), "gaps": outcome([0.8] * 2)}
    assert chosen(options, scores).decoding.layers == "gaps"


def test_a_label_is_cleaned_if_that_gains_and_costs_no_case_much():
    outcomes = outcome([0.6, 0.6], [0.8, 0.8]), outcome([0.9, 0.9], [0.89, 0.85])
    info = chosen({"plain": PLAIN}, *({"plain": each} for each in outcomes))
    assert info.decoding.largest_only == (4,)
    assert info.validation.labels == pytest.approx({4: 0.845, 9: 0.75})


@pytest.mark.parametrize("records", [[], [{"plain": outcome([0.9, 0.9])}]])
@pytest.mark.parametrize("tune", [True, False])
def test_a_starting_model_s_clean_up_stays_where_nothing_speaks_against_it(records, tune):
    options = {"plain": PLAIN.decoded(largest_only=(9,))}
    assert chosen(options, *records, tune=tune).decoding.largest_only == (9,)


def test_a_starting_model_s_clean_up_goes_with_a_word_where_it_harms():
    options = {"plain": PLAIN.decoded(largest_only=(4, 9))}
    with pytest.warns(LaminaWarning, match="largest piece of spleen.*0.300 Dice"):
        info = chosen(options, {"plain": outcome([0.9, 0.9], [0.9, 0.6])})
    assert info.decoding.largest_only == (4,)


@pytest.mark.parametrize(("lesion", "least", "dice"), [(0.8, {4: 20}, 0.8), (0.7, {}, 0.4)])
def test_specks_are_removed_unless_true_pieces_go_with_them(lesion, least, dice):
    healthy = outcome([0.0, 0.9], specks=[0.0, None, None, None])
    sick = outcome([0.8, 0.9], specks=[0.8, lesion, 0.6, 0.0])
    info = chosen({"plain": PLAIN}, {"plain": healthy}, {"plain": sick})
    assert info.decoding.min_component_size == least
    assert info.validation.labels[4] == pytest.approx(dice)


def test_the_scores_without_specks_are_those_of_the_masks_without_them():
    true = np.zeros((1, 40, 40), np.uint8)
    true[0, :10, :10] = 1
    found = true.copy()
    found[0, 30:, 35:] = 1  # 50 pixels, which are 12.5 at the network's resolution
    stack = Stack(found[..., None], (20, 20), ())
    assert _without_specks(found, Frame(stack, true), PLAIN) == {4: [0.8, 1, 0, 0]}
    segmenter = Segmenter(PLAIN.decoded(min_component_size={4: 20}), stack, review=False)
    segmenter.classes = found
    assert (segmenter.cleaned() == true).all()


def test_lesions_are_tried_with_a_logit_bias_that_must_gain_once_specks_are_gone():
    recipe = Recipe(network="unet", batch=1, optimiser="adam", learning_rate=1, tune=True)
    options = candidate_decodings(PLAIN, recipe, flips=True, lesions=(4,))
    assert [info.decoding.logit_bias for info in options.values()] == [{}, {4: 0.7}]
    speck = outcome([0.0, 0.9], specks=[None] * 4)
    healthy = {"plain": outcome([None, 0.9]), "logit bias": speck}
    for dice, favour in (0.7, {4: 0.7}), (0.6, {}):
        sick = {"plain": outcome([0.6, 0.9]), "logit bias": outcome([dice, 0.9])}
        assert chosen(options, healthy, sick).decoding.logit_bias == favour


def test_a_label_with_a_logit_bias_wins_where_it_is_nearly_the_likeliest():
    logits = torch.tensor([[0.0, 0, 0], [-0.5, -1, -0.5], [-9, -9, 1]])[None, :, None]
    stack = Stack(np.zeros((1, 1, 3, 1)), (1, 3), ())
    segmenter = Segmenter(PLAIN.decoded(logit_bias={4: 0.7}), stack, review=False)
    segmenter.add(slice(0, 1), [logits])
    assert segmenter.classes.ravel().tolist() == [1, 0, 2]


def test_flips_are_not_tried_if_the_recipe_wants_one_pass():
    settings = PUBLISHED["lightreseg"] | {"tune": True}
    assert list(candidate_decodings(PLAIN, Recipe(**settings), True)) == ["plain", "flips"]
    assert list(candidate_decodings(PLAIN, Recipe(**settings, try_flips=False), True)) == ["plain"]
