import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from lamina.training.augmentation import augment_contrast, augment_geometry, augment_intensity
from lamina.training.plan import PUBLISHED, Augmentation


def numbered(batch, rows, columns):
    classes = torch.arange(rows * columns).view(1, rows, columns).repeat(batch, 1, 1)
    return classes[:, None].float(), classes


def test_no_change_cuts_the_middle_of_the_crop():
    images, classes = numbered(2, 10, 14)
    warped, labels = augment_geometry(images, classes, (6, 8), Augmentation(), 255)
    assert torch.equal(labels, classes[:, 2:8, 3:11])
    torch.testing.assert_close(warped, images[..., 2:8, 3:11], atol=1e-3, rtol=0)


def test_labels_move_with_their_pixels_and_are_unlabelled_beyond_the_crop():
    torch.manual_seed(0)
    classes = torch.zeros(16, 64, 64, dtype=torch.long)
    classes[:, 10:30, 20:55] = 1
    changes = Augmentation(flip_across=0.5, flip_down=0.5, rotation=1, zoom=1.3, elastic_px=3)
    images, labels = augment_geometry(classes[:, None].float(), classes, (64, 64), changes, 255)
    assert ((images[:, 0] > 0.5) == (labels == 1)).float().mean() > 0.995
    assert (labels == 255).any() and set(labels.unique().tolist()) == {0, 1, 255}


def test_merit_turns_and_flips_half_and_rotates_a_quarter():
    torch.manual_seed(0)
    images, classes = numbered(2000, 32, 32)
    changes = Augmentation(**PUBLISHED["merit-acdc"]["augmentation"])
    _, labels = augment_geometry(images, classes, (32, 32), changes, 0)
    mirrors = [torch.rot90(classes[0], turn).flip(0) for turn in range(4)]
    turned = sum((labels == mirror).flatten(1).all(1).float().mean() for mirror in mirrors)
    untouched = (labels == classes).flatten(1).all(1).float().mean()
    assert turned == pytest.approx(0.5, abs=0.04) and untouched == pytest.approx(0.27, abs=0.04)


@pytest.mark.parametrize(
    "effect",
    ["gamma", "contrast", "noise", "blur", "resolution", "bias_field", "speckle", "shadows"],
)
def test_each_shading_changes_its_share_of_samples_and_keeps_the_picture(effect):
    torch.manual_seed(0)
    picture = np.sin(np.indices((32, 96)).sum(axis=0) / 4) + np.random.default_rng(0).normal(
        0, 0.05, (32, 96)
    )
    images = torch.tensor(picture, dtype=torch.float32).repeat(200, 1, 1, 1)
    shaded = augment_intensity(images, Augmentation(**{effect: 0.5}))
    changed = ((shaded - images).abs().flatten(1).amax(1) > 1e-4).float().mean()
    assert changed == pytest.approx(0.5, abs=0.12)
    assert np.corrcoef(shaded.flatten(), images.flatten())[0, 1] > 0.9


def test_stretching_changes_a_square_s_shape_and_keeps_its_area():
    torch.manual_seed(0)
    classes = torch.zeros(200, 96, 96, dtype=torch.long)
    classes[:, 28:68, 28:68] = 1
    changes = Augmentation(stretch=2)
    _, labels = augment_geometry(classes[:, None].float(), classes, (96, 96), changes, 0)
    heights, widths = labels.any(2).sum(1), labels.any(1).sum(1)
    assert [(heights / widths).min(), (heights / widths).max()] == pytest.approx([0.5, 2], rel=0.1)
    assert (heights * widths).tolist() == pytest.approx([1600] * 200, rel=0.1)


@pytest.mark.parametrize("shape", [(32, 32), (3, 32, 32)])
def test_other_contrasts_part_tissues_that_look_alike_but_never_show_strokes(shape):
    torch.manual_seed(0)
    images = torch.linspace(0, 1, 32).expand(200, 1, *shape)
    classes = torch.ones(200, *shape, dtype=torch.long)
    classes[..., 16:, :] = 2

    def step_at_the_border(classes):
        changed = augment_contrast(images, classes, 0.5, 255)
        chosen = (changed != images).flatten(1).any(1)
        assert chosen.float().mean() == pytest.approx(0.5, abs=0.12)
        return (changed[chosen][..., 14, :] - changed[chosen][..., 17, :]).mean(-1).abs().mean()

    strokes = classes.masked_fill((torch.arange(32)[:, None] - 15.5).abs() > 4, 255)
    assert step_at_the_border(classes) > 4 * step_at_the_border(strokes)


def test_only_cuda_copies_without_waiting():
    # MPS may read a tensor that was freed while such a copy was under way.
    class Watch(TorchFunctionMode):
        copies = []

        def __torch_function__(self, function, types, arguments=(), options=None):
            if function is torch.Tensor.to:
                self.copies.append((options or {}).get("non_blocking", False))
            return function(*arguments, **(options or {}))

    images, classes = torch.rand(2, 1, 4, 16, 16), torch.zeros(2, 4, 16, 16, dtype=torch.long)
    with Watch():
        images, classes = augment_geometry(images, classes, (4, 16, 16), Augmentation(), 2)
        augment_intensity(augment_contrast(images, classes, 1, 2), Augmentation(noise=1))
    assert len(Watch.copies) >= 4 and not any(Watch.copies)
