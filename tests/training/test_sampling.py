import numpy as np
import pytest
import torch

from lamina.datasets import assign_splits, open_dataset
from lamina.runtime.hardware import Hardware
from lamina.runtime.processes import Processes
from lamina.training.cache import Cache
from lamina.training.plan import Request
from lamina.training.planning.planner import make_plan
from lamina.training.sampling import PastingSampler, Sampler
from tests.datasets.builders import save
from tests.training.test_planning import plan_for

pytestmark = pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")


def first_batch(folder, image, mask, **config):
    for name in range(2):
        image[0, 0, name] += 1  # or one would be left out as the other's copy
        save(folder / f"data/images/{name}.npy", image)
        save(folder / f"data/labels/{name}.npy", mask)
    config = {"foreground": 1, "patch": (32, 32), "window": (0, 8), "batch": 100} | config
    dataset = assign_splits(open_dataset(folder / "data"))
    plan = make_plan(dataset, Request(network="unet", config=config), Hardware.choose("cpu"), None)
    cache = Cache(folder, plan.info)
    for case in dataset.cases:
        cache.add(dataset, case)
    return Sampler(cache, cache.volumes(dataset.cases), plan, Processes())(0)


@pytest.mark.parametrize(("margin", "expected"), [(0, {1, 2}), (1, {1, 2, 3}), (2, {1, 2, 3, 4})])
def test_foreground_patches_reach_just_past_a_structure_s_ends(tmp_path, margin, expected):
    image, mask = np.zeros((2, 8, 128, 128), np.uint8)
    image[:, 100:108, 20:28] = np.arange(1, 9)[:, None, None]  # a spot that tells its slice
    mask[:2, 100:108, 20:28] = 1
    images, classes = first_batch(tmp_path, image, mask, margin_slices=margin, blank=0)
    spots = (8 * images.amax(dim=(1, 2, 3))).round()
    assert set(spots.tolist()) == expected
    assert (classes == 1).any(dim=(1, 2)).tolist() == (spots <= 2).tolist()


def test_a_blank_patch_is_as_dark_as_the_background_gets_and_holds_no_label(tmp_path):
    image, mask = np.full((2, 128, 128), 6, np.uint8), np.zeros((2, 128, 128), np.uint8)
    image[:, ::4] = 2
    image[:, 60:68, 60:68], mask[:, 60:68, 60:68] = 0, 1  # the structure is darker still
    images, classes = first_batch(tmp_path, image, mask, blank=0.5)
    blank = images[(classes == 0).all(dim=(1, 2))].float()
    assert 35 < len(blank) < 65
    assert (8 * blank.mean(dim=(1, 2, 3))).round().unique().tolist() == [2]
    grain = blank.std(dim=(1, 2, 3))
    assert grain.min() == 0
    assert 0.02 < grain.max() < 0.06


def test_slices_between_lone_labelled_ones_are_not_taken_for_ends(tmp_path):
    image, mask = np.zeros((2, 10, 128, 128), np.uint8)
    image[:, 60:68, 60:68] = 4
    mask[::5, 60:68, 60:68] = 1
    _, classes = first_batch(tmp_path, image, mask, blank=0)
    assert (classes == 1).any(dim=(1, 2)).all()


def test_unlabelled_slices_are_never_shown(tmp_path):
    image, mask = np.zeros((2, 8, 128, 128), np.uint8)
    mask[:2, 60:68, 60:68], mask[2:] = 1, 9
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "dataset.toml").write_text("ignore = 9")
    _, classes = first_batch(tmp_path, image, mask, blank=0, foreground=0.5)
    assert (classes == 0).any(dim=(1, 2)).all()


class Plain:
    def __init__(self, plan, value):
        self.plan, self.value, self.processes = plan, value, Processes()

    def __call__(self, step):
        classes = torch.full((200, 40, 40), self.value)
        return classes[:, None].float(), classes


def test_boxes_are_pasted_both_ways_with_their_labels(phantoms):
    plan = plan_for(phantoms, config={"patch": [32, 32], "paste": 0.5})
    images, classes = PastingSampler(Plain(plan, 0), Plain(plan, 1), 0.25)(1)
    assert (images[:, 0] == classes).all()
    ground = classes[:, 0, 0]
    pasted = (classes != ground[:, None, None]).sum((1, 2))
    assert 30 < ground.sum() < 70 and 80 < pasted.count_nonzero() < 120
    assert pasted[pasted > 0].min() >= 9**2 and pasted.max() <= 23**2
