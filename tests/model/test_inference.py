import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch

from lamina import Geometry, LaminaError, LaminaWarning, Scan
from lamina.core.description import Description
from lamina.model.engine import TorchEngine
from lamina.model.inference import Member
from lamina.model.info import Architecture, Decoding, ModelInfo
from lamina.model.locating import model_files
from lamina.model.predictor import Model
from lamina.model.preprocessing import Preprocessing, Window
from lamina.runtime.hardware import Hardware

CPU = Hardware.choose("cpu", "float32")
AS_IS = Window(low=-9, high=9, centre=0, width=1)


def model_of(engine, network="unet", plane=None, **decoding):
    info = ModelInfo(
        network=Architecture(name=network),
        values=(0, 1),
        description=Description(),
        preprocessing=Preprocessing(plane=plane, normalisation="window", windows=(AS_IS,)),
        decoding=Decoding(**decoding),
    )
    return Model((Member(info, engine),), CPU)


class Threshold:
    """Labels what is positive, and runs out of memory on a batch of more than `room`."""

    def __init__(self, room=10**6):
        self.room, self.batches = room, []

    def __call__(self, images):
        self.batches.append(len(images))
        if len(images) > self.room:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return torch.cat([-images, images], dim=1)


def noise(shape, steps=(1, 1, 5)):
    voxels = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    return Scan(voxels, Geometry(shape, np.diag([*steps, 1])))


def test_a_batch_shrinks_until_it_fits_and_stays_small():
    engine, scan = Threshold(room=3), noise((64, 64, 40))
    model = model_of(engine)
    assert np.array_equal(model.predict(scan).voxels, scan.voxels > 0)
    assert engine.batches[:5] == [32, 16, 8, 4, 2]
    engine.batches.clear()
    model.predict(scan)
    assert engine.batches == [2] * 20


def test_a_slice_that_cannot_fit_fails_alone():
    engine, scan = Threshold(room=0), noise((64, 64, 40))
    model = model_of(engine)
    with pytest.raises(LaminaError, match="64 × 64 pixels does not fit"):
        model.predict(scan)
    engine.room, engine.batches = 100, []
    model.predict(scan)
    assert engine.batches == [32, 8]


def test_graphs_are_freed_when_memory_runs_out():
    class FullPool:
        recorded = True

        def run(self, forward, images):
            return Threshold(room=0 if self.recorded else 100)(images)

        def release(self):
            self.recorded = False

    scan = noise((512, 512, 1))  # which no smaller batch could help
    model = model_of(TorchEngine(torch.nn.Identity(), CPU, FullPool()))
    assert np.array_equal(model.predict(scan).voxels, scan.voxels > 0)


def test_another_error_is_not_taken_for_a_lack_of_memory():
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        model_of(lambda _: torch.ones(2, 3) @ torch.ones(2, 3)).predict(noise((8, 8, 2)))


@pytest.mark.parametrize(("network", "batch"), [("unet", 8), ("merit-cascaded", 32)])
def test_small_slices_count_as_the_tiles_that_they_fill(network, batch):
    engine = Threshold()
    model_of(engine, network, tile=(128, 128), exact_tile=True).predict(noise((20, 30, 64)))
    assert set(engine.batches) == {batch}


def below_a_bright_pixel(images):
    lit = images.clamp(min=0).cumsum(dim=2) - 0.5
    return torch.cat([-lit, lit], dim=1)


@pytest.mark.parametrize("steps", [(1, 1, 1), (1.2, 1, 1), (1, 1.2, 1), (1, 1, 1.2)])
@pytest.mark.parametrize(
    ("plane", "down"), [("axial", np.s_[2, :4, 4]), ("coronal", np.s_[2, 3, :5])]
)
def test_volumes_are_cut_in_the_model_s_plane(steps, plane, down):
    """Down the screen is posterior in an axial slice, and inferior in a coronal one."""
    voxels, expected = np.zeros((2, 6, 7, 8), np.float32)
    voxels[2, 3, 4], expected[down] = 1, 1
    scan = replace(noise(voxels.shape, steps), voxels=voxels)
    mask = model_of(below_a_bright_pixel, plane=plane).predict(scan)
    assert mask.geometry is scan.geometry and np.array_equal(mask.voxels, expected)


def test_thick_slices_in_another_plane_are_warned_of_and_oblique_ones_are_not():
    model, scan = model_of(Threshold(), plane="axial"), noise((8, 8, 8), (1, 5, 1))
    with pytest.warns(LaminaWarning, match="are coronal.*learned axial"):
        model.predict(scan)
    oblique = np.array([[1, 0, 0, 0], [0, 4, -0.6, 0], [0, 3, 0.8, 0], [0, 0, 0, 1]])
    with warnings.catch_warnings(action="error"):
        model.predict(replace(scan, geometry=Geometry((8, 8, 8), oblique)))


def test_models_of_two_planes_make_no_ensemble():
    members = [model_of(Threshold(), plane=plane).members[0] for plane in ("axial", "coronal")]
    with pytest.raises(LaminaError, match="different planes"):
        Model(tuple(members), CPU).predict(noise((8, 8, 8), (1, 1, 1)))


def test_long_names_joined_by_commas_are_an_ensemble(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [letter * 100 for letter in "abc"]
    for name in names:
        (tmp_path / name).touch()
    assert [file.name for file in model_files(",".join(names))] == names
