import nibabel
import numpy as np
import pytest

from lamina import read_scan
from lamina.core.geometry import Geometry
from lamina.viewer.stack import has_true_orientation, side_markers


def test_an_oblique_edge_names_both_directions_with_the_stronger_first():
    cos, sin = np.cos(np.radians(30)), np.sin(np.radians(30))
    affine = np.array([[-cos, sin, 0, 0], [-sin, -cos, 0, 0], [0, 0, 5, 0], [0, 0, 0, 1]])
    sides = side_markers(Geometry((8, 8, 3), affine))
    assert sides == {"left": "RA", "right": "LP", "top": "AL", "bottom": "PR"}


@pytest.mark.filterwarnings("ignore:A NIfTI sform")
@pytest.mark.parametrize(("pixdim", "trusted"), [((1, 1, 1), True), ((1.5, 1.5, 10), False)])
def test_a_placeholder_sform_gives_no_sides(tmp_path, pixdim, trusted):
    image = nibabel.Nifti1Image(np.zeros((8, 8, 3), np.int16), np.diag([-1.0, -1, 1, 1]))
    image.header.set_zooms(pixdim)
    nibabel.save(image, tmp_path / "a.nii")
    assert has_true_orientation(read_scan(tmp_path / "a.nii")) is trusted


@pytest.mark.real_data
@pytest.mark.filterwarnings("ignore:A NIfTI sform")
def test_acdc_has_no_sides_and_a_ct_series_has(shared):
    assert not has_true_orientation(read_scan(shared / "acdc/patient001/patient001_frame01.nii.gz"))
    assert has_true_orientation(read_scan(shared / "samples/ct-dicom-jpeg2000"))
