"""Structures are added late, renamed, reordered and removed, and the data set stays true."""

import numpy as np
import pytest

import lamina
from benchmarks.reader import RefusedError
from lamina.datasets import check, open_dataset
from tests.labelling.builders import SHAPE, UNDRAWN, picture, scans, shown, stored
from tests.report.builders import AXIAL, save

BOTH = picture((1, 2, 2, 6, 6), (2, 8, 8, 10, 10), rest=0)  # 16 voxels, and 4


def name(reader, *structures, remove=()):
    """Each structure is its name if it is new, or else (value, name)."""
    pairs = [(None, own) if isinstance(own, str) else own for own in structures]
    wanted = [{"value": value, "name": text} for value, text in pairs]
    reader.ask("name", structures=wanted, remove=list(remove))
    return [(own["value"], own["name"]) for own in reader.ask("overview")["structures"]]


def sizes(folder):
    return {row.name: row.voxels for row in lamina.measure(folder, intensity=False).rows}


def test_layers_are_named_in_their_order_and_no_name_is_given_twice(tmp_path, serve):
    reader = serve(scans(tmp_path, description=None))
    layers = [{"name": " NFL ", "layer": True}, {"name": "fluid"}, {"name": "RPE", "layer": True}]
    with pytest.raises(RefusedError, match="Two structures"):
        name(reader, "left kidney", "Kidney_L")
    reader.ask("name", structures=layers, modality="oct")
    description = open_dataset(reader.folder).description
    assert (description.labels, description.layers) == ({1: "NFL", 2: "fluid", 3: "RPE"}, (1, 3))
    with pytest.raises(RefusedError, match="409.*another tab"):
        name(reader, (1, "NFL"))


def test_a_late_structure_is_undrawn_until_the_reader_has_gone_back(tmp_path, serve):
    def undrawn():
        stored(reader)
        return [case.undrawn for case in open_dataset(reader.folder).cases]

    reader = serve(scans(tmp_path))
    for n in (0, 1):
        reader.draw(BOTH, case="a", slice=n)
    name(reader, (1, "first"), (2, "second"), "late")
    reader.draw(BOTH, case="b", slice=0)
    assert undrawn() == [(3,), ()]
    assert [reader.ask("slice", case="a", slice=n)["missing"] for n in range(3)] == [[3], [3], []]
    assert reader.ask("status", place={"case": "a"})["finished"] == []
    reader.draw(np.where(picture((3, 0, 0, 1, 4)) == 3, 3, BOTH), case="a", slice=0)
    reader = serve(tmp_path / "scans")
    assert undrawn() == [(3,), ()]
    assert reader.ask("status", place={"case": "a"})["finished"] == [0]
    picks = iter(lambda: reader.ask("next"), {})
    assert next(p for p in picks if "was added since" in p["reason"])["place"]["slice"] == 1
    reader.draw(BOTH, case="a", slice=1)  # it is truly absent here
    assert undrawn() == [(), ()]


def test_a_late_structure_has_no_size_in_a_case_that_was_accepted_without_it(tmp_path, serve):
    reader = serve(scans(tmp_path, "a"))
    reader.draw(BOTH, case="a")
    reader.ask("decide", case="a", decision="accepted")
    name(reader, (1, "first"), (2, "second"), "late")
    assert reader.ask("overview")["cases"][0]["decision"] == ""
    volumes = {row.name: row.volume_ml for row in lamina.measure(reader.folder).rows}
    assert volumes == {"first": pytest.approx(0.08), "second": pytest.approx(0.02), "late": None}
    reader.ask("decide", case="a", decision="accepted")
    stored(reader)
    assert sizes(reader.folder) == {"first": 16, "second": 4, "late": 0}


def test_a_structure_that_is_typed_into_the_description_is_late_too(tmp_path, serve):
    reader = serve(scans(tmp_path))
    reader.draw(BOTH, case="a")
    serve.stop()
    file = reader.folder / "dataset.toml"
    file.write_text(file.read_text().replace("[labels]\n", '[labels]\n5 = "late"\n'))
    assert serve(reader.folder).ask("slice", case="a")["missing"] == [5]
    assert [case.undrawn for case in open_dataset(reader.folder).cases] == [(5,), ()]


def test_swapped_names_hold_in_masks_that_name_their_segments_and_in_versions(tmp_path, serve):
    data = tmp_path / "data"
    save(data / "images/a.nii.gz", np.zeros(SHAPE, np.uint8))
    grid = lamina.read_scan(data / "images/a.nii.gz").geometry
    given = np.stack([BOTH, 0 * BOTH, 0 * BOTH]).T.astype(np.uint8)
    lamina.LabelMap(given, grid, names={1: "liver", 2: "spleen"}).save(data / "labels/a.seg.nrrd")
    reader = serve(data)
    assert name(reader, (2, "liver"), (1, "spleen")) == [(2, "liver"), (1, "spleen")]
    assert sizes(reader.folder) == {"spleen": 16, "liver": 4}
    reader.draw(picture(rest=0), case="a", slice=0)
    reader.ask("restore", case="a", version=1)
    serve.stop()
    assert sizes(reader.folder) == {"spleen": 16, "liver": 4}
    assert [own["value"] for own in serve(data).ask("overview")["structures"]] == [2, 1]


def test_a_removed_structure_leaves_every_mask_and_never_lends_its_value(tmp_path, serve):
    reader = serve(scans(tmp_path, affine=AXIAL))
    for case in "ab":
        reader.draw(BOTH, case=case, slice=0)
    reader.draw(picture((2, 0, 0, 2, 2), (1, 5, 5, 6, 6)), case="a", slice=1)
    name(reader, (1, "first"), remove=[2])
    without = np.where(BOTH == 2, 0, BOTH)
    assert np.array_equal(stored(reader), [without, picture((1, 5, 5, 6, 6)), picture()])
    assert np.array_equal(stored(reader, "b")[0], without)
    check(open_dataset(reader.folder)).raise_if_fatal()
    assert name(reader, (1, "first"), "third") == [(1, "first"), (3, "third")]
    reader.ask("restore", case="b", version=1)
    assert set(np.unique(shown(reader, "b"))) == {0, 1, UNDRAWN}
    name(reader, (1, "first"), (3, "third"), "second")
    reader.ask("restore", case="b", version=1)
    assert np.array_equal(stored(reader, "b")[0], BOTH)
    assert open_dataset(reader.folder).cases[1].undrawn == (3,)
