"""Masks as other tools save them: one-hot, beside unapproved proposals, or with lost spacing."""

import json

import nibabel as nib
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

import lamina
from lamina import LaminaError, read_mask, read_scan
from lamina.core.errors import collect_findings
from lamina.datasets import open_dataset, open_inputs, open_masks
from tests.datasets.builders import SHAPE, blocks, messages, noise, pairs, save, touch
from tests.training.settings import SMALL

pytestmark = pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")


def decathlon(root, mask, names):
    save(root / "imagesTr/a.nii.gz", noise(0, (*SHAPE, 2)))
    save(root / "labelsTr/a.nii.gz", mask.astype(np.uint8))
    cases = [{"image": "imagesTr/a.nii.gz", "label": "labelsTr/a.nii.gz"}]
    manifest = {"modality": {"0": "T2", "1": "ADC"}, "labels": names, "training": cases}
    save(root / "dataset.json", json.dumps(manifest))
    return open_dataset(root)


@pytest.mark.parametrize("values", [(1, 2), (0, 1, 2)])
@pytest.mark.parametrize("ink", [1, 255])
def test_a_one_hot_mask_is_its_labels_and_channels_stay_channels(tmp_path, values, ink):
    planes = np.stack([blocks() == value for value in values], axis=-1) * ink
    dataset = decathlon(tmp_path, planes, {"0": "background", "3": "gland", "7": "lesion"})
    scan, mask = dataset.read(dataset.cases[0])
    assert (scan.channel_count, scan.frame_count) == (2, 1)
    assert np.array_equal(mask.voxels, blocks((3, 7)))
    assert np.array_equal(dataset.read_mask(dataset.cases[0]).voxels, blocks((3, 7)))


def test_one_hot_structures_may_overlap(tmp_path):
    planes = np.stack([blocks() > 0, blocks() == 2], axis=-1)
    dataset = decathlon(tmp_path, planes, {"1": "gland", "2": "lesion"})
    mask = dataset.read_mask(dataset.cases[0])
    assert (mask.inside("gland").sum(), mask.inside("lesion").sum()) == (36, 18)


def test_a_mask_that_is_repeated_for_each_channel_is_one_mask(tmp_path):
    dataset = decathlon(tmp_path, np.stack([blocks()] * 2, axis=-1), {"1": "a", "2": "b"})
    assert np.array_equal(dataset.read_mask(dataset.cases[0]).voxels, blocks())


@pytest.mark.parametrize(
    ("planes", "cause"),
    [
        ([blocks() == 1, blocks() == 2], "each of 2 structures on its fourth axis, but .* names 1"),
        ([blocks(), blocks((2, 1))], "has 2 frames, but .* has 2 channels"),
    ],
)
def test_channels_are_never_taken_for_frames(tmp_path, planes, cause):
    dataset = decathlon(tmp_path, np.stack(planes, axis=-1), {"1": "gland"})
    with pytest.raises(LaminaError, match=cause):
        dataset.read(dataset.cases[0])


def test_the_binary_mask_of_a_cine_keeps_its_frames(tmp_path):
    frames = np.stack([blocks((1,)), blocks((1, 1))], axis=-1)
    cine = read_scan(save(tmp_path / "cine.nii", noise(0, frames.shape)))
    for like in cine, None:
        assert np.array_equal(read_mask(save(tmp_path / "m.nii", frames), like).voxels, frames)


@pytest.mark.parametrize("images", ["", "images/"])
@pytest.mark.parametrize("store", [["datastore_v2.json"], []])
def test_only_the_approved_masks_of_monai_label_count(tmp_path, images, store):
    masks = ("labels/final/a.nii.gz", "labels/original/a.nii.gz", "labels/original/b.nii.gz")
    touch(tmp_path, f"{images}a.nii.gz", f"{images}b.nii.gz", *masks, *store)
    dataset = open_dataset(tmp_path)
    assert [case.label for case in dataset.cases] == [tmp_path / masks[0], None]
    assert "original is left out" in messages(dataset, fatal=False)
    assert [case.name for case in open_inputs([tmp_path]).cases] == ["a", "b"]


@pytest.mark.parametrize("folder", ["predictions", "Unreviewed", "auto_seg", "pseudo-labels"])
def test_a_folder_of_proposals_among_the_masks_is_no_truth(tmp_path, folder):
    touch(tmp_path, "images/a.nii", "images/b.nii", "labels/a.nii", f"labels/{folder}/b.nii")
    assert pairs(open_dataset(tmp_path)) == {"a": "a.nii", "b": None}


def save_by_itk(path, voxels):
    sitk.WriteImage(sitk.GetImageFromArray(voxels.T), path)


LOST = {
    "none.nii": lambda path, voxels: nib.save(nib.Nifti1Image(voxels, None), path),
    "eye.nii": lambda path, voxels: nib.save(nib.Nifti1Image(voxels, np.eye(4)), path),
    "ones.nrrd": lambda path, voxels: nrrd.write(str(path), voxels, {"spacings": [1, 1, 1]}),
    **dict.fromkeys(("itk.nii", "itk.nrrd", "itk.mha"), save_by_itk),
}


def read_with_findings(dataset):
    with collect_findings() as findings:
        mask = dataset.read_mask(dataset.cases[0])
    return mask, [(one.code, one.severity, one.affects) for one in findings]


@pytest.mark.parametrize("name", LOST)
def test_lost_spacing_withholds_sizes_until_it_is_stated(tmp_path, name):
    for folder, voxels in ("images", noise(0)), ("labels", blocks()):
        (tmp_path / folder).mkdir()
        LOST[name](tmp_path / folder / name, voxels)
    mask, findings = read_with_findings(open_dataset(tmp_path))
    assert findings == [("placeholder_spacing", "withhold", "size")]
    assert lamina.measure(tmp_path).rows[0].volume_ml is None
    for ending in ".nii.gz", ".nrrd":
        mask.save(tmp_path / f"again{ending}")
        assert read_with_findings(open_masks(tmp_path / f"again{ending}"))[1] == findings
    save(tmp_path / "dataset.toml", "spacing_mm = [2, 2, 5]")
    assert lamina.measure(tmp_path).rows[0].volume_ml == pytest.approx(18 * 20 / 1000)


def test_a_true_millimetre_is_believed(tmp_path):
    placed, in_mm = np.eye(4), nib.Nifti1Image(blocks(), np.eye(4))
    placed[:3, 3] = -90, -126, -72
    save(tmp_path / "placed.nii", blocks(), placed)
    in_mm.header.set_xyzt_units("mm")
    nib.save(in_mm, tmp_path / "in_mm.nii")
    grid = lamina.Geometry(SHAPE, np.diag([-1, -1, 1, 1]))
    lamina.LabelMap(blocks(), grid).save(tmp_path / "own.nrrd")
    for path in tmp_path.iterdir():
        mask, findings = read_with_findings(open_masks(path))
        assert (mask.geometry.spacing_mm, findings) == ((1, 1, 1), [])


def test_indices_that_an_editor_renumbered_are_an_error(tmp_path):
    for name, palette in ("a", [0, 0, 0, 255, 0, 0, 0, 0, 255]), ("b", [0, 0, 0, 0, 0, 255]):
        save(tmp_path / f"images/{name}.png", noise(len(palette))[..., 0])
        image = Image.fromarray(blocks((1,))[..., 0])
        image.putpalette(palette)
        (tmp_path / "labels").mkdir(exist_ok=True)
        image.save(tmp_path / f"labels/{name}.png")
    save(tmp_path / "dataset.toml", '[labels]\n1 = "red"\n2 = "blue"')
    assert "which index has which colour" in messages(lamina.check(tmp_path), fatal=True)


def test_a_mask_holds_for_the_scan_that_it_was_drawn_on(tmp_path):
    digest = read_scan(save(tmp_path / "a.nii", noise(0))).digest
    save(tmp_path / "m.nii", blocks())
    save(tmp_path / "cases.csv", f"image,label,finished_slices,scan_digest\na.nii,m.nii,,{digest}")
    assert not lamina.check(tmp_path).errors
    save(tmp_path / "a.nii", noise(1))
    dataset = open_dataset(tmp_path)
    with pytest.raises(LaminaError, match=r"a\.nii has changed since"):
        dataset.read_mask(dataset.cases[0])


@pytest.mark.slow
def test_a_model_of_labelme_masks_writes_the_same_kind_of_png(tmp_path):
    palette = [0, 0, 0, 128, 0, 0, 0, 128, 0]
    for n in range(5):
        drawn = np.kron(np.roll(blocks()[..., 0], n, axis=1), np.ones((3, 3), np.uint8))
        save(tmp_path / f"data/images/{n}.png", 100 * drawn + noise(n, drawn.shape) // 20)
        image = Image.fromarray(drawn)
        image.putpalette(palette)
        (tmp_path / "data/labels").mkdir(exist_ok=True)
        image.save(tmp_path / f"data/labels/{n}.png")
    run = lamina.train(tmp_path / "data", tmp_path / "run", epochs=2, config=SMALL)
    assert lamina.load_model(run.model).info.description.labels == {1: "label 1", 2: "label 2"}
    lamina.predict(run.model, tmp_path / "data/images", tmp_path / "out")
    with Image.open(tmp_path / "out/0.png") as written:
        assert written.mode == "P" and written.getpalette()[:9] == palette
        assert set(np.unique(written)) <= {0, 1, 2}


def test_a_mask_that_lacks_saved_strokes_gives_no_number(tmp_path):
    save(tmp_path / "a.nii", noise(0))
    save(tmp_path / "m.nii", blocks())
    touch(tmp_path, ".journal/a/1.edits")
    save(tmp_path / "cases.csv", "image,label\na.nii,m.nii")
    assert "not yet in its mask" in messages(lamina.check(tmp_path), fatal=False)
    assert [row.volume_ml for row in lamina.measure(tmp_path).rows] == [None, None]


def test_labelme_masks_beside_colour_copies_need_their_colours_named(tmp_path):
    image = Image.fromarray(blocks((1,))[..., 0])
    image.putpalette([0, 0, 0, 128, 0, 0])
    for name, mode in ("a", "P"), ("b", "RGB"):
        save(tmp_path / f"images/{name}.png", noise(len(mode))[..., 0])
        (tmp_path / "labels").mkdir(exist_ok=True)
        image.convert(mode).save(tmp_path / f"labels/{name}.png")
    assert "which index has which colour" in messages(lamina.check(tmp_path), fatal=True)
    save(tmp_path / "dataset.toml", '[labels]\n"#800000" = "nerve"')
    assert lamina.check(tmp_path).to_frame("labels").cases.tolist() == [2, 2]


def test_an_older_models_colours_are_still_scored_against_labelme_masks(tmp_path):
    image = Image.fromarray(blocks((1,))[..., 0])
    image.putpalette([0, 0, 0, 128, 0, 0])
    save(tmp_path / "out/dataset.toml", '[labels]\n"#800000" = "label #800000"')
    image.convert("RGB").save(tmp_path / "out/a.png")
    image.save(tmp_path / "a.png")
    assert lamina.evaluate(tmp_path / "out", tmp_path / "a.png").to_frame().dice.tolist() == [1]
