"""One row for each patient, visit and eye."""

import numpy as np
import pytest
from PIL import Image

from lamina import measure
from lamina.cli import run
from tests.measures.test_heart import NAMES, heart
from tests.scoring.masks import read_csv, save_nifti

SPACING = (4, 5, 25)  # 0.5 ml


def visits_of(root, *more):
    run(["measure", str(root), "--csv", str(root.parent / "m.csv"), "--no-intensity", *more])
    return read_csv(root.parent / "m-visits.csv")


def cardiac_study(root, header, *rows):
    """Each row is a cine's end-systolic size, out of 5, and the rest of its cells."""
    root.mkdir()
    lines = [f"image;label;{header}"]
    for n, (size, cells) in enumerate(rows):
        if size:
            save_nifti(root / f"c{n}.nii", np.stack([heart(5, 4), heart(size, 3)], 3), SPACING)
        lines.append(f"c{n}.nii;c{n}.nii;{cells}")
    (root / "cases.csv").write_text("\n".join(lines))
    (root / "dataset.toml").write_text(NAMES)
    return root


def test_each_visit_has_its_indexed_numbers_its_review_score_and_its_change(tmp_path):
    root = cardiac_study(
        tmp_path / "data",
        "patient;visit;Visit Day;Height (cm);weight_kg;review_score",
        (3, "=A;second;190;180;125;0.5"),
        (2, "=A;first;10;180;80,0;0.25"),
        (1, "B;first;1.200;1.8;80;0.1"),
        (0, "C;first;;;;0.9"),
    )
    first, second, other, failed = visits_of(root)
    facts = ("patient", "visit", "visit_number", "days_since_first", "review_score", "cases")
    assert [second[key] for key in facts] == ["'=A", "second", "2", "180", "0.5", "c0"]
    numbers = {
        "lv_ejection_fraction_percent": (60, 40),
        "body_surface_area_m2": (2, 2.5),
        "lv_edv_index_ml_m2": (25, 20),
        "rv_esv_index_ml_m2": (15, 12),
        "myocardial_mass_index_g_m2": (10.5, 8.4),
    }
    for key, (before, after) in numbers.items():
        assert (float(first[key]), float(second[key])) == pytest.approx((before, after))
        assert float(second[f"{key}_change"]) == pytest.approx(after - before)
        assert first[f"{key}_change"] == ""
    assert float(other["lv_edv_ml"]) == pytest.approx(50) and other["lv_edv_index_ml_m2"] == ""
    assert other["qc_status"] == "withheld" and "height_cm of c2" in other["findings"]
    assert "visit_day of c2" in " ".join(measure(root, intensity=False).notes)
    assert failed["lv_edv_ml"] == "" and "c3 failed" in failed["note"]


def test_acdc_gives_height_and_weight(tmp_path):
    (tmp_path / "Info.cfg").write_text("Height: 180.0\nWeight: 80.0")
    for frame, size in ((1, 5), (9, 2)):
        save_nifti(tmp_path / f"patient001_frame0{frame}_gt.nii", heart(size, 3), SPACING)
    assert measure(tmp_path).heart[0].lv_esv_index_ml_m2 == pytest.approx(10)


def test_two_scans_of_a_visit_are_averaged_and_no_order_is_guessed(tmp_path):
    rows = [(1, "A;03/04/2024;0.1"), (2, "A;03/04/2024;0.3"), (3, "A;04/03/2024;0.2")]
    both, other = visits_of(cardiac_study(tmp_path / "data", "patient;visit;review_score", *rows))
    assert float(both["lv_ejection_fraction_percent"]) == pytest.approx(70)
    assert both["review_score"] == "0.3" and "Means of 2" in both["note"]
    assert "order" in other["note"] and not any(key.endswith("_change") for key in other)


def save_retina(folder, thickness, upside_down=False):
    """Three B-scans. The first layer begins at row 2 + the B-scan's index, and skips column 0."""
    folder.mkdir(parents=True)
    for index in range(3):
        column = np.repeat([0, 1, 2, 0], [2 + index, thickness, 4, 14 - index - thickness])
        picture = np.tile(column[:, None], 30).astype(np.uint8)
        picture[:, 0] = 0
        Image.fromarray(picture[::-1] if upside_down else picture).save(folder / f"{index}.png")


@pytest.fixture
def eyes(tmp_path):
    root, lines = tmp_path / "data", ["image,label,patient,visit,eye"]
    for visit, eye, thickness in (
        ("month 6", "OD", 3),
        ("baseline", "OD", 5),
        ("month 6", "OS", 6),
    ):
        save_retina(root / f"{visit} {eye}", thickness, upside_down=eye == "OS")
        lines.append(f"{visit} {eye},{visit} {eye},P1,{visit},{eye}")
    (root / "cases.csv").write_text("\n".join(lines))
    (root / "dataset.toml").write_text(
        'spacing_mm = [0.01, 0.004, 0.1]\nlayers = [1, 2]\n[labels]\n1 = "NFL"\n2 = "GCL"'
    )
    return root


def test_each_eye_changes_against_itself(eyes):
    columns = ("eye", "visit", "nfl_thickness_um", "all_layers_central_um_change")
    rows = [[row[key] for key in columns] for row in visits_of(eyes)]
    assert [[*row[:2], *(cell and round(float(cell)) for cell in row[2:])] for row in rows] == [
        ["left", "month 6", 24, ""],
        ["right", "baseline", 20, ""],
        ["right", "month 6", 12, -8],
    ]


def test_boundaries_are_written_in_the_rows_of_the_stored_pictures(eyes, tmp_path, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())
    visits_of(eyes, "--maps", str(tmp_path / "maps"))
    names = ("top of NFL (px)", "top of GCL (px)", "bottom of GCL (px)", "top of NFL (um)")
    for case, expected in (("baseline OD", [4, 9, 13, 16]), ("month 6 OS", [16, 10, 6, 64])):
        rows = read_csv(tmp_path / f"maps/{case}-boundaries.csv")
        at = {(int(row["slice"]), int(row["column"])): row for row in rows}
        assert len(at) == 90
        assert [float(at[2, 29][name]) for name in names] == expected
        assert at[2, 0][names[0]] == ""
