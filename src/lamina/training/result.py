"""A finished run as `train` returns it, and what it says of itself."""

from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Self

from lamina.core.display import Cells, chosen_table, counted, html_table, to_frame
from lamina.core.palette import label_text
from lamina.model.file import read_info
from lamina.model.info import ModelInfo, Validation
from lamina.training.folder import Point, RunFolder, plot_curves

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

_NOTHING_DICE = 0.1
_FEW_STEPS, _LEARNED_DICE = 50, 0.5  # a run of fewer steps counts only if it scores this well


def learned_nothing(validation: Validation | None, steps: int) -> str | None:
    """The reason, as a sentence, if a run of so many `steps` gave no usable model."""
    if validation is not None and validation.dice >= _LEARNED_DICE:
        return None
    if steps < _FEW_STEPS and not (validation and validation.starting):
        return (
            f"The run made only {counted(steps, 'step')}, so the model has learned next to "
            "nothing. Train again with more `minutes=` or `epochs=`."
        )
    if validation is not None and validation.dice < _NOTHING_DICE:
        return (
            "The model has learned nothing: it finds almost none of the structures in the "
            "validation scans. Check that the masks fit their scans, and train for longer."
        )
    return None


@dataclass(frozen=True, repr=False)
class Trained:
    """A finished run, as `train` returns it. It serves as a path to its model file.

    Args:
        model: The model file; with folds, the run folder, which stands for their ensemble.
        info: The model's labels, settings and validation scores.
        steps: How many batches it learned from.
        seconds: How long the run took, without any pauses.
        folds: The model file of each fold, if there are several. `info` then has the first one's
            settings, and the scores of all.
        histories: The points of the training curves, for the one run or for each fold.

    Example:
        >>> run = lamina.train("data", "run", resume=True)  # finished, so it is only opened
        >>> 0 < run.dice <= 1
        True
        >>> list(run.to_frame("validation").structure)
        ['right ventricle', 'myocardium', 'left ventricle']
    """

    model: Path
    info: ModelInfo
    steps: int
    seconds: float
    folds: tuple[Path, ...] = ()
    histories: tuple[tuple[Point, ...], ...] = ()

    @classmethod
    def read(cls, folder: RunFolder) -> Self:
        """The finished run of one model."""
        end = folder.read_summary()
        return cls(folder.model, read_info(folder.model), end.step, end.seconds, (), (end.history,))

    def __fspath__(self) -> str:
        return str(self.model)

    @property
    def fault(self) -> str | None:
        """Why the model is of no use, if it learned nothing."""
        return learned_nothing(self.info.validation, self._steps_each)

    @property
    def dice(self) -> float | None:
        """The mean validation Dice; None if the run learned nothing or was never validated."""
        return self._validation.dice if self._validation else None

    def summary(self) -> list[str]:
        """The lines that `lamina train` ends with."""
        lines = [self._score()]
        if validation := self._validation:
            labels = ", ".join(f"{r['structure']} {r['dice']:.3f}" for r in self._structures())
            lines = [f"{lines[0]} ({labels})", *_remarks(validation)]
            if self._steps_each < _FEW_STEPS:
                lines.append(
                    f"The run made only {counted(self._steps_each, 'step')}, which is too few to "
                    "learn much. Train again with more `minutes=` or `epochs=`."
                )
            if self.info.quantisation and not self.folds:
                lines.append(str(self.info.quantisation))
        if offered := self.info.provenance.get("unlabelled_scans"):
            used = self.info.provenance["unlabelled_used"]
            lines.append(
                f"Of {offered} unlabelled scan(s), {used} passed review and were learned from."
            )
        return [*lines, f"Model: {self.model} ({self._length()})"]

    def to_frame(self, table: str = "curves") -> "DataFrame":
        """A table of the run, for pandas.

        Args:
            table: "curves" has the loss, learning rate and Dice along the way. "validation" has
                each structure's final Dice, and no rows if the run has no score.
        """
        curves = [
            {"fold": fold} | point.model_dump()
            for fold, history in enumerate(self.histories)
            for point in history
        ]
        tables = {
            "curves": (curves, [*["fold"] * bool(self.folds), *Point.model_fields]),
            "validation": (self._structures(), ["label", "structure", "dice"]),
        }
        return to_frame(*chosen_table(table, tables))

    def plot(self) -> "Figure":
        """The training loss and the validation Dice over the run, as a matplotlib figure."""
        return plot_curves(self.histories)

    def __repr__(self) -> str:
        return (
            f"<Trained {self.info.network.name} in {self.model}: {self._length()}. {self._score()}>"
        )

    def _repr_html_(self) -> str:
        _, *others = self.summary()
        lines = "<br>".join(map(escape, filter(None, [self._score(), self.fault, *others])))
        return f"<p>{lines}</p>" + (html_table(self._structures()) if self._validation else "")

    @property
    def _steps_each(self) -> int:
        return self.steps // max(1, len(self.folds))

    @property
    def _validation(self) -> Validation | None:
        """The scores, if they may be shown. An earlier release kept one that had no structures."""
        validation = self.info.validation
        return validation if validation and validation.labels and not self.fault else None

    def _score(self) -> str:
        if validation := self._validation:
            kind = "Out-of-fold" if self.folds else "Validation"
            return f"{kind} Dice {validation.dice:.4f} over {counted(validation.cases, 'scan')}"
        if self.fault:
            return "No score: the model has learned nothing of use"
        return "No score: the model was not validated, so nothing is known of how well it does"

    def _length(self) -> str:
        return f"{counted(self.steps, 'step')}, {self.seconds / 60:.1f} minutes"

    def _structures(self) -> list[Cells]:
        description = self.info.description
        return [
            {
                "label": value,
                "structure": description.structures.get(value, label_text(value)),
                "dice": dice,
            }
            for value, dice in (self._validation.labels if self._validation else {}).items()
        ]


def _remarks(validation: Validation) -> Iterator[str]:
    if validation.partial:
        yield (
            f"{validation.partial} of those masks are mostly undrawn, and count only where drawn. "
            "Dice over strokes shows that the structures are found, but not whether their borders "
            "are right or what is found elsewhere. Do not report it as the Dice of whole masks."
        )
    if kept := validation.kept:
        yield (
            f"On the same {validation.compared} scans, the starting model scores "
            f"{validation.starting:.4f} and the tuned one {validation.tuned:.4f}, so the {kept} "
            "weights are kept."
        )
