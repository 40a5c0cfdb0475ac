"""Strokes, structures that were not drawn, and scans with no mask."""

import shutil

import nibabel
import numpy as np
import pytest
import torch

import lamina
from lamina.cli.training_view import show_result
from lamina.core.description import Description
from lamina.model.inference import Inference, Member
from lamina.model.info import ModelInfo
from lamina.model.preprocessing import Stack, Window
from lamina.runtime.hardware import Hardware
from lamina.training import pseudo_labels
from lamina.training.partial_labels import (
    Marginal,
    class_offset,
    possible_classes,
    spread_background,
)
from lamina.training.pseudo_labels import TrainingSet
from lamina.training.trainer import Trainer
from tests.training.shapes import write_nuclei
from tests.training.test_planning import plan_for

NAMES = '[labels]\n1 = "large"\n2 = "small"\n'
SMALL = {
    "network": "unet",
    "network_options": {"widths": [8, 16]},
    "learning_rate": 0.02,
    "batch": 8,
    "validations": 0,
    "quantise": False,
}
INFO = ModelInfo(
    network={"name": "unet"}, values=(0, 1, 2), description=Description(), preprocessing={}
)
pytestmark = pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")


def nuclei(folder, rows, toml=""):
    """A case for each of `rows`: whether it has a mask, its split, and what is undrawn."""
    write_nuclei(folder, len(rows), (32, 32, 8), (1, 1, 4))
    lines = [
        f"images/case{n}.nii,{f'labels/case{n}.nii' * masked},p{n},{split},{undrawn}"
        for n, (masked, split, undrawn) in enumerate(rows)
    ]
    (folder / "cases.csv").write_text("\n".join(["image,label,patient,split,undrawn", *lines]))
    (folder / "dataset.toml").write_text(toml + NAMES)
    return folder


def rewrite(file, change):
    image = nibabel.load(file, mmap=False)
    voxels = change(np.asarray(image.dataobj)).astype(image.get_data_dtype())
    nibabel.save(nibabel.Nifti1Image(voxels, image.affine, image.header), file)


def test_background_spreads_beyond_its_strokes_only_where_every_structure_has_one():
    classes = np.full((4, 1, 12), 255, np.uint8)
    classes[::2, 0, [2, 5, 9]] = 0, 1, 0
    classes[0, 0, 6] = 2
    spread_background(classes, INFO)
    u = 255
    assert classes[0, 0].tolist() == [0, 0, 0, u, u, 1, 2, u, u, 0, 0, 0]
    assert (classes[1] == u).all() and np.count_nonzero(classes[2] != u) == 3


def test_background_does_not_spread_from_a_correction_at_one_side():
    classes = np.full((1, 40, 40), 255, np.uint8)
    classes[0, 18:22, 10], classes[0, 18:22, 12], classes[0, 5:9, 25] = 1, 2, 0
    drawn = classes.copy()
    spread_background(classes, INFO)
    assert (classes == drawn).all()


@pytest.mark.parametrize(("others", "empty"), [(0, True), (6, False)])
def test_background_strokes_alone_empty_a_slice_only_in_a_scan_stroked_throughout(others, empty):
    classes = np.full((5 + others, 1, 8), 255, np.uint8)
    classes[:5, 0, 0] = 0
    classes[[1, 2, 4], 0, 4:6] = 1, 2
    spread_background(classes, INFO)
    assert (classes[0] == 0).all() == empty
    assert (classes[3, 0, 1:] == 255).all()  # the structures go on at both sides of it


def test_a_pseudo_label_does_not_teach_where_a_structure_ends():
    classes = np.zeros((7, 1, 2), np.uint8)
    classes[1:5, 0, 0] = 1
    ends = pseudo_labels._ends(classes, [1])
    assert np.argwhere(ends).tolist() == [[n, 0, 0] for n in (0, 1, 4, 5)]


def test_a_pseudo_label_yields_to_the_drawing_and_counts_only_where_sure_and_joined_to_it():
    seen = np.array([[[0, 1, 1, 1, 0, 1, 0, 2, 0.5, 0]]], np.float32)
    u, window = 255, Window(low=0, high=9, centre=0, width=1)
    drawn = np.array([[[u, 1, u, 0, u, u, u, u, u, u]]], np.uint8)

    def nearest(images):
        return -20 * (images - torch.arange(3.0)[:, None, None]).abs()

    inference = Inference([Member(INFO, nearest)], Hardware.choose("cpu"))
    stack = Stack(seen[..., None], (1, 10), (window,))
    found = pseudo_labels.complete_mask(inference, stack, drawn, True)
    assert found[0, 0].tolist() == [0, 1, 1, 0, 0, u, 0, 2, u, 0]


def test_an_undrawn_structure_is_as_right_as_background(tmp_path):
    plan = plan_for(nuclei(tmp_path, [(1, "train", ""), (1, "train", 2), (1, "valid", "")]))
    logits = torch.tensor([0.2, 0.3, 0.5]).log().view(1, 3, 1, 1).expand(1, 3, 1, 3)
    offset = class_offset(plan, (2,))
    (merged,), classes = Marginal(plan)([logits], torch.tensor([[[0, offset, offset + 1]]]))
    assert classes.flatten().tolist() == [0, 0, 1]
    expected = [[0.2, 0.3, 0.5], [0.7, 0.3, 0], [0.2, 0.3, 0.5]]
    torch.testing.assert_close(merged.softmax(1)[0, :, 0].T, torch.tensor(expected))


def test_an_undrawn_tumour_may_lie_in_the_liver():
    description = Description(labels={1: "liver", 2: "tumour"}, overlaps={3: (1, 2)})
    info = INFO.model_copy(update={"values": (0, 1, 2, 3), "description": description})
    assert possible_classes(info, (2,))[:2].int().tolist() == [[1, 0, 1, 0], [0, 1, 0, 1]]


@pytest.mark.slow
def test_each_structure_is_learned_from_the_one_case_that_has_it(tmp_path):
    rows = [*[(1, "train", 2)] * 4, (1, "train", 1), (1, "valid", "")]
    data = nuclei(tmp_path / "data", rows)
    for n, (_, _, undrawn) in enumerate(rows[:-1]):
        rewrite(data / f"labels/case{n}.nii", lambda v, gone=undrawn: v * (v != gone))
    run = lamina.train(data, tmp_path / "run", epochs=25, config=SMALL)
    assert min(run.info.validation.labels.values()) > 0.8


@pytest.mark.slow
def test_strokes_alone_train_and_their_score_is_explained(tmp_path, capsys):
    data = nuclei(tmp_path / "data", [(1, "train", "")] * 3 + [(1, "valid", "")], "ignore = 9\n")
    true = lamina.read_mask(data / "labels/case3.nii").voxels.copy()
    lines = (np.arange(32) % 5 == 2)[:, None]
    for file in (data / "labels").iterdir():
        rewrite(file, lambda voxels: np.where(lines, voxels, 9))
    run = lamina.train(data, tmp_path / "run", epochs=40, config=SMALL)
    assert run.info.provenance["completed_scans"] == 3 and run.info.validation.partial == 1
    found = lamina.load_model(run).predict(lamina.read_scan(data / "images/case3.nii")).voxels
    assert np.sum((found == true) & (true > 0)) > 0.85 * np.sum((found > 0) | (true > 0))
    show_result(run)
    assert "Do not report it" in capsys.readouterr().out


@pytest.mark.slow
def test_only_fit_unlabelled_scans_train_even_after_a_stop(tmp_path, monkeypatch):
    rows = [(1, "train", "")] * 2 + [(1, "valid", ""), (0, "valid", "")] + [(0, "train", "")] * 5
    data = nuclei(tmp_path / "data", rows)
    shutil.copy(data / "images/case2.nii", data / "images/case4.nii")  # the validation scan
    rewrite(
        data / "images/case5.nii", lambda v: np.random.default_rng(0).integers(99, size=v.shape)
    )
    (data / "images/case6.nii").write_bytes(b"damaged")
    used, stops, step, batches = [], [], Trainer.step, TrainingSet.batches

    def watched(self):
        used.append({stem.partition(".")[0] for stem in self.labels.predicted})
        return batches(self)

    def stopping(self, images, classes, number, *rest):
        if number == 130 and not stops:
            stops.append(number)
            raise KeyboardInterrupt
        return step(self, images, classes, number, *rest)

    monkeypatch.setattr(TrainingSet, "batches", watched)
    monkeypatch.setattr(Trainer, "step", stopping)
    with pytest.warns(match="without the unlabelled case6"), pytest.raises(KeyboardInterrupt):
        lamina.train(data, tmp_path / "run", epochs=70, config=SMALL)
    before = len(used)
    run = lamina.train(data, tmp_path / "run", resume=True)
    assert used[before] == used[before - 1] == {"case7", "case8"} == set().union(*used)
    assert run.info.provenance["unlabelled_used"] == 2 and run.info.validation.dice > 0.8


def test_few_labels_are_augmented_harder(phantoms):
    brief, long = (plan_for(phantoms, epochs=n).recipe.augmentation for n in (5, 200))
    assert (brief.rotation_degrees, long.rotation_degrees) == (25, 180)
