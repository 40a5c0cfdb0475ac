import warnings

import h5py
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image

from lamina import LabelMap, LaminaError, LaminaWarning, read_mask, read_scan
from lamina.core.palette import label_text
from lamina.datasets import open_dataset, open_masks
from lamina.formats import mask_ending

RNG = np.random.default_rng(0)
GREY = RNG.integers(0, 256, (20, 30), np.uint8)
DEEP = RNG.integers(0, 2**16, (4, 20, 30), np.uint16)
ROWS, COLUMNS = np.indices((60, 80))
DISC = np.hypot(ROWS - 25, COLUMNS - 30) < 17
CLASSES = (DISC + 2 * (~DISC & (ROWS > 40 + COLUMNS / 9))).astype(np.uint8)
PALETTE = np.array([[0, 0, 0], [255, 0, 0], [0, 128, 255]], np.uint8)


@pytest.mark.parametrize("name", ["a.png", "a.BMP", "a.TIF"])
@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "P"])
def test_grey_is_grey_however_it_is_saved(tmp_path, name, mode):
    Image.fromarray(GREY).convert(mode).save(tmp_path / name)
    scan = read_scan(tmp_path / name)
    assert np.array_equal(scan.slices, GREY[None])
    assert (scan.rgb, scan.geometry.unit, mask_ending(scan)) == (False, "px", ".png")


def test_sixteen_bits_are_kept(tmp_path):
    Image.fromarray(DEEP[0]).save(tmp_path / "grey.png")
    Image.fromarray(DEEP[0]).save(tmp_path / "lzw.tif", compression="tiff_lzw")
    as_rgb = sitk.GetImageFromArray(np.stack([DEEP[0]] * 3, -1), isVector=True)
    sitk.WriteImage(as_rgb, tmp_path / "rgb.png")
    sitk.WriteImage(as_rgb, tmp_path / "rgb.tif", useCompression=True, compressor="LZW")
    for name in ("grey.png", "lzw.tif", "rgb.png", "rgb.tif"):
        assert np.array_equal(read_scan(tmp_path / name).slices, DEEP[:1]), name


@pytest.mark.parametrize("compression", [None, "tiff_lzw", "tiff_adobe_deflate"])
def test_pages_are_slices_and_a_lost_page_is_noticed(tmp_path, compression):
    first, *rest = map(Image.fromarray, DEEP)
    first.save(
        path := tmp_path / "a.tiff", save_all=True, append_images=rest, compression=compression
    )
    scan = read_scan(path)
    assert np.array_equal(scan.slices, DEEP)
    assert mask_ending(scan) == ".tif"
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 5 // 8])
    with pytest.raises(LaminaError, match=r"a\.tiff"):
        read_scan(path)


def test_pages_that_run_in_a_circle_are_refused(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", DEEP, photometric="minisblack", byteorder="<")
    with tifffile.TiffFile(path) as file:
        first, end = file.pages.first.offset, file.pages.next_page_offset
    content = bytearray(path.read_bytes())
    content[end : end + 4] = first.to_bytes(4, "little")
    path.write_bytes(content)
    with pytest.raises(LaminaError, match="pages are damaged"):
        read_scan(path)


def test_an_imagej_stack_with_channels(tmp_path):
    stack = np.stack([DEEP, DEEP // 2], axis=1)
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "ZCYX"})
    assert np.array_equal(read_scan(tmp_path / "a.tif").slices, np.moveaxis(stack, 1, -1))


def test_a_one_bit_mask_is_not_inverted(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", DISC)
    Image.fromarray(DISC).save(tmp_path / "b.tif", compression="tiff_lzw")
    Image.fromarray(DISC).save(tmp_path / "c.png")
    for name in ("a.tif", "b.tif", "c.png"):
        assert np.array_equal(read_mask(tmp_path / name).slices[0], DISC)


def test_a_photograph_keeps_its_colours_and_its_stored_orientation(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(PALETTE[CLASSES]).save(tmp_path / "a.JPG", exif=exif)
    with pytest.warns(LaminaWarning, match="as stored"):
        scan = read_scan(tmp_path / "a.JPG")
    assert (scan.rgb, scan.slices.shape) == (True, (1, 60, 80, 3))
    assert scan.slices[0, 25, 30] == pytest.approx([255, 0, 0], abs=3)


@pytest.mark.parametrize("mode", ["P", "RGB", "RGBA"])
@pytest.mark.parametrize("ending", [".png", ".tif"])
def test_colours_are_labels_and_come_out_again(tmp_path, mode, ending):
    Image.fromarray(PALETTE[CLASSES]).quantize(3).convert(mode).save(tmp_path / f"a{ending}")
    mask = read_mask(tmp_path / f"a{ending}")
    values = np.array([0, 2**24 + 0xFF0000, 2**24 + 0x0080FF])
    assert np.array_equal(mask.slices[0], values[CLASSES])
    assert [label_text(value) for value in values] == ["0", "#ff0000", "#0080ff"]
    mask.save(tmp_path / f"out{ending}")
    with Image.open(tmp_path / f"out{ending}") as written:
        assert np.array_equal(written, PALETTE[CLASSES])


@pytest.mark.parametrize(("ink", "value"), [((0, 0, 0), 255), ((255, 0, 0), 2**24 + 0xFF0000)])
def test_what_is_transparent_is_background(tmp_path, ink, value):
    rgba = np.where(DISC[..., None], [*ink, 255], [255, 255, 255, 0]).astype(np.uint8)
    Image.fromarray(rgba).save(tmp_path / "a.png")
    assert np.array_equal(read_mask(tmp_path / "a.png").slices[0], DISC * value)


@pytest.mark.parametrize(
    "pixels", [DISC * np.uint8(255), CLASSES * np.uint8(100), PALETTE[CLASSES]]
)
def test_blurred_masks_are_refused_and_crisp_ones_are_not(tmp_path, pixels):
    image = Image.fromarray(pixels)
    image.save(tmp_path / "lossy.jpg", quality=90)
    with Image.open(tmp_path / "lossy.jpg") as lossy:
        lossy.save(tmp_path / "was_lossy.png")
    image.resize((160, 120), Image.Resampling.BILINEAR).save(tmp_path / "larger.png")
    image.resize((53, 41), Image.Resampling.BICUBIC).save(tmp_path / "smaller.png")
    for name in ("lossy.jpg", "was_lossy.png", "larger.png", "smaller.png"):
        with pytest.raises(LaminaError, match=f"{name}.*blurred"):
            read_mask(tmp_path / name)
    image.resize((53, 41), Image.Resampling.NEAREST).save(tmp_path / "crisp.png")
    assert read_mask(tmp_path / "crisp.png").slices.shape == (1, 41, 53)


def test_a_speckled_prediction_is_not_taken_for_blur(tmp_path):
    speckle = np.random.default_rng(0).integers(0, 9, DISC.shape) * 25 * DISC
    Image.fromarray(speckle.astype(np.uint8)).save(tmp_path / "a.png")
    assert np.array_equal(read_mask(tmp_path / "a.png").slices[0], speckle)


def test_whole_floats_are_labels_but_fractions_and_too_many_values_are_not(tmp_path):
    np.save(tmp_path / "a.npy", CLASSES * 100.0)
    assert np.array_equal(read_mask(tmp_path / "a.npy").slices[0], CLASSES * 100)
    for array, cause in (
        (CLASSES * 0.5, "fractions"),
        (DEEP, "more than 255"),
        (DISC * np.nan, "nan"),
    ):
        np.save(tmp_path / "a.npy", array)
        with pytest.raises(LaminaError, match=cause):
            read_mask(tmp_path / "a.npy")


@pytest.mark.parametrize("key", ["image", "img"])
@pytest.mark.parametrize("image", [DEEP, DEEP[0], np.asfortranarray(DEEP.astype(">f4"))])
def test_npz_and_hdf5_hold_a_scan_and_its_mask(tmp_path, key, image):
    arrays = {key: image, "label": (image > 40000).astype(np.float32)}
    np.savez_compressed(tmp_path / "a.npz", **arrays)
    with h5py.File(tmp_path / "a.npy.h5", "w") as file:
        file.update(arrays)
    for name in ("a.npz", "a.npy.h5"):
        scan = read_scan(tmp_path / name)
        assert np.array_equal(scan.slices, image.reshape(-1, 20, 30))
        mask = read_mask(tmp_path / name, like=scan)
        LabelMap(mask.voxels, scan.geometry, scan.source).save(tmp_path / f"m{mask_ending(scan)}")
        assert np.array_equal(np.load(tmp_path / "m.npy"), image > 40000)


def test_an_image_is_never_taken_for_its_own_mask(tmp_path):
    np.savez(tmp_path / "a.npz", image=CLASSES)
    with pytest.raises(LaminaError, match="holds image, and none is named label"):
        read_mask(tmp_path / "a.npz")


LABELME = [0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0]


def save_indexed(path, indices, palette):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(palette)
    image.save(path)
    return path


@pytest.mark.parametrize("ending", [".png", ".gif", ".bmp", ".tif"])
def test_labelmes_indices_are_the_labels_and_come_out_indexed(tmp_path, ending):
    mask = read_mask(save_indexed(tmp_path / f"a{ending}", CLASSES, LABELME))
    assert np.array_equal(mask.slices[0], CLASSES)
    mask.save(tmp_path / "out.png")
    with Image.open(tmp_path / "out.png") as written:
        assert written.mode == "P" and written.getpalette()[:12] == LABELME
        assert np.array_equal(written, CLASSES)


def test_another_palette_counts_by_colour_and_comes_out_with_its_indices(tmp_path):
    first = read_mask(save_indexed(tmp_path / "a.png", CLASSES, PALETTE.ravel().tolist()))
    swapped = save_indexed(
        tmp_path / "b.png", -CLASSES.astype(int) % 3, PALETTE[[0, 2, 1]].ravel().tolist()
    )
    assert np.array_equal(first.voxels, read_mask(swapped).voxels)
    first.save(tmp_path / "out.png")
    with Image.open(tmp_path / "out.png") as written:
        assert np.array_equal(written, CLASSES)
        assert np.array_equal(written.convert("RGB"), PALETTE[CLASSES])


@pytest.mark.parametrize(
    ("palette", "named", "values"),
    [
        (LABELME, '"#800000" = "a"\n"#008000" = "b"', [0, 2**24 + 0x800000, 2**24 + 0x008000]),
        (PALETTE.ravel().tolist(), '1 = "a"\n2 = "b"', [0, 1, 2]),
        ([0] * 768, "", [0, 1, 2]),
    ],
)
def test_a_data_sets_names_say_whether_indices_or_colours_count(tmp_path, palette, named, values):
    save_indexed(tmp_path / "a.png", CLASSES, palette)
    (tmp_path / "dataset.toml").write_text(f"[labels]\n{named}")
    masks = open_masks(tmp_path)
    mask = masks.read_mask(masks.cases[0])
    assert np.array_equal(mask.slices[0], np.array(values)[CLASSES])
    mask.save(tmp_path / "out.png")
    with Image.open(tmp_path / "out.png") as written:
        assert np.array_equal(written, CLASSES)


def save_as_planes(path, stack):
    """As tifffile saves an array of three or four slices, unless it is told otherwise."""
    path.parent.mkdir(exist_ok=True)
    tifffile.imwrite(path, stack, photometric="rgb", planarconfig="separate")
    return path


@pytest.mark.parametrize("count", [3, 4])
@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_a_stack_that_tifffile_saved_as_colours_is_slices(tmp_path, count, dtype):
    drawn = np.stack([np.roll(CLASSES, 3 * n, axis=1) for n in range(count)]).astype(dtype)
    save_as_planes(tmp_path / "images/a.tif", drawn * 100 + 7)
    assert np.array_equal(read_mask(save_as_planes(tmp_path / "labels/a.tif", drawn)).slices, drawn)
    dataset = open_dataset(tmp_path)
    scan, mask = dataset.read(dataset.cases[0])
    assert np.array_equal(scan.slices, drawn * 100 + 7) and np.array_equal(mask.slices, drawn)


def test_colour_planes_stay_colours_beside_a_mask_of_one_picture(tmp_path):
    path = save_as_planes(tmp_path / "images/a.tif", np.moveaxis(PALETTE[CLASSES], 2, 0))
    with pytest.warns(LaminaWarning, match="If its 3 planes are slices"):
        assert read_scan(path).rgb
    (tmp_path / "labels").mkdir()
    save_indexed(tmp_path / "labels/a.png", CLASSES, LABELME)
    dataset = open_dataset(tmp_path)
    with warnings.catch_warnings(action="error"):
        assert dataset.read_scan(dataset.cases[0]).rgb
