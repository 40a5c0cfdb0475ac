"""The results folder, and results in a notebook."""

import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

import lamina
from lamina import Geometry, LabelMap, LaminaError, measure
from lamina.cli import run
from tests.measures.test_retina import macula, save
from tests.measures.ventricles import NAMES, cine, lv_ml, stack, study
from tests.scoring.masks import block, read_csv, save_nifti

BEAT = cine(26, 20, 24)
# As Lamina 0.1 wrote them.
FIRST_COLUMNS = {
    "structures": "case,patient,frame,label,name,voxels,volume_ml,area_px,area_mm2,cut_off,"
    "intensity_mean,intensity_std,intensity_min,intensity_max,note,partly_drawn,",
    "visits": "patient,visit,eye,visit_number,days_since_first,review_score,cases,note,",
    "segments": "study,patient,case,segment,name,ed_thickness_mm,es_thickness_mm,thickening_mm,"
    "thickening_percent,note,",
}


def texts(figure):
    return [node.text for node in ElementTree.parse(figure).iter() if node.tag.endswith("}text")]


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("lamina.measures.figures.FIGURES", {})


@pytest.fixture
def cohort(tmp_path):
    masks = dict.fromkeys("abcd", BEAT) | {"e": BEAT[:, :, :5], "f": None}
    rows = {name: (voxels, "drug,-1.5,mine,F,93,60,2024-01-31") for name, voxels in masks.items()}
    columns = "arm,dose,name,sex,age,heart rate,Scan Date"
    cohort = lamina.open_cohort(study(tmp_path / "masks", rows, columns, predicted=True))
    cohort.accept("a", reader="AB")
    cohort.exclude("b", note="<b>metal</b> [@acdc]", reader="AB")
    cohort.correct("c", save_nifti(tmp_path / "c.nii", cine(25, 20, 24), (2, 2, 8)), reader="CD")
    return cohort


def test_every_table_has_the_status_the_own_columns_and_a_dictionary(cohort, tmp_path, no_figures):
    out = tmp_path / "results"
    run(["measure", str(cohort.folder), "--out", str(out)])
    described = {(row["table"], row["column"]): row for row in read_csv(out / "dictionary.csv")}
    tables = {file.name: read_csv(file) for file in out.glob("*.csv") if file.stem != "dictionary"}
    assert {*described} == {(name, column) for name, rows in tables.items() for column in rows[0]}
    own = {column for (_, column), row in described.items() if "Your own" in row["meaning"]}
    assert own == {"arm", "dose", "user_name"}
    assert described["heart.csv", "lv_cardiac_index_l_min_m2"]["unit"] == "l/min/m²"
    assert described["visits.csv", "aha02_thickening_percent"]["unit"] == "%"
    assert len(tables) == 7
    for first, *_ in tables.values():
        assert {"qc_status", "findings", "reader", "reader_note"} <= {*first}
        assert [first[key] for key in ("arm", "dose", "sex")] == ["drug", "-1.5", "female"]
        assert first["date"] == "2024-01-31"
        assert (float(first["age_years"]), float(first["heart_rate_bpm"])) == (90, 60)
    for name, start in FIRST_COLUMNS.items():
        assert (out / f"{name}.csv").read_text().startswith(start)
    fraction = 100 * (1 - lv_ml(stack(20)) / lv_ml(stack(26)))
    assert tables["visits.csv"][0]["lv_ejection_fraction_percent"] == f"{fraction:.6g}"


def test_the_methods_count_every_scan(cohort):
    text = measure(cohort).methods
    for words in (
        "6 scans of 6 patients were received",
        "1 was accepted and 1 was corrected by 2 readers, and 1 passed",
        "1 was withheld (the stack ends well inside the heart: 1)",
        r"1 was excluded (\<b\>metal\</b\> \[@acdc\]: 1)",
        "1 failed",
        "Cerqueira",
    ):
        assert words in text
    assert "Bernard" not in text and "Mosteller" not in text


@pytest.mark.parametrize(
    ("network", "cited"),
    [
        ("unet", ["Ronneberger"]),
        ("unet-3d", ["Çiçek"]),
        ("merit-parallel-mini", ["Rahman"]),
        ("lightreseg", ["He X"]),
        ("nets:swin_unetr", []),
        ("merit_rival:Net", []),
    ],
)
def test_the_methods_cite_a_paper_only_for_its_own_network(cohort, network, cited):
    model = {"name": "mine", "network": network, "digest": "0"}
    text = replace(measure(cohort), models=[model]).methods
    assert [a for a in ("Ronneberger", "Çiçek", "Rahman", "He X") if a in text] == cited


@pytest.mark.slow
def test_figures_show_the_numbers_that_count(cohort, tmp_path):
    truth = study(tmp_path / "truth", dict.fromkeys("ac", BEAT))
    figures = measure(cohort, truth=truth).write(tmp_path / "results")[-1]
    names = {"flow", "overlay", "sizes", "curves", "bulls-eye", "agreement"}
    assert {f.name for f in figures.iterdir()} == {
        f"{n}.{e}" for n in names for e in ("svg", "png")
    }
    assert {"Scans received (n = 6)", "Scans measured (n = 3)"} <= {*texts(figures / "flow.svg")}
    assert "n = 3" in texts(figures / "curves.svg")
    bias = (lv_ml(stack(25)) - lv_ml(stack(26))) / 2
    assert f"−{-bias:.3g}" in texts(figures / "agreement.svg")
    assert round(Image.open(figures / "overlay.png").info["dpi"][0]) == 300

    (tmp_path / "eye").mkdir()
    measure(save(tmp_path / "eye", macula(-1)), eye="left").write(tmp_path / "results")
    assert {file.stem for file in figures.iterdir()} == {"flow", "sizes", "etdrs"}
    assert not (tmp_path / "results/heart.csv").exists()
    central_and_clockwise = [float(text) for text in texts(figures / "etdrs.svg")[:5]]
    assert central_and_clockwise == pytest.approx([140, 147.8, 159.5, 132.2, 120.5], abs=1)


def test_a_folder_of_other_files_is_kept(tmp_path, no_figures):
    mask = save_nifti(tmp_path / "a.nii", block((2, 6), (2, 6), (1, 3)))
    (tmp_path / "visits.csv").write_text("mine")
    assert run(["measure", str(mask), "--out", str(tmp_path)]) == 2
    assert (tmp_path / "visits.csv").read_text() == "mine"
    assert run(["measure", str(mask)]) == 2


def test_each_lesion_has_its_size_diameter_and_place(tmp_path):
    large, small = block((1, 11), (2, 3), (1, 2)), block((13, 15), (8, 10), (2, 4))
    masks = {"a": large + small + block((1, 5), (6, 9), (1, 4), label=2), "b": small}
    root = study(tmp_path, masks, labels='[labels]\n1 = "plaque"\n2 = "liver"')
    first, second, lone = measure(root).lesions
    assert [(row.case, row.lesion, row.voxels) for row in (first, second, lone)] == [
        ("a", 1, 10),
        ("a", 2, 8),
        ("b", 1, 8),
    ]
    assert (first.volume_ml, first.longest_diameter_mm) == pytest.approx((0.32, 20))
    assert second.longest_diameter_mm == pytest.approx((2**2 + 2**2 + 16**2) ** 0.5)
    place = second.centre_right_mm, second.centre_anterior_mm, second.centre_superior_mm
    assert place == pytest.approx((27, 17, 20))


def test_results_in_a_notebook(cohort):
    result = measure(cohort, intensity=False)
    assert len(repr(result)) < 140 and "1 withheld" in repr(result)
    assert "lv_edv_ml" in result._repr_html_()
    frame = result.to_frame("visits")
    assert frame["lv_edv_ml"].notna().tolist() == [True, False, True, True, False, False]
    assert len(result.to_frame("rows")) == 18
    with pytest.raises(LaminaError, match="visits"):
        result.to_frame("visit")
    with pytest.raises(LaminaError, match="etdrs"):
        result.plot("etdrs")


def test_masks_in_memory_are_measured_and_scored_as_files_are(tmp_path):
    files = [save_nifti(tmp_path / f"p{n}.nii", stack(20 + n), (2, 2, 8)) for n in (1, 5)]
    expected = [lv_ml(stack(21)), lv_ml(stack(25))]
    dice = 2 * expected[0] / sum(expected)
    for read in (lamina.read_mask, nib.load, sitk.ReadImage):
        masks = [read(file) for file in files]
        assert [row.volume_ml for row in measure(masks).rows[2::3]] == pytest.approx(expected)
        assert lamina.evaluate(*masks).rows[2].dice == pytest.approx(dice)
        result = lamina.compare([masks, masks[::-1]], files)
        assert result.methods[0].dice == 1 > result.methods[1].dice
        assert measure(masks, truth=masks[::-1]).agreement[2].points[0][1:] == pytest.approx(
            expected
        )
    grid = Geometry((64, 64, 12), np.diag([2, 2, 8, 1]))
    pair = {f"a_{p}": LabelMap(stack(r), grid, names=NAMES) for p, r in (("ED", 25), ("ES", 21))}
    assert measure(pair).heart[0].lv_stroke_volume_ml == pytest.approx(expected[1] - expected[0])


@pytest.mark.slow
def test_measuring_loads_no_torch_and_needs_no_pandas(cohort, tmp_path):
    program = (
        "import sys; sys.modules['pandas'] = None; from lamina.cli import run; "
        "run(['measure', sys.argv[1], '--out', sys.argv[2]]); assert 'torch' not in sys.modules"
    )
    arguments = [sys.executable, "-c", program, cohort.folder, tmp_path / "results"]
    subprocess.run(arguments, check=True, capture_output=True)
    assert (tmp_path / "results/methods.md").exists()


@pytest.mark.parametrize("how", ["absolute", "relative", "moved"])
def test_results_name_no_folder_of_a_file_that_failed(how, tmp_path, monkeypatch, no_figures):
    monkeypatch.chdir(tmp_path)
    project = tmp_path / "Jo Doe (PI)" / "trial"
    (scans := project / "Ann Roe" / "scans").mkdir(parents=True)
    noise = np.random.default_rng(0).integers(0, 200, (32, 32, 3), np.uint8)
    for name in "ac":
        save_nifti(scans / f"{name}.nii", noise, (2, 2, 8))
    (scans / "b.nii").write_text("not a scan")
    given = scans.relative_to(tmp_path) if how == "relative" else scans
    run(["predict", "cardiac-mri", str(given), "--out", str(project / "masks")])
    if how == "moved":
        project = project.parent.rename(tmp_path / "archive") / "trial"
    lamina.open_cohort(project / "masks").dataset.cases[2].label.write_text("not a mask")

    run(["measure", str(project / "masks"), "--out", "results"])
    failed = {row["case"]: row["message"] for row in read_csv(tmp_path / "results/failed.csv")}
    assert failed["b"].startswith("b.nii has no NIfTI header") and "c.nii" in failed["c"]
    written = [file.read_text("utf-8") for file in (tmp_path / "results").glob("*.*")]
    assert not [word for word in ("Doe", "Roe", tmp_path.name) for text in written if word in text]
