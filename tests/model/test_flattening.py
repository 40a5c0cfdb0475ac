import numpy as np
import pytest
from PIL import Image

import lamina
from lamina.model.preprocessing import Band
from tests.training.settings import SMALL


def steep(offset=0):
    """Two layers of 6 rows that fall from left to right, with other backgrounds on each side."""
    rows, columns = np.indices((160, 64))
    return np.digitize(rows - 2 * columns - 8 - offset, [0, 6, 12]).astype(np.uint8)


def test_the_band_is_level_and_goes_back_where_it_came_from():
    classes = np.stack([steep(), steep(5)[:, ::-1]])
    band = Band.around_tissue(np.array([10, 200, 200, 10])[classes], 32)
    flat = band.flatten(classes, 0)
    tops = (flat == 1).argmax(axis=1)
    assert np.abs(tops - 10).max() <= 2
    # Columns whose band is cut by the picture's edge have no background of their own beyond it.
    inner = np.s_[:, :, 12:-12]
    assert np.array_equal(band.restore(flat, [0, 3])[inner], classes[inner])


def test_a_label_at_the_band_s_edge_does_not_run_on():
    band = Band(np.array([[2, 3]]), rows=2, height=6)
    restored = band.restore(np.ones((1, 2, 2), np.uint8), [0])
    assert restored[0].T.tolist() == [[0, 0, 1, 1, 0, 0], [0, 0, 0, 1, 1, 0]]


def test_a_blank_picture_gets_a_band_through_its_middle():
    assert Band.around_tissue(np.zeros((1, 40, 8)), 10).tops.tolist() == [[15] * 8]


@pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")
def test_a_flattened_model_gives_masks_on_the_scan_s_own_grid(tmp_path):
    random, data = np.random.default_rng(0), tmp_path / "data"
    for n in range(6):
        labels = steep(n) % 3
        image = np.array([20, 220, 120])[labels] + random.integers(10, size=labels.shape)
        for kind, picture in ("images", image), ("labels", labels):
            (data / kind).mkdir(parents=True, exist_ok=True)
            Image.fromarray(picture.astype(np.uint8)[::-1]).save(data / kind / f"{n}.png")
    (data / "dataset.toml").write_text("layers = [1, 2]")
    trained = lamina.train(data, tmp_path / "run", epochs=40, config=SMALL | {"validations": 0})
    assert trained.info.preprocessing.band == 32 and trained.info.validation.dice > 0.9
    scan = lamina.read_scan(data / "images" / "0.png")
    prediction = lamina.load_model(trained.model).segment(scan, uncertainty=True)
    truth = (steep() % 3)[::-1]
    assert (prediction.mask.slices[0] == truth)[truth > 0].mean() > 0.9
    assert prediction.uncertainty.voxels.shape == scan.voxels.shape
