import shutil

import nibabel
import numpy as np
import pytest
import torch

from lamina import LaminaError, LaminaWarning
from lamina.datasets import assign_splits, open_dataset
from lamina.runtime.hardware import Hardware
from lamina.training.plan import Request
from lamina.training.planning.planner import make_plan
from tests.datasets.builders import save
from tests.training.settings import write_layers
from tests.training.shapes import write_volumes


def plan_for(data, **request):
    dataset = assign_splits(open_dataset(data))
    return make_plan(dataset, Request(pretrained=False, **request), Hardware.choose("cpu"), None)


@pytest.fixture
def copy(phantoms, tmp_path):
    return shutil.copytree(phantoms, tmp_path / "copy")


def test_test_cases_are_never_read(copy):
    (copy / "images" / "phantom10_frame01.nii.gz").write_bytes(b"reserved")
    assert not any("phantom10" in name for name in plan_for(copy).cases)


def test_a_copy_of_a_validation_scan_does_not_train(copy):
    for kind in ("images", "labels"):
        shutil.copy(
            copy / kind / "phantom09_frame01.nii.gz", copy / kind / "phantom01_frame01.nii.gz"
        )
    with pytest.warns(LaminaWarning, match="Left out of training.*phantom01_frame01"):
        assert "phantom01_frame01" not in plan_for(copy).cases


@pytest.mark.parametrize(
    ("name", "batch", "epochs"), [("merit-synapse", 24, 300), ("merit-acdc", 12, 400)]
)
def test_the_merit_recipes_are_as_published(copy, name, batch, epochs):
    (copy / "dataset.toml").write_text('modality = "ct"')
    plan = plan_for(copy, recipe=name)
    recipe = plan.recipe
    assert (recipe.batch, plan.epochs, plan.patch, recipe.dice_weight) == (
        batch,
        epochs,
        (256, 256),
        0.7,
    )
    assert (recipe.optimiser, recipe.learning_rate, recipe.weight_decay) == ("adamw", 1e-4, 1e-4)
    windows = [tuple(dict(window).values()) for window in plan.info.preprocessing.windows]
    assert windows == ([(-125, 275, -125, 400)] if name == "merit-synapse" else [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "options"), [("default", {"per_scale_statistics": True}), ("merit-acdc", {})]
)
def test_only_the_default_recipe_gives_merit_statistics_for_each_scale(phantoms, recipe, options):
    plan = plan_for(phantoms, recipe=recipe, network="merit-parallel-tiny")
    assert plan.info.network.options == options


def test_the_lightreseg_recipe_trains_the_published_network_on_whole_pictures(tmp_path):
    plan = plan_for(write_layers(tmp_path), recipe="lightreseg")
    assert (plan.info.network.name, plan.info.network.options) == ("lightreseg", {})
    assert (plan.patch, plan.recipe.dice_weight, plan.recipe.optimiser) == ((48, 56), 0, "adam")


@pytest.mark.parametrize("description", ['modality = "oct"', ""])
def test_pictures_that_may_be_oct_are_never_turned_upside_down(tmp_path, description):
    (write_layers(tmp_path) / "dataset.toml").write_text(description)
    changes = plan_for(tmp_path).recipe.augmentation
    assert changes.flip_down == changes.turn_and_flip == 0 and changes.rotation_degrees <= 25


def write_slopes(folder, slope, brightness=(0, 100, 200), slices=1):
    """Two layers, 30 rows each, that fall by `slope` rows a column."""
    rows, columns = np.indices((700, 600))
    for n in range(5):
        depth = rows - slope * columns - 20 - n
        mask = np.where((depth >= 0) & (depth < 60), depth // 30 + 1, 0).astype(np.uint8)
        masks = np.stack([mask * (index == 0) for index in range(slices)])
        save(folder / f"images/{n}.npy", np.stack([np.uint8(brightness)[mask]] * slices))
        save(folder / f"labels/{n}.npy", masks)
    (folder / "dataset.toml").write_text("layers = [1, 2]")
    return folder


@pytest.mark.parametrize("slices", [1, 5])
def test_flat_layers_give_up_width_however_few_slices_are_drawn(tmp_path, slices):
    recipe = plan_for(write_slopes(tmp_path, 0, slices=slices)).recipe
    assert (recipe.scale, recipe.band) == ((1, 0.48), None)


def test_steep_layers_are_flattened_into_a_band_that_holds_them(tmp_path):
    plan = plan_for(write_slopes(tmp_path, 1))
    assert plan.recipe.scale == (1, 0.32) and 60 < plan.info.preprocessing.band <= 128
    assert plan_for(tmp_path, config={"band": 0}).info.preprocessing.band is None
    assert plan_for(tmp_path, config={"scale": [0.3, 0.3]}).info.preprocessing.band <= 64


def test_steep_layers_that_are_not_bright_keep_their_resolution_instead(tmp_path):
    recipe = plan_for(write_slopes(tmp_path, 1, brightness=(200, 100, 0))).recipe
    assert (recipe.scale, recipe.band) == ((1, 1), None)


@pytest.mark.parametrize(("names", "chance"), [(("left kidney", "right kidney"), 0), ("ab", 0.5)])
def test_a_long_run_mirrors_all_but_paired_organs(copy, names, chance):
    labels = '[labels]\n1 = "{}"\n2 = "{}"\n3 = "x"'.format(*names)
    (copy / "dataset.toml").write_text(f'modality = "mr"\n{labels}')
    changes = plan_for(copy, minutes=600).recipe.augmentation
    assert (changes.flip_across, changes.flip_down, changes.turn_and_flip) == (chance, chance, 0)


@pytest.mark.parametrize(
    ("budget", "device", "width"),
    [
        ({"minutes": 60}, "cpu", 16),
        ({"epochs": 50}, "cpu", 16),
        ({"minutes": 480}, "cpu", 32),
        ({"epochs": 5000}, "cpu", 32),
        ({"minutes": 1}, "cuda", 16),
        ({"minutes": 5}, "cuda", 32),
    ],
)
def test_a_long_run_gets_the_wider_network(phantoms, monkeypatch, budget, device, width):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "a GPU")
    hardware = Hardware(torch.device(device), torch.float32)
    request = Request(pretrained=False, **budget)
    recipe = make_plan(assign_splits(open_dataset(phantoms)), request, hardware, None).recipe
    assert recipe.network_options["widths"][0] == width
    assert recipe.batch == (16 if device == "cuda" else 6)


@pytest.mark.parametrize("network", ["merit-cascaded-mini", "merit-parallel-mini"])
def test_mini_merit_learns_from_patches_at_full_resolution(phantoms, network):
    plan = plan_for(phantoms, network=network)
    assert (plan.recipe.scale, plan.patch, plan.recipe.optimiser) == ((1, 1), (128, 128), "muon")
    assert plan.info.decoding.exact_tile and plan.info.decoding.tile == (128, 128)


@pytest.mark.parametrize(("turn", "depth"), list(enumerate(["down", "right", "up", "left"])))
def test_the_direction_of_the_layers_is_found(tmp_path, turn, depth):
    data = write_layers(tmp_path, turn=lambda picture: np.rot90(picture, turn))
    assert plan_for(data).info.preprocessing.depth == depth


@pytest.mark.parametrize("reachable", [True, False])
def test_auto_takes_the_pretrained_encoder_or_says_why_not(
    phantoms, monkeypatch, recwarn, reachable
):
    def download(repository, name):
        if not reachable:
            raise ConnectionError
        return name

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    dataset = assign_splits(open_dataset(phantoms))
    plan = make_plan(dataset, Request(), Hardware.choose("cpu"), None)
    assert ("backbone" in plan.info.network.options) == reachable
    assert any("could not be downloaded" in str(w.message) for w in recwarn) != reachable


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"bach": 4}, "bach is not a setting"),
        ({"augmentation": {"gamma": 7}}, "augmentation.gamma is 7"),
        ({"network": "vnet"}, "no network 'vnet'"),
        ({"network_options": {"depth": 3}}, "no option 'depth'"),
        ({"network_options": 3}, "must be a table"),
        ({"window": [5, 1]}, "window"),
    ],
)
def test_a_bad_setting_is_named(phantoms, config, cause):
    with pytest.raises(LaminaError, match=cause):
        plan_for(phantoms, config=config)


def test_volumes_are_all_cut_in_the_plane_of_most(tmp_path):
    mask = np.zeros((20, 24, 28), np.uint8)
    mask[4:12, 6:14, 8:20] = 1
    for n, first_mm in enumerate([1, 1, 1, 1, 1.2, 1.2]):
        for kind, voxels in ("images", 50 * mask + n), ("labels", np.roll(mask, n, axis=0)):
            (tmp_path / kind).mkdir(exist_ok=True)
            image = nibabel.Nifti1Image(voxels, np.diag([first_mm, 1, 1, 1]))
            image.header.set_xyzt_units("mm")
            nibabel.save(image, tmp_path / kind / f"{n}.nii")
    plan = plan_for(tmp_path)
    assert plan.info.preprocessing.plane == "axial"
    assert plan.slices == 28 * list(plan.cases.values()).count("train")


@pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")
@pytest.mark.parametrize(("every", "minutes", "rounds"), [(1, 10, 0), (1, 60, 4), (10, 10, 4)])
def test_guesses_are_made_only_if_the_drawn_slices_would_be_worn_out(
    tmp_path, every, minutes, rounds
):
    masks = np.zeros((4, 16, 16, 160), int)
    masks[:, 4:12, 4:12, ::every] = 1
    data = write_volumes(tmp_path, masks, (1, 1, 5))
    (data / "labels/case3.nii").unlink()
    (data / "dataset.toml").write_text('drawn = "slices"')
    plan = plan_for(data, minutes=minutes)
    assert (plan.recipe.rounds, len(plan.unlabelled)) == (rounds, rounds // 4)
    assert any("320 drawn slices" in reason for reason in plan.reasons) == (not rounds)


@pytest.mark.filterwarnings("ignore:Many of the 10 masks lack")
def test_a_label_that_many_patients_lack_is_taken_for_a_lesion(tmp_path):
    masks = np.zeros((10, 32, 32, 2), int)
    masks[:, 8:24, 8:24], masks[::2, 12:16, 12:16] = 1, 2
    assert plan_for(write_volumes(tmp_path, masks, (1, 1, 5))).lesions == (2,)
