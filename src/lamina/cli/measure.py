"""`lamina measure`."""

from pathlib import Path
from typing import TYPE_CHECKING

from lamina.cli.terminal import say, table

if TYPE_CHECKING:
    from lamina.measures import Measurements

SHOWN_ROWS = 24


def measure(
    masks: list[Path],
    /,
    *,
    csv: Path,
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
        Masks, folders of masks, folders of predictions or data sets.
    csv
        Write a row per case and label here. Further tables go beside it, as NAME-visits.csv.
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
    from lamina.datasets.gathering import as_dataset, as_reference
    from lamina.datasets.overwriting import check_outputs

    sources = [as_dataset(path) for path in masks]
    reference = as_reference(dataset) if dataset else None
    true = as_dataset(truth) if truth else None
    check_outputs([csv], [*masks, dataset, truth, *sources, reference, true])
    reports = csv.with_name(f"{csv.stem}-reports")
    result = measures.measure(
        sources,
        reference,
        truth=true,
        eye=eye,
        centre=centre,
        maps=maps,
        reports=reports,
        intensity=not no_intensity,
    )
    written = result.write_csv(csv) + [
        folder for folder in (maps, reports) if folder and folder.is_dir()
    ]
    show(result)
    say(f"Wrote {', '.join(map(str, written))}.")
    return 1 if result.failed else 0


def show(result: "Measurements") -> None:
    """Print the start of each main table, then the notes and the failures."""
    ejection = ("lv_ejection_fraction_percent", "rv_ejection_fraction_percent")
    limits = ("bias", "lower_limit", "upper_limit", "mean_absolute_error", "icc", "left_out")
    for title, rows, columns in (
        ("Labels", result.rows, ("case", "name", "voxels", "volume_ml", "area_mm2", "cut_off")),
        ("Heart", result.heart, ("study", "lv_edv_ml", *ejection, "myocardial_mass_g", "note")),
        ("Layers", result.thickness, ("case", "name", "thickness_um", "thickness_px")),
        ("Agreement with the truth", result.agreement, ("quantity", "name", "count", *limits)),
    ):
        if rows:
            filled = [
                c for c in columns if any(getattr(row, c) not in (None, "", ()) for row in rows)
            ]
            table(
                [column.replace("_", " ") for column in filled],
                [[_cell(getattr(row, column)) for column in filled] for row in rows[:SHOWN_ROWS]],
                title + (f" ({SHOWN_ROWS} of {len(rows)} rows)" if len(rows) > SHOWN_ROWS else ""),
            )
    for note in result.notes:
        say(f"Note: {note}", error=True)
    for failure in result.failed:
        say(f"Failed: {failure.case}: {failure.message}", error=True)


def _cell(value: object) -> object:
    if isinstance(value, tuple):
        return len(value) or ""
    return f"{value:.4g}" if isinstance(value, float) else value
