"""Several data sets train as one."""

import numpy as np
import pytest

import lamina
from lamina import LaminaWarning
from lamina.datasets import assign_splits, check, open_dataset, open_together
from tests.datasets.builders import blocks, noise, save, volumes
from tests.training.settings import SMALL

NAMES = '[labels]\n1 = "liver"\n2 = "spleen"\n'


def site(root, names, values, described, first_seed=0):
    for seed, name in enumerate(names, first_seed):
        save(root / f"images/{name}.nii.gz", noise(seed))
        save(root / f"labels/{name}.nii.gz", blocks(values))
    save(root / "dataset.toml", described)
    return root


def masks(dataset):
    return {case.name: dataset.read(case)[1] for case in dataset.cases if case.label}


def test_labels_match_by_name_and_those_that_a_site_lacks_are_undrawn(tmp_path):
    first = site(tmp_path / "a", ["a1"], (1, 2), NAMES)
    second = site(tmp_path / "b", ["b1"], (1, 2), '[labels]\n1 = "Spleen"\n2 = "kidney"', 9)
    with pytest.warns(LaminaWarning, match="does not name (kidney|liver)"):
        joined = open_together([first, second])
    assert joined.description.labels == {1: "liver", 2: "spleen", 3: "kidney"}
    read = masks(joined)
    assert (read["a1"].voxels == blocks((1, 2))).all() and read["a1"].undrawn == (3,)
    assert (read["b1"].voxels == blocks((2, 3))).all() and read["b1"].undrawn == (1,)
    assert not check(joined).problems


def test_each_site_keeps_its_own_background_ignore_and_spacing(tmp_path):
    first = site(tmp_path / "a", ["a1"], (1, 2), NAMES)
    strokes = blocks((1, 9)).T
    save(tmp_path / "b/images/b1.npy", noise(9).T)
    save(tmp_path / "b/labels/b1.npy", strokes)
    save(tmp_path / "b/dataset.toml", "ignore = 0\nbackground = [9]\nspacing_mm = [2, 3, 4]")
    joined = open_together([first, tmp_path / "b"])
    wanted = np.select([strokes == 1, strokes == 9], [1, 0], joined.description.ignore)
    assert (masks(joined)["b1"].slices == wanted).all()
    assert masks(joined)["b1"].geometry.spacing_mm == (2, 3, 4)
    assert (masks(joined)["a1"].voxels == blocks((1, 2))).all()


def test_corrections_replace_masks_but_never_those_that_validate(tmp_path):
    names = [f"s{n}" for n in range(10)]
    data = volumes(tmp_path / "data", names)
    save(data / "images/new.nii.gz", noise(99))
    valid = [case.name for case in assign_splits(open_dataset(data)).cases if case.split == "valid"]
    fixed, kept = [name for name in names if name not in valid][:2]
    rows = ["image,label,made_by"]
    for name in (valid[0], fixed, "new", kept):
        save(tmp_path / f"later/{name}.nii.gz", blocks((2, 1)))
        author = "accepted" if name == kept else "corrected"
        rows.append(f"../data/images/{name}.nii.gz,{name}.nii.gz,{author}")
    later = save(tmp_path / "later/cases.csv", "\n".join(rows))
    with pytest.warns(LaminaWarning, match=f"corrections of {valid[0]} are not learned"):
        joined = assign_splits(open_together([data, later]))
    assert len(joined.cases) == 11
    assert [case.name for case in joined.cases if case.split == "valid"] == valid
    changed = {name for name, mask in masks(joined).items() if (mask.voxels != blocks()).any()}
    assert changed == {fixed, "new"}


@pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")
@pytest.mark.slow
def test_train_takes_the_original_data_with_corrections(phantoms, trained, tmp_path):
    scan = lamina.read_scan(phantoms / "images/phantom01_frame01.nii.gz")
    save(tmp_path / "new.nii.gz", scan.voxels[::-1], scan.geometry.affine)
    lamina.predict(trained, tmp_path / "new.nii.gz", tmp_path / "masks")
    drawn = lamina.read_mask(phantoms / "labels/phantom01_frame01.nii.gz").voxels[::-1]
    save(tmp_path / "masks/new.nii.gz", drawn, scan.geometry.affine)
    again = lamina.train(
        [phantoms, tmp_path / "masks"], tmp_path / "run", init=trained, epochs=1, config=SMALL
    )
    assert again.info.provenance["training_cases"] == trained.info.provenance["training_cases"] + 1
    assert again.info.provenance["split"] == trained.info.provenance["split"]
