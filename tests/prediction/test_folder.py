import itertools
import os
import shutil
import unicodedata

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

import lamina
from lamina import LaminaError, LaminaWarning
from lamina.cohort import open_for_training, open_reviewed
from lamina.core.files import lock_folder
from tests.formats.builders import load_itk, oblique, save_itk, save_series
from tests.prediction.project import Killed, Project, killed_after, noise, save, voxels_of


def stop_at(count):
    def progress(done, total):
        if done == count:
            raise KeyboardInterrupt

    return progress


def test_no_other_command_writes_or_reads_while_predict_writes(project):
    refusals = []

    def intrude(done, total):
        for command in (project.predict, lambda: lamina.measure(project.out)) if done == 1 else ():
            with pytest.raises(LaminaError, match="in use by `lamina predict`") as refusal:
                command()
            refusals.append(refusal)

    assert not project.predict(progress=intrude).failures and len(refusals) == 2
    with lock_folder(project.out, "train"), pytest.raises(LaminaError, match="lamina train"):
        project.predict()


def test_a_reader_refuses_masks_that_were_replaced_after_it_began(project):
    dataset = open_reviewed(project.predict())
    project.predict("muscle")
    with pytest.raises(LaminaError, match="predicted again"):
        dataset.read_mask(dataset.cases[0])


def test_a_stopped_second_model_costs_the_first_nothing(project):
    project.predict()
    with pytest.raises(KeyboardInterrupt):
        project.predict("muscle", progress=stop_at(0))
    assert [row["status"] for row in project.rows().values()] == ["pending"] * 3
    assert not list(project.out.glob("*.gz"))
    for case in lamina.open_cohort(project.out).cases:
        assert case.qc_status == "failed" and "not been segmented" in case.findings[0].message
    assert project.predict().skipped == 3
    project.assert_true()


@pytest.mark.slow
@pytest.mark.parametrize("second", ["retrained", "muscle"])
def test_a_kill_at_any_write_of_a_second_model_leaves_a_true_table(project, second):
    (project.scans / "c.nii.gz").unlink()
    project.predict(uncertainty=True)
    project.fill("a", eye="OS")
    for writes in itertools.count():
        copy = Project(shutil.copytree(project.root, project.root.with_name(str(writes))))
        try:
            with killed_after(writes):
                copy.predict(second)
            break
        except Killed:
            copy.assert_true()
        # Either model can go on from there.
        assert not copy.predict((second, "bone")[writes % 2]).failures
        copy.assert_true()
        assert [(row["status"], row["eye"]) for row in copy.rows().values()] == [
            ("ok", "OS"),
            ("ok", ""),
        ]
        assert not list(copy.out.rglob(".partial-*"))
    assert writes > 12


def test_a_command_that_fails_on_every_case_leaves_the_earlier_masks(project):
    project.predict()
    failures = project.predict(format="dicom-seg").failures
    assert f"{project.out / 'a.dcm'} cannot be written" in failures[0]["message"]
    assert [row["label"] for row in project.rows().values()] == [f"{n}.nii.gz" for n in "abc"]
    project.assert_true()


def test_a_change_to_any_file_of_a_scan_is_seen_whatever_its_date(project):
    scan = project.root / "other" / "d.mhd"
    scan.parent.mkdir()
    save_itk(scan, noise(5), oblique(), compress=False)
    raw, before = scan.with_suffix(".raw"), scan.with_suffix(".raw").stat()
    project.predict(inputs=scan)
    raw.write_bytes(noise(6).tobytes("F"))
    os.utime(raw, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "has changed since" in open_reviewed(project.out).problems[0].message
    assert project.predict(inputs=scan).skipped == 0
    assert np.array_equal(load_itk(project.out / "d.mha")[0], noise(6) > 30)
    raw.touch()
    assert project.predict(inputs=scan).skipped == 1


def test_a_moved_project_is_finished_and_so_is_a_folder_moved_alone(project):
    project.predict()
    work = project.draw("a.nii.gz")
    moved = Project(shutil.copytree(project.root, project.root.with_name("moved")))
    assert moved.predict().skipped == 3
    moved.scans.rename(moved.root / "renamed")
    assert moved.predict(inputs=moved.root / "renamed").skipped == 3
    assert moved.rows()["b"]["image"] == "../renamed/b.nii.gz"
    assert (moved.out / "a.nii.gz").read_bytes() == work


def test_a_user_s_cells_and_rows_outlive_any_prediction(project):
    (project.scans / "a.nii.gz").rename(project.scans / "007.nii.gz")
    project.predict()
    project.fill("007", **{"Eye": "OS", "Z score": "-1.5", "patient": "p", "": "=é", "case": "7"})
    with (project.out / "cases.csv").open("a") as table:
        table.write("own,own.nii.gz,own_mask.nii.gz\n")
    project.predict("muscle")
    (project.out / "007.nii.gz").unlink()
    project.predict("muscle", project.scans / "b.nii.gz")
    project.predict("muscle")
    row = project.rows()["007"]
    assert (row["Eye"], row["Z score"], row["patient"], row[""]) == ("OS", "-1.5", "p", "'=é")
    assert row["status"] == "ok" and project.rows()["own"]["label"] == "own_mask.nii.gz"


def test_a_data_set_s_cells_are_followed_until_the_user_changes_them(project):
    table = project.scans / "cases.csv"
    table.write_text("image,eye\na.nii.gz,left\nb.nii.gz,left\n")
    project.predict()
    project.fill("a", eye="OS")
    table.write_text("image,eye\na.nii.gz,right\nb.nii.gz,right\n")
    assert project.predict().skipped == 2
    assert [row["eye"] for row in project.rows().values()] == ["OS", "right"]


def test_a_table_that_cannot_be_read_is_not_replaced(project):
    table = project.predict().folder / "cases.csv"
    table.write_bytes(damaged := table.read_bytes() + b'd,"unclosed')
    with pytest.raises(LaminaError, match="cases.csv"):
        project.predict("muscle")
    assert table.read_bytes() == damaged and len(list(project.out.glob("*.gz"))) == 3


def test_a_folder_opens_without_its_table_or_without_its_records(project):
    project.predict(uncertainty=True)
    copy = shutil.copytree(project.out, project.root / "copy", ignore=lambda *_: [".lamina"])
    (project.out / "cases.csv").unlink()
    for folder in project.out, copy:
        cases = open_for_training(folder).cases
        assert [(case.name, case.author) for case in cases] == [(n, "model") for n in "abc"]


def test_a_data_set_is_no_output_folder(project):
    for part in "images", "labels":
        shutil.copytree(project.scans, project.out / part)
    for inputs in project.out, project.scans:
        with pytest.raises(LaminaError, match="is a data set"):
            project.predict(inputs=inputs)
    assert sorted(path.name for path in project.out.iterdir()) == ["images", "labels"]


def test_odd_names_go_into_the_folder_and_come_back(project):
    names = ["a|b", "c\\d", "-e", "f\ng", 'h%41;,"', " i", "x" * 240, "file:j"]
    names += [unicodedata.normalize(form, "é") for form in ("NFC", "NFD")]
    names += [os.fsdecode(b"M\xfcller")]
    folder = project.root / "odd|folder"
    for seed, name in enumerate(names):
        try:
            save(folder / f"{name}.nii.gz", noise(seed))
        except OSError:  # not every file system takes every name
            continue
    result = project.predict(inputs=folder, uncertainty=True)
    cohort = lamina.open_cohort(result)
    for case in cohort.cases:
        cohort.correct(case.name, case.label)
    dataset = open_reviewed(project.out)
    assert sorted(case.file.name for case in dataset.cases) == sorted(
        f.name for f in folder.iterdir()
    )
    for case in dataset.cases:
        assert case.corrected and np.array_equal(voxels_of(case.label), voxels_of(case.file) > 30)
        assert (project.out / case.prediction.uncertainty).exists()
    assert project.predict(inputs=folder, uncertainty=True).skipped == len(dataset.cases)


def test_a_warning_from_reading_is_in_its_own_case_s_row(project):
    save(project.scans / "b.nii.gz", np.where(noise(0) > 90, np.nan, noise(0)).astype("float32"))
    with pytest.warns(LaminaWarning) as caught:
        project.predict()
    project.predict()
    assert [row["message"] for row in project.rows().values()] == ["", str(caught[0].message), ""]


def test_slicer_s_format_stands_beside_the_first_and_names_its_segment(project):
    project.predict()
    project.predict(format="nrrd")
    assert project.rows()["a"]["label"] == "a.seg.nrrd" and (project.out / "a.nii.gz").exists()
    image = sitk.ReadImage(project.out / "a.seg.nrrd")
    assert image.GetMetaData("Segment0_Name") == "bone"
    assert np.array_equal(sitk.GetArrayFromImage(image).T, noise(0) > 30)
    project.predict("retrained", format="nrrd")
    assert not (project.out / "a.nii.gz").exists()


def test_a_dicom_seg_refers_to_its_series_and_has_a_report(project):
    series = project.root / "series"
    save_series(series, noise(0), oblique())
    (row,) = project.predict(inputs=series, format="dicom-seg").rows
    seg = pydicom.dcmread(project.out / row["label"])
    source = pydicom.dcmread(next(series.iterdir()))
    assert seg.ReferencedSeriesSequence[0].SeriesInstanceUID == source.SeriesInstanceUID
    assert seg.SegmentSequence[0].SegmentLabel == "bone"
    assert seg.pixel_array.sum() == (noise(0) > 30).sum()
    report = pydicom.dcmread(project.out / f"{row['case']}.sr.dcm")
    assert seg.SOPInstanceUID in {
        element.value for element in report.iterall() if element.VR == "UI"
    }
    assert project.predict(inputs=series, format="dicom-seg").skipped == 1
    next(series.iterdir()).unlink()
    assert project.predict(inputs=series).skipped == 0
