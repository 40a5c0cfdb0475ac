import csv

import nibabel
import numpy as np
import pytest

from lamina.core.errors import LaminaError
from lamina.phantoms import write_phantoms


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_phantoms(tmp_path_factory.mktemp("phantoms"), patients=8, size=(48, 40, 4))


def rows(folder):
    with (folder / "cases.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_each_patient_has_two_frames_in_one_split(folder):
    pairs = [(row["patient"], row["split"]) for row in rows(folder)]
    assert pairs[::2] == pairs[1::2]
    assert len(dict(pairs)) == 8
    assert list(dict(pairs).values()) == ["train"] * 6 + ["valid", "test"]


def test_the_right_ventricle_is_right_and_in_front_in_every_storage_order(folder):
    orders = set()
    for row in rows(folder):
        mask = nibabel.load(folder / row["label"])
        orders.add(nibabel.aff2axcodes(mask.affine))
        right, left = (
            nibabel.affines.apply_affine(mask.affine, np.argwhere(mask.get_fdata() == v).mean(0))
            for v in (1, 3)
        )
        assert right[0] > left[0] + 15
        assert right[1] > left[1]
        assert left[0] < 0
    assert len(orders) >= 5


def test_blood_is_brighter_than_muscle(folder):
    for row in rows(folder):
        image, mask = (nibabel.load(folder / row[key]).get_fdata() for key in ("image", "label"))
        assert image[mask == 3].mean() > 2 * image[mask == 2].mean()


def test_the_ventricles_empty_while_the_muscle_keeps_its_volume(folder):
    counts = np.array(
        [
            np.bincount(np.asarray(nibabel.load(folder / row["label"]).dataobj).ravel())
            for row in rows(folder)
        ]
    )
    kept = counts[1::2] / counts[::2]
    assert (kept[:, [1, 3]] < 0.8).all()
    assert kept[:, 2] == pytest.approx(1, abs=0.1)


def test_the_seed_decides_the_voxels(tmp_path):
    first, again, other = (
        nibabel.load(
            write_phantoms(tmp_path / str(n), 3, seed, (24, 20, 2))
            / "images/phantom01_frame01.nii.gz"
        ).get_fdata()
        for n, seed in enumerate((0, 0, 1))
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_too_few_patients_are_refused(tmp_path):
    with pytest.raises(LaminaError, match="at least 3"):
        write_phantoms(tmp_path, patients=2)
