"""From scans that belong to no data set, as a hospital exports them, to cases."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

from lamina.core.errors import warn
from lamina.datasets import folder_names
from lamina.datasets.case import Case
from lamina.datasets.patients import is_named_in
from lamina.datasets.short_axis import Choice, short_axis_cines
from lamina.datasets.text import some
from lamina.formats import Found
from lamina.formats.endings import safe_name
from lamina.formats.finding import container_of


@dataclass
class LooseScans:
    """The choices of `open_inputs`. `picked` has each picked cine, and what sets its name apart."""

    short_axis: bool
    stack: bool
    folders: str | None
    picked: dict[Path, str] = field(default_factory=dict)

    def cases(self, root: Path, found: list[Found]) -> tuple[Case, ...]:
        cases = {scan: Case(scan.name, (scan.path,), None) for scan in found}
        if self.short_axis:
            self._pick(cases)
            _note_names([scan for scan in cases if scan.path in self.picked], root)
        listed = list(cases.values())
        if self.stack:
            listed = folder_names.stacked(listed, root)
        elif root.is_dir() and not self.folders and folder_names.in_eye_folders(listed, root):
            warn(
                f"{root} has pictures in folders that are named for eyes, and each picture is "
                "taken as a patient of its own. For volumes, give --stack. For patients, visits "
                "and eyes, describe the folders, as in --folders patient/visit/eye."
            )
        if self.folders:
            listed = folder_names.from_folders(listed, root, self.folders)
        return tuple(listed)

    def renamed(self, case: Case) -> Case:
        """An export's folders are named for nothing, or for the patient, so a cine is not."""
        if case.file not in self.picked or not case.visit:
            return case
        words = (case.patient, case.visit, self.picked[case.file])
        return replace(case, name="_".join(filter(None, words)).replace(" ", "_"))

    def _pick(self, cases: dict[Found, Case]) -> None:
        studies = defaultdict(set)
        for scan in cases:
            studies[_home(scan)].add(scan.outline and scan.outline.exam.key)
        for choice in short_axis_cines(list(cases)):
            _note(choice)
            if not choice.kept:
                continue
            for scan in choice.left_out:
                del cases[scan]
            for scan in choice.kept:
                cases[scan] = replace(cases[scan], left_out=_listed(choice))
                if choice.left_out or len(studies[_home(scan)]) > 1:
                    self.picked[scan.path] = safe_name(str(scan.outline)) * (len(choice.kept) > 1)


def _home(scan: Found) -> Path:
    """The folder that a scan is named after, or its own file or zip."""
    if scan.path.is_dir() or scan.path.suffix.lower() == ".zip":
        return scan.path
    file = container_of(scan.path) or scan.path
    return file.parent if scan.parts or scan.name != file.stem else file


def _listed(choice: Choice) -> str:
    return "; ".join(f"{scan.outline} ({why})" for scan, why in choice.left_out.items())


def _note_names(picked: list[Found], root: Path) -> None:
    """Codes in the tables must not suggest that nothing there identifies anyone."""
    for scan in picked:
        if scan.outline and is_named_in(scan.path.relative_to(root.parent), scan.outline.exam):
            warn(
                f"Files or folders in {root} are named after their patients, and cases.csv and "
                "the report hold their paths. Rename them if you will share those."
            )
            return


def _note(choice: Choice) -> None:
    if not choice.kept and len(choice.left_out) > 1:
        warn(
            f"The study of {next(iter(choice.left_out)).path} has no short-axis cine, so all its "
            f"series are segmented: {_listed(choice)}."
        )
    elif choice.kept and choice.left_out:
        warn(
            f"The short-axis cine in the study of {choice.kept[0].path} is "
            f"{some(scan.outline for scan in choice.kept)}. Left out: {_listed(choice)}. "
            "To segment those too, give --all-series."
        )
