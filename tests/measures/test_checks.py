"""A number that fails a check is withheld, with the cause; a sound scan keeps its numbers."""

import nibabel as nib
import numpy as np
import pytest

from lamina import Geometry, LabelMap, measure
from lamina.core.description import Description
from lamina.datasets import Case
from lamina.measures import check_mask
from lamina.phantoms import write_phantoms
from tests.measures.ventricles import LABELS, NAMES, STEPS, cine, lv_ml, stack, study
from tests.scoring.masks import bands, save_nifti, save_png

BEAT = cine(26, 20)
CYCLE_MM = 26 - 6 * np.sin(np.linspace(0, np.pi, 12, endpoint=False)) ** 2


def measured(voxels, steps=STEPS, **options):
    grid = Geometry(voxels.shape[:3], np.diag([*steps, 1.0]), **options)
    return measure(LabelMap(voxels, grid, names=NAMES))


def codes(row):
    return [finding.code for finding in row.findings]


def without(voxels, where):
    voxels = voxels.copy()
    voxels[where] = 0
    return voxels


@pytest.mark.parametrize(
    ("voxels", "steps", "code"),
    [
        (BEAT[:, :, 5:], STEPS, "stack_cut_off"),  # the apical half
        (BEAT[:, :, :5], STEPS, "stack_cut_off"),
        (BEAT[:, :, ::-1][:, :, 7:], STEPS, "stack_cut_off"),
        (BEAT, (1, 1, 1), "stack_cut_off"),  # what programs write for want of a spacing
        (without(BEAT, np.s_[:, :, 4]), STEPS, "slice_gap"),
        (BEAT.swapaxes(1, 2).repeat(4, 1)[:, :, 28:37:4], STEPS, "long_axis_shape"),
        (BEAT, (8, 8, 32), "impossible_result"),
        (BEAT, (0.4, 0.4, 1.6), "impossible_result"),
        (BEAT, (2000, 2000, 8000), "impossible_spacing"),
        (0 * BEAT, STEPS, "empty_mask"),
    ],
)
def test_no_size_comes_of_an_unsound_stack(voxels, steps, code):
    result = measured(voxels, steps)
    for row in (*result.heart, *result.rows, *result.curves, *result.visits, *result.segments):
        assert row.qc_status == "withheld" and code in codes(row)
    assert result.heart[0].lv_edv_ml is None
    assert {row.volume_ml for row in result.curves} == {None}
    assert not any(key.endswith(("_ml", "_g", "_mm")) for key in result.visits[0].values)


@pytest.mark.parametrize("slices", [2, 3, 6])
def test_a_whole_heart_in_few_thick_slices_passes(tmp_path, slices):
    result = measure(write_phantoms(tmp_path, 6, size=(48, 40, slices)), intensity=False)
    assert {row.qc_status for row in result.cases} == {"unreviewed"}


def test_one_long_axis_slice_gives_no_volume_or_function():
    result = measured(BEAT[:, 32:33].swapaxes(1, 2), (2, 8, 8))
    assert codes(result.visits[0]) == ["long_axis_shape"]
    assert not result.heart and not result.visits[0].values


def test_slices_that_are_missing_from_a_series():
    kept = [0, 1, 2, 5, 6, 7, 8, 9, 10, 11]
    result = measured(BEAT[:, :, kept], slice_offsets_mm=tuple(8.0 * k for k in kept))
    assert codes(result.heart[0]) == ["slice_gap"] and result.heart[0].lv_edv_ml is None


@pytest.mark.parametrize(
    "radii", [CYCLE_MM[:3], CYCLE_MM[:5], CYCLE_MM[7:], np.linspace(26, 22, 9)]
)
def test_part_of_a_cycle_gives_volumes_but_no_function(radii):
    result = measured(cine(*radii))
    (heart,) = result.heart
    assert codes(heart) == ["partial_cycle"]
    assert heart.lv_ejection_fraction_percent is None and heart.lv_esv_ml is None
    assert result.rows[2].volume_ml == pytest.approx(lv_ml(stack(radii[0])))


@pytest.mark.parametrize(
    "voxels",
    [
        BEAT,  # its first slice is the base
        cine(*CYCLE_MM),
        cine(*CYCLE_MM[:11]),  # prospective gating
        cine(*CYCLE_MM[::3]),
        np.stack([stack(40, 6, 88), stack(38, 6, 88)], axis=3),  # dilated
        np.stack([stack(18, 20), stack(9, 24)], axis=3),  # hypertrophic
        np.stack([stack(10, 4, 32), stack(7, 5, 32)], axis=3),  # an infant's
    ],
)
def test_sound_hearts_pass(voxels):
    result = measured(voxels)
    (heart,), sizes = result.heart, [lv_ml(frame) for frame in np.moveaxis(voxels, 3, 0)]
    assert (heart.qc_status, heart.findings, heart.cut_off) == ("unreviewed", (), False)
    assert (heart.lv_edv_ml, heart.lv_esv_ml) == pytest.approx((max(sizes), min(sizes)))
    assert not any(row.cut_off for row in result.rows) and not result.notes


@pytest.mark.parametrize("lost", [np.s_[..., 3], np.s_[:, :, :6, 3]])
def test_a_frame_that_the_model_lost_is_not_end_systole(tmp_path, lost):
    root = study(tmp_path, {"a": without(cine(*CYCLE_MM), lost)}, predicted=True)
    (heart,) = measure(root).heart
    assert heart.qc_status == "withheld" and heart.lv_ejection_fraction_percent is None
    assert "frame 4" in heart.findings[-1].message


@pytest.mark.parametrize("body", ["170,1", "100,100", "999,80", "170,999", "0,0", "170,-1", "1,1"])
def test_a_placeholder_body_withholds_only_what_is_indexed(tmp_path, body):
    (visit,) = measure(study(tmp_path, {"a": (BEAT, body)}, "height_cm,weight_kg")).visits
    assert visit.qc_status == "withheld" and set(codes(visit)) == {"placeholder_body"}
    assert visit.values["lv_edv_ml"] == pytest.approx(lv_ml(stack()))
    assert not any(key.endswith("_m2") for key in visit.values)


@pytest.mark.parametrize(
    ("rate", "known"), [("60", True), ("0", False), ("15", False), ("999", False)]
)
def test_cardiac_output_needs_a_real_heart_rate(tmp_path, rate, known):
    root = study(tmp_path, {"a": (BEAT, f"{rate},180,80")}, "heart_rate_bpm,height_cm,weight_kg")
    (heart,) = measure(root).heart
    litres = 0.06 * (lv_ml(stack(26)) - lv_ml(stack(20)))
    expected = pytest.approx((litres, litres / 2)) if known else (None, None)
    assert (heart.lv_cardiac_output_l_min, heart.lv_cardiac_index_l_min_m2) == expected
    assert heart.qc_status == "unreviewed" and ("heart_rate_bpm" in heart.covariates) == known


def test_only_the_organ_that_is_cut_off_loses_its_size(tmp_path):
    voxels = np.zeros((20, 20, 10), np.uint8)
    voxels[1:6, 1:6, 4:], voxels[8:12, 8:12, 2:6], voxels[14:16, 14:16] = 1, 2, 3
    labels = '[labels]\n1 = "liver"\n2 = "spleen"\n3 = "aorta"'
    result = measure(study(tmp_path, {"a": voxels}, labels=labels))
    assert [row.volume_ml for row in result.rows] == [None, *map(pytest.approx, (2.048, 1.28))]
    (visit,) = result.visits
    assert [*visit.values] == ["spleen_volume_ml", "aorta_volume_ml"] and "aorta" in visit.note


@pytest.mark.parametrize(
    ("spacing", "code"), [((0.01, 0.04), "impossible_result"), ((1, 1), "impossible_spacing")]
)
def test_a_retina_with_a_wrong_scale(tmp_path, spacing, code):
    save_png(tmp_path / "a.png", bands(5, 30, 60, 90, height=100))
    (tmp_path / "dataset.toml").write_text(
        f'modality = "oct"\nlayers = [1, 2, 3]\nspacing_mm = {list(spacing)}'
    )
    rows = measure(tmp_path).thickness
    assert code in codes(rows[0]) and {row.thickness_um for row in rows} == {None}


def test_a_table_can_state_a_ruling_on_plain_masks(tmp_path):
    half = BEAT[:, :, :5]
    masks = {"a": (half, "accepted,AB,a short heart"), "b": (half, ",,"), "c": (BEAT, "Excluded,,")}
    a, b, c = measure(study(tmp_path, masks, "qc_status,reader,reader_note")).heart
    assert (a.qc_status, a.reader, a.reader_note, a.cut_off) == (
        "accepted",
        "AB",
        "a short heart",
        True,
    )
    assert a.lv_edv_ml == pytest.approx(lv_ml(half[..., 0])) and not a.covariates
    assert [(row.qc_status, row.lv_edv_ml) for row in (b, c)] == [
        ("withheld", None),
        ("excluded", None),
    ]


def test_one_mask_gives_the_findings_that_the_table_has():
    mask = LabelMap(BEAT[:, :, :5], Geometry((64, 64, 5), np.diag([*STEPS, 1.0])), names=NAMES)
    found = check_mask(mask, Description(), Case("a", (), None))
    assert [finding.code for finding in found] == ["stack_cut_off"]
    assert tuple(found) == measure(mask).heart[0].findings


@pytest.mark.slow
@pytest.mark.real_data
@pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")
def test_half_of_a_real_stack_is_withheld(shared, tmp_path):
    files = sorted((shared / "acdc").glob("*/*frame01_gt.nii.gz"))
    for file in files:
        image = nib.load(file)
        voxels, steps = np.asarray(image.dataobj).astype(np.uint8), image.header.get_zooms()
        for name, half in zip(("base", "apex"), np.array_split(voxels, 2, axis=2), strict=True):
            save_nifti(tmp_path / f"{name}{file.name[7:10]}.nii", half, steps)
    (tmp_path / "dataset.toml").write_text(LABELS)
    statuses = [row.qc_status for row in measure(tmp_path).cases]
    assert statuses.count("withheld") >= 0.95 * 2 * len(files)
