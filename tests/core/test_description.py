import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lamina import LaminaError
from lamina.core.description import Description
from lamina.datasets import read_description, write_description

RED = 2**24 + 0xFF0000


def test_every_setting_survives_writing(tmp_path):
    description = Description(
        modality="oct",
        spacing_mm=(0.01133, 1e-5),
        background=(0, 8),
        ignore=255,
        layers=(RED, 1),
        mirror_pairs=((3, 4),),
        labels={1: "NFL", 3: "left", 4: "right", 8: "below", RED: "red"},
    )
    write_description(description, tmp_path / "dataset.toml")
    assert tomllib.loads((tmp_path / "dataset.toml").read_text())["layers"] == ["#ff0000", 1]
    assert read_description(tmp_path / "dataset.toml") == description
    assert description.foreground == (1, 3, 4, RED)


def test_regions_and_overlaps_make_structures(tmp_path):
    file = tmp_path / "dataset.toml"
    file.write_text(
        '[labels]\n1 = "liver"\n2 = "tumour"\n[overlaps]\n3 = [1, 2]\n'
        '[regions]\nlesions = ["Tumour", 7]\n'
    )
    description = read_description(file)
    assert description.foreground == (1, 2, 3, 7)
    assert description.structures == {1: "liver", 2: "tumour", 1001: "lesions"}
    assert description.memberships == {2: (2, 1001), 3: (1, 2, 1001), 7: (1001,)}
    write_description(description, file)
    assert read_description(file) == description


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[regions]\nall = [0, 1]", "lists 0, which is not a structure's label"),
        ("[regions]\nall = []", "regions.all"),
        ('[regions]\nall = ["spleen"]', "spleen"),
        ("[regions]\nLiver = [1, 2]", "needs a name of its own"),
        ("[regions]\nall = [1]\nignore = 9", "Move it above"),
        ("[overlaps]\n3 = [1, 5]", "lists 5, which is not named"),
        ("[overlaps]\n2 = [1, 1]", "also in use as a label"),
    ],
)
def test_impossible_structures_are_refused(tmp_path, text, message):
    (tmp_path / "dataset.toml").write_text(f'[labels]\n1 = "liver"\n2 = "tumour"\n{text}')
    with pytest.raises(LaminaError, match=message):
        read_description(tmp_path / "dataset.toml")


@given(st.dictionaries(st.integers(-5, 70_000), st.text(), max_size=4))
def test_any_name_survives_writing(tmp_path_factory, labels):
    path = tmp_path_factory.getbasetemp() / "names.toml"
    write_description(Description(labels=labels), path)
    assert read_description(path).labels == labels


def test_as_people_type_it(tmp_path):
    (tmp_path / "dataset.toml").write_bytes(b'\xef\xbb\xbfmodality = "MRI"\r\nbackground = 8\r\n')
    assert read_description(tmp_path / "dataset.toml") == Description(
        modality="mr", background=(8,)
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("modality = oct", "not valid TOML.*line 1"),
        ("spacing = [1, 1]", "spacing is not a setting"),
        ("spacing_mm = [1, 0]", "spacing_mm.1 is 0"),
        ("spacing_mm = [1, nan]", "spacing_mm.1 is nan"),
        ("spacing_mm = [1]", "spacing_mm"),
        ("spacing_mm = [0,5, 0,5]", "spacing_mm"),
        ("ignore = 0", "also in use"),
        ("ignore = true", "ignore"),
        ("ignore = 99999999999", "ignore"),
        ("layers = [1, 1]", "twice"),
        ('layers = [2]\n[labels]\n1 = "a"', "layers lists 2"),
        ("[labels]\nliver = 1", '1 = "liver"'),
        ('[labels]\n1 = "a"\n01 = "b"', "one value twice"),
        ('[labels]\n1 = "a"\nignore = 255', "Move it above"),
        ("labels = 3", "labels is 3"),
    ],
)
def test_refusals_name_the_file_and_the_cause(tmp_path, text, cause):
    (tmp_path / "dataset.toml").write_text(text)
    with pytest.raises(LaminaError, match=f"dataset.toml.*{cause}"):
        read_description(tmp_path / "dataset.toml")
