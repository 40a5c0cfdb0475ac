"""`lamina compare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from lamina.cli.terminal import say, table
from lamina.core.errors import LaminaError

if TYPE_CHECKING:
    from lamina.scoring import MethodComparison


def compare(
    predictions: list[Path],
    /,
    *,
    truth: Path,
    json: Path | None = None,
    csv: Path | None = None,
    figure: Path | None = None,
    name: list[str] | None = None,
    lesions: list[str] | None = None,
    lesion_iou: float = 0.1,
    tolerance: float | None = None,
    shared_cases: bool = False,
    benchmark: Literal["synapse", "acdc"] | None = None,
) -> int:
    """Compare methods or readers against one truth, patient by patient.

    Parameters
    ----------
    predictions
        Two or more folders of masks. The others are tested against the first.
    truth
        A data set, or a folder of true masks.
    json
        Write every result here.
    csv
        Write a row per method, metric and label here.
    figure
        Draw the comparison here, as .pdf, .svg, .png or .tif.
    name
        What to call a method; give it once for each folder. By default the folder's name.
    lesions
        A label whose pieces are counted as lesions. By default each that is often in pieces.
    lesion_iou
        The overlap at which a predicted lesion finds a true one.
    tolerance
        Of surface Dice. By default 2 mm, 0.01 mm for OCT, or 2 pixels without spacing.
    shared_cases
        Compare only the cases that every method was given. Otherwise a lacking case is a miss.
    benchmark
        Score only the organs that the MERIT paper scores on this public data set.
    """
    from lamina import datasets, scoring
    from lamina.core import files
    from lamina.core.display import check_figure_ending
    from lamina.datasets.dataset import check_outputs
    from lamina.scoring.comparison import method_names
    from lamina.scoring.masks import as_reviewed

    names = name or list(method_names(predictions))
    if not len(names) == len(set(names)) == len(predictions):
        raise LaminaError(f"Give each of the {len(predictions)} folders a --name of its own.")
    if figure:
        check_figure_ending(figure)
    masks = [as_reviewed(path) for path in predictions]
    true = datasets.open_dataset(truth, benchmark) if benchmark else as_reviewed(truth)
    check_outputs([json, csv, figure], [*predictions, truth, *masks, true])
    result = scoring.compare(
        dict(zip(names, masks, strict=True)),
        true,
        tolerance=tolerance,
        lesions=lesions,
        lesion_iou=lesion_iou,
        shared_cases=shared_cases,
    )
    show(result)
    if json:
        files.write_json(json, result.to_json())
    if csv:
        result.write_csv(csv)
    if figure:
        result.write_figure(figure)
    return 1 if result.failed or any(method.failed for method in result.methods) else 0


def show(result: "MethodComparison") -> None:
    """Print a table for each metric, the lesion counts, and what was left out."""
    from lamina.core.display import with_interval
    from lamina.scoring.comparison_results import p_text

    first = result.methods[0].name
    say(f"Cases: {len(result.cases)}; patients: {len(result.patients)}.")
    for metric, title, digits in (
        ("dice", "Dice", 4),
        ("hd95", f"HD95, {result.unit}", 3),
        ("surface_dice", f"Surface Dice within {result.tolerance:g} {result.unit}", 4),
        ("lesion_f1", "Lesion F1", 3),
    ):
        if rows := [
            [
                own.name if method.name == first else "",
                method.name,
                with_interval(own.mean, own.mean_interval, f".{digits}f"),
                with_interval(own.difference, own.interval, f"+.{digits}f"),
                p_text(own.p),
            ]
            for estimates in result.by_label(metric)
            for method, own in zip(result.methods, estimates, strict=True)
        ]:
            table(["Label", "Method", "Mean", f"Difference from {first}", "p"], rows, title)
    if rows := [
        [
            own.name, method.name, f"{own.found} of {own.true}", str(own.false),
            with_interval(own.sensitivity, own.sensitivity_interval, ".3f"),
            with_interval(own.precision, own.precision_interval, ".3f"),
            with_interval(own.false_per_case, None, ".2f"),
        ]
        for method in result.methods
        for own in method.lesions
    ]:  # fmt: skip
        columns = ["Label", "Method", "Found", "False", "Sensitivity", "Precision", "False a case"]
        table(columns, rows, f"Lesions, found at an IoU of {result.lesion_iou:g}")
    say("Brackets hold 95% intervals over patients. p is corrected by Holm's method.")
    for note in result.notes:
        say(f"Note: {note}", error=True)
    for owner, failures in (
        ("truth", result.failed),
        *((m.name, m.failed) for m in result.methods),
    ):
        for failure in failures:
            say(f"Failed: {owner}: {failure.case}: {failure.message}", error=True)
