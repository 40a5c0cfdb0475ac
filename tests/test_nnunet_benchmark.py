"""The benchmark beside nnU-Net, but for nnU-Net itself: what it is given, and what comes back."""

import json
import os

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from lamina import LaminaError, evaluate
from tests.datasets.builders import AFFINE, blocks, noise, save

pytestmark = pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="it needs Linux")


@pytest.fixture
def data(tmp_path):
    """Scans that show their masks, stored in an order that is not that of their slices."""
    rows = ["image,label,split"]
    for n, split in enumerate(["train", "train", "valid", "valid"]):
        mask = np.roll(blocks((3, 7)), n, axis=1)
        for name, voxels in ((f"s{n}", noise(n) + 1000 * mask.astype(np.int16)), (f"m{n}", mask)):
            turned = nib.Nifti1Image(voxels, AFFINE).as_reoriented([[2, -1], [0, 1], [1, -1]])
            save(tmp_path / f"data/{name}.nii", np.asarray(turned.dataobj), turned.affine)
        rows.append(f"s{n}.nii,m{n}.nii,{split}")
    return save(tmp_path / "data/cases.csv", "\n".join(rows)).parent


def test_masks_come_back_on_their_scans_in_their_own_values(data, tmp_path):
    from benchmarks.nnunet_data import DATASET, Exchange

    exchange, raw = Exchange.of(data), tmp_path / "raw" / DATASET
    exchange.export(tmp_path)
    labels = [sitk.ReadImage(file) for file in (raw / "labelsTr").iterdir()]
    assert len(labels) == json.loads((raw / "dataset.json").read_text())["numTraining"] == 2
    assert labels[0].GetSpacing() == pytest.approx((0.8, 1.2, 4))
    assert np.unique(sitk.GetArrayFromImage(labels[0])).tolist() == [0, 1, 2]
    for file in (raw / "imagesTs").iterdir():
        scan = sitk.GetArrayFromImage(sitk.ReadImage(file))
        classes = sitk.GetImageFromArray(np.digitize(scan, [1000, 5000]).astype(np.uint8))
        sitk.WriteImage(classes, tmp_path / file.name.replace("_0000", ""))
    exchange.restore(tmp_path, tmp_path / "masks")
    rows = evaluate(tmp_path / "masks", data).rows
    assert [(row.case, row.label, row.dice) for row in rows] == [
        (case, label, 1) for case in ("s2", "s3") for label in (3, 7)
    ]


def test_sides_that_had_other_terms_are_not_joined(data, tmp_path):
    from benchmarks.nnunet import main

    save(tmp_path / "out/nnunet/side.json", json.dumps({"terms": {"minutes": 5}}))
    with pytest.raises(LaminaError, match="was run with {'minutes': 5}"):
        main([str(data), str(tmp_path / "out"), "--only", "lamina"])
