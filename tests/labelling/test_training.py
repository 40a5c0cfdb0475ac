"""The process that trains, for real, on phantoms."""

import multiprocessing
from dataclasses import replace

import numpy as np
import pytest

import lamina
from lamina.datasets import open_dataset
from lamina.labelling import proposer
from lamina.labelling.messages import Focus, Lesson, Setup
from lamina.labelling.student import Student
from tests.labelling.builders import UNDRAWN, eventually
from tests.training.settings import SMALL


def dice(a, b):
    return 2 * (a & b).sum() / (a.sum() + b.sum())


def test_proposals_follow_the_drawing_which_outlasts_the_trainer(phantoms, tmp_path, serve):
    truth = open_dataset(phantoms)
    reader = serve(phantoms / "images", out=tmp_path, train=True, config=SMALL, pretrained=False)
    reader.ask("name", structures=[{"name": "heart"}], modality="mr")
    hearts = [truth.read(case)[1].slices[2] > 0 for case in truth.cases[:3]]
    for number in (0, 1):
        reader.draw(hearts[number].astype(int), case=number, slice=2)
    drawn = (tmp_path / "labels/phantom01_frame01.nii.gz").read_bytes()

    def is_proposed():
        training = reader.ask("status")["training"]
        assert training["state"] != "failed", training["message"]
        proposal = reader.look(case=2, slice=2).get("proposal")
        return proposal is not None and dice(proposal == 1, hearts[2].ravel()) > 0.7

    eventually(is_proposed)
    assert set(reader.look(case=2, slice=2)["drawn"]) == {UNDRAWN}
    assert (tmp_path / "labels/phantom01_frame01.nii.gz").read_bytes() == drawn
    (trainer,) = multiprocessing.active_children()
    trainer.kill()
    eventually(lambda: reader.ask("status")["training"]["state"] == "failed")
    assert reader.draw(hearts[2].astype(int), case=2, slice=2)["case"]["finished_slices"] == 1
    masks = lamina.predict(tmp_path / "model.safetensors", truth.cases[2].file, tmp_path / "masks")
    (case,) = open_dataset(masks.folder).cases
    assert dice(lamina.read_mask(case.label).slices[2] == 1, hearts[2]) > 0.7
    reader.ask("train")
    eventually(lambda: reader.ask("status")["training"]["state"] == "learning")


@pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")
def test_slabs_join_up_under_the_projects_own_values(trained, tmp_path, monkeypatch):
    from lamina.phantoms import write_phantoms

    monkeypatch.setattr(proposer, "SLAB_VOXELS", 48 * 40 * 4)
    data = write_phantoms(tmp_path, patients=3, size=(48, 40, 8))
    (data / "dataset.toml").write_text('[labels]\n7 = "Left Ventricle"\n1 = "aorta"\n')
    dataset, model = open_dataset(data), lamina.load_model(trained)
    for case in dataset.cases[::2]:  # each is stored in another order
        scan, parts = dataset.read_scan(case), []
        worker, focus = proposer.Proposer(parts.append), Focus(case, 0, scan.geometry.slice_axis, 6)
        worker.use(model, 1)
        assert worker.propose_shown(dataset, focus) and parts[0].box[focus.axis] == slice(4, 8)
        assert worker.propose_rest(dataset, focus) and not worker.propose_rest(dataset, focus)
        joined = np.zeros(scan.geometry.shape, int)
        for part in parts:
            joined[part.box] = part.labels
            marked = np.zeros(scan.geometry.shape, bool)
            marked[part.box] = True
            assert scan.geometry.to_slices(marked)[list(part.doubt)].all()
        assert set(np.unique(joined)) == {0, 7}
        assert dice(joined == 7, model.predict(scan).voxels == 3) > 0.9


@pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")
def test_a_given_model_names_the_structures_and_outlasts_a_lone_stroke(
    phantoms, trained, tmp_path, serve
):
    reader = serve(phantoms / "images", out=tmp_path, model=trained.model.parent)
    names = [structure["name"] for structure in reader.ask("overview")["structures"]]
    assert names == ["right ventricle", "myocardium", "left ventricle"]
    truth = open_dataset(phantoms)
    reader.draw(np.where(truth.read(truth.cases[0])[1].slices[2] == 3, 3, UNDRAWN), case=0, slice=2)
    drawn = open_dataset(tmp_path)
    case = replace(drawn.cases[0], split="train")
    student = Student(Setup(tmp_path / "model.safetensors", tmp_path / "cache", trained.model))
    student.read(Lesson(replace(drawn, cases=(case,)), {case.name: (1,)}))
    for _ in range(60):
        student.step()
    scan, mask = truth.read(truth.cases[5])
    before, after = (
        m.predict(scan).voxels for m in (lamina.load_model(trained), student.publish())
    )
    assert not np.array_equal(before, after)
    for value in (1, 2, 3):
        true = mask.voxels == value
        assert dice(after == value, true) > dice(before == value, true) - 0.1
