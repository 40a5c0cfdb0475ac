"""A stroke lands where it is seen. Each scan has one bright voxel, which is found on the screen
and painted; another library then says where the saved mask has it."""

import nibabel
import numpy as np
import pytest
from PIL import Image

from tests.formats.builders import load_itk, oblique, reorder, save_nifti, save_series
from tests.labelling.builders import UNDRAWN, fine_brush, saved
from tests.report.builders import TWO_LABELS

# The middle of the brightest pixels in the page's coordinates, clear of the scale bars.
FIND = """canvas => {
  const { width, height } = canvas, box = canvas.getBoundingClientRect();
  const { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
  let x = 0, y = 0, count = 0;
  for (let n = 0; n < width * height; n++) {
    if (n % width < 170 || Math.min(data[4 * n], data[4 * n + 2]) < 150) continue;
    [x, y, count] = [x + (n % width) + 0.5, y + Math.floor(n / width) + 0.5, count + 1];
  }
  const scale = box.width / width / count;
  return count ? [box.left + x * scale, box.top + y * scale] : null;
}"""
SHAPE, SPOT = (13, 11, 5), (7, 4, 1)


def marked(shape=SHAPE, spot=SPOT):
    voxels = np.zeros(shape, np.int16)
    voxels[spot] = 200
    return voxels


def paint_the_spot(page, zoom):
    """Go through the slices until it shows, and zoom in on it off centre."""
    canvas = page.locator("#prediction canvas").first
    for index in range(int(page.get_attribute("#slice", "max")) + 1):
        page.locator("#slice").evaluate("(s, n) => { s.value = n; s.oninput(); }", index)
        page.wait_for_selector("#viewer[aria-busy=false]")
        if spot := canvas.evaluate(FIND):
            break
    page.mouse.move(spot[0] - 9, spot[1] + 6)
    for key in zoom:
        page.keyboard.press(key)
    page.mouse.click(*canvas.evaluate(FIND))
    saved(page)


def open_case(page, name):
    page.click(f"#list button:has-text('{name}')")
    page.wait_for_selector(f"#name:text-is('{name}')")
    page.wait_for_selector("#viewer[aria-busy=false]")


def painted(voxels):
    assert set(np.unique(voxels)) == {1, UNDRAWN}
    (index,) = np.argwhere(voxels == 1)
    return index


def test_in_oblique_anisotropic_nifti_and_dicom_a_picture_and_a_cine(tmp_path, serve, visit):
    data, affine = tmp_path / "scans", oblique()
    data.mkdir()
    (data / "dataset.toml").write_text(f"spacing_mm = [0.5, 0.8]\n{TWO_LABELS}")
    save_nifti(data / "turned.nii.gz", *reorder(marked(), affine, (2, 0, 1), (True, False, True)))
    save_series(data / "series", marked(), affine)
    Image.fromarray(marked()[..., 1].T.astype(np.uint8)).save(data / "picture.png")
    save_nifti(data / "cine.nii.gz", marked((*SHAPE, 3), (*SPOT, 2)), affine)
    reader = serve(data)
    page = visit(reader.url)
    fine_brush(page)
    for name, zoom in {"turned": "+++", "series": "--", "picture": "+", "cine": ""}.items():
        open_case(page, name)
        if name == "cine":
            page.keyboard.press("Space")
            page.wait_for_function("() => document.getElementById('component').value === '1'")
            page.locator("#component").fill("2")  # which stops it
        paint_the_spot(page, zoom)
    for name in ("turned", "series"):
        voxels, own = load_itk(reader.folder / f"labels/{name}.nii.gz")
        assert own @ [*painted(voxels), 1] == pytest.approx(affine @ [*SPOT, 1], abs=0.01)
    assert painted(np.array(Image.open(reader.folder / "labels/picture.png"))).tolist() == [4, 7]
    cine = nibabel.load(reader.folder / "labels/cine.nii.gz")
    assert painted(np.asarray(cine.dataobj)).tolist() == [*SPOT, 2]


def test_in_all_three_planes_of_a_volume(tmp_path, serve, visit):
    data, affine = tmp_path / "scans", oblique((1, 1.1, 1.3))
    data.mkdir()
    (data / "dataset.toml").write_text(TWO_LABELS)
    voxels, affine = reorder(marked((7, 6, 5), (4, 2, 1)), affine, (1, 2, 0), (True, True, False))
    save_nifti(data / "head.nii.gz", voxels, affine)
    reader = serve(data)
    page = visit(reader.url)
    fine_brush(page)
    sizes = {}
    for plane, value, zoom in [("coronal", 1, "+"), ("sagittal", 2, "-"), ("axial", 1, "")]:
        page.click(f"#planes :text('{plane}')")
        page.wait_for_selector(f"#planes [aria-pressed=true]:text('{plane}')")
        page.uncheck("#masks")  # drawing shows them again
        page.keyboard.press(str(value))
        paint_the_spot(page, zoom)
        sizes[plane] = page.get_attribute("#slice", "max")
        mask = np.asarray(nibabel.load(reader.folder / "labels/head.nii.gz").dataobj)
        assert np.array_equal(mask, np.where(voxels, value, UNDRAWN))
    assert sizes == {"sagittal": "6", "coronal": "5", "axial": "4"}
