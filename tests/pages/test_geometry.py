"""A stroke lands where it is seen. Each scan has one bright voxel, which is found on the screen
and painted; another library then says where the saved mask has it."""

import nibabel
import numpy as np
import pytest
from PIL import Image

from tests.formats.builders import load_itk, oblique, reorder, save_nifti, save_series
from tests.labelling.builders import stored
from tests.pages.hands import UNDRAWN, go_to, open_case, settle, tool
from tests.report.builders import TWO_LABELS

# The middle of the brightest pixels in the page's coordinates, clear of the scale bars.
FIND = """canvas => {
  const { width, height } = canvas, box = canvas.getBoundingClientRect();
  const { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
  let x = 0, y = 0, count = 0;
  for (let n = 0; n < width * height; n++) {
    const isScale = n % width < 190 && n / width > height - 140;
    if (isScale || Math.min(data[4 * n], data[4 * n + 2]) < 150) continue;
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


def find_the_spot(page):
    """Go through the slices until it shows."""
    canvas = page.locator("#prediction canvas").first
    index = 0
    while not (spot := canvas.evaluate(FIND)):
        go_to(page, index)
        index += 1
    return spot


def paint_the_spot(page, zoom):
    """Zoom in on it off centre first."""
    x, y = find_the_spot(page)
    page.mouse.move(x - 9, y + 6)
    for key in zoom:
        page.keyboard.press(key)
    page.mouse.click(*find_the_spot(page))
    settle(page)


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
    tool(page, "brush", size=1)
    for name, zoom in {"turned": "+++", "series": "--", "picture": "+", "cine": ""}.items():
        open_case(page, name)
        if name == "cine":
            page.keyboard.press("Space")
            page.wait_for_function("() => document.getElementById('component').value === '1'")
            go_to(page, 2, "component")  # which stops it
        paint_the_spot(page, zoom)
        reader.ask("versions", case=name)  # which writes the mask's file now
    for name in ("turned", "series"):
        voxels, own = load_itk(reader.folder / f"labels/{name}.nii.gz")
        assert own @ [*painted(voxels), 1] == pytest.approx(affine @ [*SPOT, 1], abs=0.01)
    assert painted(np.array(Image.open(reader.folder / "labels/picture.png"))).tolist() == [4, 7]
    cine = nibabel.load(reader.folder / "labels/cine.nii.gz")
    assert painted(np.asarray(cine.dataobj)).tolist() == [*SPOT, 2]


def test_three_planes_share_a_crosshair_and_each_can_be_drawn_in(tmp_path, serve, visit):
    """The scan is a CT of thick slices, and is stored in no usual order."""
    data, affine = tmp_path / "scans", oblique((1, 1.1, 4))
    data.mkdir()
    (data / "dataset.toml").write_text(TWO_LABELS)
    voxels = marked((24, 22, 20), (15, 6, 13))
    voxels, affine = reorder(voxels, affine, (1, 2, 0), (True, True, False))
    save_nifti(data / "head.nii.gz", voxels, affine)
    reader = serve(data)
    page = visit(reader.url)
    page.uncheck("#masks")
    page.mouse.move(*find_the_spot(page))
    page.keyboard.down("Shift")
    page.mouse.move(*np.add(find_the_spot(page), 1))
    page.keyboard.up("Shift")
    tool(page, "brush", size=1)
    for pane, value in [("second-plane", 1), ("third-plane", 2), ("prediction", 1)]:
        settle(page)
        page.keyboard.press(str(value))
        page.mouse.click(*page.locator(f"#{pane} canvas").first.evaluate(FIND))
        settle(page)
        assert page.is_checked("#masks")  # drawing shows them again
        page.uncheck("#masks")
        assert np.array_equal(stored(reader, "head").T, np.where(voxels, value, UNDRAWN))
    page.uncheck("#three")
    sizes = {}
    for plane in ("Coronal", "Sagittal", "Axial"):
        page.click(f"#planes :text('{plane}')")
        settle(page)
        assert page.locator("#prediction canvas").first.evaluate(FIND)
        sizes[plane] = page.get_attribute("#slice", "max")
    assert sizes == {"Sagittal": "23", "Coronal": "21", "Axial": "19"}
