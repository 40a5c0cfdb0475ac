import numpy as np
import pytest

import lamina
from lamina.outlining import sam

ROWS, COLUMNS = np.ogrid[:96, :128]
# An L, which no ellipse resembles.
SHAPE = (ROWS >= 20) & (ROWS < 70) & (COLUMNS >= 30) & (COLUMNS < 100)
SHAPE &= (ROWS >= 50) | (COLUMNS < 50)
BOX = (18, 28, 72, 103)


def picture(inside):
    return 100 * inside + np.random.default_rng(0).normal(50, 5, inside.shape)


def scan_of(voxels, **options):
    return lamina.Scan(voxels, lamina.Geometry.unoriented(voxels.shape[:3]), **options)


def dice(one, other):
    return 2 * (one & other).sum() / (one.sum() + other.sum())


@pytest.fixture(scope="module")
def weights():
    try:
        return sam.weights_folder() or sam.download_weights()
    except lamina.LaminaError:
        pytest.skip("SAM's weights cannot be downloaded here")


@pytest.mark.slow
def test_two_boxes_outline_the_slices_from_one_to_the_other(weights):
    scan = scan_of(picture(np.dstack([SHAPE] * 7)))
    mask = lamina.outline(scan, {1: BOX, 5: BOX}, name="bone", weights=weights)
    assert mask.geometry is scan.geometry
    assert not mask.voxels[..., [0, 6]].any()
    for k in range(1, 6):
        assert dice(mask.inside("bone")[..., k], SHAPE) > 0.95


@pytest.mark.slow
def test_clicks_take_away_and_add(weights):
    left, right, beyond = ((ROWS - 48) ** 2 + (COLUMNS - at) ** 2 < 12**2 for at in (30, 56, 78))
    image = picture(left + 0.8 * right + 0.8 * (beyond & ~right))
    segmenter = sam.BoxSegmenter(weights)
    encoded = segmenter.encode(image, (34, 16, 62, 69))
    plain = segmenter.segment(encoded)
    assert plain[left].mean() > 0.9
    assert plain[right].mean() > 0.9
    assert not plain[:, 69:].any()
    less = segmenter.segment(encoded, [sam.Click(48, 30), sam.Click(48, 56, inside=False)])
    assert less[left].mean() > 0.9
    assert less[right].mean() < 0.1
    assert segmenter.segment(encoded, [sam.Click(48, 80)])[48, 80]
    # SAM itself overrules a click in the middle of a plain disc.
    disc = segmenter.encode(picture(left), (35, 17, 61, 43))
    assert not segmenter.segment(disc, [sam.Click(48, 30, inside=False)])[48, 30]


@pytest.mark.parametrize(
    ("boxes", "cause"),
    [
        ({}, "is empty"),
        ({3: BOX}, "are 0 to 2"),
        ({-1: BOX}, "slice -1"),
        ({1.0: BOX}, "slice 1.0"),
        ({1: (72, 28, 18, 103)}, "holds no pixel"),
        ({1: (100, 0, 120, 20)}, "holds no pixel"),
        ({1: (1, 2, 3)}, "holds no pixel"),
    ],
)
def test_bad_boxes_are_refused_before_any_download(boxes, cause, tmp_path):
    with pytest.raises(lamina.LaminaError, match=cause):
        lamina.outline(scan_of(np.zeros((96, 128, 3))), boxes, weights=tmp_path)


def test_a_cine_asks_for_one_frame():
    with pytest.raises(lamina.LaminaError, match="4 frames"):
        lamina.outline(scan_of(np.zeros((96, 128, 3, 4)), stated_axis="frames"), {1: BOX})


def test_a_folder_of_weights_says_what_it_lacks(tmp_path, monkeypatch):
    monkeypatch.setenv(sam.WEIGHTS_VARIABLE, str(tmp_path))
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(lamina.LaminaError, match=r"has no model\.safetensors"):
        sam.weights_folder()
    (tmp_path / "model.safetensors").write_text("cut short")
    assert sam.weights_folder() == tmp_path
