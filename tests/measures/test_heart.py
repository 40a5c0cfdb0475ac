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


@pytest.mark.real_data
@pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")
def test_expert_masks_give_the_reference_ejection_fractions(shared):
    rows = read_csv(shared / "acdc-ejection-fraction.csv")
    expected = {row["patient"]: float(row["lv_ejection_fraction_percent"]) for row in rows}
    result = measure(shared / "acdc", intensity=False)
    found = {row.patient: row.lv_ejection_fraction_percent for row in result.heart}
    assert len(found) == 80
    assert found == pytest.approx(expected, abs=0.1)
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
