"""A study's results: each variant's scores, and how it differs from the first variant."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from html import escape
from pathlib import Path
from statistics import fmean, stdev
from textwrap import fill
from typing import TYPE_CHECKING, Literal, Self

from lamina.core.display import (
    COLOURS,
    TWO_COLUMNS_INCHES,
    Cells,
    chosen_table,
    counted,
    html_table,
    journal_figure,
    to_frame,
)
from lamina.core.files import unless_held, write_csv, write_json
from lamina.core.settings import Settings
from lamina.scoring import Evaluation
from lamina.scoring.statistics import Difference, against_first
from lamina.training.result import Trained

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

_LEVEL = 0.05


class StructureScores(Settings):
    """One structure's mean scores over the validation scans."""

    dice: float | None
    hd95: float | None


class RunScores(Settings):
    """One run's validation scores and costs.

    Attributes:
        patients: Each validation patient's mean Dice.
        learned: False if the run learned nothing.
        multiply_adds: Those of one training patch.
        masks: A digest of the cases and masks that the run had.
    """

    dice: float
    hd95: float | None
    unit: str
    hd95_definition: str
    structures: dict[str, StructureScores]
    patients: dict[str, float]
    learned: bool
    parameters: int
    multiply_adds: int
    seconds: float
    masks: str = ""

    @classmethod
    def of(
        cls, scores: Evaluation, run: Trained, parameters: int, multiply_adds: int, masks: str
    ) -> Self:
        return cls(
            dice=scores.mean["dice"] or 0.0,
            hd95=scores.mean["hd95"],
            unit=scores.unit,
            hd95_definition=scores.definitions["hd95"],
            structures={
                own.name: StructureScores(dice=own.mean["dice"], hd95=own.mean["hd95"])
                for own in scores.labels.values()
            },
            patients={
                p: dice for p, own in scores.patients.items() if (dice := own["dice"]) is not None
            },
            learned=run.fault is None,
            parameters=parameters,
            multiply_adds=multiply_adds,
            seconds=run.seconds,
            masks=masks,
        )


@dataclass(frozen=True)
class VariantScores:
    """One variant's means over its runs, and its comparison with the first variant.

    Attributes:
        spread: The standard deviation of Dice over the runs.
        difference: Its Dice less the first variant's, as a mean over patients.
        p_value: That of a paired test over patients; `p_holm` is corrected for the other variants.
        low, high: The 95% interval of `difference`. With several seeds, it allows for them too.
        verdict: Whether the variant is better or worse than the first.
        largest_effect: Where that cannot be told, the largest difference either way that the
            interval still allows.
        failed_runs: How many runs learned nothing. They count in the means.
        folders: The names of the runs' folders, with spaces between.
    """

    variant: str
    runs: int
    dice: float
    spread: float | None
    difference: float | None
    p_value: float | None
    parameters: int
    multiply_adds: int
    minutes: float
    folders: str
    low: float | None
    high: float | None
    p_holm: float | None
    verdict: Literal["better", "worse", "cannot tell"] | None
    largest_effect: float | None
    failed_runs: int
    hd95: float | None
    unit: str
    structures: Mapping[str, StructureScores]

    @property
    def has_score(self) -> bool:
        """False if none of its runs learned anything, so that its numbers mean nothing."""
        return self.failed_runs < self.runs


@dataclass(frozen=True, repr=False)
class StudyResults:
    """What `study` returns. `folder` holds the same as `results.csv` and `results.json`.

    Attributes:
        rows: The scores of each variant, in the study's order.
        runs: The scores of each variant's runs, by the names of their folders.
    """

    title: str
    folder: Path
    rows: tuple[VariantScores, ...]
    runs: Mapping[str, Mapping[str, RunScores]]

    def to_frame(self, table: str = "variants") -> "DataFrame":
        """A flat table, for pandas.

        Args:
            table: "variants" is `results.csv`. "structures" has a row for each variant and
                structure, and "runs" one for each run.
        """
        structures = [
            {"variant": row.variant, "structure": name, **own.model_dump(), "unit": row.unit}
            for row in self.rows
            for name, own in row.structures.items()
        ]
        runs = [
            {"variant": variant, "folder": folder}
            | run.model_dump(exclude={"structures", "patients", "hd95_definition", "masks"})
            | _by_structure(run.structures)
            for variant, own in self.runs.items()
            for folder, run in own.items()
        ]
        tables = {"variants": self._flat(), "structures": structures, "runs": runs}
        return to_frame(chosen_table(table, tables))

    def tables(self) -> dict[str, list[Cells]]:
        """The tables for a reader, as text, by title. They show no score of a failed variant."""
        names = list(dict.fromkeys(name for row in self.rows for name in row.structures))

        def by_structure(metric: str, form: str) -> list[Cells]:
            return [
                {"Variant": row.variant, "Mean": _shown(row, getattr(row, metric), form)}
                | {
                    n: _shown(row, getattr(row.structures.get(n), metric, None), form)
                    for n in names
                }
                for row in self.rows
            ]

        return {
            "Dice by structure": by_structure("dice", ".4f"),
            f"HD95 by structure ({self.rows[0].unit})": by_structure("hd95", ".2f"),
            self.title or "Variants": [self._comparison(row) for row in self.rows],
        }

    def notes(self) -> list[str]:
        """What a reader must know of the tables."""
        chance = "patients and seeds" if _has_seeds(self.runs) else "patients, but not for seeds"
        notes = [
            f"These are validation scores. The interval allows for {chance}. p allows for patients "
            "alone, with Holm's correction.",
            f"HD95: {self._hd95_definition}",
        ]
        return notes + [
            f"{row.variant}: {row.failed_runs} of {counted(row.runs, 'run')} learned nothing. "
            + ("Their scores count in the means." if row.has_score else "Train for longer.")
            for row in self.rows
            if row.failed_runs
        ]

    def plot(self) -> "Figure":
        """A matplotlib figure: each run's Dice, and each variant's difference from the first."""
        with journal_figure(TWO_COLUMNS_INCHES, 0.8 + 0.32 * len(self.rows)) as figure:
            left, right = figure.subplots(1, 2, sharey=True)
            for place, row in enumerate(self.rows):
                if not row.has_score:
                    left.text(0.02, place, "learned nothing", transform=left.get_yaxis_transform())
                    continue
                scores = [run.dice for run in self.runs[row.variant].values()]
                left.scatter(scores, [place] * len(scores), 12, COLOURS[1], linewidths=0)
                left.vlines(row.dice, place - 0.3, place + 0.3, "black")
                if row.difference is not None and self.rows[0].has_score:
                    right.scatter([row.difference], [place], 12, "black", linewidths=0)
                    if row.low is not None and row.high is not None:
                        right.hlines(place, row.low, row.high, "black", linewidth=0.8)
            right.axvline(0, color=COLOURS[0], linewidth=0.6)
            left.set_yticks(range(len(self.rows)), [fill(row.variant, 32) for row in self.rows])
            left.set(xlabel="Validation Dice of each run", ylim=(len(self.rows) - 0.5, -0.5))
            right.set_xlabel("Difference from the first, with its 95% interval")
        return figure

    def write(self) -> None:
        """Write `results.json`, and `results.csv` unless another program holds it open."""
        rows = self._flat()
        about = {"title": self.title, "hd95_definition": self._hd95_definition}
        write_json(self.folder / "results.json", about | {"rows": rows})
        with unless_held():
            columns = list(dict.fromkeys(column for row in rows for column in row))
            write_csv(self.folder / "results.csv", columns, rows)

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        runs = counted(sum(row.runs for row in self.rows), "run")
        scored = [row for row in self.rows if row.has_score]
        best = max(scored, key=lambda row: row.dice, default=None)
        found = (
            f"highest Dice {best.dice:.3f} ({best.variant})" if best else "none learned anything"
        )
        return f"<StudyResults of {counted(len(self.rows), 'variant')} in {runs}: {found}>"

    def _repr_html_(self) -> str:
        tables = "".join(html_table(rows, title) for title, rows in self.tables().items())
        return f"{tables}<p>{'<br>'.join(map(escape, self.notes()))}</p>"

    @property
    def _hd95_definition(self) -> str:
        return next(run.hd95_definition for own in self.runs.values() for run in own.values())

    def _flat(self) -> list[Cells]:
        names = [field.name for field in fields(VariantScores) if field.name != "structures"]
        return [
            {name: getattr(row, name) for name in names} | _by_structure(row.structures)
            for row in self.rows
        ]

    def _comparison(self, row: VariantScores) -> Cells:
        cells: dict[str, object] = {"Variant": row.variant, "Runs": row.runs}
        cells |= {"Dice": _shown(row, row.dice, ".4f"), "SD": _shown(row, row.spread, ".4f")}
        cells |= dict.fromkeys(("Against first", "95% interval", "p", "Verdict"))
        if not row.has_score:
            cells["Verdict"] = "learned nothing"
        elif row.verdict:
            within = "" if row.largest_effect is None else f"; at most {row.largest_effect:.4f}"
            cells |= {"Against first": f"{row.difference:+.4f}", "p": f"{row.p_holm:.3f}"}
            cells["Verdict"] = row.verdict + within
            if row.low is not None:
                cells["95% interval"] = f"{row.low:+.4f} to {row.high:+.4f}"
        costs = {
            "Parameters": f"{row.parameters:,}",
            "G mult-adds": f"{row.multiply_adds / 1e9:.2f}",
        }
        return cells | costs | {"Min": f"{row.minutes:.1f}"}


def compare_variants(
    title: str, folder: Path, runs: Mapping[str, Mapping[str, RunScores]]
) -> StudyResults:
    """Compare each variant with the first, given its runs by the names of their folders."""
    differences = against_first([[run.patients for run in own.values()] for own in runs.values()])
    learned = [any(run.learned for run in own.values()) for own in runs.values()]
    rows = (
        _variant(name, own, difference, is_fair and learned[0], _has_seeds(runs))
        for (name, own), difference, is_fair in zip(
            runs.items(), [None, *differences], learned, strict=True
        )
    )
    return StudyResults(title, folder, tuple(rows), runs)


def _variant(
    name: str,
    by_folder: Mapping[str, RunScores],
    difference: Difference | None,
    both_learned: bool,
    has_seeds: bool,
) -> VariantScores:
    runs = list(by_folder.values())
    low, high = (difference and difference.interval) or (None, None)
    verdict: Literal["better", "worse", "cannot tell"] | None = None
    largest = None
    if difference and both_learned:
        verdict = "cannot tell"
        if low is not None and high is not None:
            # With one seed the interval is a bootstrap, which is too narrow for a few patients.
            if (low > 0 or high < 0) and (has_seeds or difference.p < _LEVEL):
                verdict = "better" if low > 0 else "worse"
            else:
                largest = max(abs(low), abs(high))
    structures = {}
    for structure in dict.fromkeys(structure for run in runs for structure in run.structures):
        found = [run.structures[structure] for run in runs if structure in run.structures]
        structures[structure] = StructureScores(
            dice=_mean(own.dice for own in found), hd95=_mean(own.hd95 for own in found)
        )
    return VariantScores(
        variant=name,
        runs=len(runs),
        dice=fmean(run.dice for run in runs),
        spread=stdev(run.dice for run in runs) if len(runs) > 1 else None,
        difference=difference.mean if difference else None,
        p_value=difference.p_uncorrected if difference else None,
        parameters=runs[0].parameters,
        multiply_adds=runs[0].multiply_adds,
        minutes=fmean(run.seconds for run in runs) / 60,
        folders=" ".join(by_folder),
        low=low,
        high=high,
        p_holm=difference.p if difference else None,
        verdict=verdict,
        largest_effect=largest,
        failed_runs=sum(not run.learned for run in runs),
        hd95=_mean(run.hd95 for run in runs if run.unit == runs[0].unit),
        unit=runs[0].unit,
        structures=structures,
    )


def _has_seeds(runs: Mapping[str, Mapping[str, RunScores]]) -> bool:
    """Whether some variant was run more than once on the same patients."""
    return any(
        len({frozenset(run.patients) for run in own.values()}) < len(own) for own in runs.values()
    )


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _by_structure(structures: Mapping[str, StructureScores]) -> dict[str, object]:
    return {
        f"{metric}_{name}": getattr(own, metric)
        for metric in ("dice", "hd95")
        for name, own in structures.items()
    }


def _shown(row: VariantScores, value: float | None, form: str) -> str | None:
    return None if value is None or not row.has_score else f"{value:{form}}"
