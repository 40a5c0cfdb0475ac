"""`lamina evaluate`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from lamina.cli.terminal import say, table

if TYPE_CHECKING:
    from lamina.scoring import Evaluation


def evaluate(
    predictions: Path,
    truth: Path,
    /,
    *,
    json: Path | None = None,
    csv: Path | None = None,
    protocol: Literal["standard", "paper"] = "standard",
    tolerance: float | None = None,
    benchmark: Literal["synapse", "acdc"] | None = None,
) -> int:
    """Score predicted masks against true ones.

    Parameters
    ----------
    predictions
        A folder of predicted masks, or one mask.
    truth
        A data set, a folder of masks paired by name, or one mask.
    json
        Write means, intervals and every row here.
    csv
        Write a row per case and label here.
    protocol
        Use paper only to compare with the tables of MERIT and TransUNet.
    tolerance
        Of surface Dice. By default 2 mm, 0.01 mm for OCT, or 2 pixels without spacing.
    benchmark
        Score only the organs that the MERIT paper scores on this public data set.
    """
    from lamina import datasets, scoring
    from lamina.core import files
    from lamina.datasets.dataset import check_outputs
    from lamina.scoring.masks import as_reviewed

    masks = as_reviewed(predictions)
    true = datasets.open_dataset(truth, benchmark) if benchmark else as_reviewed(truth)
    check_outputs([json, csv], [predictions, truth, masks, true])
    result = scoring.evaluate(masks, true, protocol, tolerance=tolerance)
    if json:
        files.write_json(json, result.to_json())
    if csv:
        result.write_csv(csv)
    show(result)
    return 1 if result.failed else 0


def show(result: "Evaluation") -> None:
    """Print the tables of an evaluation, its definitions, and what was left out."""
    unit, mean, intervals = result.unit, result.mean, result.intervals
    columns = {
        "dice": "Dice",
        "iou": "IoU",
        "hd95": f"HD95 {unit}",
        "mean_surface_distance": f"Mean distance {unit}",
        "surface_dice": "Surface Dice",
    }
    entries = [
        (entry.name, entry.mean, entry.intervals, [r for r in result.rows if r.label == label])
        for label, entry in result.labels.items()
    ]
    table(
        ["Label", *columns.values(), "Missed", "False"],
        [
            [
                name,
                *(
                    _cell(metric, own, spans if metric in ("dice", "hd95") else {})
                    for metric in columns
                ),
                *(
                    sum(row.outcome == outcome for row in rows)
                    for outcome in ("missed", "spurious")
                ),
            ]
            for name, own, spans, rows in [*entries, ("mean", mean, intervals, list(result.rows))]
        ],
        f"{result.protocol} protocol; cases: {len(result.cases)}; patients: {len(result.patients)}",
    )
    if result.boundaries:
        metrics = ("boundary_error_px", "boundary_error_um")
        lines = [(entry.name, entry.mean, entry.intervals) for entry in result.boundaries]
        table(
            ["Boundary", "Mean absolute error px", "µm"],
            [
                [name, *(_cell(metric, own, spans) for metric in metrics)]
                for name, own, spans in [*lines, ("mean", mean, intervals)]
            ],
        )
        say(f"Columns out of order: {mean['columns_out_of_order']}")
    say(f"Dice pooled per patient: {_cell('dice_pooled', mean, intervals)}")
    say(f"Pixel accuracy: {_cell('pixel_accuracy', mean, intervals)}")
    say(f"Mean pixel accuracy: {_cell('mean_pixel_accuracy', mean, intervals)}")
    say(f"HD95 is {result.definitions['hd95']}. Brackets hold 95% intervals over patients.")
    for tolerance in sorted({row.tolerance for row in result.rows if row.unit == unit}):
        say(f"Surface Dice counts border voxels within {tolerance:g} {unit}.")
    for note in result.notes:
        say(f"Note: {note}", error=True)
    for failure in result.failed:
        say(f"Failed: {failure.case}: {failure.message}", error=True)


def _cell(
    metric: str,
    mean: Mapping[str, float | None],
    intervals: Mapping[str, tuple[float, float] | None],
) -> str:
    value, span = mean[metric], intervals.get(metric)
    if value is None:
        return "–"
    form = ".2f" if value >= 1 and metric.startswith(("hd95", "mean_s", "boundary")) else ".4f"
    return f"{value:{form}}" + (f" [{span[0]:{form}}, {span[1]:{form}}]" if span else "")
