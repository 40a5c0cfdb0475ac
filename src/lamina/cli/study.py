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
        The study, in TOML.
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
        A TOML file of settings that override every variant's.
    no_pretrained
        Start backbones from random weights.
    device
        auto, cpu, cuda, cuda:N or mps.
    """
    from lamina.cli.training_view import StudyView
    from lamina.runtime.allocator import keep_freed_memory
    from lamina.studies.runner import run_study

    keep_freed_memory()
    with StudyView() as view:
        rows = run_study(
            file,
            data,
            out,
            minutes=minutes,
            epochs=epochs,
            seeds=seeds,
            config=config,
            pretrained=not no_pretrained,
            device=device,
            watch=view.begin,
        )
    table(
        [
            "Variant",
            "Runs",
            "Dice",
            "SD",
            "Against first",
            "95% interval",
            "p",
            "Parameters",
            "G mult-adds",
            "Min",
        ],
        [
            [
                row.variant,
                row.runs,
                f"{row.dice:.4f}",
                None if row.spread is None else f"{row.spread:.4f}",
                None if row.difference is None else f"{row.difference:+.4f}",
                None if row.low is None else f"{row.low:+.4f} to {row.high:+.4f}",
                None if row.p_value is None else f"{row.p_value:.3f}",
                f"{row.parameters:,}",
                f"{row.multiply_adds / 1e9:.2f}",
                f"{row.minutes:.1f}",
            ]
            for row in rows
        ],
    )
    say("Validation Dice. The interval allows for patients and seeds, and p for patients alone.")
    say(f"See {out / 'results.csv'}")
    return 0
