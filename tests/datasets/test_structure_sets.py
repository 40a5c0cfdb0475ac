"""Data sets whose masks are RTSTRUCTs or folders of structures, through to their scores."""

import shutil

import numpy as np
import pydicom
import pytest

import lamina
from lamina import LaminaError
from lamina.datasets import check, open_dataset, open_together, read_description, write_description
from tests.datasets.builders import messages
from tests.formats.builders import save_layers, save_nifti, save_rtstruct, save_series, square
from tests.training.settings import SMALL

SHAPE, AFFINE = (32, 32, 3), np.diag([-1.0, -2.0, 5.0, 1.0])
TOML = """
[labels]
1 = ["GTV", "gtv*", "Tumour"]
2 = "liver"
[codes]
gtv = ["SCT", 86049000, "Neoplasm, Primary"]
"""


def columns(start, stop):
    inside = np.zeros(SHAPE, bool)
    inside[start:stop, 6:26] = True
    return inside


def patient(n, scan, mask, tumour="GTV", **others):
    """A liver in columns 2 + n to 23, with a tumour in 10 + n to 17 + n."""
    spans = {"Liver": (2 + n, 24), tumour: (10 + n, 18 + n), **others}
    noise = np.random.default_rng(n).integers(0, 20, SHAPE)
    image = (columns(*spans["Liver"]) * 100 + columns(*spans[tumour]) * 100 + noise).astype("i2")
    uids = {"SeriesInstanceUID": f"1.5.{n}", "FrameOfReferenceUID": f"1.6.{n}"}
    save_series(scan, image, AFFINE, PatientID=f"id{n}", **uids)
    order = sorted(spans, reverse=n % 2 == 1)
    drawn = {k: [square(spans[k][0], 6, spans[k][1], 26, z) for z in range(3)] for k in order}
    save_rtstruct(mask, drawn, AFFINE, scan)


def volumes(data):
    return {(row.case, row.name): row.voxels for row in lamina.measure(data).rows}


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    root = tmp_path_factory.mktemp("export")
    for n, tumour in enumerate(["GTV", "gtv_1", "Tumour", "GTVp", "GTV"]):
        patient(n, root / f"p{n}", root / f"p{n}/RS.1.2.{n}.dcm", tumour, BODY=(-5, 40))
    save_series(root / "p0/cbct", np.ones(SHAPE, "i2"), AFFINE, prefix="CB")
    (root / "dataset.toml").write_text(TOML)
    return root


@pytest.fixture(scope="module")
def model(export, tmp_path_factory):
    return lamina.train(export, tmp_path_factory.mktemp("run"), epochs=25, config=SMALL).model


def test_an_export_is_paired_by_its_references(export):
    dataset = open_dataset(export)
    assert [case.label.name for case in dataset.cases] == [f"RS.1.2.{n}.dcm" for n in range(5)]
    findings = check(dataset)
    assert not messages(findings, fatal=True) and len(findings.problems) == 2
    assert "cbct" in messages(findings, False) and "BODY (5)" in messages(findings, False)
    assert [s.label_voxels[3] for s in findings.summaries] == [8 * 60] * 5


@pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")
@pytest.mark.parametrize("format", ["rtstruct", "per-label", "dicom-seg"])
@pytest.mark.slow
def test_an_export_is_learned_predicted_and_scored(export, model, tmp_path, format):
    out = tmp_path / "out"
    assert not lamina.predict(model, export, out, format=format).failures
    result = lamina.evaluate(out, export)
    assert {row.name for row in result.rows} == {"GTV", "liver"} and len(result.cases) == 5
    assert result.mean["dice"] > 0.85
    assert {case.author for case in open_dataset(out).cases} == {"model"}
    assert lamina.predict(model, export, out, format=format).skipped == 6
    if format == "dicom-seg":
        (file,) = (case.label for case in open_dataset(out).cases if case.name == "p1")
        segment = pydicom.dcmread(file).SegmentSequence[0]
        assert segment.SegmentedPropertyTypeCodeSequence[0].CodeValue == "86049000"


def test_a_folder_of_structures_is_replaced_unless_it_was_edited(export, model, tmp_path):
    for flips in (True, False, True):
        result = lamina.predict(model, export / "p1", tmp_path, format="per-label", flips=flips)
        assert not result.failures and not result.skipped
    assert sorted(p.name for p in (tmp_path / "p1").iterdir()) == ["GTV.nii.gz", "liver.nii.gz"]
    save_nifti(tmp_path / "p1/GTV.nii.gz", columns(1, 3).astype("u1"), AFFINE)
    result = lamina.predict(model, export / "p1", tmp_path, format="per-label", flips=False)
    assert "is kept" in result.failures[0]["message"]
    assert volumes(tmp_path)["p1", "GTV"] == 120


def test_with_no_description_names_number_the_structures(tmp_path):
    for n in range(2):
        patient(n, tmp_path / f"images/p{n}", tmp_path / f"labels/RS{9 - n}.dcm")
    findings = check(open_dataset(tmp_path))
    assert findings.problems == () and findings.description.labels == {1: "GTV", 2: "Liver"}
    assert [s.label_voxels[2] for s in findings.summaries] == [14 * 60, 13 * 60]


def test_names_number_the_structures_of_several_exports_too(tmp_path):
    for n in range(2):
        patient(n, tmp_path / f"site{n}/p{n}", tmp_path / f"site{n}/p{n}/RS.dcm")
    findings = check(open_together([tmp_path / "site0", tmp_path / "site1"], pooled=True))
    assert [s.label_voxels[2] for s in findings.summaries] == [14 * 60, 13 * 60]


def test_each_patient_may_be_a_zip(tmp_path):
    for n in range(2):
        patient(n, tmp_path / f"p{n}/CT", tmp_path / f"p{n}/RS.dcm")
        shutil.make_archive(tmp_path / f"zips/p{n}", "zip", tmp_path / f"p{n}")
    assert [volumes(tmp_path / "zips")[case, "Liver"] for case in ("p0", "p1")] == [1320, 1260]


def test_contours_are_a_truth_on_the_grid_of_the_prediction(tmp_path):
    patient(0, tmp_path / "CT", tmp_path / "RT/RS.dcm")
    save_nifti(tmp_path / "ours.nii", columns(2, 13).astype("u1"), AFFINE)
    (tmp_path / "RT/dataset.toml").write_text('[labels]\n1 = "liver"')
    assert lamina.evaluate(tmp_path / "ours.nii", tmp_path / "RT").mean["dice"] == 2 / 3


def test_a_missing_structure_and_a_second_set_are_named(tmp_path):
    for n, tumour in enumerate(["GTV", "Boost"]):
        patient(n, tmp_path / f"p{n}/CT", tmp_path / f"p{n}/RT/RS.dcm", tumour)
    (tmp_path / "dataset.toml").write_text(TOML)
    said = messages(check(open_dataset(tmp_path)), fatal=False)
    assert "Boost (1)" in said and "p1/RT/RS.dcm: no 'GTV' is drawn" in said
    shutil.copy(tmp_path / "p0/RT/RS.dcm", tmp_path / "p0/RT/RS2.dcm")
    with pytest.raises(LaminaError, match="RS2.dcm.* were all drawn on"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(
    ("scan", "masks"),
    [("images/{}.nii.gz", "labels/{}"), ("{}/ct.nii.gz", "{}/segmentations"), (None, "{}")],
)
def test_folders_of_structures_are_one_mask_each(tmp_path, scan, masks):
    cases = {"a": {"liver": (2, 9), "spleen": (20, 24)}, "b": {"aorta": (1, 5), "spleen": (5, 11)}}
    for n, (case, organs) in enumerate(cases.items()):
        (folder := tmp_path / masks.format(case)).mkdir(parents=True)
        for name, span in organs.items():
            save_nifti(folder / f"{name}.nii.gz", columns(*span).astype("u1"), AFFINE)
        if scan:
            (file := tmp_path / scan.format(case)).parent.mkdir(exist_ok=True)
            save_nifti(file, np.random.default_rng(n).random(SHAPE).astype("f4"), AFFINE)
    expected = {
        ("a", "liver"): 420,
        ("a", "spleen"): 240,
        ("b", "aorta"): 240,
        ("b", "spleen"): 360,
    }
    assert volumes(tmp_path) == expected
    if scan:
        assert check(open_dataset(tmp_path)).problems == ()
    (tmp_path / "dataset.toml").write_text('[labels]\n4 = "spleen"')
    assert volumes(tmp_path) == {("a", "spleen"): 240, ("b", "spleen"): 360}


def test_other_segments_are_skipped_only_on_request(tmp_path):
    drawn = {"scribble": columns(0, 6), "liver": columns(2, 9), "tumour": columns(8, 10)}
    save_layers(tmp_path / "a.seg.nrrd", drawn, AFFINE)
    (tmp_path / "dataset.toml").write_text(TOML)
    with pytest.raises(LaminaError, match="'scribble'.*unlisted"):
        volumes(tmp_path)
    (tmp_path / "dataset.toml").write_text(f'unlisted = "skip"{TOML}')
    assert volumes(tmp_path) == {("a", "liver"): 420, ("a", "GTV"): 120}


def test_spellings_and_codes_are_kept_and_checked(tmp_path):
    (file := tmp_path / "dataset.toml").write_text(TOML)
    write_description(description := read_description(file), file)
    assert read_description(file) == description and description.spellings == {
        1: ("gtv*", "Tumour")
    }
    for old, new, message in [
        ('"Tumour"', '"Liver"', "under two labels"),
        ("gtv = ", "ctv = ", "code for 'ctv'"),
        ('"SCT"', '""', "give a scheme"),
    ]:
        file.write_text(TOML.replace(old, new))
        with pytest.raises(LaminaError, match=message):
            read_description(file)
