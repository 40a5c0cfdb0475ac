import nibabel as nib
import numpy as np
import pytest

from lamina import measure
from lamina.cli import run
from tests.scoring.masks import block, read_csv, save_nifti

SPACING = (2, 2.5, 10)  # 0.05 ml
NAMES = '[labels]\n1 = "RV"\n2 = "Myocardium"\n3 = "left_ventricle"'


def heart(lv, rv):
    """Ventricles of 20 voxels for each unit of `lv` and `rv`, and 40 voxels of muscle."""
    parts = (((1, 1 + rv), 1), ((6, 8), 2), ((8, 8 + lv), 3))
    return sum(block(side, (2, 12), (1, 3), label=label) for side, label in parts)


@pytest.mark.parametrize(
    "names",
    [
        ("patient007_frame01_gt", "patient007_frame12_gt"),
        ("patient007_frame09", "patient007_frame01"),
        ("anna_ED", "anna_ES"),
        ("patient7_a", "patient7_b"),
    ],
)
def test_a_pair_of_frames(tmp_path, names):
    volumes = heart(5, 4), heart(2, 3)
    files = [
        save_nifti(tmp_path / f"{n}.nii", v, SPACING) for n, v in zip(names, volumes, strict=True)
    ]
    if "frame" not in names[0]:
        (tmp_path / "dataset.toml").write_text(NAMES)
    (row,) = measure(files).heart
    assert (row.ed_case, row.es_case, row.note) == (*names, "")
    assert (row.lv_edv_ml, row.lv_esv_ml, row.lv_stroke_volume_ml) == pytest.approx((5, 2, 3))
    assert row.lv_ejection_fraction_percent == pytest.approx(60)
    assert row.rv_ejection_fraction_percent == pytest.approx(25)
    assert row.myocardial_mass_g == pytest.approx(2.1)


def test_a_cine_gives_its_curve_and_still_one_main_row_per_label(tmp_path):
    cine = np.stack([heart(lv, 3) for lv in (4, 5, 3, 1, 2)], 3)
    file = save_nifti(tmp_path / "cine.nii", cine, SPACING)
    (tmp_path / "dataset.toml").write_text(NAMES)
    assert run(["measure", str(file), "--csv", str(tmp_path / "m.csv")]) == 0
    assert [row["label"] for row in read_csv(tmp_path / "m.csv")] == ["1", "2", "3"]
    curve = [r["volume_ml"] for r in read_csv(tmp_path / "m-curves.csv") if r["label"] == "3"]
    assert list(map(float, curve)) == pytest.approx([4, 5, 3, 1, 2])
    (row,) = read_csv(tmp_path / "m-heart.csv")
    assert (row["ed_frame"], row["es_frame"]) == ("2", "4")
    assert float(row["lv_ejection_fraction_percent"]) == pytest.approx(80)


@pytest.mark.parametrize(
    ("masks", "reason"),
    [
        ({"a_ED": heart(5, 4)}, "are needed"),
        ({"a_ED": heart(5, 4), "a_ES": heart(0, 4)}, "no LV"),
        ({"a_ED": heart(5, 4), "a_ES": heart(2, 4)[:, :, :4]}, "different grids"),
        ({f"patient1_{n}": heart(n, 4) for n in (2, 3, 4)}, "Which masks"),
    ],
)
def test_no_ejection_fraction_is_made_up(tmp_path, masks, reason):
    for name, voxels in masks.items():
        save_nifti(tmp_path / f"{name}.nii", voxels, SPACING)
    (tmp_path / "dataset.toml").write_text(NAMES)
    (row,) = measure(tmp_path).heart
    assert row.lv_ejection_fraction_percent is None
    assert reason in row.note


@pytest.mark.slow
@pytest.mark.real_data
@pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")
def test_expert_masks_give_the_reference_ejection_fractions(shared):
    rows = read_csv(shared / "acdc-ejection-fraction.csv")
    expected = {row["patient"]: float(row["lv_ejection_fraction_percent"]) for row in rows}
    result = measure(shared / "acdc", intensity=False)
    found = {row.patient: row.lv_ejection_fraction_percent for row in result.heart}
    withheld = {row.patient for row in result.visits if row.qc_status == "withheld"}
    assert len(found) == 80 and len(withheld) <= 2
    assert found == pytest.approx(expected | dict.fromkeys(withheld), abs=0.1)
    first = nib.load(shared / "acdc/patient001/patient001_frame01_gt.nii.gz")
    volume_ml = (first.get_fdata() == 3).sum() * np.prod(first.header["pixdim"][1:4]) / 1000
    assert result.heart[0].lv_edv_ml == pytest.approx(volume_ml)


def test_acdc_s_names_replace_placeholders_but_not_names(tmp_path):
    save_nifti(tmp_path / "patient007_frame01.nii", heart(5, 4), SPACING)
    save_nifti(tmp_path / "patient007_frame12.nii", heart(2, 3), SPACING)
    for word, cycles in (("label", 1), ("lesion", 0)):
        names = "".join(f'{n} = "{word} {n}"\n' for n in (1, 2, 3))
        (tmp_path / "dataset.toml").write_text(f"[labels]\n{names}")
        assert len(measure(tmp_path).heart) == cycles


def table(root, lines, columns="phase,visit"):
    """Masks of one patient, each smaller than the last."""
    for size, line in zip((6, 3, 5, 4), lines, strict=False):
        save_nifti(root / f"{line.split(',')[0]}.nii", heart(size, 3), SPACING)
    rows = [",P," + line.replace(",", ".nii,", 1) for line in lines]
    (root / "cases.csv").write_text("\n".join([f"image,patient,label,{columns}", *rows]))
    (root / "dataset.toml").write_text(NAMES)
    return measure(root)


@pytest.mark.parametrize(
    "lines",
    [
        ("a,ED,", "b,ED,"),
        ("a,ES,", "b,end-systole,"),
        ("a,ED,", "b,ES,", "c,ED,"),
        ("a,ED,1", "b,ES,2"),
        ("a,,2020", "b,,2021"),
        ("a,ED,", "b,,"),
        ("a,ED,", "b,mid-systole,"),
        ("a,arterial,", "b,portal,"),
        ("baseline,,", "follow-up,,"),
        ("x_visit1,ED,", "x_visit2,ES,"),
        ("scan1,,", "scan2,,"),
        ("x_ED,,", "x_ED_gt,,"),
        ("x_frame01,,", "x_frame1_seg,,"),
        ("x_frame01,,", "x_frame09,ED,"),
    ],
)
def test_masks_that_are_no_cycle_give_no_ejection_fraction(tmp_path, lines):
    result = table(tmp_path, lines)
    assert {row.lv_ejection_fraction_percent for row in result.heart} == {None}
    assert all(row.note for row in result.heart)
    assert sum(len(row.cases) for row in result.heart) == len(lines) == len(result.case_notes)


def test_each_visit_is_a_cycle(tmp_path):
    rows = table(tmp_path, ("a,ED,1", "b,ES,1", "c,Diastole,2", "d,Systole,2")).heart
    assert [(row.study, row.es_case, row.phases_from) for row in rows] == [
        ("P 1", "b", "stated"),
        ("P 2", "d", "stated"),
    ]
    assert [row.lv_ejection_fraction_percent for row in rows] == pytest.approx([50, 20])
    assert (rows[0].case_of("lv_esv_ml"), rows[0].case_of("lv_edv_ml")) == ("b", "a")


def test_numbered_phases_are_a_cycle_and_a_guess_is_told(tmp_path):
    (row,) = table(tmp_path / "numbered", ("a,0%,", "b,40%,", "c,70%,")).heart
    assert (row.lv_ejection_fraction_percent, row.phases_from) == (pytest.approx(50), "volumes")
    assert "No phase is stated" in table(tmp_path / "bare", ("a,,", "b,,")).notes[0]


def test_two_places_in_the_scanner_are_two_examinations(tmp_path):
    table(tmp_path, ("a,ED,", "b,ES,"))
    moved = np.diag([*SPACING, 1.0])
    moved[:3, 3] = 30
    save_nifti(tmp_path / "b.nii", heart(3, 3), affine=moved)
    assert "different grids" in measure(tmp_path).heart[0].note


@pytest.mark.parametrize("how", ["empty", "unreadable"])
def test_a_heart_that_the_masks_lose_is_named(tmp_path, how):
    for name, size in (("a_ED", 6), ("a_ES", 3), ("b_ED", 5), ("b_ES", 2)):
        for folder in ("out", "true"):
            save_nifti(tmp_path / f"{folder}/{name}.nii", heart(size, 3), SPACING)
    (tmp_path / "true/dataset.toml").write_text(NAMES)
    lost = save_nifti(tmp_path / "out/b_ES.nii", 0 * heart(2, 3), SPACING)
    if how == "unreadable":
        lost.write_bytes(lost.read_bytes()[:500])
    result = measure(tmp_path / "out", truth=tmp_path / "true")
    found = {(row.quantity, row.label): row for row in result.agreement}
    ejection, volume = found["lv_ejection_fraction_percent", None], found["volume_ml", 3]
    assert (ejection.count, ejection.left_out) == (1, ("b",))
    assert (volume.count, volume.left_out) == (3, ("b_ES",))
    assert [(row.study, bool(row.note)) for row in result.heart] == [("a", False), ("b", True)]
    assert "lacks these 1 of 2" in result.notes[-1]
    result.write_csv(tmp_path / "m.csv")
    assert read_csv(tmp_path / "m-agreement.csv")[0]["left_out"] == "b"
