"""Structures that overlap, from the files that they are drawn in to models, scores and sizes."""

import json
from itertools import product

import highdicom
import numpy as np
import pydicom
import pytest

import lamina
from lamina import LabelMap, LaminaError
from lamina.datasets import check, open_dataset
from lamina.formats import write_mask
from tests.formats.builders import (
    dicom_errors,
    save_layers,
    save_nifti,
    save_series,
    slicer_segments,
)
from tests.training.settings import SMALL

SHAPE, AFFINE = (32, 32, 3), np.diag([-1.0, -2.0, 5.0, 1.0])  # a voxel is 0.01 ml
NESTED = {"background": 0, "whole": [1, 2, 3], "core": [2, 3], "enhancing": 3}


def columns(start, stop):
    """60 voxels for each column."""
    inside = np.zeros(SHAPE, bool)
    inside[start:stop, 6:26] = True
    return inside


def by_name(rows, field):
    return {row.name: getattr(row, field) for row in rows}


def nnunet(root, masks):
    for name in ("imagesTr", "labelsTr"):
        (root / name).mkdir(parents=True)
    for n, mask in enumerate(masks):
        noise = np.random.default_rng(n).normal(0, 5, SHAPE)
        save_nifti(root / f"imagesTr/c{n}_0000.nii.gz", (mask * 60 + noise).astype("f4"), AFFINE)
        save_nifti(root / f"labelsTr/c{n}.nii.gz", mask.astype("u1"), AFFINE)
    (root / "dataset.json").write_text(json.dumps({"labels": NESTED, "channel_names": {0: "T1"}}))
    return root


@pytest.mark.parametrize("ending", [".seg.nrrd", ".dcm", ".nii.gz", ".mha"])
@pytest.mark.parametrize("seed", range(2))
def test_any_overlap_survives_a_file(tmp_path, ending, seed):
    random = np.random.default_rng(seed)
    drawn = {f"s{n}": random.random(SHAPE) < 0.3 for n in range(5)}
    save_series(tmp_path / "ct", np.zeros(SHAPE, "i2"), AFFINE)
    scan = lamina.read_scan(tmp_path / "ct")
    mask = lamina.read_mask(save_layers(tmp_path / "a.seg.nrrd", drawn, AFFINE), like=scan)
    write_mask(mask, tmp_path / f"b{ending}", like=scan)
    again = lamina.read_mask(tmp_path / f"b{ending}", like=scan)
    assert np.array_equal(again.voxels, mask.voxels) and len(again.overlaps) == 2**5 - 6
    assert all(np.array_equal(again.inside(name), drawn[name]) for name in drawn)


def test_more_overlaps_than_a_mask_can_hold_are_refused(tmp_path):
    drawn = {f"s{n}": np.random.default_rng(n).random(SHAPE) < 0.5 for n in range(9)}
    with pytest.raises(LaminaError, match="more than 255 different ways"):
        lamina.read_mask(save_layers(tmp_path / "a.seg.nrrd", drawn, AFFINE))


@pytest.mark.parametrize("toml", ["", '[labels]\n3 = "liver"\n1 = "vein"\n2 = "tumour"'])
def test_each_structure_is_scored_and_measured_whole_in_any_drawing_order(tmp_path, toml):
    true = {"liver": columns(2, 22), "tumour": columns(4, 10), "vein": columns(20, 24)}
    ours = {"vein": columns(8, 24), "tumour": columns(6, 10), "liver": columns(2, 20)}
    save_layers(tmp_path / "truth/a.seg.nrrd", true, AFFINE)
    save_layers(tmp_path / "ours/a.seg.nrrd", ours, AFFINE)
    (tmp_path / "truth/dataset.toml").write_text(toml)
    rows = lamina.evaluate(tmp_path / "ours", tmp_path / "truth").rows
    assert by_name(rows, "dice") == pytest.approx({"liver": 36 / 38, "tumour": 0.8, "vein": 0.4})
    assert by_name(rows, "hd95")["liver"] == 2
    assert rows[0].pixel_accuracy == pytest.approx(1 - 16 * 60 / np.prod(SHAPE))
    volumes = by_name(lamina.measure(tmp_path / "truth").rows, "volume_ml")
    assert volumes == pytest.approx({"liver": 12, "tumour": 3.6, "vein": 2.4})


def test_every_way_to_say_that_a_liver_holds_a_tumour_is_scored_alike(tmp_path):
    ways = {
        "layers": (None, ""),
        "overlaps": ((3, 4), '[labels]\n3 = "liver"\n1 = "tumour"\n[overlaps]\n4 = [3, 1]'),
        "region": ((1, 2), '[labels]\n2 = "tumour"\n[regions]\nliver = [1, 2]'),
        "turned": ((2, 1), '[labels]\n1 = "tumour"\n[regions]\nliver = [1, 2]'),
    }
    sides = {"truth": (columns(2, 16), columns(4, 8)), "ours": (columns(3, 14), columns(6, 9))}
    for side, way in product(sides, ways):
        (liver, tumour), (values, toml), folder = sides[side], ways[way], tmp_path / side / way
        folder.mkdir(parents=True)
        (folder / "dataset.toml").write_text(toml)
        if values:
            save_nifti(
                folder / "a.nii", np.select([tumour, liver], values[::-1]).astype("u1"), AFFINE
            )
        else:
            save_layers(folder / "a.seg.nrrd", {"tumour": tumour, "liver": liver}, AFFINE)
    for ours, true in product(ways, ways):
        rows = lamina.evaluate(tmp_path / "ours" / ours, tmp_path / "truth" / true).rows
        assert by_name(rows, "dice") == pytest.approx({"liver": 22 / 25, "tumour": 4 / 7})


@pytest.mark.parametrize("side", ["truth", "ours"])
def test_a_region_is_scored_beside_its_labels(tmp_path, side):
    for folder, border in (("truth", 10), ("ours", 14)):
        (tmp_path / folder).mkdir()
        mask = columns(2, border) * 2 + columns(border, 18) * 3
        save_nifti(tmp_path / folder / "a.nii.gz", mask.astype("u1"), AFFINE)
    toml = '[labels]\n2 = "wall"\n3 = "cavity"\n[regions]\nboth = [2, 3]'
    (tmp_path / side / "dataset.toml").write_text(toml)
    result = lamina.evaluate(tmp_path / "ours", tmp_path / "truth")
    assert by_name(result.rows, "dice") == pytest.approx({"wall": 0.8, "cavity": 2 / 3, "both": 1})
    assert not result.notes
    assert by_name(lamina.measure(tmp_path / side).rows, "voxels")["both"] == 16 * 60


def test_regions_drawn_as_segments_are_read_as_their_labels(tmp_path):
    true = columns(2, 20) * 1 + columns(4, 12) + columns(6, 8)
    data = open_dataset(nnunet(tmp_path, [true]))
    drawn = {"Enhancing": true == 3, "whole": true > 0, "core": true > 1}
    mask = lamina.read_mask(save_layers(tmp_path / "a.seg.nrrd", drawn, AFFINE))
    assert np.array_equal(data.described(mask).voxels, true)
    assert check(data).problems == ()


def test_a_region_takes_its_labels_corrections(tmp_path):
    """An editor erased a part of the wall, and left the region's own segment as it was."""
    drawn = {"wall": columns(4, 10), "cavity": columns(10, 18), "both": columns(2, 18)}
    save_layers(tmp_path / "a.seg.nrrd", drawn, AFFINE)
    toml = '[labels]\n2 = "wall"\n3 = "cavity"\n[regions]\nboth = [2, 3]'
    (tmp_path / "dataset.toml").write_text(toml)
    assert by_name(lamina.measure(tmp_path).rows, "voxels")["both"] == 14 * 60


def test_a_label_is_never_taken_for_a_region(tmp_path):
    save_nifti(tmp_path / "a.nii.gz", (columns(2, 8) * 1001).astype("i2"), AFFINE)
    (tmp_path / "dataset.toml").write_text("[regions]\nboth = [2, 3]")
    with pytest.raises(LaminaError, match="label 1001, under which the region 'both'"):
        lamina.measure(tmp_path)


def test_an_overlap_takes_no_value_that_another_mask_uses(tmp_path):
    (tmp_path / "images").mkdir()
    for name, noise in (("a", 0), ("b", 1)):
        image = np.random.default_rng(noise).random(SHAPE).astype("f4")
        save_nifti(tmp_path / f"images/{name}.nii.gz", image, AFFINE)
    drawn = {"liver": columns(2, 22), "tumour": columns(4, 10)}
    save_layers(tmp_path / "labels/a.seg.nrrd", drawn, AFFINE)
    save_layers(tmp_path / "labels/b.seg.nrrd", drawn | {"vein": columns(24, 26)}, AFFINE)
    findings = check(open_dataset(tmp_path))
    assert findings.problems == () and findings.description.overlaps == {4: (1, 2)}
    assert [summary.label_voxels[4] for summary in findings.summaries] == [360, 360]


@pytest.mark.slow
def test_nnunets_regions_are_learned_validated_and_written(tmp_path):
    masks = [columns(2 + n, 26) * 1 + columns(8 + n, 22) + columns(12 + n, 20) for n in range(5)]
    data = nnunet(tmp_path / "data", masks)
    run = lamina.train(data, tmp_path / "run", epochs=25, config=SMALL)
    lamina.predict(run.model, data, tmp_path / "out", split="valid", format="nrrd")
    scores = by_name(lamina.evaluate(tmp_path / "out", data).rows, "dice")
    assert scores.keys() == {"whole", "core", "enhancing"} and min(scores.values()) > 0.8
    assert run.info.validation.dice == pytest.approx(np.mean([*scores.values()]), abs=1e-3)
    segments = slicer_segments(next((tmp_path / "out").glob("*.seg.nrrd")))
    assert (segments["whole"] >= segments["core"]).all()
    assert (segments["core"] >= segments["enhancing"]).all()


@pytest.mark.slow
def test_a_tumour_drawn_inside_its_liver_comes_back_there(tmp_path):
    for n in range(5):
        drawn = {"liver": columns(2 + n, 24), "tumour": columns(10 + n, 18 + n)}
        noise = np.random.default_rng(n).integers(0, 20, SHAPE)
        image = drawn["liver"] * 100 + drawn["tumour"] * 100 + noise
        save_series(tmp_path / f"data/images/p{n}", image.astype("i2"), AFFINE, PatientID=f"P{n}")
        save_layers(tmp_path / f"data/labels/p{n}.seg.nrrd", drawn, AFFINE)
    run = lamina.train(tmp_path / "data", tmp_path / "run", epochs=25, config=SMALL)
    lamina.predict(run.model, tmp_path / "data/images/p4", tmp_path / "out", format="dicom-seg")
    assert dicom_errors(tmp_path / "out/p4.dcm") == []
    seg = highdicom.seg.segread(tmp_path / "out/p4.dcm")
    assert [item.SegmentLabel for item in seg.SegmentSequence] == ["liver", "tumour"]
    assert seg.SegmentsOverlap == "YES"
    sources = [pydicom.dcmread(f).SOPInstanceUID for f in (tmp_path / "data/images/p4").iterdir()]
    liver, tumour = seg.get_pixels_by_source_instance(sources).T.astype(bool)
    assert (liver & tumour).sum() > 0.8 * drawn["tumour"].sum()
    assert (liver == drawn["liver"]).mean() > 0.95
    assert lamina.evaluate(tmp_path / "out", tmp_path / "data").mean["dice"] > 0.85


def test_an_unknown_name_lists_the_known():
    grid = lamina.Geometry.unoriented((1, 1, 1))
    with pytest.raises(LaminaError, match="no 'spleen'.*liver"):
        LabelMap(np.ones((1, 1, 1), "u1"), grid, names={1: "liver"}).inside("spleen")
