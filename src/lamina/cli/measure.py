"""`lamina measure`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from lamina.cli.terminal import say, table
from lamina.core.errors import LaminaError
from lamina.core.text import some

if TYPE_CHECKING:
    from lamina.measures import Measurements

SHOWN_ROWS = 24
SHOWN_NOTES = 8


def measure(
    masks: list[Path],
    /,
    *,
    out: Path | None = None,
    csv: Path | None = None,
    dataset: Path | None = None,
    truth: Path | None = None,
    eye: str | None = None,
    centre: tuple[float, float] | None = None,
    maps: Path | None = None,
    no_intensity: bool = False,
) -> int:
    """Measure volumes, cardiac function and retinal thickness in masks.

    Parameters
    ----------
    masks
        Folders of predictions, with their readers' corrections; or any masks, folders or data sets.
    out
        Write a results folder here: tables, a data dictionary, a methods paragraph and figures.
    csv
        Write only tables: a row per case and label here, and the others as NAME-visits.csv etc.
    dataset
        A data set or a dataset.toml that gives the masks their names, spacing, layers and scans.
    truth
        Expert masks to compare with, for bias, limits of agreement and ICC.
    eye
        left or right, for OCT volumes whose files do not say.
    centre
        The column and slice, from 0, at the centre of the ETDRS grid. By default the scan's.
    maps
        Write thickness maps, and the boundaries of the layers as CSV, to this folder.
    no_intensity
        Leave out intensities, which need each scan to be read.
    """
    from lamina import measures
    from lamina.datasets.dataset import check_outputs
    from lamina.datasets.gathering import as_reference
    from lamina.measures.results import check_results_folder
    from lamina.scoring.masks import as_truth

    if out:
        check_results_folder(out)
        reports = out / "reports"
    elif csv:
        reports = csv.with_name(f"{csv.stem}-reports")
    else:
        raise LaminaError("lamina measure needs --out FOLDER, or --csv FILE for tables alone.")
    reference = as_reference(dataset) if dataset else None
    true = as_truth(truth) if truth else None
    check_outputs([csv], [*masks, dataset, truth, reference, true])
    result = measures.measure(
        masks,
        reference,
        truth=true,
        eye=eye,
        centre=centre,
        maps=maps,
        reports=reports,
        intensity=not no_intensity,
    )
    written: list[object] = []
    if csv:
        check_outputs([csv], {id(source): source for source, _ in result.sources.values()}.values())
        written += result.write_csv(csv)
    if out:
        names = ", ".join(file.name + "/" * file.is_dir() for file in result.write(out))
        written.append(f"{out} ({names})")
    written += [folder for folder in (maps, reports) if folder and folder.is_dir()]
    show(result)
    say(f"Wrote {', '.join(map(str, written))}.")
    return 1 if result.failed else 0


def show(result: "Measurements") -> None:
    """Print the start of each main table, the counts, and what needs the user."""
    heart = ("lv_edv_ml", "lv_ejection_fraction_percent", "rv_ejection_fraction_percent")
    limits = ("quantity", "name", "count", "bias", "lower_limit", "upper_limit", "icc")
    sized = any(row.volume_ml is not None for row in result.rows)
    sizes = ("volume_ml",) if sized else ("voxels", "area_mm2")
    others = () if result.thickness or any(row.ed_case for row in result.heart) else result.rows
    layers = [row for row in result.thickness if row.label is None or len(result.cases) < 3]
    for title, rows, columns in (
        ("Labels", others, ("case", "qc_status", "name", *sizes, "cut_off")),
        ("Heart", result.heart, ("study", "qc_status", *heart, "myocardial_mass_g")),
        ("Layers", layers, ("case", "qc_status", "name", "thickness_um", "thickness_px")),
        ("Agreement with the truth", result.agreement, (*limits, "left_out")),
        ("Agreement between the readings", result.readers, (*limits, "dice")),
    ):
        if rows:
            filled = [
                c for c in columns if any(getattr(row, c) not in (None, "", ()) for row in rows)
            ]
            table(
                [_heading(column) for column in filled],
                [[_cell(getattr(row, column)) for column in filled] for row in rows[:SHOWN_ROWS]],
                title + (f" ({SHOWN_ROWS} of {len(rows)} rows)" if len(rows) > SHOWN_ROWS else ""),
            )
    say(f"{result.summary}.")
    warned = [[f for f in row.findings if f.severity == "warning"] for row in result.cases]
    for title, findings in (
        ("Routine events", [row.routine_events for row in result.cases]),
        ("Cases with other findings, which the tables list", warned),
    ):
        if codes := Counter(code for own in findings for code in {f.code for f in own}):
            counts = (f"{code.replace('_', ' ')} ({n})" for code, n in sorted(codes.items()))
            say(f"{title}: {', '.join(counts)}.")
    _show_withheld(result)
    lines = [f"Note: {note}" for note in result.notes]
    masks = {name: case.label for name, (_, case) in result.sources.items() if case.label}
    failures = [  # the tables name no folders, so the terminal says where to look
        f"Failed: {row.case}: {row.message}"
        + (f" The mask is {masks[row.case]}" if row.case in masks else "")
        for row in result.failed
    ]
    for own, what in ((lines, "notes"), (failures, "failures")):
        for line in own[:SHOWN_NOTES]:
            say(line, error=True)
        if len(own) > SHOWN_NOTES:
            say(f"There are {len(own) - SHOWN_NOTES} more {what}; see the tables.", error=True)


def _show_withheld(result: "Measurements") -> None:
    """One line for each kind of failed check, with the sentence of its first case."""
    cases: dict[str, dict[str, str]] = {}
    for row in (row for row in result.cases if row.qc_status == "withheld"):
        for finding in (f for f in row.findings if f.severity in ("withhold", "invalid")):
            cases.setdefault(finding.code, {}).setdefault(row.case, finding.message)
    for own in cases.values():
        say(f"Withheld: {some(own, 3)}: {next(iter(own.values()))}", error=True)
    if cases and result.models:
        say("To release withheld numbers, accept or correct those cases in `lamina review`.")
    elif cases:
        say("To release withheld numbers, give those cases a qc_status of accepted in cases.csv.")


def _heading(column: str) -> str:
    short = column.replace("ejection_fraction_percent", "EF %").replace("qc_", "")
    return short.replace("lv_", "LV ").replace("rv_", "RV ").replace("edv", "EDV").replace("_", " ")


def _cell(value: object) -> object:
    if isinstance(value, tuple):
        return len(value) or ""
    return f"{value:.4g}" if isinstance(value, float) else value
