import json

import numpy as np
import pytest

from lamina import LaminaError, evaluate
from lamina.cli import run
from tests.scoring.masks import bands, block, read_csv, save_nifti, save_png

CUBE = block((2, 6), (2, 6), (1, 3))
SHIFTED = block((4, 8), (2, 6), (1, 3))


@pytest.fixture
def data(tmp_path):
    rows = [("a", "p", "valid"), ("b", "p", "valid"), ("c", "q", "valid"), ("d", "r", "train")]
    lines = [f"{name}.nii,{name}_gt.nii,{patient},{split}" for name, patient, split in rows]
    for name, *_ in rows:
        voxels = block((2, 14), (2, 6), (1, 3)) if name == "b" else CUBE
        save_nifti(tmp_path / f"data/{name}_gt.nii", voxels, (1.5, 1, 3))
    (tmp_path / "data/cases.csv").write_text("\n".join(["image,label,patient,split", *lines]))
    (tmp_path / "data/dataset.toml").write_text('[labels]\n1 = "=1+1"\n2 = "rare"')
    for name, voxels in (("a", CUBE), ("b", CUBE), ("c", SHIFTED)):
        save_nifti(tmp_path / f"out/{name}.nii.gz", voxels, (1.5, 1, 3))
    return tmp_path


def command(root, *flags):
    return run(["evaluate", str(root / "out"), str(root / "data"), *map(str, flags)])


def test_the_command_scores_one_split(data, capsys):
    assert command(data, "--json", data / "s.json", "--csv", data / "s.csv") == 0
    result = json.loads((data / "s.json").read_text())
    assert [(r["case"], r["label"], r["dice"], r["hd95"], r["unit"]) for r in result["rows"]] == [
        ("a", 1, 1, 0, "mm"),
        ("b", 1, 0.5, 12, "mm"),
        ("c", 1, 0.5, 3, "mm"),
    ]
    assert (result["mean"]["dice"], result["mean"]["hd95"]) == pytest.approx((2 / 3, 5))
    assert result["patients"]["p"]["dice_pooled"] == pytest.approx(2 * 64 / (64 + 128))
    assert result["mean"]["dice_pooled"] == pytest.approx((2 / 3 + 1 / 2) / 2)
    assert result["intervals"]["dice"] == [0.5, 0.75]
    assert result["missing"] == []
    row = read_csv(data / "s.csv")[0]
    assert row["name"] == "'=1+1"
    for text in (row["hd95_definition"], result["definitions"]["hd95"], capsys.readouterr().out):
        assert "larger of the two directed" in text


def test_the_paper_protocol_counts_absent_labels_and_says_what_it_is_for(data):
    result = evaluate(data / "out", data / "data", "paper")
    assert (result.mean["dice"], result.unit) == (pytest.approx(1 / 3), "px")
    assert [row.hd95 for row in result.rows] == [0, 0, 8, 0, 2, 0]
    assert "only to compare" in result.notes[0]


def test_nothing_is_dropped_in_silence(data, capsys):
    (data / "out/b.nii.gz").rename(data / "out/stranger.nii.gz")
    save_nifti(data / "out/c.nii.gz", CUBE, (1, 1, 1))
    assert command(data, "--json", data / "s.json", "--csv", data / "s.csv") == 1
    result = json.loads((data / "s.json").read_text())
    assert (result["missing"], result["unpaired"]) == (["b"], ["stranger"])
    assert "not on the grid" in result["failed"][0]["message"]
    assert {row["case"] for row in read_csv(data / "s.csv")} == {"a", "b", "c", "stranger"}
    assert "stranger" in capsys.readouterr().err


def test_a_failed_prediction_keeps_its_reason(data):
    table = "\n".join(
        [
            "case,image,label,status,message,review_score",
            "a,a.nii,a.nii.gz,ok,,0.1",
            "b,b.nii,,failed,cut short,",
        ]
    )
    (data / "out/cases.csv").write_text(table)
    result = evaluate(data / "out", data / "data")
    assert [(failure.case, failure.message) for failure in result.failed] == [("b", "cut short")]
    assert result.missing == ("c",)


def test_a_result_never_replaces_an_input(data):
    before = (data / "data/cases.csv").read_text()
    assert command(data, "--csv", data / "data/cases.csv") == 2
    assert (data / "data/cases.csv").read_text() == before


def test_storage_order_does_not_matter_and_two_files_pair(tmp_path):
    affine = np.array([[0, -1.0, 0, 15], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    turned = save_nifti(tmp_path / "x.nii", CUBE[::-1].transpose(1, 0, 2), affine=affine)
    assert evaluate(turned, save_nifti(tmp_path / "y.nii", CUBE)).mean["dice"] == 1


def test_millimetres_and_pixels_never_share_a_mean(tmp_path):
    save_nifti(tmp_path / "out/a.nii", SHIFTED, (1.5, 1, 3))
    save_nifti(tmp_path / "true/a_seg.nii", CUBE, (1.5, 1, 3))
    save_png(tmp_path / "out/b.png", SHIFTED[:, :, 1])
    save_png(tmp_path / "true/b_mask.png", CUBE[:, :, 1])
    result = evaluate(tmp_path / "out", tmp_path / "true")
    assert [(row.hd95, row.unit) for row in result.rows] == [(3, "mm"), (2, "px")]
    assert (result.mean["hd95"], result.unit) == (3, "mm")
    assert "spacing of b is unknown" in result.notes[0]


def test_names_that_do_not_pair_clearly_are_refused(tmp_path):
    for name in ("out/a", "other/b", "twice/a", "twice/a_gt"):
        save_nifti(tmp_path / f"{name}.nii", CUBE)
    save_nifti(tmp_path / "other/c.nii", CUBE)
    with pytest.raises(LaminaError, match="namesake"):
        evaluate(tmp_path / "out", tmp_path / "other")
    with pytest.raises(LaminaError, match="could be paired with"):
        evaluate(tmp_path / "out", tmp_path / "twice")


def test_layers_give_boundary_errors_with_the_predictions_description(tmp_path):
    predicted, true = bands(5, 11, 15, 21), bands(5, 9, 15, 20)
    predicted[1, :2] = 3
    predicted[:, 11] = 0
    true[12:18, :4] = 255
    save_png(tmp_path / "out/a.png", predicted)
    save_png(tmp_path / "data/a.png", true)
    (tmp_path / "out/dataset.toml").write_text(
        "layers = [1, 2, 3]\nspacing_mm = [0.01, 0.004]\nignore = 255"
    )
    result = evaluate(tmp_path / "out", tmp_path / "data")
    assert [row.error_um for row in result.boundary_rows] == pytest.approx([0, 8, 0, 4])
    assert [(row.columns, row.columns_missed) for row in result.boundary_rows[1:3]] == [
        (11, 1),
        (7, 1),
    ]
    assert (result.mean["boundary_error_px"], result.mean["columns_out_of_order"]) == (0.75, 2)
    assert command(tmp_path) == 0
