import shutil

import pytest
import torch

import lamina
from lamina.cli.training_view import show_result
from lamina.model.file import read_weights
from tests.training.settings import SMALL


def test_tuning_that_does_harm_leaves_the_starting_weights(phantoms, trained, tmp_path, capsys):
    ruin = {"learning_rate": 3.0, "validations": 0}
    run = lamina.train(phantoms, tmp_path, init=trained.model, epochs=1, config=ruin)
    validation = run.info.validation
    assert validation.tuned < validation.starting == validation.dice
    assert validation.dice == pytest.approx(trained.info.validation.dice, abs=1e-3)
    torch.testing.assert_close(read_weights(run.model), read_weights(trained.model))
    show_result(run)
    assert "so the starting weights are kept" in capsys.readouterr().out


def test_tuning_that_helps_is_kept_and_new_structures_are_not_compared(phantoms, tmp_path):
    raw = lamina.train(phantoms, tmp_path / "raw", epochs=1, config=SMALL | {"batch": 64})
    run = lamina.train(phantoms, tmp_path / "run", init=raw.model, epochs=4)
    assert run.info.validation.starting < run.info.validation.tuned == run.info.validation.dice

    data = shutil.copytree(phantoms, tmp_path / "data")
    (data / "dataset.toml").write_text('[labels]\n1 = "atrium"\n2 = "myocardium"\n3 = "aorta"\n')
    with pytest.warns(lamina.LaminaWarning, match="knows no atrium"):
        other = lamina.train(data, tmp_path / "other", init=raw.model, epochs=1)
    assert other.info.validation.starting is None
