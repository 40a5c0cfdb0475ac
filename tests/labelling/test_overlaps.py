"""Masks whose structures overlap keep their meaning when they are drawn on."""

import numpy as np
import pytest

import lamina
from tests.formats.builders import save_rtstruct, save_series, square

AFFINE = np.diag([-1.0, -1.0, 5.0, 1.0])


@pytest.mark.parametrize("toml", ["", '[labels]\n1 = "liver"\n2 = "tumour"'])
def test_an_edited_structure_set_still_overlaps(tmp_path, serve, toml):
    data = tmp_path / "export"
    save_series(data / "a", np.zeros((12, 12, 2), "i2"), AFFINE)
    drawn = {"liver": [square(1, 1, 9, 9, 0)], "tumour": [square(2, 2, 5, 5, 0)]}
    save_rtstruct(data / "a/RS.dcm", drawn, AFFINE, data / "a")
    (data / "dataset.toml").write_text(toml)
    serve(data, out=tmp_path / "work").ask("edit", case=0, slice=0, runs=[[130, 1, 0, 2]])
    serve.stop()
    sizes = {row.name: row.voxels for row in lamina.measure(tmp_path / "work").rows}
    assert sizes == {"liver": 64, "tumour": 10}
