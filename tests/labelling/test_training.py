"""The process that trains, for real, on phantoms."""

import multiprocessing
import shutil
from dataclasses import replace

import numpy as np
import pytest

import lamina
from lamina.core.description import Description
from lamina.datasets import Case, Dataset, open_dataset
from lamina.labelling import proposer
from lamina.labelling.drawing import SliceKey
from lamina.labelling.online_training import OnlineTrainer
from lamina.labelling.training_process import Focus, TrainingCases, TrainingSetup
from lamina.model.file import read_info
from lamina.model.predictor import Model, Prediction
from tests.labelling.builders import UNDRAWN, dice, eventually, stored
from tests.report.builders import save
from tests.training.settings import SMALL
from tests.training.test_own_network import Net

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")]
PATIENCE = 600  # seconds, for busy machines


def test_proposals_follow_the_drawing_which_outlasts_the_trainer(phantoms, tmp_path, serve):
    truth = open_dataset(phantoms)
    reader = serve(phantoms / "images", out=tmp_path, train=True, config=SMALL, pretrained=False)
    reader.ask("name", structures=[{"name": "heart"}], modality="mr")
    hearts = [truth.read(case)[1].slices[2] > 0 for case in truth.cases[:3]]
    for number in (0, 1):
        reader.draw(hearts[number].astype(int), case=number, slice=2)
    drawn = stored(reader, "phantom01_frame01")

    def is_proposed():
        training = reader.ask("status")["training"]
        assert training["state"] != "failed", training["message"]
        proposal = reader.look(case=2, slice=2).get("proposal")
        return proposal is not None and dice(proposal == 1, hearts[2].ravel()) > 0.7

    eventually(is_proposed, PATIENCE)
    assert set(reader.look(case=2, slice=2)["drawn"]) == {UNDRAWN}
    assert np.array_equal(stored(reader, "phantom01_frame01"), drawn)
    (trainer,) = multiprocessing.active_children()
    trainer.kill()
    eventually(lambda: reader.ask("status")["training"]["state"] == "failed")
    assert reader.draw(hearts[2].astype(int), case=2, slice=2)["case"]["finished_slices"] == 1
    masks = lamina.predict(tmp_path / "model.safetensors", truth.cases[2].file, tmp_path / "masks")
    (case,) = open_dataset(masks.folder).cases
    assert dice(lamina.read_mask(case.label).slices[2] == 1, hearts[2]) > 0.7
    reader.ask("train")
    reader.ask("name", structures=[{"name": "heart"}, {"name": "cor", "value": 1}])
    assert read_info(tmp_path / "model.safetensors").description.labels == {1: "cor"}
    eventually(lambda: reader.ask("status")["training"]["state"] == "learning", PATIENCE)
    eventually(is_proposed, PATIENCE)  # under its value, although its name is now another's


def test_slabs_join_up_under_the_projects_own_values(trained, tmp_path, monkeypatch):
    from lamina.phantoms import write_phantoms

    monkeypatch.setattr(proposer, "SLAB_VOXELS", 48 * 40 * 4)
    data = write_phantoms(tmp_path, patients=3, size=(48, 40, 8))
    (data / "dataset.toml").write_text('[labels]\n7 = "Left Ventricle"\n1 = "aorta"\n')
    dataset, model = open_dataset(data), lamina.load_model(trained)
    for case in dataset.cases[::2]:  # each is stored in another order
        scan, parts = dataset.read_scan(case), []
        worker, axis = proposer.Proposer(parts.append), scan.geometry.slice_axis
        focus = Focus(case, SliceKey(axis, 0, 6))
        worker.use(model, 1)
        assert worker.propose_shown(dataset, focus) and parts[0].box[axis] == slice(4, 8)
        assert worker.propose_rest(dataset, focus) and not worker.propose_rest(dataset, focus)
        joined = np.zeros(scan.geometry.shape, int)
        for part in parts:
            joined[part.box] = part.labels
            assert [key.position for key in part.doubt] == [*range(8)[part.box[axis]]]
        assert set(np.unique(joined)) == {0, 7}
        assert dice(joined == 7, model.predict(scan).voxels == 3) > 0.9


def test_a_given_model_names_the_structures_and_outlasts_a_lone_stroke(
    phantoms, trained, tmp_path, serve
):
    reader = serve(phantoms / "images", out=tmp_path, model=trained.model.parent)
    names = [structure["name"] for structure in reader.ask("overview")["structures"]]
    assert names == ["right ventricle", "myocardium", "left ventricle"]
    truth = open_dataset(phantoms)
    reader.draw(np.where(truth.read(truth.cases[0])[1].slices[2] == 3, 3, UNDRAWN), case=0, slice=2)
    serve.stop()
    drawn = open_dataset(tmp_path)
    case = replace(drawn.cases[0], split="train")
    trainer = OnlineTrainer(
        TrainingSetup(tmp_path / "model.safetensors", tmp_path / "cache", trained.model)
    )
    trainer.read(TrainingCases(replace(drawn, cases=(case,)), {case.name: (1,)}))
    for _ in range(60):
        trainer.step()
    scan, mask = truth.read(truth.cases[5])
    before, after = (m.predict(scan).voxels for m in (lamina.load_model(trained), trainer.model()))
    assert not np.array_equal(before, after)
    for value in (1, 2, 3):
        true = mask.voxels == value
        assert dice(after == value, true) > dice(before == value, true) - 0.1


def test_swapped_names_do_not_swap_a_given_models_proposals(phantoms, trained, tmp_path, serve):
    reader = serve(phantoms / "images", out=tmp_path, model=trained.model)
    names = {3: "right ventricle", 2: "myocardium", 1: "left ventricle"}
    reader.ask("name", structures=[{"value": v, "name": name} for v, name in names.items()])
    reader = serve(phantoms / "images", out=tmp_path, train=True)
    proposal = eventually(lambda: [*reader.look(case=0, slice=2).get("proposal", ())], PATIENCE)
    truth = open_dataset(phantoms)
    assert dice(np.equal(proposal, 3), truth.read(truth.cases[0])[1].slices[2].ravel() == 3) > 0.7


def test_a_users_own_network_learns_but_a_file_never_names_one(phantoms, tmp_path, serve):
    reader = serve(phantoms / "images", out=tmp_path, network=Net)
    reader.ask("name", structures=[{"name": "heart"}])
    truth = open_dataset(phantoms)
    reader.draw(1 * (truth.read(truth.cases[0])[1].slices[2] > 0), case=0, slice=2)
    serve.stop()
    drawn, file = open_dataset(tmp_path), tmp_path / "model.safetensors"
    given = TrainingCases(
        replace(drawn, cases=(replace(drawn.cases[0], split="train"),)), {drawn.cases[0].name: 1}
    )
    for _ in range(2):  # the second sitting goes on from the first one's file
        trainer = OnlineTrainer(TrainingSetup(file, tmp_path / ".cache", network=Net))
        trainer.read(given)
        trainer.step()
        trainer.save()
    assert trainer.stored_model().info.network.name.endswith("test_own_network:Net")
    with pytest.raises(lamina.LaminaError, match="imports no code that a file names"):
        serve(tmp_path)


def test_a_project_opens_after_a_move_with_its_model(phantoms, trained, tmp_path, serve):
    shutil.copytree(phantoms / "images", tmp_path / "p/scans")
    folder = serve(tmp_path / "p/scans", model=trained.model).folder
    serve.stop()
    shutil.copy(trained.model, folder / "model.safetensors")  # as training would have written it
    moved = shutil.move(tmp_path / "p", tmp_path / "colleague/work/p") / "scans"
    for options in ({}, {"model": trained.model}):
        assert len(serve(moved, **options).ask("overview")["structures"]) == 3
    with pytest.raises(lamina.LaminaError, match="did not start from cardiac-mri"):
        serve(moved, model="cardiac-mri")


def test_the_drawn_component_is_kept_and_not_a_larger_one(trained, tmp_path, monkeypatch):
    found = np.zeros((40, 40, 4), np.uint8)
    found[5:10, 5:10], found[:, 30:36] = 1, 1  # a kidney, and the scanner's table
    drawn = np.full_like(found, UNDRAWN)
    drawn[..., 1] = 0
    drawn[5:10, 5:10, 1] = 1
    save(tmp_path / "scan.nii.gz", found)
    save(tmp_path / "mask.nii.gz", drawn)

    def segment(self, scan, **_):
        mask = lamina.LabelMap(found, scan.geometry)
        return Prediction(mask, None, lamina.Scan(0 * found, scan.geometry))

    monkeypatch.setattr(Model, "segment", segment)
    model = lamina.load_model(trained)
    members = (replace(own, info=own.info.decoded(largest_only=(1,))) for own in model.members)
    case, other = (Case(name, (tmp_path / "scan.nii.gz",), None) for name in "ab")
    description = Description(labels={1: "right ventricle"}, ignore=UNDRAWN)
    dataset = Dataset(tmp_path, "", description, (replace(case, label=tmp_path / "mask.nii.gz"),))
    parts = []
    worker = proposer.Proposer(parts.append)
    worker.use(replace(model, members=tuple(members)), 1)
    worker.propose_shown(dataset, Focus(other, SliceKey(2, 0, 0)))
    worker.check_largest(dataset)
    assert [int(part.labels.sum()) for part in parts] == [40 * 6 * 4, 5 * 5 * 4]
    assert worker.misled == {1}


def test_training_does_not_take_a_late_structure_for_absent(phantoms, tmp_path, serve):
    reader = serve(phantoms / "images", out=tmp_path)
    reader.ask("name", structures=[{"name": "myocardium"}])
    truth = open_dataset(phantoms)
    first, second = (truth.read(case)[1].slices[2] for case in truth.cases[:2])
    reader.draw(1 * (first == 2), case=0, slice=2)
    reader.ask("name", structures=[{"name": "myocardium", "value": 1}, {"name": "cavity"}])
    reader.draw((second == 2) + 2 * (second == 3), case=1, slice=2)
    serve.stop()
    drawn = open_dataset(tmp_path)
    cases = tuple(replace(case, split="train") for case in drawn.cases[:2])
    trainer = OnlineTrainer(TrainingSetup(tmp_path / "model", tmp_path / ".cache", config=SMALL))
    trainer.read(TrainingCases(replace(drawn, cases=cases), {case.name: 1 for case in cases}))
    for _ in range(120):
        trainer.step()
    proposed = trainer.model().predict(truth.read_scan(truth.cases[0])).slices[2]
    assert dice(proposed == 2, first == 3) > 0.7  # on the very slice that was finished without it
