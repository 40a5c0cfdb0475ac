"""From a folder of predictions to the HTML report."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lamina.cohort import STATUSES, open_reviewed
from lamina.core import __version__, files
from lamina.core.description import Description
from lamina.core.errors import Finding, LaminaError, collect_warnings
from lamina.core.palette import label_colours, label_text
from lamina.datasets import Dataset
from lamina.datasets.dataset import Masks
from lamina.datasets.gathering import gather, under_one_numbering
from lamina.datasets.pairing import pair
from lamina.measures import Measurements, measure
from lamina.measures.rows import WITH_NUMBERS, FailedCase
from lamina.report.cases import Bundle, CaseView, ViewReader
from lamina.report.summary import case_dice, summary_view
from lamina.scoring import Evaluation, evaluate
from lamina.viewer.tables import case_panels
from lamina.viewer.templates import ASSETS, templates

ONE_FILE_BYTES = 20 * 2**20  # about what mail will carry
_OWN_ASSETS = Path(__file__).with_name("assets")
_UNLABELLED = {"name": "unlabelled", "colour": (150, 150, 150)}


@dataclass(frozen=True)
class WrittenReport:
    """A report on disk: its `page`, any `folder` of scans beside it, and what it could not show."""

    page: Path
    folder: Path | None
    problems: tuple[str, ...]


def write_report(predictions: Masks, out: str | Path, truth: Masks | None = None) -> WrittenReport:
    """Write a read-only page of masks, statuses and numbers. It opens from disk, with no server.

    Each case shows the mask that counts: a reader's correction, else the prediction. A case with a
    file that cannot be read is listed as such, and the rest are written.

    Args:
        predictions: A folder that `predict` wrote, or any data set or folder of masks.
        out: The HTML file. Scans that are too large for it go in a folder beside it.
        truth: True masks, which add scores and agreement: a folder or a data set.

    Example:
        >>> written = lamina.report.write_report("masks", "report.html", truth="data")
        >>> written.page.name, written.problems
        ('report.html', ())
    """
    out = Path(out)
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise LaminaError(f"{out} cannot be the report. Give `out=` a name that ends in .html.")
    warnings: list[str] = []
    with collect_warnings(warnings), Bundle(out) as bundle:
        masks, true = open_reviewed(predictions), open_reviewed(truth) if truth else None
        warnings += [problem.message for problem in masks.problems]
        dataset = _gathered(masks, true)
        if true:
            true, dataset = under_one_numbering([true, dataset])
        has_masks = any(case.label for case in dataset.cases)
        evaluation = evaluate(dataset, true) if true and has_masks else None

        reader = ViewReader(dataset, true, bundle)
        views = _read_cases(reader)
        measured = _measure(reader, views) if has_masks else Measurements()
        _add_results(views, measured, evaluation, dataset.description)
        views.sort(key=lambda view: (STATUSES.index(view.status), -(view.score or 0)))

        own = {finding.message for view in views for finding in view.findings}
        others = [message for message in dict.fromkeys(warnings) if message not in own]
        one_file = bundle.size_bytes <= ONE_FILE_BYTES
        report = {
            "title": dataset.root.resolve().name,
            "folder": None if one_file else bundle.folder.parts[-2:],
            "scored": evaluation is not None,
            "labels": _labels(reader),
            "layers": dataset.description.layers,
            "cases": views,
            "summary": summary_view(views, measured, evaluation, dataset.description, others),
        }
        _render(out, report, bundle.embed() if one_file else ())
    problems = tuple(problem for view in views for problem in view.problems)
    return WrittenReport(out, None if one_file else bundle.folder.parent, problems)


def _gathered(masks: Dataset, true: Dataset | None) -> Dataset:
    """The masks, with the scans and patients that only the truth knows."""
    cases, _ = gather([masks], true)
    if not cases:
        raise LaminaError(f"{masks.root} holds no masks. Give the folder that `predict` wrote.")
    return replace(cases[0][0], cases=tuple(case for _, case in cases))


def _read_cases(reader: ViewReader) -> list[CaseView]:
    dataset, true = reader.predictions, reader.truth
    truths = {case.name: twin for case, twin in pair(dataset, true).pairs} if true else {}
    return [reader.view(n, case, truths.get(case.name)) for n, case in enumerate(dataset.cases)]


def _measure(reader: ViewReader, views: Sequence[CaseView]) -> Measurements:
    """Cases that can be shown are worth a page, even if none of them can be measured."""
    try:
        return measure(reader.predictions, truth=reader.truth, intensity=reader.met_hounsfield)
    except LaminaError as error:
        if all(view.failure for view in views):
            raise
        failed = (FailedCase(view.name, str(error)) for view in views if not view.problems)
        return Measurements(failed=tuple(failed))


def _add_results(
    views: Sequence[CaseView],
    measured: Measurements,
    evaluation: Evaluation | None,
    description: Description,
) -> None:
    titles = {view.name: view.mask_title for view in views}
    panels = case_panels(measured, description, titles, evaluation)
    dice = case_dice(evaluation) if evaluation else {}
    by_name = {view.name: view for view in views}
    shown = {view.name: view for view in views if not view.failure}
    failures = [(one.case, one.message) for one in measured.failed]
    failures += [(one.case, one.message) for one in evaluation.failed] if evaluation else []
    for name, message in failures:
        if name in shown:
            shown[name].add_problem(message)
    for row in measured.cases:
        view = by_name[row.case]
        view.reader, view.note = row.reader, row.reader_note
        if not view.failure:  # measuring checks again, so it has the last word
            view.status = row.qc_status
            view.findings = list(
                dict.fromkeys((*row.findings, *row.routine_events, *view.findings))
            )
    for name, view in shown.items():
        view.has_maps &= view.status in WITH_NUMBERS
        view.panels = panels.get(name, view.panels)
        view.dice = dice.get(name)
        for note in measured.case_notes.get(name, ()):
            view.add_finding(Finding("warning", "warning", note))


def _labels(reader: ViewReader) -> list[dict[str, Any]]:
    description = reader.predictions.description
    values = {*description.structures, *description.layers, *reader.names}
    unscored = {*description.background, description.ignore}
    colours = label_colours(value for value in values if value not in unscored)
    labels = [
        {
            "value": value,
            "name": reader.names.get(value)
            or description.structures.get(value)
            or label_text(value),
            "colour": reader.colours.get(value, colour),
        }
        for value, colour in colours.items()
    ]
    if description.ignore in values:
        labels.append({"value": description.ignore, **_UNLABELLED})
    return labels


def _render(out: Path, report: Mapping[str, object], blocks: Iterable[tuple[str, object]]) -> None:
    """Write the HTML file, with its styles and scripts inside it."""
    environment = templates(_OWN_ASSETS)
    environment.policies["json.dumps_kwargs"] = {
        "default": vars,
        "allow_nan": False,
        "separators": (",", ":"),
    }
    scripts = sorted([*ASSETS.glob("scripts/*.js"), _OWN_ASSETS / "report.js"])
    modules = {f"lamina/{script.name}": _data_url(script) for script in scripts}
    template = environment.get_template("report.html")
    stream = template.stream(report=report, blocks=blocks, modules=modules, version=__version__)
    with files.atomic(out) as scratch:
        stream.dump(str(scratch), encoding="utf-8", errors="replace")


def _data_url(script: Path) -> str:
    """A page opened from disk may import no file, so its import map holds each module whole."""
    source = script.read_bytes() + f"//# sourceURL=lamina/{script.name}".encode()
    return f"data:text/javascript;base64,{base64.b64encode(source).decode()}"
