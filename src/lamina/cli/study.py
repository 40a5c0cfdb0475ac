"""`lamina study`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from lamina.cli.terminal import say, table


def study(
    file: Path,
    /,
    *,
    data: Path,
    out: Path,
    minutes: float | None = None,
    epochs: int | None = None,
    seeds: Annotated[list[int] | None, Parameter(consume_multiple=True)] = None,
    config: Path | None = None,
    no_pretrained: bool = False,
    device: str = "auto",
) -> int:
    """Compare settings over seeds or folds. A rerun resumes where it stopped.

    Parameters
    ----------
    file
        The study: a TOML file, or the name of a shipped one, such as merit-table6.
    data
        The data set to train and validate on.
    out
        The folder for the runs and results.csv.
    minutes
        A budget for each run, in place of the study's.
    epochs
        A length for each run, in place of the study's.
    seeds
        Seeds in place of the study's.
    config
        A TOML file of settings that override every variant's, or miniature.
    no_pretrained
        Start backbones from random weights.
    device
        auto, cpu, cuda, cuda:N or mps.
    """
    from lamina import studies
    from lamina.cli.training_view import TrainingView
    from lamina.runtime.machine import keep_freed_memory

    keep_freed_memory()
    with TrainingView() as view:
        results = studies.study(
            file,
            data,
            out,
            minutes=minutes,
            epochs=epochs,
            seeds=seeds,
            config=config,
            pretrained=not no_pretrained,
            device=device,
            watcher=view,
        )
    for title, rows in results.tables().items():
        table(list(rows[0]), [list(row.values()) for row in rows], title)
    for note in results.notes():
        say(note)
    say(f"See {out / 'results.csv'}")
    return 0
