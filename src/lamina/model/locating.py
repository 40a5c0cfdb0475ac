"""What MODEL may be: a file, a run folder, the folder of a run's folds, or a shipped model."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

from lamina.core.errors import LaminaError
from lamina.datasets.listing import FOLDS_FILE, is_run

MODEL_NAME = "model.safetensors"


def shipped_folder() -> Path:
    """A wheel holds the repository's `models/` within the package."""
    packaged = Path(__file__).with_name("shipped")
    return packaged if packaged.is_dir() else Path(__file__).parents[3] / "models"


def shipped_models() -> dict[str, str]:
    """The names of the models that come with Lamina, and their terms in brief.

    Those are the line of each model's card, NAME.md, that starts with "Terms:".
    """
    found = {}
    for file in sorted(shipped_folder().glob("*.safetensors")):
        card = file.with_suffix(".md")
        text = card.read_text("utf-8") if card.is_file() else ""
        line = re.search(r"^Terms: (.+?)\.?$", text, re.MULTILINE)
        found[file.stem] = line[1] if line else f"for research only; see {card.with_stem('TERMS')}"
    return found


def is_shipped(model: str | Path) -> bool:
    """Whether `model` means a shipped model. A file or a run of that name wins."""
    path = Path(model)
    if str(model) not in shipped_models():
        return False
    return not (path.is_file() or (path / MODEL_NAME).is_file() or is_run(path))


def fold_folder(run: Path, fold: int) -> Path:
    return run / f"fold-{fold}"


def locate(path: str | Path) -> Path:
    """The one model file that `path` is, holds or names."""
    if is_shipped(path):
        return shipped_folder() / f"{path}.safetensors"
    if _has_folds(path):
        raise LaminaError(
            f"{path} is an ensemble, and this takes one model. Give one of its folds, such as "
            f"{fold_folder(Path(path), 0)}."
        )
    file = Path(path) / MODEL_NAME if os.path.isdir(path) else Path(path)  # noqa: PTH112
    if not os.path.isfile(file):  # noqa: PTH113 (never raises)
        raise LaminaError(
            f"{file} does not exist. Give a model file, a finished run folder, or the name of a "
            f"shipped model: {', '.join(shipped_models())}."
        )
    return file


def model_files(models: str | Path | Sequence[str | Path]) -> list[Path]:
    """The files behind a model, a run folder, or several of either joined by commas."""
    if isinstance(models, str | os.PathLike):
        is_one = os.path.exists(models)  # noqa: PTH110  (Path's own raises for a long name)
        models = [models] if is_one else os.fspath(models).split(",")
    if not isinstance(models, Sequence) or not all(
        isinstance(m, str | os.PathLike) for m in models
    ):
        raise LaminaError(f"{models!r:.80} is no model. Give model files, run folders or names.")
    if not models or not all(models):
        raise LaminaError("A model's name is empty. Give model files or run folders.")
    return [file for model in models for file in _locate_all(model)]


def _locate_all(path: str | Path) -> list[Path]:
    """As `locate`, but a run of several folds gives the model of each."""
    if not _has_folds(path):
        return [locate(path)]
    run = Path(path)
    try:
        record = json.loads((run / FOLDS_FILE).read_bytes())
        count, done = int(record["request"]["folds"]), len(record["seconds"])
    except (ValueError, TypeError, KeyError):
        raise LaminaError(
            f"{run / FOLDS_FILE} is damaged. Give its folds, joined by commas."
        ) from None
    if done < count:
        raise LaminaError(
            f"{run} has finished {done} of its {count} folds. Continue its training with "
            "`resume=True`, or give the finished folds, joined by commas."
        )
    return [locate(fold_folder(run, fold)) for fold in range(count)]


def _has_folds(path: str | Path) -> bool:
    return os.path.isfile(Path(path) / FOLDS_FILE) and is_run(Path(path))  # noqa: PTH113
