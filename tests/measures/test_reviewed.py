"""A reader's decisions and corrections govern every table."""

import nibabel as nib
import numpy as np
import pytest

import lamina
from lamina import measure, open_cohort
from lamina.cli import run
from lamina.measures import measure_case, related_cases, tabulate
from tests.measures.ventricles import STEPS, cine, lv_ml, stack, study
from tests.scoring.masks import read_csv, save_nifti

BEAT = cine(26, 20)
FIVE = cine(26, 22, 20, 23, 25.5)


def cohort_of(tmp_path, masks, columns=""):
    return open_cohort(study(tmp_path / "masks", masks, columns, predicted=True))


def correct(cohort, name, voxels, **more):
    cohort.correct(name, save_nifti(cohort.folder.parent / "drawn.nii", voxels, STEPS), **more)


def test_the_correction_counts_also_once_it_is_accepted(tmp_path):
    cohort = cohort_of(tmp_path, {"a": BEAT})
    cohort.flag("a", note="too large", reader="AB")
    correct(cohort, "a", cine(24, 20), reader="AB")
    cohort.accept("a", reader="AB")
    for given in (cohort, cohort.folder, cohort.folder / "a.nii", [cohort.folder]):
        (row,) = measure(given).heart
        assert (row.qc_status, row.reader, row.reader_note) == ("corrected", "AB", "too large")
        assert row.lv_edv_ml == pytest.approx(lv_ml(stack(24)))


@pytest.mark.parametrize(
    ("edited", "ends"),
    [
        ({1: 24, 3: 19}, (1, 3)),  # the untouched last frame is now the largest
        ({5: 24, 3: 19}, (5, 3)),  # the reader's own end-diastole
        ({1: 24}, (1, 3)),
        ({2: 28}, (1, 3)),  # to edit a frame in between moves no end
        ({1: 21, 2: 25, 3: 24, 4: 18, 5: 20}, (2, 4)),
    ],
)
def test_the_ends_are_the_frames_that_the_reader_worked_on(tmp_path, edited, ends):
    cohort, drawn = cohort_of(tmp_path, {"a": FIVE}), FIVE.copy()
    for frame, radius in edited.items():
        drawn[..., frame - 1] = stack(radius)
    correct(cohort, "a", drawn)
    (row,) = measure(cohort).heart
    assert (row.ed_frame, row.es_frame) == ends
    assert (row.lv_edv_ml, row.lv_esv_ml) == pytest.approx([lv_ml(drawn[..., n - 1]) for n in ends])


def test_chosen_frames_and_strokes_that_are_not_yet_accepted(tmp_path):
    cohort = cohort_of(tmp_path, {"a": FIVE})
    cohort.choose_frames("a", 5, 2)
    where = np.nonzero((FIVE == 3) & (np.arange(12) == 0)[:, None] & (np.arange(5) == 4))
    cohort.edit("a", where, 0)
    (row,) = measure(cohort.folder).heart
    assert (row.qc_status, row.phases_from, row.es_frame) == ("corrected", "reader", 2)
    assert row.lv_edv_ml == pytest.approx(lv_ml(FIVE[:, :, 1:, 4]))


def test_every_visit_keeps_its_row_and_its_place(tmp_path):
    masks = [BEAT, None, BEAT, BEAT[:, :, :5], BEAT, cine(24, 20), BEAT[:, :, :5]]
    given = {f"c{n}": (voxels, f"P,month {6 * n},drug") for n, voxels in enumerate(masks)}
    cohort = cohort_of(tmp_path, given, "patient,visit,arm")
    cohort.flag("c0", note="=wrong", reader="AB")
    cohort.exclude("c2", note="artefact", reader="CD")
    cohort.set_note("c4", "looks odd", reader="AB")
    cohort.accept("c5", reader="AB")
    cohort.accept("c6", reader="AB")
    assert run(["measure", str(cohort.folder), "--csv", str(tmp_path / "m.csv")]) == 1
    statuses = ["flagged", "failed", "excluded", "withheld", "unreviewed", "accepted", "accepted"]
    visits = read_csv(tmp_path / "m-visits.csv")
    assert [row["visit_number"] for row in visits] == list("1234567")
    assert [row["reader_note"] for row in visits[:5]] == [
        "'=wrong",
        "",
        "artefact",
        "",
        "looks odd",
    ]
    assert {row["lv_edv_ml_change"] for row in visits} == {""}
    for file, column, step in (
        ("m-visits", "lv_edv_ml", 1),
        ("m-heart", "lv_edv_ml", 1),
        ("m", "voxels", 3),
    ):
        rows = read_csv(tmp_path / f"{file}.csv")[::step]
        assert [row["qc_status"] for row in rows] == statuses
        assert [bool(row[column]) for row in rows] == [False] * 4 + [True] * 3
        assert {row["arm"] for row in rows} == {"drug"}
    assert [case.qc_status for case in open_cohort(cohort.folder).cases] == statuses


def test_a_cycle_takes_the_least_settled_status_of_its_files(tmp_path):
    cohort = cohort_of(tmp_path, {"a_ED": stack(26), "a_ES": stack(20)})
    cohort.accept("a_ED")
    assert measure(cohort).heart[0].qc_status == "unreviewed"
    cohort.flag("a_ES")
    result = measure(cohort)
    assert (result.heart[0].qc_status, result.heart[0].lv_edv_ml) == ("flagged", None)
    assert result.rows[2].volume_ml == pytest.approx(lv_ml(stack(26)))


def test_a_drawing_s_acceptance_and_note_reach_the_table_but_overrule_no_check(tmp_path):
    masks = {
        "a": (BEAT, "person,accepted,"),
        "b": (BEAT, "person,flagged,wrong organ"),
        "c": (BEAT[:, :, :6], "person,accepted,"),
        "d": (BEAT, "person,,"),
    }
    rows = measure(study(tmp_path, masks, "made_by,decision,note")).heart
    assert [row.qc_status for row in rows] == ["accepted", "flagged", "withheld", "unreviewed"]
    assert rows[1].reader_note == "wrong organ" and rows[2].lv_edv_ml is None


def test_a_heart_whose_two_scans_failed_is_counted_and_named(tmp_path):
    masks = {"a_ED": stack(26), "a_ES": stack(20), "b_ED": None, "b_ES": None}
    result = measure(cohort_of(tmp_path, masks | {"c_frame09": stack(20, 14)}))
    assert [(row.patient, row.qc_status) for row in result.visits][1] == ("b", "failed")
    assert result.heart[1].cases == ("b_ED", "b_ES")
    diastolic = {row.patient for row in result.segments if row.ed_thickness_mm}
    assert diastolic == {"a"} and any(row.unphased_thickness_mm for row in result.segments)


def test_an_excluded_scan_gives_way_to_its_repeat(tmp_path):
    cohort = cohort_of(tmp_path, {"a": (cine(30, 20), "P"), "b": (BEAT, "P")}, "patient")
    cohort.flag("a")
    (visit,) = measure(cohort).visits
    assert (visit.qc_status, visit.values) == ("flagged", {})
    cohort.exclude("a", note="breathing")
    (visit,) = measure(cohort).visits
    assert visit.values["lv_edv_ml"] == pytest.approx(lv_ml(stack(26))) and "Excluded" in visit.note


def test_a_second_reading_is_compared_and_changes_nothing(tmp_path):
    cohort = cohort_of(tmp_path, {"a": BEAT, "b": cine(30, 22), "c": BEAT})
    for name in "abc":
        cohort.accept(name, reader="AB")
    before = measure(cohort)
    second = open_cohort(cohort.folder, second_reading=True)
    correct(second, "a", cine(24, 20), reader="CD")
    second.accept("b", reader="CD")
    result = measure(cohort)
    assert result.visits == before.visits and not before.readers
    row = next(row for row in result.readers if row.quantity == "lv_edv_ml")
    large, small = lv_ml(stack(26)), lv_ml(stack(24))
    assert (row.count, row.reader, row.second_reader) == (2, "AB", "CD")
    assert row.bias == pytest.approx((large - small) / 2)
    assert row.upper_limit == pytest.approx(row.bias + 1.96 * (large - small) / 2**0.5)
    assert row.dice == pytest.approx((3 + 2 * small / (large + small)) / 4)
    assert "2 scans were read a second time" in result.methods


def test_scores_are_of_the_predictions_and_agreement_of_the_table(tmp_path):
    cohort = cohort_of(tmp_path, {"a": BEAT, "b": BEAT})
    truth = study(tmp_path / "truth", {"a": cine(24, 20), "b": BEAT})
    correct(cohort, "a", cine(24, 20))
    cohort.exclude("b", note="artefact")
    scores = lamina.evaluate(cohort, truth)
    assert scores.cases == ("a", "b") and scores.mean["dice"] < 0.98
    assert "model's own" in scores.notes[0]
    compared = lamina.compare([cohort, cohort.folder / "corrected"], truth, shared_cases=True)
    assert compared.methods[1].dice == 1 > compared.methods[0].dice
    assert "model's own" in compared.notes[0]
    assert lamina.evaluate(truth, cohort).mean["dice"] == 1
    edv = measure(cohort, truth=truth).agreement[0]
    assert (edv.quantity, edv.bias, edv.left_out) == ("lv_edv_ml", 0, ("b",))


@pytest.mark.filterwarnings("error::lamina.LaminaWarning")
def test_what_reading_finds_in_a_cohort_reaches_the_row_and_not_the_terminal(tmp_path):
    cohort = cohort_of(tmp_path, {"a": BEAT})
    for file in ("a.nii", "scans/a.nii"):
        nib.save(nib.Nifti1Image(BEAT.repeat(4, axis=2), None), cohort.folder / file)
    (row,) = measure(cohort).heart
    assert (row.lv_edv_ml, row.findings[0].code) == (None, "placeholder_spacing")
    assert row.lv_ejection_fraction_percent == pytest.approx(
        100 - 100 * lv_ml(stack(20)) / lv_ml(stack(26))
    )


def test_numbers_follow_a_mask_in_memory_with_its_partner(tmp_path):
    masks = {"a_ED": stack(26), "a_ES": stack(20), "b_ES": stack(10)}
    cohort = cohort_of(tmp_path, masks)
    case, partners = cohort["a_ED"], related_cases(cohort.cases, cohort["a_ED"])
    assert [partner.name for partner in partners] == ["a_ES"]
    kept = measure_case(partners[0], cohort.read_mask("a_ES"), cohort.description, quick=True)
    drawn = stack(26)
    drawn[:, :, 3] = 0
    mask = lamina.LabelMap(drawn, cohort.read_mask("a_ED").geometry)
    one = measure_case(case, mask, cohort.description, quick=True)
    (row,) = tabulate([one, kept], withhold=False).heart
    assert (row.qc_status, row.findings[0].code) == ("withheld", "slice_gap")
    assert row.lv_stroke_volume_ml == pytest.approx(lv_ml(drawn) - lv_ml(stack(20)))
