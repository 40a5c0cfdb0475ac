"""From a folder of predictions to the HTML report."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.resources import files as resources
from pathlib import Path
from typing import Any

from lamina import __version__, files
from lamina.datasets import Dataset
from lamina.datasets.gathering import as_dataset, gather
from lamina.datasets.pairing import Masks, pair
from lamina.description import Description
from lamina.errors import LaminaError
from lamina.formats.colours import label_text
from lamina.measures import Measurements, measure
from lamina.palette import label_colours
from lamina.report import summary
from lamina.report.bundle import Bundle
from lamina.report.case_tables import case_curves, case_tables
from lamina.report.entries import Entry, Reader, review_score
from lamina.scoring import Evaluation, evaluate
from lamina.scoring.grouping import grouped

ONE_FILE_BYTES = 20 * 2**20  # about what mail will carry
_UNLABELLED = {"name": "unlabelled", "colour": (150, 150, 150)}


@dataclass(frozen=True)
class Written:
    """The page, any folder of scans that it needs, and what could not be shown or scored."""

    page: Path
    folder: Path | None
    problems: tuple[str, ...]


def write_report(predictions: Masks, out: str | Path, truth: Masks | None = None) -> Written:
    """Write a page for reviewing `predictions`, with scores against `truth` if that is given.

    A case with a file that cannot be read is listed as such, and the rest are written.
    """
    out = Path(out)
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise LaminaError(f"{out} cannot be the report. Give --out a file name that ends in .html.")
    predictions, truth = as_dataset(predictions), as_dataset(truth) if truth else None
    dataset, true = _together(predictions, truth)
    for case in dataset.cases:
        review_score(case)  # refuse a bad table before the long work
    measured, evaluation = Measurements(), None
    if any(case.label for case in dataset.cases):
        evaluation = evaluate(predictions, truth) if truth else None
        measured = measure(dataset, truth=true, intensity=dataset.description.modality == "ct")
    truths = {case.name: twin for case, twin in pair(dataset, true).pairs} if true else {}
    sectors = grouped(measured.etdrs, lambda sector: sector.case)

    with Bundle(out) as bundle:
        reader = Reader(dataset, true, bundle)
        entries = [
            reader.entry(place, case, truths.get(case.name), sectors.get(case.name, ()))
            for place, case in enumerate(dataset.cases)
        ]
        _add_results(entries, measured, evaluation, dataset)
        entries.sort(
            key=lambda entry: (bool(entry.failure), entry.score is None, -(entry.score or 0))
        )
        one_file = bundle.size_bytes <= ONE_FILE_BYTES
        report = {
            "title": dataset.root.resolve().name,
            "folder": None if one_file else bundle.folder.parts[-2:],
            "formula": files.FORMULA.pattern,  # so that the page's CSV is written as ours are
            "scored": evaluation is not None,
            "labels": _labels(reader),
            "layers": dataset.description.layers,
            "cases": entries,
            "summary": _summary(entries, measured, evaluation, dataset.description),
        }
        _render(out, report=report, blocks=bundle.embed() if one_file else ())
    problems = tuple(problem for entry in entries for problem in entry.problems)
    return Written(out, None if one_file else bundle.folder.parent, problems)


def _together(dataset: Dataset, true: Dataset | None) -> tuple[Dataset, Dataset | None]:
    """Both under one description. The truth lends its scans and patients to bare masks."""
    cases, _ = gather([dataset], true)
    if not cases:
        raise LaminaError(f"{dataset.root} holds no masks. Give the folder that `predict` wrote.")
    dataset = replace(cases[0][0], cases=tuple(case for _, case in cases))
    return dataset, true and replace(true, description=dataset.description)


def _add_results(
    entries: Sequence[Entry],
    measured: Measurements,
    evaluation: Evaluation | None,
    dataset: Dataset,
) -> None:
    tables = case_tables(measured, evaluation, dataset.description)
    curves = case_curves(measured)
    dice = summary.case_dice(evaluation) if evaluation else {}
    failures = (*measured.failed, *(evaluation.failed if evaluation else ()))
    messages = {failure.case: failure.message for failure in failures}
    for entry in (entry for entry in entries if not entry.failure):
        entry.tables, entry.dice = tables.get(entry.name, []), dice.get(entry.name)
        entry.curves = curves.get(entry.name, [])
        if entry.name in messages and not entry.problems:
            entry.problems.append(messages[entry.name])


def _labels(reader: Reader) -> list[dict[str, Any]]:
    description = reader.predictions.description
    values = {*description.foreground, *description.layers, *reader.names}
    unscored = {*description.background, description.ignore}
    colours = label_colours(value for value in values if value not in unscored)
    labels = [
        {
            "value": value,
            "name": description.labels.get(value) or reader.names.get(value) or label_text(value),
            "colour": reader.colours.get(value, colour),
        }
        for value, colour in colours.items()
    ]
    if description.ignore in values:
        labels.append({"value": description.ignore, **_UNLABELLED})
    return labels


def _summary(
    entries: Sequence[Entry],
    measured: Measurements,
    evaluation: Evaluation | None,
    description: Description,
) -> dict[str, Any]:
    failed = sum(bool(entry.failure) for entry in entries)
    tiles = [("Cases", f"{len(entries):,}", f"{failed or 'none'} failed")]
    tables, notes = summary.measurement_table(measured), list(measured.notes)
    if evaluation:
        tiles += summary.score_tiles(evaluation, description)
        scores = {entry.name: entry.score for entry in entries}
        tables = summary.score_tables(evaluation, description, scores) + tables
        # Both say which cases had no partner.
        notes = [*evaluation.notes, *(note for note in notes if not note.startswith("Left out"))]
        if len(evaluation.cases) < len(entries):
            notes.insert(0, f"The scores cover {len(evaluation.cases)} of {len(entries)} cases.")
    plots = list(summary.plots(measured))
    return {"tiles": tiles, "notes": notes, "tables": tables, "plots": plots}


def _render(out: Path, **content: object) -> None:
    import jinja2

    def asset(name: str) -> str:
        return resources("lamina.report").joinpath("assets", name).read_text(encoding="utf-8")

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {
        "default": vars,
        "allow_nan": False,
        "separators": (",", ":"),
    }
    template = environment.from_string(asset("page.html"))
    with files.atomic(out) as scratch:
        stream = template.stream(asset=asset, version=__version__, **content)
        stream.dump(str(scratch), encoding="utf-8", errors="replace")
