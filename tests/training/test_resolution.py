"""The planner on tasks unlike hearts and retinas."""

import numpy as np
import pytest
from PIL import Image

from lamina import LaminaError
from lamina.training.planning.survey import apparent_thickness
from tests.training.shapes import ball, write_bodies, write_nuclei, write_vessels, write_volumes
from tests.training.test_planning import plan_for


def test_thin_vessels_keep_their_resolution_and_thick_bands_give_it_up(tmp_path):
    thin, thick = (plan_for(write_vessels(tmp_path / str(w), w), minutes=10) for w in (2, 60))
    assert thin.recipe.network == "unet" and min(thin.recipe.scale) > 0.85
    assert max(thick.recipe.scale) < 0.4
    assert "only 1 slice" in thick.reasons[0] and "true masks keep Dice 0.9" in thick.reasons[1]


@pytest.mark.slow
def test_large_organs_in_long_scans_are_seen_coarsely_and_tiny_lesions_are_not(tmp_path):
    organs = plan_for(write_bodies(tmp_path / "organs", 45, 3), minutes=10, network="unet-3d")
    lesions = plan_for(write_bodies(tmp_path / "lesions", 3, 12), minutes=10)
    assert lesions.recipe.network == "unet-3d"
    assert (
        "would need pixels 1.7 times as wide"
        in plan_for(tmp_path / "organs", minutes=10).reasons[0]
    )
    assert organs.info.preprocessing.between_mm > 3 < min(organs.info.preprocessing.spacing_mm)
    assert organs.patch[0] * organs.info.preprocessing.spacing_mm[0] > 90  # a whole organ
    assert max(lesions.info.preprocessing.spacing_mm) < 2.4
    longer = plan_for(tmp_path / "organs", minutes=120)
    assert np.prod(longer.patch_shape) > 2 * np.prod(organs.patch_shape)
    assert longer.recipe.network == "unet-3d" and longer.recipe.scale > organs.recipe.scale


@pytest.mark.parametrize(
    ("between_mm", "network", "flat_levels"), [(1, "unet-3d", 0), (2, "unet-3d", 1), (4, "unet", 2)]
)
def test_the_network_and_its_kernels_follow_the_spacing(tmp_path, between_mm, network, flat_levels):
    data = write_nuclei(tmp_path, 3, (40, 40, 18), (1, 1, between_mm))
    plan = plan_for(data)
    assert plan.recipe.network == network
    assert ("4.0 times as far apart" if network == "unet" else "volumes") in plan.reasons[0]
    recipe = plan_for(data, network="unet-3d").recipe
    assert recipe.network_options["flat_levels"] == flat_levels
    assert bool(recipe.augmentation.tilt_degrees) == (between_mm == 1)


@pytest.mark.parametrize("between", [1, 3])
def test_the_slice_distance_shows_in_the_masks(between):
    labels = ball((60 // between, 60, 60), (between, 1, 1), (30, 30, 30), 24).astype(np.uint8)
    assert apparent_thickness(labels, np.ones_like(labels, bool)) == pytest.approx(between, rel=0.1)


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"network": "unet", "config": {"patch_slices": 4}}, "one slice at a time"),
        ({"network": "unet-3d", "recipe": "lightreseg"}, "takes volumes"),
    ],
)
def test_a_patch_must_suit_its_network(phantoms, request_, cause):
    with pytest.raises(LaminaError, match=cause):
        plan_for(phantoms, **request_)


def test_a_patch_shows_the_surroundings_of_large_structures_but_costs_small_ones_no_detail(
    tmp_path,
):
    def scale(name, radius, reach):
        centres = [(256 + x, 256 + y, 0) for x, y in ((-reach, 0), (reach, 0), (0, reach))]
        mask = np.any([ball((512, 512, 1), (1, 1, 1), c, radius) for c in centres], axis=0)
        return plan_for(write_volumes(tmp_path / name, [mask] * 3, (1, 1, 1))).recipe.scale[0]

    # The anatomy spans 340 pixels, which a patch of 128 nearly holds at a scale of 0.47.
    assert scale("large", 60, 110) == 128 / 512
    assert scale("small", 7, 163) > 0.45
    assert scale("compact", 20, 15) == 1


def test_few_pictures_are_varied_more_and_mirrored_unless_a_structure_has_a_side(tmp_path):
    def changes(name, columns, minutes):
        for n, column in enumerate(columns):
            mask = ball((64, 64), (1, 1), (32, column), 9).astype(np.uint8)
            for kind, picture in ("images", mask * 90 + n), ("labels", mask):
                (tmp_path / name / kind).mkdir(parents=True, exist_ok=True)
                Image.fromarray(picture).save(tmp_path / name / kind / f"case{n}.png")
        return plan_for(tmp_path / name, minutes=minutes).recipe.augmentation

    anywhere, left = [15, 48, 17, 46, 19, 44], [15, 16, 17, 18, 19, 20]
    brief, varied = changes("brief", anywhere, 0.05), changes("varied", anywhere, 1)
    assert (brief.stretch, brief.flip_across) == (1, 0)
    assert varied.stretch > 1 and varied.zoom > brief.zoom and varied.flip_across
    assert not changes("sided", left, 1).flip_across
