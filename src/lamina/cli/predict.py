"""`lamina predict`."""

import os
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from lamina.cli.terminal import say
from lamina.core.text import some
from lamina.runtime.machine import (
    Precision,
    import_nibabel_alone,
    keep_freed_memory,
    without_collection,
)

if TYPE_CHECKING:
    from lamina.prediction import Predictions


def predict(
    model: str,
    /,
    *inputs: Path,
    out: Path,
    split: str | None = None,
    format: Literal["same", "nifti", "nrrd", "dicom-seg", "rtstruct", "per-label"] = "same",
    spacing_mm: Annotated[list[float] | None, Parameter(consume_multiple=True)] = None,
    all_series: bool = False,
    identifiers: bool = False,
    stack: bool = False,
    folders: str | None = None,
    uncertainty: bool = False,
    no_flips: bool = False,
    device: str = "auto",
    precision: Precision = "auto",
    network: str | None = None,
    threads: int | None = None,
) -> int:
    """Segment scans, check each mask, and rank them for review.

    Parameters
    ----------
    model
        A model file, an ONNX export, a run folder, or a shipped model such as cardiac-mri.
        Several, joined by commas, are an ensemble.
    inputs
        Scans, DICOM folders, folders of either, or one data set.
    out
        The folder for the masks and cases.csv. A rerun skips what this model has finished.
    split
        Segment only the train, valid or test cases of a data set.
    format
        The masks' format. By default it follows each scan's. per-label is a folder for each
        scan, with a file for each structure.
    spacing_mm
        Across, down and optionally between slices, for files that carry no spacing.
    all_series
        Segment every series. Otherwise a heart model takes only each study's short-axis cine.
    identifiers
        Name patients and visits by DICOM's patient ID and study date, not by codes.
    stack
        Take each folder of numbered pictures, such as B-scans, as one volume.
    folders
        What the folders below each input stand for, such as patient/visit/eye.
    uncertainty
        Also write a map of uncertainty for each scan.
    no_flips
        Skip any averaging over mirrored views, for speed.
    device
        auto, cpu, cuda, cuda:N or mps.
    precision
        By default, the fastest that the device computes natively.
    network
        The class of a network of your own, such as mynets:Net.
    threads
        How many of the CPU's cores to use. By default, all.
    """
    with without_collection():
        import_nibabel_alone()
        from lamina import prediction
        from lamina.cli.progress import Bar
        from lamina.model.locating import is_shipped, shipped_models

    keep_freed_memory()
    with Bar() as bar:
        result = prediction.predict(
            model,
            inputs,
            out,
            split=split,
            format=format,
            spacing_mm=spacing_mm,
            all_series=all_series,
            identifiers=identifiers,
            stack=stack,
            folders=folders,
            uncertainty=uncertainty,
            flips=not no_flips,
            device=device,
            precision=precision,
            network=network,
            threads=threads,
            progress=lambda done, total: bar.advance(
                "Segmenting", done / max(total, 1), f"{done} of {total}"
            ),
        )
    if os.environ.get("RANK", "0") == "0":
        for name in filter(is_shipped, model.split(",")):
            say(f"{name} is {shipped_models()[name]}.")
        _tell(result)
    return 1 if result.failures else 0


def _tell(result: "Predictions") -> None:
    for row in result.failures:
        say(f"Failed: {row['message']}", error=True)
    if events := result.routine_events:
        counts = ", ".join(f"{code.replace('_', ' ')} ({n})" for code, n in events.items())
        say(f"Routine events: {counts}.")
    causes: dict[str, dict[str, str]] = defaultdict(dict)
    for case in result.withheld:
        cause = next(f for f in case.findings if f.severity in ("withhold", "invalid"))
        causes[cause.code][case.name] = cause.message
    for messages in causes.values():
        name, message = next(iter(messages.items()))
        others = f" Likewise {some(list(messages)[1:])}." if len(messages) > 1 else ""
        say(f"Withheld: {name}. {message}{others}")
    folder = result.folder
    say(f"{result.summary}. See {folder / 'cases.csv'}, or run `lamina review {folder}`.")
