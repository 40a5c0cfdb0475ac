import numpy as np
import pytest

from lamina import Geometry, LabelMap, LaminaError, measure
from lamina.cli import run
from tests.scoring.masks import block, read_csv, save_nifti, save_png

CUBE = block((2, 6), (3, 8), (1, 4))  # 4 × 5 × 3


def test_the_main_table_has_one_row_per_case_and_label(tmp_path):
    scan = np.full(CUBE.shape, -50, np.int16)
    scan[2:4], scan[4:6] = 10, 30
    save_nifti(tmp_path / "data/images/=1+1.nii", scan, (0.5, 2, 4))
    save_nifti(tmp_path / "out/=1+1.nii", CUBE + block((12, 16), label=7), (0.5, 2, 4))
    save_nifti(tmp_path / "data/labels/=1+1.nii", CUBE, (0.5, 2, 4))
    (tmp_path / "data/dataset.toml").write_text('[labels]\n1 = "<script>"\n2 = "@x"\n7 = "edge"')
    data, out = str(tmp_path / "data"), str(tmp_path / "m.csv")
    assert (
        run(["measure", str(tmp_path / "out"), "--csv", out, "--dataset", data, "--truth", data])
        == 0
    )
    cube, absent, edge = read_csv(tmp_path / "m.csv")
    assert (cube["case"], cube["label"], cube["name"]) == ("'=1+1", "1", "<script>")
    columns = ("volume_ml", "area_mm2", "intensity_mean", "intensity_std", "intensity_max")
    assert [float(cube[column]) for column in columns] == pytest.approx([0.24, 20, 20, 10, 30])
    assert (absent["name"], float(absent["volume_ml"])) == ("'@x", 0)
    assert [row["cut_off"] for row in (cube, absent, edge)] == ["False", "False", "True"]
    assert "'@x" in [row["name"] for row in read_csv(tmp_path / "m-agreement.csv")]


def test_tilt_and_gaps_give_true_volumes():
    affine = np.array([[1, 0, 0, 0], [0, 1, 1.8, 0], [0, 0, 2.4, 0], [0, 0, 0, 1]])
    tilted = Geometry(CUBE.shape, affine)
    assert measure(LabelMap(CUBE, tilted)).rows[0].volume_ml == pytest.approx(60 * 2.4 / 1000)
    # Slices 1 to 3 reach from 1 mm to 9.5 mm along an axis whose cosine is 0.8.
    uneven = Geometry(CUBE.shape, affine, slice_offsets_mm=(0, 2, 4, 6, 13, 15))
    assert measure(LabelMap(CUBE, uneven)).rows[0].volume_ml == pytest.approx(20 * 8.5 * 0.8 / 1000)


def test_unknown_spacing_is_stated_and_a_picture_has_no_volume(tmp_path):
    picture = save_png(tmp_path / "a.png", CUBE[:, :, 1])
    (row,) = measure(picture).rows
    assert (row.area_px, row.area_mm2, row.volume_ml, row.cut_off) == (20, None, None, False)
    assert "pixels" in row.note
    (tmp_path / "about").mkdir()
    (tmp_path / "about/dataset.toml").write_text("spacing_mm = [0.1, 0.5]")
    (row,) = measure(picture, tmp_path / "about").rows
    assert (row.area_mm2, row.volume_ml) == (pytest.approx(1), None)


def test_channels_get_their_own_table(tmp_path):
    save_nifti(tmp_path / "images/a.nii", np.stack([CUBE * 3, CUBE * 8], 3))
    save_nifti(tmp_path / "labels/a.nii", CUBE)
    result = measure(tmp_path)
    assert [(row.channel, row.intensity_mean) for row in result.channels] == [(1, 3), (2, 8)]


def test_namesakes_stay_apart_and_a_bad_mask_stops_no_other(tmp_path, capsys):
    files = [save_nifti(tmp_path / name / "mask.nii", CUBE) for name in "abc"]
    files[1].write_bytes(files[1].read_bytes()[:400])
    assert run(["measure", *map(str, files), "--csv", str(tmp_path / "m.csv")]) == 1
    assert [
        (row["patient"], row["qc_status"], row["voxels"]) for row in read_csv(tmp_path / "m.csv")
    ] == [("a_mask", "unreviewed", "60"), ("b_mask", "failed", ""), ("c_mask", "unreviewed", "60")]
    assert read_csv(tmp_path / "m-failed.csv")[0]["case"] == "b_mask"
    assert str(files[1]) in capsys.readouterr().err
    with pytest.raises(LaminaError, match="No mask could be measured"):
        measure(files[1])
    (tmp_path / "m-heart.csv").write_text("my own notes")
    assert run(["measure", str(files[0]), "--csv", str(tmp_path / "m.csv")]) == 0
    assert {path.name for path in tmp_path.glob("m-*")} == {"m-heart.csv", "m-visits.csv"}
