"""Names of structures are matched in one place."""

import pytest

from lamina.core.labels import LabelTable, mirror_pairs, same_name

HEART = {1: "right ventricle", 2: "myocardium", 3: "left ventricle"}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("left ventricle", "LV"),
        ("left ventricle", "LV_cavity"),
        ("left ventricle", "heart_ventricle_left"),
        ("right ventricle", "RightVentricle"),
        ("right ventricle", "RV blood pool"),
        ("myocardium", "LV Myo"),
        ("myocardium", "heart_myocardium"),
        ("left kidney", "Kidney_L"),
        ("left kidney", "leftkidney"),
        ("gall bladder", "gallbladder"),
        ("oesophagus", "Esophagus"),
        ("NFL", "retinal nerve fibre layer"),
    ],
)
def test_spellings_of_one_structure(first, second):
    assert same_name(first, second) and same_name(second, first)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("LV", "RV"),
        ("left ventricle", "LV myocardium"),
        ("left ventricle", "left lateral ventricle"),
        ("liver", "liver tumour"),
        ("kidney", "left kidney"),
        ("CD4+", "CD4-"),
        ("rib 1 2", "rib 12"),
        ("vertebra L1", "vertebra L2"),
    ],
)
def test_names_of_two_structures(first, second):
    assert not same_name(first, second)


@pytest.mark.parametrize(
    "names",
    [
        ("LV", "Myo", "RV"),
        ("lv_cavity", "lv_myocardium", "rv_cavity"),
        ("Ventricle L", "MYOCARDIUM", "Ventricle R"),
        ("LV pool", "LV muscle", "RV pool"),
    ],
)
def test_a_heart_that_is_numbered_the_other_way(names):
    assert LabelTable(HEART).match(dict(enumerate(names, 1))) == {1: 3, 2: 2, 3: 1}


@pytest.mark.parametrize(
    ("known", "other"),
    [
        (("left part", "right part"), ("right side", "left side")),
        (("liver", "spleen"), ("kidney", "pancreas")),
        (("tumour core", "tumour rim"), ("rim zone", "core zone")),
        (("RV", "LV"), ("cavity of LV at ED", "cavity of RV at ED")),
        (("vertebra L1", "vertebra L2"), ("vertebra L3", "vertebra L4")),
        (("nerve", "plexus"), ("vessel", "plexus trunk")),
        (("oedema", "enhancing"), ("ET", "SNFH")),
    ],
)
def test_named_labels_never_pair_by_number_against_their_names(known, other):
    table = LabelTable(dict(enumerate(known, 1)))
    moves = table.adopt(dict(enumerate(other, 1)), "b", as_drawn=False)
    assert moves[1] != 1 and moves[2] != 2


def test_initials_pair_only_where_they_fit_one_name():
    table = LabelTable({1: "peripheral zone", 2: "transition zone", 3: "target zone"})
    assert table.match({4: "PZ", 5: "TZ"}) == {4: 1}


def test_a_known_abbreviation_is_not_the_initials_of_another_organ():
    assert LabelTable({1: "left adrenal"}).match({2: "LA"}) == {}


def test_a_placeholder_pairs_by_its_number():
    assert LabelTable(HEART).match({1: "label 1", 3: "Segment_3"}) == {1: 1, 3: 3}


def test_only_true_mirror_images_are_paired():
    assert mirror_pairs(HEART | {4: "Kidney_R", 5: "left kidney"}) == ((5, 4),)
