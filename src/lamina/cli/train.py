"""`lamina train`."""

import os
from pathlib import Path
from time import monotonic


def train(
    data: Path,
    /,
    *more: Path,
    out: Path,
    network: str = "auto",
    recipe: str = "default",
    minutes: float | None = None,
    epochs: int | None = None,
    config: Path | None = None,
    fold: int | None = None,
    folds: int | None = None,
    seed: int = 0,
    no_pretrained: bool = False,
    init: Path | None = None,
    resume: bool = False,
    device: str = "auto",
) -> int:
    """Train a model on a folder of labelled scans.

    Parameters
    ----------
    data
        A data set: a folder in a known layout, or a cases.csv.
    more
        Further data to train on with it, such as a review.csv with corrections.
    out
        A new folder for the run. The model is model.safetensors in it.
    network
        A name from `lamina networks`, auto, or your own as module:Class.
    recipe
        default, merit-synapse, merit-acdc or lightreseg.
    minutes
        How long the whole command may take; by default 30. Preparing the scans counts for a
        third of it at most.
    epochs
        Train for this many passes over the slices instead.
    config
        A TOML file of settings that replace the recipe's.
    fold
        Which fifth of the patients validates, from 0 to 4.
    folds
        Cross-validate: train this many folds within the one budget, and score every case.
    seed
        Seeds the first weights, the sampling and the augmentation.
    no_pretrained
        Start a backbone from random weights, and download nothing.
    init
        A model, a run folder or a shipped model's name to fine-tune, also to other labels.
    resume
        Continue the run in --out from its last checkpoint.
    device
        auto, cpu, cuda, cuda:N or mps.
    """
    started = monotonic()
    from lamina import training
    from lamina.cli.training_view import TrainingView, show_result
    from lamina.runtime.machine import keep_freed_memory

    keep_freed_memory()
    with TrainingView() as view:
        trained = training.train(
            [data, *more],
            out,
            network=network,
            recipe=recipe,
            minutes=minutes,
            epochs=epochs,
            config=config,
            fold=fold,
            folds=folds,
            seed=seed,
            pretrained=not no_pretrained,
            init=init,
            resume=resume,
            device=device,
            watcher=view,
            started=started,
        )
    if os.environ.get("RANK", "0") == "0":
        show_result(trained)
    return 0
