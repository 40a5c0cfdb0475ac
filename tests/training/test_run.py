import errno
import os
import shutil
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lamina
from lamina import LaminaError, LaminaWarning
from lamina.cli import run as command
from lamina.core import files
from lamina.model.file import read_model, read_weights
from lamina.training import augmentation
from lamina.training.starting_model import transferred
from lamina.training.watcher import Watcher
from tests.training.settings import SMALL, write_layers


@pytest.mark.slow
def test_a_run_learns_and_leaves_its_model_plan_and_curves(trained):
    folder = trained.model.parent
    assert trained.info.validation.dice > 0.8
    names = {
        "model.safetensors",
        "plan.json",
        "summary.json",
        "methods.md",
        "curves.png",
        "curves.csv",
        "tensorboard",
    }
    assert {file.name for file in folder.glob("[!.]*")} == names
    losses = EventAccumulator(str(folder / "tensorboard")).Reload().Scalars("loss")
    assert losses[-1].step == trained.steps == 20 * 8 and losses[-1].value < losses[0].value / 2


@pytest.mark.slow
def test_a_run_shows_itself(trained):
    assert "160 steps" in repr(trained) and f"{trained.info.validation.dice:.4f}" in repr(trained)
    assert "<td>myocardium</td>" in trained._repr_html_()
    curves = trained.to_frame()
    written = pandas.read_csv(trained.model.with_name("curves.csv"))
    pandas.testing.assert_frame_equal(curves, written, atol=1e-4)
    loss, dice = (axes.lines[0].get_ydata() for axes in trained.plot().axes)
    assert list(loss) == list(curves.loss.dropna()) and list(dice) == list(curves.dice.dropna())


def test_python_shows_progress_and_a_run_of_six_steps_no_score(phantoms, tmp_path, capsys):
    with pytest.warns(LaminaWarning, match="only 6 steps.*`minutes=` or `epochs=`"):
        run = lamina.train(phantoms, tmp_path, epochs=1, config=SMALL | {"batch": 11})
    shown = capsys.readouterr().err
    assert "Dice" not in shown
    assert "32 rows × 32 columns" in shown and "Training      [" in shown and "100%" in shown
    assert command(["train", str(phantoms), "--out", str(tmp_path), "--resume"]) == 0
    texts = capsys.readouterr().out, repr(run), run._repr_html_()
    assert all("No score" in text and "Dice" not in text for text in texts)
    assert "Mean Dice" not in (tmp_path / "methods.md").read_text()
    assert run.dice is None and run.to_frame("validation").empty


@pytest.mark.slow
def test_a_long_run_that_finds_nothing_has_no_score(trained):
    failed = trained.info.validation.model_copy(update={"dice": 0.01})
    run = replace(trained, info=trained.info.model_copy(update={"validation": failed}))
    assert "learned nothing" in run.fault and "0.01" not in run.summary()[0]


def test_curves_that_excel_holds_open_do_not_end_the_run(phantoms, tmp_path, monkeypatch):
    move = os.replace

    def as_on_windows(source, target):
        if Path(target).name in ("curves.csv", "curves.png"):
            raise PermissionError(13, "Access is denied")
        move(source, target)

    monkeypatch.setattr(os, "replace", as_on_windows)
    monkeypatch.setattr(files.time, "sleep", lambda seconds: None)
    with pytest.warns(LaminaWarning, match="curves.csv"):
        assert lamina.train(phantoms, tmp_path, epochs=1, config=SMALL).steps == 8


@pytest.mark.slow
def test_a_run_is_never_written_over(trained, phantoms):
    folder, before = trained.model.parent, trained.model.read_bytes()
    with pytest.raises(LaminaError, match="already holds a run"):
        lamina.train(phantoms, folder, epochs=1)
    with pytest.raises(LaminaError, match="begun with epochs = 20, not 3"):
        lamina.train(phantoms, folder, epochs=3, resume=True)
    with pytest.raises(LaminaError, match="not an empty folder"):
        lamina.train(phantoms, phantoms, epochs=1)
    assert lamina.train(phantoms, folder, resume=True).model.read_bytes() == before


@pytest.mark.slow
@pytest.mark.parametrize("turn", [0, 1])
def test_layers_come_out_in_order_with_the_user_s_values(tmp_path, turn):
    data = write_layers(tmp_path / "data", turn=lambda picture: np.rot90(picture, turn))
    run = lamina.train(data, tmp_path / "run", epochs=40, config=SMALL)
    out = lamina.predict(run.model, data / "images", tmp_path / "out").folder
    assert set(np.unique(Image.open(out / "eye0.png"))) == {0, 5, 100, 201}
    scores = lamina.evaluate(out, data)
    assert scores.mean["dice"] > 0.9 and scores.mean["columns_out_of_order"] == 0
    assert scores.unit == "px"


@pytest.mark.slow
def test_colour_masks_and_photographs_of_different_sizes_train(tmp_path):
    colours = np.array([[0, 0, 0], [255, 0, 0], [0, 128, 255]], np.uint8)
    for kind in ("images", "masks"):
        (tmp_path / "data" / kind).mkdir(parents=True)
    for n in range(6):
        labels = np.zeros((30 + n, 44 - n), int)
        labels[4:14, 5 + n : 20], labels[18:27, 15 : 30 + n] = 1, 2
        Image.fromarray(colours[labels] // 2 + 40).save(tmp_path / "data" / "images" / f"{n}.bmp")
        Image.fromarray(colours[labels]).save(tmp_path / "data" / "masks" / f"{n}.png")
    run = lamina.train(tmp_path / "data", tmp_path / "run", epochs=60, config=SMALL)
    out = lamina.predict(run.model, tmp_path / "data" / "images", tmp_path / "out").folder
    assert run.info.preprocessing.channels == 3
    assert (np.array(Image.open(out / "5.png").convert("RGB")) == colours[labels]).mean() > 0.97


@pytest.mark.slow
def test_unlabelled_pixels_teach_nothing(tmp_path):
    data = write_layers(tmp_path / "data")
    for file in (data / "labels").iterdir():
        labels = np.array(Image.open(file))
        labels[:, 20:] = 255
        Image.fromarray(labels).save(file)
    (data / "dataset.toml").write_text('modality = "oct"\nignore = 255')
    run = lamina.train(data, tmp_path / "run", epochs=40, config=SMALL)
    mask = lamina.load_model(run.model).predict(lamina.read_scan(data / "images" / "eye0.png"))
    assert run.info.values == (0, 5, 100, 201) and run.info.validation.dice > 0.85
    assert (mask.slices[0, :, 20:] == 100).any(axis=0).all()


def test_one_patient_with_a_cine_trains_with_no_score(phantoms, tmp_path):
    for kind in ("images", "labels"):
        frames = [nib.load(file) for file in sorted((phantoms / kind).glob("phantom01*"))]
        (tmp_path / "data" / kind).mkdir(parents=True)
        voxels = np.stack([np.asarray(frame.dataobj) for frame in frames], axis=3)
        nib.save(nib.Nifti1Image(voxels, frames[0].affine), tmp_path / "data" / kind / "cine.nii")
    with pytest.warns(LaminaWarning, match="only one patient"):
        run = lamina.train(tmp_path / "data", tmp_path / "run", epochs=2, config=SMALL)
    assert run.info.validation is None and run.info.preprocessing.channels == 1 and run.steps == 2


@pytest.mark.slow
def test_fine_tuning_starts_from_the_model(trained, phantoms, tmp_path):
    config = {"learning_rate": 1e-5, "patch": [32, 32]}
    tuned = lamina.train(phantoms, tmp_path / "run", epochs=1, init=trained.model, config=config)
    assert tuned.info.validation.dice > 0.75 and tuned.info.network == trained.info.network


@pytest.mark.slow
def test_other_labels_keep_the_heads_of_the_structures_that_stay(trained):
    labels = {4: "aorta", 7: "LV_cavity"}
    description = trained.info.description.model_copy(update={"labels": labels})
    info = trained.info.model_copy(update={"values": (0, 4, 7), "description": description})
    old, new = read_model(trained.model)[1], transferred(trained.model, info)
    assert torch.equal(new.stem[0].weight, old.stem[0].weight)
    assert torch.equal(new.head.weight[[0, 2]], old.head.weight[[0, 3]])
    assert not any(torch.equal(new.head.weight[1], row) for row in old.head.weight)


def test_missing_pretrained_weights_stop_the_run_and_leave_nothing(phantoms, tmp_path):
    config = {"network_options": {"backbone": "resnet18", "weights": str(tmp_path / "absent")}}
    with pytest.raises(LaminaError, match="pretrained=False"):
        lamina.train(phantoms, tmp_path / "run", network="maxvit", epochs=1, config=config)
    assert not (tmp_path / "run").exists()


def poison(monkeypatch, is_bad):
    calls = iter(range(10**6))
    monkeypatch.setattr(
        augmentation,
        "augment_intensity",
        lambda images, _: images * (np.nan if is_bad(next(calls)) else 1),
    )


@pytest.mark.slow
def test_a_bad_step_is_skipped_and_spoils_nothing(phantoms, tmp_path, monkeypatch):
    poison(monkeypatch, lambda step: step in (2, 3))
    with pytest.warns(LaminaWarning, match="2 steps were skipped"):
        run = lamina.train(phantoms, tmp_path / "run", epochs=1, config=SMALL)
    assert all(tensor.isfinite().all() for tensor in read_weights(run.model).values())


@pytest.mark.slow
def test_a_lasting_nan_stops_with_a_diagnosis(phantoms, tmp_path, monkeypatch):
    poison(monkeypatch, lambda step: True)
    with pytest.raises(LaminaError, match="not finite for 25 steps.*learning_rate"):
        lamina.train(phantoms, tmp_path / "run", epochs=9, config=SMALL | {"validations": 1})


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["full disk", "Ctrl-C"])
def test_a_fault_leaves_the_last_good_files_and_resumes_exactly(
    trained, phantoms, tmp_path, monkeypatch, fault
):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    class Saboteur(Watcher):
        def advance(self, stage, share, status=""):
            if stage == "Training" and share > 0.6 and fault == "Ctrl-C":
                raise KeyboardInterrupt
            if stage == "Training" and share > 0.6:
                monkeypatch.setattr("os.fsync", full)

    folder = tmp_path / "run"
    with pytest.raises(KeyboardInterrupt if fault == "Ctrl-C" else LaminaError):
        lamina.train(phantoms, folder, epochs=20, config=SMALL, watcher=Saboteur())
    monkeypatch.undo()
    assert lamina.load_model(folder).info.provenance["step"] == 80
    assert not list(folder.rglob(".partial*"))
    shutil.rmtree(folder / "cache")
    resumed = lamina.train(phantoms, folder, resume=True)
    torch.testing.assert_close(
        read_weights(resumed.model), read_weights(trained.model), rtol=0, atol=0
    )


@pytest.mark.gpu
@pytest.mark.parametrize("compiled", [False, True])
def test_training_on_cuda_learns_with_no_fallback(phantoms, tmp_path, recwarn, compiled):
    config = SMALL | {"compile": compiled, "batch": 8}
    run = lamina.train(phantoms, tmp_path / "run", epochs=20, config=config, device="cuda")
    assert run.info.validation.dice > 0.8
    assert not [warning for warning in recwarn if "cannot" in str(warning.message)]


@pytest.mark.real_data
def test_the_colour_mask_sample_trains_as_it_is(shared, tmp_path):
    data = shared / "samples" / "oct-colour-masks"
    run = lamina.train(data, tmp_path / "run", epochs=30, config=SMALL)
    out = lamina.predict(run.model, data / "images" / "NORMAL1.png", tmp_path / "out").folder
    ours, theirs = (
        {colour for _, colour in Image.open(folder / "NORMAL1.png").convert("RGB").getcolors()}
        for folder in (out, data / "labels")
    )
    assert len(ours) > 2 and ours <= theirs
