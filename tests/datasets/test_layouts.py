import json

import h5py
import numpy as np
import pytest

from lamina import LaminaError, read_scan
from lamina.core.scan import LabelMap
from lamina.datasets import assign_splits, check, open_dataset, open_masks
from tests.datasets.builders import (
    blocks,
    dicom_series,
    messages,
    noise,
    pairs,
    save,
    touch,
    volumes,
)


def test_two_folders_pair_whatever_the_case_suffix_or_ending(tmp_path):
    touch(tmp_path / "Images", "a.JPG", "b.tif", "c.nii.gz", "img_4.png", "._a.JPG", "notes.txt")
    touch(tmp_path / "MASKS", "a_mask.png", "B-GT.png", "c_seg.seg.nrrd", "mask_4.png")
    assert pairs(open_dataset(tmp_path)) == {
        "a": "a_mask.png",
        "b": "B-GT.png",
        "c": "c_seg.seg.nrrd",
        "img_4": "mask_4.png",
    }


@pytest.mark.parametrize("pattern", ["{split}/{kind}/1.png", "{kind}/{split}/1.png"])
def test_folders_of_splits_keep_equal_names_apart(tmp_path, pattern):
    for split, kinds in {
        "train": ["images", "labels"],
        "val": ["images", "labels"],
        "test": ["images"],
    }.items():
        touch(tmp_path, *(pattern.format(split=split, kind=kind) for kind in kinds))
    cases = open_dataset(tmp_path).cases
    assert {c.name: (c.split, c.label and str(c.label.relative_to(tmp_path))) for c in cases} == {
        "train_1": ("train", pattern.format(split="train", kind="labels")),
        "val_1": ("valid", pattern.format(split="val", kind="labels")),
        "test_1": ("test", None),
    }
    assert len({case.patient for case in cases}) == 3


def test_unpaired_files_are_listed_and_never_paired_with_each_other(tmp_path):
    touch(tmp_path / "images", "p1/1.png", "p1/2.png", "p2/4.png", "p2/5.png")
    touch(tmp_path / "labels", "p1/1.png", "p1/3.png", "p2/2.png", "p2/5.png")
    dataset = open_dataset(tmp_path)
    assert pairs(dataset) == {"1": "1.png", "2": None, "4": None, "5": "5.png"}
    assert [case.patient for case in dataset.cases] == ["p1", "p1", "p2", "p2"]
    listed = {str(p.file.relative_to(tmp_path)) for p in check(dataset).problems if not p.fatal}
    assert listed == {"images/p1/2.png", "images/p2/4.png", "labels/p1/3.png", "labels/p2/2.png"}
    assert sum(case.label is not None for case in open_masks(tmp_path).cases) == 4


def test_two_masks_for_one_image_are_refused(tmp_path):
    touch(tmp_path, "images/a.png", "labels/a_gt.png", "labels/a_seg.png")
    with pytest.raises(LaminaError, match=r"a_gt.png.*a_seg.png belongs to"):
        open_dataset(tmp_path)


def test_names_that_state_a_patient(tmp_path):
    names = ["Subject_01_00", "Subject_01_01", "liver3_slice40", "oct_slice2", "scan_7"]
    touch(tmp_path, *(f"{kind}/{name}.png" for kind in ("images", "labels") for name in names))
    patients = [case.patient for case in open_dataset(tmp_path).cases]
    assert patients == ["Subject_01", "Subject_01", "liver3", "oct_slice2", "scan_7"]


def test_an_unknown_layout_is_refused_with_what_it_holds(tmp_path):
    with pytest.raises(LaminaError, match=r"holds pictures.*images/"):
        open_dataset(touch(tmp_path, "pictures/a.png"))


def test_bare_masks(tmp_path):
    save(tmp_path / "a_gt.nii.gz", blocks())
    save(tmp_path / "uncertainty/a.nii.gz", noise(0))
    save(tmp_path / "dataset.toml", '[labels]\n1 = "one"\n2 = "two"')
    for path in (tmp_path, tmp_path / "a_gt.nii.gz"):
        dataset = open_masks(path)
        (case,) = dataset.cases
        assert (case.name, case.images) == ("a_gt", ())
        assert dataset.read_mask(case).names == {1: "one", 2: "two"}


def test_dicom_folders_with_segs_that_are_numbered_by_name(tmp_path):
    for seed, (name, values) in enumerate({"anna": (4, 9), "ben": (9,)}.items()):
        dicom_series(tmp_path / "images" / name / "CT", noise(seed))
        scan = read_scan(tmp_path / "images" / name / "CT")
        names = {value: {4: "liver", 9: "tumour"}[value] for value in values}
        mask = LabelMap(blocks(values), scan.geometry, scan.source, names=names)
        mask.save(tmp_path / "labels" / f"{name}.dcm")
    save(tmp_path / "dataset.toml", '[labels]\n4 = "Liver"\n9 = "tumour"')
    dataset = open_dataset(tmp_path)
    assert [case.label.name for case in dataset.cases] == ["anna.dcm", "ben.dcm"]
    for case, values in zip(dataset.cases, [(4, 9), (9,)], strict=True):
        np.testing.assert_array_equal(dataset.read_mask(case).voxels, blocks(values))
    findings = check(dataset)
    assert (messages(findings, fatal=True), findings.description.modality) == ("", "ct")


def test_acdc_as_downloaded(tmp_path):
    for split, patient in (("training", "patient001"), ("testing", "patient101")):
        folder = tmp_path / "database" / split / patient
        ends = ("frame01", "frame01_gt", "frame12", "frame12_gt", "4d")
        touch(folder, *(f"{patient}_{end}.nii.gz" for end in ends))
        save(folder / "Info.cfg", "ED: 1\r\nES: 12\r\nGroup: DCM\r\n")
    dataset = open_dataset(tmp_path)
    assert {c.name: (c.patient, c.split, c.phase_text) for c in dataset.cases} == {
        "patient001_frame01": ("patient001", "train", "ED"),
        "patient001_frame12": ("patient001", "train", "ES"),
        "patient101_frame01": ("patient101", "test", "ED"),
        "patient101_frame12": ("patient101", "test", "ES"),
    }
    assert pairs(dataset)["patient001_frame12"] == "patient001_frame12_gt.nii.gz"
    assert (dataset.description.modality, dataset.description.labels[2]) == ("mr", "myocardium")


def nnunet(root, **changes):
    for seed, name in enumerate(["c_1", "c_2", "c_3"]):
        for channel in range(2):
            save(root / f"imagesTr/{name}_000{channel}.nii.gz", noise(10 * seed + channel))
        save(root / f"labelsTr/{name}.nii.gz", blocks((1, 2)))
    manifest = {
        "channel_names": {"0": "T2", "1": "ADC"},
        "labels": {"background": 0, "gland": 1, "ignore": 2},
        "numTraining": 3,
        "file_ending": ".nii.gz",
    }
    save(root / "dataset.json", json.dumps(manifest | changes))
    return root


def test_nnunet_channels_labels_and_folds(tmp_path):
    folds = [{"train": ["c_1", "c_2"], "val": ["c_3"]}, {"train": ["c_2", "c_3"], "val": ["c_1"]}]
    save(tmp_path / "nnUNet_preprocessed/Dataset007/splits_final.json", json.dumps(folds))
    dataset = open_dataset(nnunet(tmp_path / "nnUNet_raw/Dataset007"))
    described = dataset.description
    assert (described.modality, described.labels, described.ignore) == ("mr", {1: "gland"}, 2)
    scan, _ = dataset.read(dataset.cases[1])
    np.testing.assert_array_equal(scan.voxels, np.stack([noise(10), noise(11)], axis=3))
    assert [c.split for c in assign_splits(dataset).cases] == ["train", "train", "valid"]
    assert [c.split for c in assign_splits(dataset, fold=1).cases] == ["valid", "train", "train"]
    with pytest.raises(LaminaError, match="no fold 2"):
        assign_splits(dataset, fold=2)
    assert check(dataset).problems == ()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"labels": {"background": 0, "whole": [0, 2], "core": 2}}, "region 'whole' lists 0"),
        ({"labels": {"a": 1, "b": 1}}, "both 'a' and 'b'"),
        ({"labels": {"a": "one"}}, "whole number"),
        ({"labels": ["a"]}, "labels is"),
        ({"channel_names": {"0": "T1", "1": "T2", "2": "FLAIR"}}, "_0000 to _0002"),
        ({"file_ending": ".png"}, r"file_ending is \.png"),
    ],
)
def test_nnunet_refusals(tmp_path, changes, cause):
    with pytest.raises(LaminaError, match=cause):
        open_dataset(nnunet(tmp_path, **changes))


def test_pet_ct_is_not_taken_for_ct(tmp_path):
    nnunet(tmp_path, channel_names={"0": "CT", "1": "SUV"})
    assert open_dataset(tmp_path).description.modality == "other"


def test_decathlon(tmp_path):
    for seed, name in enumerate("ab"):
        save(tmp_path / f"imagesTr/{name}.nii.gz", noise(seed, (12, 10, 3, 2)))
        save(tmp_path / f"labelsTr/{name}.nii.gz", blocks((1,)))
    save(tmp_path / "imagesTs/t.nii.gz", noise(5, (12, 10, 3, 2)))
    touch(tmp_path, "imagesTr/._a.nii.gz", "imagesTr/stray.nii.gz")
    manifest = {
        "modality": {"0": "FLAIR", "1": "T1w"},
        "labels": {"0": "background", "1": "oedema"},
        "training": [
            {"image": f"./imagesTr/{n}.nii.gz", "label": f"./labelsTr/{n}.nii.gz"} for n in "ab"
        ],
        "test": ["./imagesTs/t.nii.gz"],
    }
    save(tmp_path / "dataset.json", json.dumps(manifest))
    dataset = open_dataset(tmp_path)
    assert [(c.name, c.split) for c in dataset.cases] == [("a", None), ("b", None), ("t", "test")]
    findings = check(dataset)
    assert [problem.file.name for problem in findings.problems] == ["stray.nii.gz"]
    assert (findings.summaries[0].channels, findings.summaries[0].frames) == (2, 1)
    assert (findings.description.modality, findings.description.labels) == ("mr", {1: "oedema"})


def raw_synapse(root, values):
    for number in (1, 5, 6, 7, 9, 10):
        save(root / f"RawData/Training/img/img{number:04}.nii.gz", noise(number))
        save(root / f"RawData/Training/label/label{number:04}.nii.gz", blocks(values))
    touch(root, "RawData/Testing/img/img0061.nii.gz")
    return root


def test_raw_synapse_keeps_the_papers_eight_organs_and_never_validates_on_test_scans(tmp_path):
    assert len(open_dataset(raw_synapse(tmp_path, range(1, 14))).description.labels) == 13
    dataset = assign_splits(open_dataset(tmp_path, "synapse"))
    assert (dataset.cases[0].name, dataset.cases[0].split) == ("img0001", "test")
    assert sorted(case.split for case in dataset.cases[1:]) == ["train"] * 4 + ["valid"]
    findings = check(dataset)
    findings.raise_if_fatal()
    assert list(findings.summaries[0].label_voxels) == [0, 1, 2, 3, 4, 6, 7, 8, 11]
    assert findings.description.labels[11] == "pancreas"
    assert findings.description.mirror_pairs == ((3, 2),)


def test_renumbered_masks_in_the_raw_layout_do_not_lose_an_organ_in_silence(tmp_path):
    findings = check(open_dataset(raw_synapse(tmp_path, range(1, 9)), "synapse"))
    assert "renumbered already" in messages(findings, fatal=True)


def test_transunets_copy_is_not_renumbered(tmp_path):
    (tmp_path / "train_npz").mkdir()
    (tmp_path / "test_vol_h5").mkdir()
    label = blocks(range(1, 9)).astype(np.float32)
    for number in (5, 6):
        for k in range(3):
            file = tmp_path / f"train_npz/case{number:04}_slice{k:03}.npz"
            np.savez(file, image=noise(number)[:, :, k] / 200, label=label[:, :, k])
    with h5py.File(tmp_path / "test_vol_h5/case0001.npy.h5", "w") as file:
        file["image"], file["label"] = noise(1).T / 200, label.T
    dataset = open_dataset(tmp_path, "synapse")
    assert {(c.patient, c.split) for c in dataset.cases} == {
        ("case0001", "test"),
        ("case0005", "train"),
        ("case0006", "train"),
    }
    findings = check(dataset)
    findings.raise_if_fatal()
    assert all(list(summary.label_voxels) == list(range(9)) for summary in findings.summaries)
    assert findings.description.labels[5] == "liver"
    assert findings.description.modality != "ct"  # already windowed


def test_mt_unets_copy(tmp_path):
    names = {
        "train": "case_001_sliceED_0",
        "valid": "case_019_sliceES_3",
        "test": "case_002_volume_ED",
    }
    touch(tmp_path / "ACDC", *(f"{split}/{name}.npz" for split, name in names.items()))
    for benchmark in (None, "acdc"):
        dataset = open_dataset(tmp_path / "ACDC", benchmark)
        assert {c.split: c.patient for c in dataset.cases} == {s: n[:8] for s, n in names.items()}
        assert dataset.description.labels[1] == "right ventricle"


def test_the_acdc_benchmark_has_70_10_and_20_patients(tmp_path):
    for n in range(1, 101):
        touch(
            tmp_path / f"patient{n:03}", *(f"patient{n:03}_frame01{end}.nii" for end in ("", "_gt"))
        )
    dataset = open_dataset(tmp_path, "acdc")
    splits = [case.split for case in dataset.cases]
    assert [splits.count(split) for split in ("train", "valid", "test")] == [70, 10, 20]
    assert (splits[2 - 1], splits[19 - 1], dataset.problems) == ("test", "valid", ())


def test_a_benchmark_leaves_other_data_as_it_is(tmp_path):
    dataset = open_dataset(volumes(tmp_path, ["scan1", "scan2"]), "acdc")
    assert ([case.split for case in dataset.cases], dataset.description.labels) == ([None] * 2, {})
    assert "is not the acdc benchmark" in dataset.problems[0].message


@pytest.mark.real_data
def test_the_acdc_benchmark_agrees_with_the_public_table(shared):
    given, paper = open_dataset(shared / "acdc"), open_dataset(shared / "acdc", "acdc")
    assert paper.cases == given.cases
    assert "20 of its test patients" in paper.problems[0].message
