"""`lamina predict`."""

import os
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from lamina.cli.terminal import say

_WITHHELD_NAMED = 5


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
    precision: Literal["auto", "float32", "bfloat16", "float16", "int8"] = "auto",
    network: str | None = None,
    threads: int | None = None,
) -> int:
    """Segment scans, check each mask, and rank them for review.

    Parameters
    ----------
    model
        A model file, an ONNX export, a run folder, or a shipped model: cardiac-mri or retina-oct.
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
    from lamina.runtime.allocator import keep_freed_memory, without_collection

    with without_collection():
        from lamina import prediction
        from lamina.cli.progress import Bar
        from lamina.model.locating import SHIPPED, is_shipped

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
            say(f"{name} is {SHIPPED[name]}.")
        for row in result.failures:
            say(f"Failed: {row['message']}", error=True)
        if events := result.routine_events:
            counts = ", ".join(f"{code.replace('_', ' ')} ({n})" for code, n in events.items())
            say(f"Routine events, by the number of scans: {counts}.")
        for case in result.withheld[:_WITHHELD_NAMED]:
            cause = next(f for f in case.findings if f.severity in ("withhold", "invalid"))
            say(f"Withheld: {case.name}. {cause.message}")
        say(f"{result.summary}. See {out / 'cases.csv'}, or run `lamina review {out}`.")
    return 1 if result.failures else 0
