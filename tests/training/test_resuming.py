"""What may happen to a run's folder and its data while it is stopped."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import lamina
from lamina import LaminaError, LaminaWarning
from lamina.model.file import build_network, write_model
from lamina.training.cache import Cache
from lamina.training.folder import RunFolder
from lamina.training.watcher import Watcher
from tests.training.settings import SMALL, write_layers


class Stopper(Watcher):
    """Stops a run at its first step, or once its first case is cached."""

    def __init__(self, stage="Training"):
        self.stage = stage

    def advance(self, stage, share, status=""):
        if stage == self.stage:
            raise KeyboardInterrupt


def begin(data, run, stage="Training", **options):
    with pytest.raises(KeyboardInterrupt):
        lamina.train(data, run, watcher=Stopper(stage), **options)


@pytest.fixture
def project(tmp_path):
    begin(write_layers(tmp_path / "old/data"), tmp_path / "old/run", epochs=1, config=SMALL)
    return tmp_path / "old"


def fill_mask(project, value):
    Image.fromarray(np.full((48, 56), value, np.uint8)).save(project / "data/labels/eye3.png")


@pytest.mark.slow
def test_a_changed_mask_is_cached_again(project):
    fill_mask(project, 100)
    with pytest.warns(LaminaWarning, match="1 case.*eye3.*changed"):
        begin(project / "data", project / "run", resume=True)
    values = RunFolder(project / "run").read_plan(resume=True).info.values
    assert (np.load(project / "run/cache/eye3.0.classes.npy") == values.index(100)).all()


@pytest.mark.slow
def test_a_new_label_is_refused(project):
    fill_mask(project, 77)
    with pytest.raises(LaminaError, match=r"eye3\.png holds the value 77.*init="):
        lamina.train(project / "data", project / "run", resume=True)


@pytest.mark.slow
def test_a_copied_project_resumes_from_its_cache(project, monkeypatch):
    new = shutil.copytree(project, project.with_name("new"), copy_function=shutil.copyfile)
    shutil.rmtree(project)
    monkeypatch.delattr(Cache, "_write")
    assert lamina.train(new / "data", new / "run", resume=True).steps


@pytest.mark.slow
def test_a_starting_model_may_move_with_the_project(project):
    info = RunFolder(project / "run").read_plan(resume=True).info
    write_model(project / "start", info, build_network(info).state_dict())
    begin(project / "data", project / "tuned", "Preparing", epochs=1, init=project / "start")
    new = project.rename(project.with_name("new"))
    begin(new / "data", new / "tuned", resume=True, init=new / "start")


@pytest.mark.slow
def test_a_run_that_learned_its_subset_weights_goes_on_without_them(tmp_path):
    class Halfway(Watcher):
        def advance(self, stage, share, status=""):
            if stage == "Training" and share > 0.6:
                raise KeyboardInterrupt

    data, folder = write_layers(tmp_path / "data"), RunFolder(tmp_path / "run")
    with pytest.raises(KeyboardInterrupt):
        lamina.train(data, folder.path, epochs=4, config=SMALL, watcher=Halfway())
    plan, (position, state) = json.loads(folder.plan.read_text()), folder.read_checkpoint()
    plan["recipe"]["learned_weights"] = plan["request"]["config"]["learned_weights"] = True
    folder.plan.write_text(json.dumps(plan))
    folder.write_checkpoint(position, state | {"objective/loss.preferences": torch.zeros(1)})
    config = SMALL | {"learned_weights": True}
    assert lamina.train(data, folder.path, config=config, resume=True).steps == 4


def test_a_second_run_in_the_folder_is_refused(tmp_path):
    data = write_layers(tmp_path / "data")

    class Rival(Watcher):
        def planned(self, plan):  # the folder is still empty
            lamina.train(data, tmp_path / "run", epochs=1, config=SMALL)

    with pytest.raises(LaminaError, match="in use by `lamina train`"):
        lamina.train(data, tmp_path / "run", epochs=1, config=SMALL, watcher=Rival())
