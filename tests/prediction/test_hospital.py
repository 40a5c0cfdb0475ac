"""From an untouched export to its numbers."""

import zipfile

import numpy as np
import pydicom
import pytest
from pydicom.uid import generate_uid

import lamina
from tests.formats.cardiac import LONG_AXIS, save_cine, save_stack


def export(archive, folder, frames):
    """The cine as one series, and for a second patient as a series a slice among other series."""
    folder.mkdir()
    with zipfile.ZipFile(archive) as members:
        images = [pydicom.dcmread(members.open(name)) for name in members.namelist()]

    def save(image, number, **attributes):
        image.update({"SeriesNumber": number, "AcquisitionTime": f"09{number:02}00", **attributes})
        image.SOPInstanceUID = generate_uid()
        image.SeriesInstanceUID = generate_uid(entropy_srcs=[str(number)])
        image.save_as(folder / image.SOPInstanceUID[-20:])

    for image in images:
        k, frame = divmod(image.InstanceNumber - 1, 20)
        if frame not in frames:
            continue
        save(image, 1)
        save(image, 20 + k, PatientID="B", StudyInstanceUID="1.2.3", SeriesDescription=f"b{k}")
        if k == 4:
            save(image, 10, PixelData=np.roll(image.pixel_array, 30, axis=0).tobytes())
            save(image, 5, ImageOrientationPatient=[1, 0, 0, 0, 1, 0], SeriesDescription="4ch")
            save(image, 2, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])


@pytest.mark.slow
@pytest.mark.real_data
@pytest.mark.filterwarnings("ignore::lamina.LaminaWarning", "ignore:Invalid value for VR UI")
def test_a_series_for_each_slice_gives_the_ejection_fraction_of_one_series(shared, tmp_path):
    export(shared / "samples/cine-dicom/SCD0000301.zip", tmp_path / "export", frames=(0, 7))
    rows = lamina.predict("cardiac-mri", tmp_path / "export", tmp_path / "masks", flips=False).rows
    assert {row["left_out"] or "" for row in rows} == {"", "series 5 4ch (another view)"}
    cohort = lamina.open_cohort(tmp_path / "masks")
    for case in cohort.cases:  # two phases of twenty give no function until a reader says so
        assert case.qc_status == "withheld"
        assert not any("export " in finding.message for finding in case.findings)
        cohort.accept(case.name)
    first, second = lamina.measure(tmp_path / "masks", intensity=False).heart
    assert first.patient != second.patient
    assert 10 < first.lv_ejection_fraction_percent < 80
    assert first.lv_ejection_fraction_percent == pytest.approx(second.lv_ejection_fraction_percent)
    assert "SCD0000301" not in (tmp_path / "masks/cases.csv").read_text()


@pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")
@pytest.mark.parametrize(
    ("label", "options", "count"),
    [("LV", {}, 1), ("LV", {"all_series": True}, 2), ("aorta", {}, 2)],
)
def test_only_a_heart_model_leaves_series_out(project, label, options, count):
    store, export = project.root / "store", project.root / "export"
    save_stack(store, PatientSize="1.8", PatientWeight="80")
    save_cine(store, 3, [0], plane=LONG_AXIS)
    export.mkdir()
    for file in store.iterdir():
        (export / f"link-{file.name}").symlink_to(file)
    (project.root / "model").write_text(f'[1101, "{label}"]')
    project.predict("model", export, identifiers=True, **options)
    assert [row["patient"] for row in project.rows().values()] == ["MRN4711"] * count
    for case in lamina.open_cohort(project.out).cases:
        assert case.visit == "2020-03-01"
    assert {row.get("height_cm") for row in project.rows().values()} >= {"180"}
