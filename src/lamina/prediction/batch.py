"""`predict`: segment many cases into a cohort's folder.

`predict` loads the model and lists the cases, `_segment_into` does the work in the folder, and
`_Steps` is what happens to each case.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from lamina import formats
from lamina.cohort.cohort import Cohort
from lamina.cohort.decisions import CohortCase, held_by
from lamina.cohort.opening import open_cohort
from lamina.cohort.records import Row, written_case
from lamina.cohort.writing import (
    Draft,
    Format,
    Job,
    OutputFolder,
    check_place,
    last_settings,
    with_chosen_series,
    with_scan,
)
from lamina.core import __version__
from lamina.core.description import Description
from lamina.core.errors import Finding, LaminaError, collect_findings
from lamina.core.files import digest, lock_folder, path_as_cell, path_from_cell
from lamina.core.scan import Scan
from lamina.datasets import Case, Dataset, open_dataset, open_inputs, parse_split
from lamina.datasets.listing import FOLDS_FILE
from lamina.datasets.names import with_identifiers
from lamina.datasets.splits import cases_of, split_as_trained
from lamina.measures import check_mask, write_structured_report
from lamina.model.familiarity import labels_a_ventricle
from lamina.model.locating import MODEL_NAME, model_files, shipped_folder
from lamina.model.predictor import Model, Prediction, load_model
from lamina.networks import NetworkChoice
from lamina.prediction.pipeline import EarlyWorker, run_cases
from lamina.runtime.machine import Precision
from lamina.runtime.processes import join_processes

if TYPE_CHECKING:
    import pandas

PathLike = str | os.PathLike[str]
Progress = Callable[[int, int], None]

_TABLE_UPDATES = 10  # in one command; each reads every record


@dataclass(frozen=True, repr=False)
class Predictions:
    """What `predict` did. It stands for its folder wherever a path is taken.

    Attributes:
        folder: The cohort's folder.
        rows: The inputs' rows of `cases.csv`.
        skipped: How many of them an earlier run had finished.
        cases: The same cases, each with its `qc_status` and `findings`.
        findings: What was found among the inputs and belongs to no case, such as a localiser.
    """

    folder: Path
    rows: tuple[Row, ...]
    skipped: int
    cases: tuple[CohortCase, ...] = ()
    findings: tuple[Finding, ...] = ()

    def __repr__(self) -> str:
        return f"<Predictions in {self.folder}: {self.summary}>"

    def __fspath__(self) -> str:
        return str(self.folder)

    def _repr_html_(self) -> str:
        return open_cohort(self.folder)._repr_html_()

    @property
    def failures(self) -> list[Row]:
        """The rows of the cases that could not be segmented. Each `message` says why."""
        return [row for row in self.rows if row["status"] != "ok"]

    @property
    def withheld(self) -> list[CohortCase]:
        """The cases that failed a check, whose numbers wait for a reader."""
        return [case for case in self.cases if case.qc_status == "withheld"]

    @property
    def routine_events(self) -> Counter[str]:
        """How often each routine event happened, such as a localiser left out, by its code."""
        of_cases = [finding for case in self.cases for finding in case.findings]
        found = (*of_cases, *set(self.findings).difference(of_cases))
        return Counter(sorted(finding.code for finding in found if finding.severity == "note"))

    @property
    def summary(self) -> str:
        """The counts, in a few words."""
        earlier = f" ({self.skipped} from an earlier run)" if self.skipped else ""
        withheld = f", {len(self.withheld)} withheld" if self.withheld else ""
        done = len(self.rows) - len(self.failures)
        return f"{done} of {len(self.rows)} scans segmented{earlier}{withheld}"

    def to_frame(self) -> "pandas.DataFrame":
        """The rows with each case's `qc_status`, as a table. It needs pandas."""
        import pandas

        status = {case.name: case.qc_status for case in self.cases}
        return pandas.DataFrame([row | {"qc_status": status.get(row["case"])} for row in self.rows])


def predict(
    model: Model | PathLike | Sequence[PathLike],
    inputs: PathLike | Sequence[PathLike] | Dataset,
    out: PathLike,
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
    network: NetworkChoice | None = None,
    threads: int | None = None,
    progress: Progress = lambda done, total: None,
) -> Predictions:
    """Write a mask for each input into `out`, with `cases.csv`, as `lamina predict` does.

    Args:
        model: A loaded model; or a model file, an ONNX export, a run folder or a shipped model's
            name. Several of these are an ensemble.
        inputs: Scans, DICOM folders, folders of either, or one data set, as a path or opened.
        out: The folder for the masks. A rerun skips what this model has finished, and loses no
            decision or correction.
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
        network: The class of a network of your own, or its name, such as `mynets:Net`.
        threads: How many of the CPU's cores to use. By default, all.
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
    folder = Path(out)
    loaded = _load(model, device, precision, flips, network)

    with closing(EarlyWorker(loaded.model, threads, __name__, "lamina.formats.dicom")) as early:
        with collect_findings() as unattached:
            dataset = _open_cases(inputs, loaded, split, all_series, stack, folders)
        cases = with_chosen_series(dataset.cases, folder)
        dataset = replace(dataset, cases=with_identifiers(cases) if identifiers else cases)
        if spacing_mm:
            values = dataset.description.model_dump() | {"spacing_mm": spacing_mm}
            dataset = replace(dataset, description=Description.parse(values, "`spacing_mm=`"))

        settings = _Settings(format, uncertainty, flips, precision, identifiers)
        result = _segment_into(folder, loaded, dataset, settings, threads, progress, early)
    return replace(result, findings=tuple(unattached))


def predict_series(
    folder: PathLike,
    name: str,
    image: PathLike,
    reader: str | None = None,
    *,
    network: NetworkChoice | None = None,
) -> CohortCase:
    """Give a case another series of its study, and segment that as the folder's cases were.

    The choice is logged, and holds whenever `predict` runs again.

    Args:
        folder: The cohort's folder.
        name: The case.
        image: The series, as `read_scan` takes it.
        reader: Who chose it. By default, the login name.
        network: The class of a network of your own, if the folder's model has one.
    """
    cohort = open_cohort(folder)
    folder, image = cohort.folder, Path(image)
    case, last = written_case(folder, cohort[name].name), last_settings(folder)
    if last is None:
        raise LaminaError(
            f"{folder} does not say which model made it. Run `lamina predict` on it once more."
        )
    for other in cohort.cases:
        if other.name != name and os.path.realpath(other.file) == os.path.realpath(image):
            raise LaminaError(f"{image} is already the scan of the case {other.name}.")
    settings = _Settings(**last["settings"])
    files = [path_from_cell(cell, folder) for cell in last["files"]]
    loaded = _load(last["shipped"] or files, "auto", settings.precision, settings.flips, network)
    if digest(loaded.files) != last["digest"]:
        raise LaminaError(
            f"{last['name']} has changed since it made {folder}. Run `lamina predict` again."
        )
    with collect_findings():
        formats.read_scan(image)  # a series that cannot be read must not cost the case its mask
    cohort.record_series(name, image, reader)
    description = Description.parse(last["scans"], folder)
    dataset = Dataset(folder, "scans", description, (with_scan(case, image),))
    result = _segment_into(folder, loaded, dataset, settings, 1, lambda done, total: None)
    for row in result.failures:
        raise LaminaError(row["message"])
    return result.cases[0]


@dataclass(frozen=True)
class _Loaded:
    """A model, with the files that it came from and its name."""

    model: Model
    files: Sequence[Path]
    name: str
    is_shipped: bool


@dataclass(frozen=True)
class _Settings:
    """The arguments of `predict` that shape a case's files and row."""

    format: Format
    uncertainty: bool
    flips: bool
    precision: Precision
    identifiers: bool


@dataclass(frozen=True)
class _Steps:
    """What is done with each case. The pipeline may do it in other processes."""

    job: Job
    reader: Dataset
    description: Description
    uncertainty: bool

    def read(self, case: Case) -> Draft:
        return self.job.draft(case, self.reader.read_scan)

    def segment(self, model: Model, draft: Draft) -> Prediction:
        with draft.collecting():
            return model.segment(draft.scan, uncertainty=self.uncertainty)

    def write(self, draft: Draft, prediction: Prediction) -> Row:
        mask, review = prediction.mask, prediction.review
        score = review.score if review else None
        if confirmed := draft.confirm(mask, score):
            return confirmed
        with draft.collecting():
            draft.save(mask)
        files, checks = [draft.mask], check_mask(mask, self.description, draft.case)
        held = held_by([*draft.case.findings, *draft.findings, *checks]) - {"indexed"}
        with draft.collecting():
            if self.job.format == "dicom-seg" and mask.voxels.any() and not held:
                write_structured_report(mask, draft.mask, draft.report)
                files.append(draft.report)
            if prediction.uncertainty is not None:
                formats.write_scan(prediction.uncertainty, draft.uncertainty)
                files.append(draft.uncertainty)
        return draft.add(files, mask, score, review.reasons if review else (), checks)

    def fail(self, case: Case, message: str) -> Row:
        return self.job.failure(case, message)


def _open_cases(
    inputs: PathLike | Sequence[PathLike] | Dataset,
    loaded: _Loaded,
    split: str | None,
    all_series: bool,
    stack: bool,
    folders: str | None,
) -> Dataset:
    """The cases that `predict`'s arguments of these names stand for."""
    if isinstance(inputs, Dataset):
        dataset = cases_of(inputs, parse_split(split)) if split else inputs
        return replace(dataset, cases=tuple(map(_without_findings, dataset.cases)))
    if split:
        origins = [member.info.provenance for member in loaded.model.members]
        path, wanted = _only(_paths(inputs)), parse_split(split)
        dataset = open_dataset(path, origins[0].get("benchmark"))
        return split_as_trained(dataset, wanted, origins, loaded.files[0])
    heart = not all_series and labels_a_ventricle(loaded.model.info.description)
    return open_inputs(_paths(inputs), short_axis=heart, stack=stack, folders=folders)


def _segment_into(
    folder: Path,
    loaded: _Loaded,
    dataset: Dataset,
    settings: _Settings,
    threads: int | None,
    progress: Progress,
    early: EarlyWorker | None = None,
) -> Predictions:
    """Lock the folder, take the cases that it lacks through `_Steps`, and write its table."""
    model, spacing = loaded.model, dataset.description.spacing_mm
    key = (spacing and tuple(spacing), settings.uncertainty, settings.flips, settings.precision)
    job = Job(folder, digest(loaded.files), repr(key), settings.format, settings.identifiers)
    # The training data's spacing and headers say nothing of these scans.
    description = model.info.description.model_copy(
        update={"spacing_mm": spacing, "mask_header": "own"}
    )
    output = OutputFolder(job, dataset.cases, description)
    reader = Dataset(dataset.root, dataset.layout, dataset.description, ())
    steps = _Steps(job, reader, description, settings.uncertainty)
    account = _account_of(loaded, dataset, settings, folder)

    # Under torchrun each process takes a share of the cases, and the first owns the folder.
    with join_processes(model.hardware) as processes, ExitStack() as held:
        processes.first(lambda: check_place(folder, dataset.cases))
        processes.first(lambda: held.enter_context(lock_folder(folder, "predict")))
        rows: dict[str, Row] = processes.first(lambda: output.begin(account))
        skipped = sum(row["status"] == "ok" for row in rows.values())

        share = processes.share([case for case in dataset.cases if case.name not in rows])
        with closing(run_cases(steps, model, share, threads, early)) as outcomes:
            done = _follow(
                outcomes, len(share), rows, output if processes.leads else None, progress
            )
        rows |= {row["case"]: row for part in processes.gather(done) for row in part}

        processes.first(lambda: output.end(rows))
        cohort = Cohort(folder, predicting=True)
    cases = tuple(cohort[case.name] for case in dataset.cases if case.name in cohort)
    return Predictions(folder, tuple(rows[case.name] for case in dataset.cases), skipped, cases)


def _follow(
    outcomes: Iterable[Row],
    count: int,
    earlier: Mapping[str, Row],
    output: OutputFolder | None,
    progress: Progress,
) -> list[Row]:
    """Gather the rows of `count` cases, and meanwhile show progress and update the table."""
    done: list[Row] = []
    total = len(earlier) + count
    every = total // _TABLE_UPDATES + 1

    def update_table() -> None:
        if output:
            with suppress(LaminaError):  # a table that a spreadsheet holds stops no segmenting
                output.update({**earlier, **{row["case"]: row for row in done}})

    try:
        progress(len(earlier), total)
        for row in outcomes:
            done.append(row)
            if len(done) % every == 0 and len(done) < count:
                update_table()
            progress(len(earlier) + len(done), total)
    except BaseException:
        update_table()
        raise
    return done


def _load(
    model: Model | PathLike | Sequence[PathLike],
    device: str,
    precision: Precision,
    flips: bool,
    network: NetworkChoice | None,
) -> _Loaded:
    if isinstance(model, Model):
        loaded, files = model, list(model.files)
    else:
        given: Any = os.fspath(model) if isinstance(model, os.PathLike) else model
        loaded, files = load_model(given, device, precision, flips, network), model_files(given)
    if not files:
        raise LaminaError("A cohort names its model by its file. Give a model that was saved.")
    name = ",".join(dict.fromkeys(map(_name_of, files)))
    return _Loaded(loaded, files, name, all(file.parent == shipped_folder() for file in files))


def _name_of(file: Path) -> str:
    """A model's name: that of its run folder, or else of its file."""
    if file.name != MODEL_NAME:
        return file.stem
    run = file.resolve().parent
    return (run.parent if (run.parent / FOLDS_FILE).is_file() else run).name


def _account_of(
    loaded: _Loaded, dataset: Dataset, settings: _Settings, folder: Path
) -> dict[str, Any]:
    """What a methods paragraph says of the model, and what `predict_series` needs to run it."""
    info = loaded.model.info
    return {
        "name": loaded.name,
        "network": info.network.name,
        "version": __version__,
        "provenance": info.provenance,
        "citation": info.provenance.get("citation", ""),
        "shipped": loaded.name if loaded.is_shipped else "",
        "files": [path_as_cell(file, folder) for file in loaded.files if not loaded.is_shipped],
        "settings": vars(settings),
        "scans": dataset.description.model_dump(include={"spacing_mm", "modality"}),
    }


def _without_findings(case: Case) -> Case:
    """Drop the findings of an earlier prediction."""
    return replace(case, findings=()) if isinstance(case, CohortCase) else case


def _paths(inputs: PathLike | Sequence[PathLike]) -> list[Path]:
    """The inputs' files. A `Scan` stands for the file that it was read from."""
    given: list[Any] = list(inputs) if isinstance(inputs, list | tuple | Iterator) else [inputs]
    given = [one.source.path if isinstance(one, Scan) and one.source else one for one in given]
    for one in given:
        if not isinstance(one, str | os.PathLike):
            raise LaminaError(
                f"`inputs=` holds a {type(one).__name__}, and a cohort lists its scans by their "
                "files. Give paths, or use `model.predict` for a scan in memory."
            )
    return [Path(path) for path in given]


def _only(paths: Sequence[Path]) -> Path:
    if len(paths) != 1:
        raise LaminaError(f"`split=` takes one data set, not {len(paths)} inputs.")
    return paths[0]
