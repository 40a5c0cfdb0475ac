import nibabel
import numpy as np
import pytest

from lamina import LaminaWarning
from lamina.datasets import assign_splits, open_dataset
from lamina.runtime.hardware import Hardware
from lamina.training.plan import Request
from lamina.training.planning.planner import make_plan


def plan_for(folder, pixel_mm, labels='1 = "liver"\n2 = "spleen"', init=None, **config):
    mask = np.zeros((48, 48, 2), np.uint8)
    mask[8:24, 8:40], mask[24:40, 8:40] = 1, 2
    for n in range(5):
        for kind, voxels in ("images", 50 * mask + n), ("labels", np.roll(mask, n, axis=0)):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            affine = np.diag([pixel_mm, pixel_mm, 100, 1])
            nibabel.save(nibabel.Nifti1Image(voxels, affine), folder / kind / f"{n}.nii")
    (folder / "dataset.toml").write_text(f'modality = "mr"\n[labels]\n{labels}')
    request = Request(pretrained=False, config=config, init=init and "model")
    return make_plan(assign_splits(open_dataset(folder)), request, Hardware.choose("cpu"), init)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return plan_for(tmp_path_factory.mktemp("first"), 2.0).info.decoded(largest_only=(2,))


@pytest.mark.parametrize("pixel_mm", [0.6, 1.0, 6.0])
def test_the_model_s_spacing_is_kept(tmp_path, model, pixel_mm):
    plan = plan_for(tmp_path, pixel_mm, init=model)
    assert plan.info.preprocessing.spacing_mm == pytest.approx((2, 2))


def test_a_spacing_at_which_nothing_would_be_left_is_given_up_aloud(tmp_path, model):
    with pytest.warns(LaminaWarning, match="would span 2 pixels"):
        plan = plan_for(tmp_path, 0.125, init=model)
    assert plan.info.preprocessing.spacing_mm == pytest.approx((0.125, 0.125))


def test_settings_overrule_the_model(tmp_path, model):
    view = plan_for(tmp_path, 1.0, init=model, window=[10, 90], scale=[1, 1]).info.preprocessing
    assert (view.normalisation, view.windows[0].high, view.spacing_mm) == ("window", 90, (1, 1))


def test_clean_up_follows_a_structure_s_name(tmp_path, model):
    plan = plan_for(tmp_path, 2.0, '1 = "Spleen"\n2 = "liver"', init=model)
    assert plan.info.decoding.largest_only == (1,)
