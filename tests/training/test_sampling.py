import numpy as np
import pytest

from lamina.datasets import assign_splits, open_dataset
from lamina.model.hardware import Hardware
from lamina.model.team import Team
from lamina.training.cache import Cache
from lamina.training.plan import Request
from lamina.training.planning import make_plan
from lamina.training.sampling import Sampler
from tests.datasets.builders import save


@pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")
@pytest.mark.parametrize(("margin", "expected"), [(0, {1, 2}), (1, {1, 2, 3}), (2, {1, 2, 3, 4})])
def test_foreground_patches_reach_just_past_a_structure_s_ends(tmp_path, margin, expected):
    image, mask = np.zeros((2, 8, 128, 128), np.uint8)
    image[:, 100:108, 20:28] = np.arange(1, 9)[:, None, None]  # a spot that tells its slice
    mask[:2, 100:108, 20:28] = 1
    for name in range(2):
        image[0, 0, name] = 1  # or one would be left out as the other's copy
        save(tmp_path / f"data/images/{name}.npy", image)
        save(tmp_path / f"data/labels/{name}.npy", mask)
    config = {"margin_slices": margin, "foreground": 1, "patch": (32, 32), "window": (0, 8)}
    dataset = assign_splits(open_dataset(tmp_path / "data"))
    request = Request(network="unet", config=config | {"batch": 100})
    plan = make_plan(dataset, request, Hardware.choose("cpu"), None)
    cache = Cache(tmp_path, plan.info)
    for case in dataset.cases:
        cache.add(dataset, case)
    images, classes = Sampler(cache, cache.volumes(dataset.cases), plan, Team())(0)
    spots = (8 * images.amax(dim=(1, 2, 3))).round()
    assert set(spots.tolist()) == expected
    assert (classes == 1).any(dim=(1, 2)).tolist() == (spots <= 2).tolist()
