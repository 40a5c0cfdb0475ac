"""Untouched hospital exports: which series are cases, and whose they are."""

import re
import warnings

import numpy as np
import pytest
from PIL import Image

from lamina import LabelMap, LaminaError, LaminaWarning, read_mask, read_scan
from lamina.datasets import assign_splits, check, open_dataset, open_inputs
from lamina.formats import files_of
from tests.formats.cardiac import AXIAL, LONG_AXIS, save_cine, save_stack, series_in

pytestmark = pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")


def picked(root):
    dataset = open_inputs([root], short_axis=True)
    return sorted(series_in(dataset.read_scan(case)) for case in dataset.cases)


@pytest.mark.parametrize(
    ("places", "other", "why"),
    [
        ([0], {"plane": LONG_AXIS}, "one or two slices"),
        (range(6), {"plane": LONG_AXIS}, "another view"),
        (range(6), {"plane": AXIAL}, "another view"),
        (range(4), {"frames": 1}, "no cine"),
        (range(4), {"SeriesDescription": "sa_perfusion"}, "another kind"),
        (range(4), {"ImageType": ["ORIGINAL", "PRIMARY", "P"]}, "another kind"),
        (range(4), {"ImageType": ["DERIVED", "SECONDARY"]}, "derived"),
    ],
)
def test_the_short_axis_cine_is_picked_and_the_rest_named(tmp_path, places, other, why):
    save_stack(tmp_path)
    save_cine(tmp_path, 3, places, **other)
    with warnings.catch_warnings(action="error", category=LaminaWarning):
        assert picked(tmp_path) == [[10, 11, 12, 13]]
    (case,) = open_inputs([tmp_path], short_axis=True).cases
    (note,) = (finding for finding in case.findings if finding.code == "series_left_out")
    assert note.severity == "note" and re.search(f"left out: series 3 .*{why}", note.message)
    assert len(open_inputs([tmp_path]).cases) == 2


def test_a_short_stack_under_stress_is_a_case_beside_the_one_at_rest(tmp_path):
    save_cine(tmp_path, 3, range(8), SeriesDescription="sax rest", PatientSex="F")
    save_cine(tmp_path, 4, range(3), SeriesDescription="sax stress", PatientSex="F")
    cases = open_inputs([tmp_path], short_axis=True).cases
    assert {case.condition: case.sex for case in cases} == {"rest": "female", "stress": "female"}


@pytest.mark.parametrize(("places", "kept"), [([8, 9], 2), ([3, 4], 1), ([12], 1)])
def test_the_rest_of_a_stack_is_never_dropped(tmp_path, places, kept):
    """With other frames and pixels, the parts are not joined into one scan."""
    save_cine(tmp_path, 3, range(8), SeriesDescription="sax")
    save_cine(tmp_path, 4, places, frames=5, SeriesDescription="sax", PixelSpacing=[3, 3])
    assert len(open_inputs([tmp_path], short_axis=True).cases) == kept


def test_a_name_finds_the_short_axis_of_a_heart_that_lies_otherwise(tmp_path):
    save_cine(tmp_path, 3, range(4), plane=LONG_AXIS, SeriesDescription="cine_SAX")
    save_cine(tmp_path, 4, range(4), SeriesDescription="cine_4ch")
    assert picked(tmp_path) == [[3] * 4]


@pytest.mark.parametrize("folder", ["PHANTOM_SYNTHETIC", "pat-mrn4711", "MRN47110"])
def test_a_path_that_names_its_patient_is_pointed_out(tmp_path, folder):
    save_stack(tmp_path / folder)
    save_cine(tmp_path / folder, 3, [0], plane=LONG_AXIS)
    with warnings.catch_warnings(record=True, action="always") as said:
        (case,) = open_inputs([tmp_path], short_axis=True).cases
    assert folder not in case.name
    assert any("named after" in str(one.message) for one in said) == (folder != "MRN47110")


def test_a_study_with_no_short_axis_cine_loses_nothing(tmp_path):
    save_cine(tmp_path, 3, [0], plane=LONG_AXIS)
    save_cine(tmp_path, 4, range(3), frames=1)
    with pytest.warns(LaminaWarning, match="no short-axis cine"):
        assert picked(tmp_path) == [[3], [4, 4, 4]]


def test_patients_visits_and_body_size_come_from_headers_as_codes(tmp_path):
    save_stack(tmp_path, PatientSize="1.8", PatientWeight="80")
    save_stack(tmp_path, first=20, StudyDate="20200411", PatientSize="181", PatientWeight="0")
    save_stack(tmp_path, first=30, person="MRN0815")

    def cases(**options):
        dataset = open_inputs([tmp_path], short_axis=True, **options)
        return sorted(dataset.cases, key=lambda case: series_in(dataset.read_scan(case)))

    first, second, other = coded = cases()
    assert first.patient == second.patient != other.patient
    assert first.visit != second.visit
    assert second.visit_day - first.visit_day == pytest.approx(41)
    assert [(c.height_cm, c.weight_kg) for c in coded] == [(180, 80), (181, None), (None, None)]
    shown = str([(case.name, case.patient, case.extra) for case in coded])
    assert not any(secret in shown for secret in ("MRN", "Phantom", "202003", "2020-03"))
    asked = cases(identifiers=True)
    assert [(case.patient, case.visit) for case in asked] == [
        ("MRN4711", "2020-03-01"),
        ("MRN4711", "2020-04-11"),
        ("MRN0815", "2020-03-01"),
    ]
    assert [case.name for case in asked] == [case.name for case in coded]


@pytest.mark.parametrize(
    ("first", "second", "count"),
    [
        ({"PatientBirthDate": "19500101"}, {"PatientBirthDate": "19600101"}, 2),
        ({"PatientBirthDate": "19500101"}, {"PatientName": "Married^Synthetic"}, 1),
        ({"PatientID": "Anonymous", "PatientName": "anon"},) * 2 + (2,),
        ({"PatientID": ""},) * 2 + (1,),
        ({"PatientID": "Anonymous_1"}, {"PatientID": "Anonymous_2"}, 2),
    ],
)
def test_who_counts_as_one_person(tmp_path, first, second, count):
    save_cine(tmp_path / "a", 1, [0], frames=1, **first)
    save_cine(tmp_path / "b", 1, [0], frames=1, StudyDate="20210101", **second)
    assert len({case.patient for case in open_inputs([tmp_path]).cases}) == count


def labelled(root, people):
    for n, (name, person) in enumerate(people.items()):
        folder = root / "images" / name
        save_cine(folder, n + 1, range(2), frames=1, person=person, StudyDate=f"20{n:02}0101")
        scan = read_scan(folder)
        mask = LabelMap((np.indices((4, 3, 2))[0] > 1).astype(np.uint8), scan.geometry)
        mask.save(root / "labels" / f"{name}.nii.gz")
    return open_dataset(root)


def test_one_person_never_lands_in_two_splits(tmp_path):
    people = {f"scan{n}": f"MRN{n % 5 + 1}" for n in range(10)}
    dataset = labelled(tmp_path, people)
    for fold in range(5):
        held = [people[c.name] for c in assign_splits(dataset, 0, fold).cases if c.split == "valid"]
        assert len(held) == 2 and held[0] == held[1]


def test_names_and_headers_both_link_cases(tmp_path):
    people = {"patient1_a": "A1", "patient1_b": "B2", "later": "B2", "patient2_a": "C3"}
    patients = {case.name: case.patient for case in labelled(tmp_path, people).cases}
    assert patients == dict.fromkeys(people, "patient1") | {"patient2_a": "patient2"}


def test_given_splits_that_share_a_person_are_an_error(tmp_path):
    labelled(tmp_path, {"train/a": "A1", "train/b": "B2", "test/c": "A1"})
    with pytest.raises(LaminaError, match="would inflate"):
        check(open_dataset(tmp_path)).raise_if_fatal()


def test_a_table_is_believed_and_told_what_the_headers_say(tmp_path):
    labelled(tmp_path, {"a": "A1", "b": "A1"})
    rows = [f"images/{name},labels/{name}.nii.gz,{name.upper()}" for name in "ab"]
    (tmp_path / "cases.csv").write_text("\n".join(["image,label,patient", *rows]))
    dataset = open_dataset(tmp_path)
    assert [case.patient for case in dataset.cases] == ["A", "B"]
    assert "Patients A, B have one patient ID" in dataset.problems[0].message


def test_one_id_on_every_case_is_a_placeholder(tmp_path):
    dataset = labelled(tmp_path, dict.fromkeys("abcd", "12345"))
    assert [case.patient for case in dataset.cases] == list("abcd")
    assert "placeholder" in dataset.problems[0].message


def test_series_that_have_a_mask_each_stay_apart(tmp_path):
    save_stack(tmp_path / "images", apart=True, frames=1)
    for folder in (tmp_path / "images").iterdir():
        mask = LabelMap(np.ones((4, 3, 1), np.uint8), read_scan(folder).geometry)
        mask.save(tmp_path / "labels" / f"{folder.name}.nii.gz")
    assert [case.label.name for case in open_dataset(tmp_path).cases] == [
        f"SE{n}.nii.gz" for n in range(10, 14)
    ]


def save_bscans(folder, numbers=range(1, 12), name="scan_{}.png", shape=(5, 6)):
    folder.mkdir(parents=True, exist_ok=True)
    for n in numbers:
        pixels = np.zeros(shape, np.uint8)
        pixels[:3, :4] = n
        Image.fromarray(pixels).save(folder / name.format(n))


@pytest.mark.parametrize("name", ["scan_{}.png", "v2 ({}).TIF", "{:03}.bmp"])
def test_numbered_pictures_are_one_volume_in_order_of_their_numbers(tmp_path, name):
    save_bscans(tmp_path, name=name)
    save_bscans(tmp_path, [99], "fundus.png", (9, 9))
    with pytest.warns(LaminaWarning, match="Left out.*fundus.png"):
        scan = read_scan(tmp_path)
    assert scan.slices[:, 0, 0].tolist() == list(range(1, 12))
    assert np.array_equal(scan.slices[2], np.asarray(Image.open(tmp_path / name.format(3))))
    assert np.array_equal(read_mask(tmp_path, like=scan).voxels, scan.voxels)
    assert len(files_of(tmp_path)) == 11


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"numbers": [13]}, "between scan_11.png and scan_13.png"),
        ({"numbers": [12], "shape": (5, 7)}, "scan_12.png.*no slice like"),
        ({"name": "other_{}.png"}, "more than one run"),
        ({"numbers": [1], "name": "scan_0{}.png"}, "more than one run"),
    ],
)
def test_pictures_that_make_no_volume_are_refused(tmp_path, more, message):
    save_bscans(tmp_path)
    save_bscans(tmp_path, **more)
    with pytest.raises(LaminaError, match=message):
        read_scan(tmp_path)


@pytest.mark.parametrize(
    ("layout", "pattern"),
    [
        ("{p}/{v}/{e}", "patient/visit/eye"),
        ("site/{p}_{e}/{v}/bscans", "*/{patient}_{eye}/{visit}"),
    ],
)
def test_patient_visit_and_eye_come_from_folder_names(tmp_path, layout, pattern):
    for p, v, e in (("A_7", "week 4", "OS"), ("A_7", "baseline", "od"), ("B", "baseline", "Left")):
        save_bscans(tmp_path / layout.format(p=p, v=v, e=e), range(3))
    cases = open_inputs([tmp_path], stack=True, folders=pattern).cases
    assert sorted((case.patient, case.visit, case.eye) for case in cases) == [
        ("A_7", "baseline", "right"),
        ("A_7", "week 4", "left"),
        ("B", "baseline", "left"),
    ]
    assert len(open_inputs([tmp_path], folders=pattern).cases) == 9
    with pytest.warns(LaminaWarning, match="give `stack=True`"):
        open_inputs([tmp_path])


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("patient/eye/visit", "does not fit"), ("subject/eye", "not a pattern"), ("*", "not a")],
)
def test_a_pattern_that_does_not_fit_is_refused(tmp_path, pattern, message):
    save_bscans(tmp_path / "A/baseline/OD", range(2))
    with pytest.raises(LaminaError, match=message):
        open_inputs([tmp_path], folders=pattern)
