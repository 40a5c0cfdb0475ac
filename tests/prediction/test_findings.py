"""What is found while scans are listed, read and segmented reaches each case's row."""

import warnings

import numpy as np
import pydicom
import pytest

import lamina
from lamina import Finding, LaminaError
from lamina.cli import run
from lamina.core.errors import record
from lamina.prediction import predict_series
from tests.formats.builders import oblique, save_series
from tests.formats.cardiac import LONG_AXIS, save_cine, save_stack
from tests.prediction.project import Threshold, noise, read_csv, save

FOREIGN = Finding("unfamiliar_scan", "withhold", "It is no bone.")
pytestmark = pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")


@pytest.fixture
def finds_b_foreign(monkeypatch):
    segment = Threshold.segment

    def check(model, scan, uncertainty):
        if np.array_equal(np.sort(scan.voxels, None), np.sort(noise(1), None)):
            record(FOREIGN)
        return segment(model, scan, uncertainty)

    monkeypatch.setattr(Threshold, "segment", check)


@pytest.fixture
def export(project):
    """Two patients, each with a short-axis stack, a long-axis cine and a localiser."""
    (project.root / "heart").write_text('[1101, "LV"]')
    for person in "MRN4711", "MRN0815":
        folder = project.root / "export" / person[-2:]
        save_stack(folder, person=person)
        save_cine(folder, 3, [0], plane=LONG_AXIS, person=person, SeriesDescription="4ch")
        kind = ["ORIGINAL", "PRIMARY", "LOCALIZER"]
        save_cine(folder, 1, [0], frames=1, person=person, ImageType=kind)
    return project.root / "export"


def table(project):
    return {row.case: row for row in lamina.measure(project.out, intensity=False).rows}


def test_a_finding_withholds_its_own_row_until_a_reader_rules(project, finds_b_foreign):
    assert [case.name for case in project.predict().withheld] == ["b"]
    assert project.predict().summary.endswith("(3 from an earlier run), 1 withheld")
    a, b, _ = table(project).values()
    assert (a.qc_status, a.findings, a.voxels) == ("unreviewed", (), (noise(0) > 30).sum())
    assert (b.qc_status, b.findings, b.voxels, b.volume_ml) == ("withheld", (FOREIGN,), None, None)
    lamina.open_cohort(project.out).accept("b", reader="AB")
    b = table(project)["b"]
    assert (b.qc_status, b.findings, b.reader) == ("accepted", (FOREIGN,), "AB")
    assert b.voxels == (noise(1) > 30).sum()


def test_findings_do_not_follow_a_cohort_s_cases_into_another(project, finds_b_foreign):
    cases = lamina.open_cohort(project.predict()).dataset
    save(project.scans / "b.nii.gz", noise(7))
    assert not lamina.predict(
        project.root / "bone", cases, project.root / "new", threads=1
    ).withheld


def test_a_withheld_case_gets_no_dicom_report_of_its_sizes(project, finds_b_foreign):
    for seed, name in enumerate("ab"):
        save_series(project.root / "series" / name, noise(seed), oblique())
    project.predict(inputs=project.root / "series", format="dicom-seg")
    assert sorted(file.name for file in project.out.glob("*.dcm")) == ["a.dcm", "a.sr.dcm", "b.dcm"]


def test_the_checks_on_results_are_known_before_anything_is_measured(project):
    (project.root / "heart").write_text('[100, "left ventricle"]')
    case = lamina.open_cohort(project.predict("heart"))["a"]
    assert case.qc_status == "withheld" and "empty_mask" in {f.code for f in case.findings}


def test_a_missing_slice_reaches_a_table_that_reads_no_scan(project):
    save_series(series := project.root / "series", np.tile(noise(0), 3), oblique())
    by_place = sorted(series.iterdir(), key=lambda f: pydicom.dcmread(f).ImagePositionPatient[2])
    by_place[4].unlink()
    project.predict(inputs=series)
    (row,) = table(project).values()
    assert (row.qc_status, row.volume_ml) == ("withheld", None)
    (finding,) = (finding for finding in row.findings if finding.code == "missing_slices")
    assert str(project.root) not in finding.message and "The scan" in finding.message


def test_routine_events_are_counted_in_one_line_and_never_warned_of(project, export, capsys):
    arguments = ["predict", project.root / "heart", export, "--out", project.out, "--threads", 1]
    assert run([*map(str, arguments)]) == 0
    said = capsys.readouterr()
    (line,) = (line for line in said.out.splitlines() if line.startswith("Routine events"))
    assert line.count("(2)") == 2 and "Warning" not in said.err
    with warnings.catch_warnings(action="error"):
        assert sorted(project.predict("heart", export).routine_events.values()) == [2, 2]


def test_a_reader_may_choose_among_the_series_of_the_study(project, export):
    name = project.predict("heart", export).cases[0].name
    (own, other) = lamina.open_cohort(project.out).series(name)
    assert other[0] == "series 3 4ch"
    predict_series(project.out, name, other[1])
    assert project.predict("heart", export).skipped == 2
    cohort = lamina.open_cohort(project.out)
    assert (cohort.read_scan(name).voxels // 100 == 3).all()
    assert cohort.series(name) == [own, other] and len(cohort) == 2


def test_identifiers_after_a_review_give_one_kind_of_name_or_the_other(project, export):
    def names():
        lamina.measure(project.out, intensity=False).write_csv(project.root / "table.csv")
        rows = read_csv(project.root / "table-visits.csv")
        assert sorted(row["qc_status"] for row in rows) == ["accepted", "flagged"]
        return sorted((row["patient"], row["visit"]) for row in rows)

    first, second = (case.name for case in project.predict("heart", export).cases)
    project.review(**{first: "accepted", second: "flagged"})
    project.fill(first, site="Oslo")
    coded = names()
    assert all(patient[:2] == "P-" and visit[:2] == "S-" for patient, visit in coded)
    with pytest.raises(LaminaError, match="may not mix"):
        project.predict("heart", export / "11", identifiers=True)
    assert project.predict("heart", export, identifiers=True).skipped == 2
    assert names() == [("MRN0815", "2020-03-01"), ("MRN4711", "2020-03-01")]
    with pytest.raises(LaminaError, match="may not mix"):
        project.predict("heart", export / "11")
    project.predict("heart", export)
    assert names() == coded
    assert not any("MRN" in f.read_text("utf-8") for f in project.out.glob("*.csv"))


def test_a_failed_case_keeps_its_row_until_its_scan_or_its_row_is_deleted(project):
    for name in "bcd":
        (project.scans / f"{name}.nii.gz").write_bytes(b"junk")
    lamina.open_cohort(project.predict()).exclude("d", "corrupt")
    for name in "cd":
        (project.scans / f"{name}.nii.gz").unlink()
    save(project.root / "e.nii.gz", noise(4))
    project.predict(inputs=project.root / "e.nii.gz")
    statuses = {name: row.qc_status for name, row in table(project).items()}
    assert statuses == {"a": "unreviewed", "b": "failed", "d": "excluded", "e": "unreviewed"}
    assert "b.nii.gz" in table(project)["b"].findings[0].message
    lines = (project.out / "cases.csv").read_text().splitlines(keepends=True)
    (project.out / "cases.csv").write_text("".join(n for n in lines if not n.startswith("b,")))
    project.predict(inputs=project.root / "e.nii.gz")
    assert sorted(table(project)) == ["a", "d", "e"]
