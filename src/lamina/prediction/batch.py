"""`predict`: a model's masks of many cases, into an output folder."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

from lamina.cohort.folder import OutputFolder
from lamina.cohort.guards import check_place
from lamina.cohort.records import Row
from lamina.cohort.triage import Format, Job
from lamina.core.description import Description
from lamina.core.errors import LaminaError
from lamina.core.files import digest
from lamina.core.locking import lock_folder
from lamina.datasets import Dataset, open_inputs, parse_split
from lamina.datasets.patients import with_identifiers
from lamina.measures.heart.moments import names_a_ventricle
from lamina.model.predictor import Model, load_model, model_files
from lamina.prediction.pipeline import Pipeline
from lamina.prediction.splits import cases_of, open_split
from lamina.runtime.hardware import Precision
from lamina.runtime.processes import Processes, join_processes

_TABLE_UPDATES = 10  # in one command; each reads every record


@dataclass(frozen=True)
class Predictions:
    """The inputs' rows of `cases.csv`. `skipped` of them were finished by an earlier run."""

    folder: Path
    rows: tuple[Row, ...]
    skipped: int

    @property
    def failures(self) -> list[Row]:
        """The rows of the cases that could not be segmented. Each `message` says why."""
        return [row for row in self.rows if row["status"] != "ok"]


def predict(
    model: str | Path | Sequence[str | Path],
    inputs: str | Path | Sequence[str | Path] | Dataset,
    out: str | Path,
    *,
    split: str | None = None,
    format: Format = "same",
    spacing_mm: Sequence[float] | None = None,
    all_series: bool = False,
    identifiers: bool = False,
    stack: bool = False,
    folders: str | None = None,
    uncertainty: bool = False,
    flips: bool = True,
    device: str = "auto",
    precision: Precision = "auto",
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Predictions:
    """Write a mask for each input into `out`, with `cases.csv`, as `lamina predict` does.

    Args:
        model: A model file, an ONNX export, a run folder or a shipped model's name. Several are
            an ensemble.
        inputs: Scans, DICOM folders, folders of either, or one data set, as a path or opened.
        out: The folder for the masks. A rerun skips what this model has finished.
        split: Segment only the `train`, `valid` or `test` cases of a data set.
        format: The masks' format: `same` as each scan's, `nifti`, `nrrd`, `dicom-seg`, `rtstruct`,
            or `per-label` for a folder with a file for each structure.
        spacing_mm: Across, down and optionally between slices, for files that carry no spacing.
        all_series: Segment every series. Otherwise a model of the heart's ventricles takes only the
            short-axis cine of a cardiac MR study.
        identifiers: Name patients and visits by DICOM's patient ID and study date, not by codes.
        stack: Take each folder of numbered pictures as one volume.
        folders: What the folders below each input stand for, such as `patient/visit/eye`.
        uncertainty: Whether to write a map of uncertainty for each scan too.
        flips: False skips any averaging over mirrored views, for speed.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        precision: By default, the fastest that the device computes natively.
        progress: Called after each case with the number done and the total.

    Example:
        >>> result = lamina.predict("run", "scan.nii.gz", "first masks")
        >>> [(row["label"], row["status"]) for row in result.rows]
        [('scan.nii.gz', 'ok')]
        >>> lamina.predict("run", "scan.nii.gz", "first masks").skipped
        1
    """
    if format not in get_args(Format):
        raise LaminaError(f"There is no format {format!r}. Use {', '.join(get_args(Format))}.")
    loaded, files = load_model(model, device, precision, flips), model_files(model)
    if isinstance(inputs, Dataset):
        dataset = cases_of(inputs, parse_split(split)) if split else inputs
    elif split is None:
        heart = not all_series and names_a_ventricle(loaded.info.description.labels.values())
        dataset = open_inputs(
            _paths(inputs), short_axis=heart, identifiers=identifiers, stack=stack, folders=folders
        )
    else:
        dataset = _open(_paths(inputs), split, loaded, files[0])
        if identifiers:
            dataset = replace(dataset, cases=with_identifiers(dataset.cases))
    if spacing_mm:
        values = dataset.description.model_dump() | {"spacing_mm": spacing_mm}
        dataset = replace(dataset, description=Description.parse(values, "--spacing-mm"))
    spacing = dataset.description.spacing_mm
    settings = repr((spacing and tuple(spacing), uncertainty, flips, precision))
    # The training data's spacing and headers say nothing of these scans.
    description = loaded.info.description.model_copy(
        update={"spacing_mm": spacing, "mask_header": "own"}
    )
    folder = OutputFolder(
        Path(out), Job(digest(files), settings, format), dataset.cases, description
    )

    with join_processes(loaded.hardware) as processes, ExitStack() as held:
        processes.first(lambda: check_place(folder.path, dataset.cases))
        processes.first(lambda: held.enter_context(lock_folder(folder.path, "predict")))
        rows: dict[str, Row] = processes.first(folder.begin)
        skipped = sum(row["status"] == "ok" for row in rows.values())
        _segment_rest(Pipeline(loaded, dataset, folder, uncertainty), rows, processes, progress)
        processes.first(lambda: folder.end(rows))
        return Predictions(folder.path, tuple(rows[case.name] for case in dataset.cases), skipped)


def _paths(inputs: str | Path | Sequence[str | Path]) -> list[Path]:
    return [Path(inputs)] if isinstance(inputs, str | Path) else [Path(path) for path in inputs]


def _open(paths: Sequence[Path], split: str, model: Model, file: Path) -> Dataset:
    if len(paths) != 1:
        raise LaminaError(f"--split takes one data set, not {len(paths)} inputs.")
    return open_split(paths[0], split, [member.info for member in model.members], file)


def _segment_rest(
    pipeline: Pipeline,
    rows: dict[str, Row],
    processes: Processes,
    progress: Callable[[int, int], None],
) -> None:
    """Add to `rows` those of the cases that it lacks."""
    folder = pipeline.folder
    share = processes.share([case for case in folder.cases if case.name not in rows])
    total, every, own = len(rows) + len(share), len(folder.cases) // _TABLE_UPDATES + 1, []
    try:
        progress(len(rows), total)
        with closing(pipeline.run(share)) as outcomes:
            for row in outcomes:
                rows[row["case"]] = row
                own.append(row)
                if processes.leads and len(own) % every == 0 and len(rows) < total:
                    _update(folder, rows)
                progress(len(rows), total)
    except BaseException:
        if processes.leads:
            _update(folder, rows)
        raise
    rows |= {row["case"]: row for part in processes.gather(own) for row in part}


def _update(folder: OutputFolder, rows: dict[str, Row]) -> None:
    # A table that a spreadsheet holds open stops no segmenting. `end` tries again, and says so.
    with suppress(LaminaError):
        folder.update(rows)
