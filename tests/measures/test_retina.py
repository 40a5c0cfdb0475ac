from dataclasses import replace
from itertools import permutations, product
from pathlib import Path

import numpy as np
import pytest

from lamina import Geometry, LabelMap, LaminaError, measure
from lamina.cli import run
from lamina.core.description import Description
from lamina.core.geometry import AxisOrder, Raster
from lamina.datasets import Dataset
from lamina.measures import retinal as retina
from tests.formats.builders import save_vol
from tests.scoring.masks import bands, read_csv, save_nifti, save_png

SPACING = (0.05, 0.004, 0.1)
DESCRIPTION = Description(layers=(1, 2), spacing_mm=SPACING)


def macula(nasal_sign=1, shift_mm=0.0):
    """[slice, row, column]: a layer of 100 µm, gaining 20 a millimetre nasally and 8 upwards."""
    y, x = np.ix_((np.arange(65) - 32) * 0.1, (np.arange(131) - 65) * 0.05 - shift_mm)
    rows = np.arange(76)[None, :, None] + 0.5
    top = 6 + np.rint(0.4 * (x**2 + y**2))[:, None]
    middle = top + ((100 + 20 * nasal_sign * x + 8 * y) / 4)[:, None]
    return np.select([rows < top, rows < middle, rows < middle + 10], [0, 1, 2]).astype(np.uint8)


def expected_um():
    """A quarter ring's centroid lies (4√2 / 3π) (R³ − r³) / (R² − r²) from the centre."""
    means = {"central": 100}
    for ring, r, big in (("inner", 0.5, 1.5), ("outer", 1.5, 3)):
        reach = 4 * np.sqrt(2) / (3 * np.pi) * (big**3 - r**3) / (big**2 - r**2)
        for side, slope in (("nasal", 20), ("temporal", -20), ("superior", 8), ("inferior", -8)):
            means[f"{ring} {side}"] = 100 + slope * reach
    return pytest.approx(means, abs=0.3)


def first_layer(sectors):
    return {row.sector: row.thickness_um for row in sectors if row.label == 1}


def save(folder, slices, spacing=SPACING):
    np.save(folder / "eye.npy", slices)
    (folder / "dataset.toml").write_text(f"layers = [1, 2]\nspacing_mm = {list(spacing)}")
    return folder / "eye.npy"


@pytest.mark.parametrize(("eye", "nasal_sign"), [("right", 1), ("OS", -1)])
def test_sectors_of_both_eyes(tmp_path, eye, nasal_sign):
    result = measure(save(tmp_path, macula(nasal_sign)), eye=eye)
    assert first_layer(result.etdrs) == expected_um()
    assert [row.thickness_um for row in result.thickness] == pytest.approx([100, 40, 140], abs=0.1)
    total_mm3 = sum(row.volume_mm3 for row in result.etdrs if row.label is None)
    assert total_mm3 == pytest.approx(0.14 * np.pi * 9, rel=2e-3)
    assert {row.coverage for row in result.etdrs} == {1}


def test_an_unknown_eye_is_never_guessed(tmp_path):
    result = measure(save(tmp_path, macula()))
    assert {row.eye for row in result.etdrs} == {"unknown"}
    assert not any("nasal" in row.sector or "temporal" in row.sector for row in result.etdrs)
    assert first_layer(result.etdrs)["inner image right"] > 115
    assert "eye is unknown" in result.notes[0]


def test_a_centre_moves_the_grid_and_what_falls_outside_is_stated(tmp_path):
    file = save(tmp_path, macula(shift_mm=1))
    (tmp_path / "cases.csv").write_text(
        "image,label,eye,centre_column,centre_slice\ngone.npy,eye.npy,OD,85,32"
    )
    for result in (measure(tmp_path), measure(file, eye="right", centre=(85, 32))):
        assert first_layer(result.etdrs)["central"] == pytest.approx(100, abs=0.3)
        assert {row.sector for row in result.etdrs if row.note} == {"outer nasal"}
    with pytest.raises(LaminaError, match="outside"):
        measure(file, centre=(500, 3))


@pytest.mark.parametrize(
    ("axes", "flips"),
    list(product(permutations(range(3)), [(False, True, True), (True, False, False)])),
)
def test_a_header_that_knows_its_directions_makes_storage_order_irrelevant(axes, flips):
    order = AxisOrder(axes, flips)
    # Slices rise, rows go backwards, and columns go to the patient's left.
    steps = np.array([[0, 0, 0.1], [0, -0.004, 0], [-0.05, 0, 0]])
    affine = np.eye(4)
    affine[:3, :3] = steps[list(axes)].T * np.where(flips, -1, 1)
    voxels = order.apply(macula())
    maps = retina.thickness_maps(LabelMap(voxels, Geometry(voxels.shape, affine)), DESCRIPTION)
    assert np.array_equal(maps.thickness_um[0], 4 * (macula() == 1).sum(axis=1))
    assert (maps.heights_mm[0], maps.widths_mm[0]) == (0.1, 0.05)


@pytest.mark.parametrize("turns", range(4))
def test_thickness_and_fluid_of_a_b_scan_in_any_direction(tmp_path, turns):
    picture = bands(5, 9, 15, 20)
    picture[10:13, 2:6] = 9
    picture[:, 8:] = 0
    save_png(tmp_path / "a.png", np.rot90(picture, turns))
    spacing = [0.004, 0.01] if turns % 2 else [0.01, 0.004]
    (tmp_path / "dataset.toml").write_text(
        f"layers = [1, 2, 3]\nspacing_mm = {spacing}\n"
        '[labels]\n1 = "a"\n2 = "b"\n3 = "c"\n9 = "IRF"'
    )
    result = measure(tmp_path / "a.png")
    assert [row.thickness_um for row in result.thickness] == pytest.approx([16, 18, 20, 60])
    (fluid,) = result.fluid
    assert (fluid.area_mm2, fluid.volume_mm3) == (pytest.approx(12 * 0.01 * 0.004), None)
    assert result.etdrs == ()


def test_fluid_in_a_volume(tmp_path):
    slices = macula()
    slices[30:33, 10:15, 60:70] = 9
    file = save(tmp_path, slices)
    with (tmp_path / "dataset.toml").open("a") as text:
        text.write('\n[labels]\n1 = "a"\n2 = "b"\n9 = "fluid"')
    (row,) = measure(file).fluid
    assert (row.area_mm2, row.en_face_area_mm2, row.volume_mm3) == pytest.approx(
        (0.01, 0.15, 0.003)
    )


def test_an_unknown_scale_gives_pixels_and_no_sectors(tmp_path):
    file = save(tmp_path, macula())
    (tmp_path / "dataset.toml").write_text("layers = [1, 2]")
    result = measure(file)
    assert (result.thickness[1].thickness_um, result.thickness[1].thickness_px) == (None, 10)
    assert result.etdrs == ()
    assert "No ETDRS sectors" in result.notes[0]


@pytest.mark.slow
def test_the_command_writes_maps_and_tables(tmp_path):
    file = save(tmp_path, macula()).rename(tmp_path / "=$_$.npy")
    out = tmp_path / "out"
    flags = ["--csv", out / "m.csv", "--maps", out, "--eye", "left", "--centre", 65, 32]
    assert run(["measure", str(file), *map(str, flags)]) == 0
    with np.load(out / "=$_$-thickness.npz") as maps:
        assert (maps["thickness_um"][1] == 40).all()
    assert (out / "=$_$-thickness.png").read_bytes().startswith(b"\x89PNG")
    for name, count in (("m", 2), ("m-thickness", 3), ("m-etdrs", 27)):
        assert [row["case"] for row in read_csv(out / f"{name}.csv")] == ["'=$_$"] * count
    (tmp_path / "cases.csv").write_text(
        f"image,label,qc_status\n./{file.stem}.vol,./{file.name},flagged"
    )
    measure(tmp_path, maps=out)
    assert not any(out.glob("*=*"))


@pytest.mark.parametrize(
    "raster",
    [("right", "down"), ("left", "up"), ("up", "right"), ("down", "right"), ("up", "left")],
)
def test_sectors_follow_the_direction_of_the_raster(raster):
    """The fovea lies at column 70 and B-scan 32 of a raster that runs right and up."""
    slices, spacing = np.pad(macula(), ((0, 3), (0, 0), (5, 0))), SPACING
    fovea = np.zeros(slices.shape, bool)
    fovea[32, 0, 70] = True
    backwards = [axis for axis, way in ((0, "down"), (2, "left")) if way in raster]
    slices, fovea = np.flip(slices, backwards), np.flip(fovea, backwards)
    if raster[0] in ("up", "down"):
        slices, fovea, spacing = slices.T, fovea.T, SPACING[::-1]
    grid = replace(Geometry.unoriented(slices.T.shape, spacing), raster=Raster(*raster))
    (index, _, column), dataset = np.argwhere(fovea)[0], Dataset(Path(), "", DESCRIPTION, ())
    result = measure(LabelMap(slices.T, grid), dataset, eye="right", centre=(column, index))
    assert first_layer(result.etdrs) == expected_um()
    assert result.thickness[0].eye == "right"


@pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")
@pytest.mark.parametrize("ending", ["npy", "nii"])
def test_a_bare_mask_takes_its_eye_and_raster_from_its_scan(tmp_path, ending):
    top_down = macula(-1)[::-1]
    raw, lines = np.zeros(top_down.shape), np.ones((65, 1, 131))
    save_vol(tmp_path / "a.vol", raw, lines, eye=b"OS", distance=-0.1)
    (tmp_path / "true").mkdir()
    np.save(tmp_path / "true/a.npy", top_down)
    if ending == "npy":
        np.save(tmp_path / "a.npy", top_down)
    else:
        save_nifti(tmp_path / "a.nii", top_down.T, affine=np.diag([-0.0118, -0.0039, 0.1, 1]))
    (tmp_path / "cases.csv").write_text(f"image,label\na.vol,a.{ending}")
    (tmp_path / "dataset.toml").write_text("layers = [1, 2]")
    result = measure(tmp_path, truth=tmp_path / "true", intensity=False)
    found = first_layer(result.etdrs)
    assert found["inner superior"] > found["inner inferior"] + 10
    assert found["inner nasal"] > found["inner temporal"] + 10
    sectors = {row.name: row.bias for row in result.agreement if "inner" in row.name}
    assert sectors == {f"all layers, {name}": 0 for name in found if "inner" in name}


def test_a_review_is_measured_with_the_eye_and_centre_of_its_cases(tmp_path):
    save(tmp_path, macula(-1, shift_mm=1))
    np.save(tmp_path / "scan.npy", macula())
    (tmp_path / "cases.csv").write_text(
        "case,image,label,status,review_score,model,eye,centre_column,centre_slice\n"
        "eye,scan.npy,eye.npy,ok,0.5,m,OS,85,32"
    )
    (tmp_path / "review.csv").write_text(
        "case,decision,note,image,label,prediction,review_score\n"
        "eye,accepted,,scan.npy,eye.npy,eye.npy,0.5"
    )
    reviewed = measure(tmp_path / "review.csv").etdrs
    assert first_layer(reviewed)["inner nasal"] == pytest.approx(119.5, abs=0.3)
    assert reviewed == measure(tmp_path).etdrs


def test_radial_b_scans_give_thickness_but_no_map_and_are_no_repeat_of_a_raster():
    slices = macula()
    grid = Geometry.unoriented(slices.T.shape, SPACING)
    masks = {
        "patient1_raster": LabelMap(slices.T, grid),
        "patient1_star": LabelMap(slices.T, replace(grid, raster=None)),
        "patient1_long": LabelMap(slices[:1].T, Geometry.unoriented((131, 76, 1), (0.1, 0.004))),
        "patient1_short": LabelMap(slices[:1].T, Geometry.unoriented((131, 76, 1), (0.05, 0.004))),
    }
    result = measure(masks, Dataset(Path(), "", Description(layers=(1, 2)), ()))
    assert {row.case for row in result.etdrs} == {"patient1_raster"}
    assert [row.values["2_thickness_um"] for row in result.visits] == pytest.approx([40] * 4)
