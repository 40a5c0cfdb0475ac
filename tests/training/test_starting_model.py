import shutil

import pytest
import torch

import lamina
from lamina.cli.training_view import show_result
from lamina.model.file import read_weights
from lamina.model.review import ReviewScorer
from tests.training.settings import SMALL
from tests.training.test_few_labels import rewrite


@pytest.mark.slow
def test_tuning_that_does_harm_leaves_the_starting_weights(phantoms, trained, tmp_path, capsys):
    ruin = {"learning_rate": 3.0, "validations": 0, "quantise": False}
    run = lamina.train(phantoms, tmp_path, init=trained.model, epochs=1, config=ruin)
    validation = run.info.validation
    assert validation.tuned < validation.starting == validation.dice
    assert validation.dice == pytest.approx(trained.info.validation.dice, abs=1e-3)
    torch.testing.assert_close(read_weights(run.model), read_weights(trained.model))
    show_result(run)
    assert "so the starting weights are kept" in capsys.readouterr().out


@pytest.mark.slow
def test_tuning_that_helps_is_kept_and_new_structures_are_not_compared(phantoms, tmp_path):
    raw = lamina.train(phantoms, tmp_path / "raw", epochs=1, config=SMALL | {"batch": 64})
    run = lamina.train(phantoms, tmp_path / "run", init=raw.model, epochs=4)
    assert run.info.validation.starting < run.info.validation.tuned == run.info.validation.dice

    data = shutil.copytree(phantoms, tmp_path / "data")
    (data / "dataset.toml").write_text('[labels]\n1 = "atrium"\n2 = "myocardium"\n3 = "aorta"\n')
    with pytest.warns(lamina.LaminaWarning, match="knows no atrium"):
        other = lamina.train(data, tmp_path / "other", init=raw.model, epochs=1)
    assert other.info.validation.starting is None


@pytest.mark.slow
def test_labels_that_are_renamed_and_renumbered_keep_their_heads(phantoms, trained, tmp_path):
    data = shutil.copytree(phantoms, tmp_path / "data")
    for file in (data / "labels").iterdir():
        rewrite(file, lambda labels: (4 - labels) * (labels > 0))
    (data / "dataset.toml").write_text('[labels]\n1 = "LV"\n2 = "Myo"\n3 = "right_ventricle"\n')
    config = {"learning_rate": 1e-9, "quantise": False}
    run = lamina.train(data, tmp_path / "run", init=trained, epochs=1, config=config)
    assert run.info.validation.starting == pytest.approx(trained.dice, abs=0.01)


@pytest.mark.slow
def test_the_tuned_weights_stay_if_the_recipe_asks_for_no_comparison(phantoms, trained, tmp_path):
    ruin = {"learning_rate": 3.0, "validations": 0, "quantise": False, "keep_better": False}
    run = lamina.train(phantoms, tmp_path, init=trained.model, epochs=1, config=ruin)
    assert run.info.validation.kept is None
    assert run.info.validation.dice < trained.info.validation.dice


@pytest.mark.slow
def test_training_for_other_contrasts_fits_the_review_score_to_them(
    phantoms, trained, tmp_path, monkeypatch
):
    fits, fit = [], ReviewScorer.calibrated
    monkeypatch.setattr(
        ReviewScorer, "calibrated", lambda *given: fits.append(given) or fit(*given)
    )
    config = {"augmentation": {"other_contrast": 0.1}, "keep_better": False, "quantise": False}
    run = lamina.train(phantoms, tmp_path, init=trained.model, epochs=1, config=config)
    plain, made_up = fits
    assert len(made_up[2]) == 3 * len(plain[2]) and max(made_up[2]) > max(plain[2])
    assert run.info.reviewer.weights == fit(*made_up).weights
    assert run.info.reviewer.usual_doubt == fit(*plain).usual_doubt
