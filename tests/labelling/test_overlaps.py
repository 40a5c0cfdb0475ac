"""Masks whose structures overlap keep their meaning when they are drawn on."""

from dataclasses import replace

import numpy as np
import pytest

import lamina
from lamina.labelling.opening import open_project
from lamina.labelling.store import Store
from tests.formats.builders import save_rtstruct, save_series, square

AFFINE = np.diag([-1.0, -1.0, 5.0, 1.0])


@pytest.mark.parametrize("toml", ["", '[labels]\n1 = "liver"\n2 = "tumour"'])
def test_an_edited_structure_set_still_overlaps(tmp_path, toml):
    data = tmp_path / "export"
    save_series(data / "a", np.zeros((12, 12, 2), "i2"), AFFINE)
    drawn = {"liver": [square(1, 1, 9, 9, 0)], "tumour": [square(2, 2, 5, 5, 0)]}
    save_rtstruct(data / "a/RS.dcm", drawn, AFFINE, data / "a")
    (data / "dataset.toml").write_text(toml)
    store = Store(open_project(data, tmp_path / "work", None))
    drawing = store.drawing(0)
    voxels = drawing.voxels.copy()
    voxels[10, 10, 0] = 2
    store.save(0, replace(drawing, voxels=voxels), "person")
    sizes = {row.name: row.voxels for row in lamina.measure(tmp_path / "work").rows}
    assert sizes == {"liver": 64, "tumour": 10}
