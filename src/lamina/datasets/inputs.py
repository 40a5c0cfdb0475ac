"""What `predict` is asked to segment: the scans in files, folders, exports and data sets."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from lamina import formats
from lamina.core.description import Description
from lamina.core.errors import Finding, LaminaError, warn
from lamina.core.text import folded, some
from lamina.datasets.case import Case, parse_eye
from lamina.datasets.dataset import Dataset, is_present, refuse
from lamina.datasets.layouts.challenges import with_cines
from lamina.datasets.layouts.folders import FOLDERS_LAYOUT, is_mask_folder
from lamina.datasets.listing import entries, is_own_output, is_run
from lamina.datasets.names import from_headers, is_named_in, named, scan_of_mask, with_identifiers
from lamina.datasets.opening import completed, passed_over, recognise
from lamina.datasets.short_axis import Choice, short_axis_cines
from lamina.formats import Found
from lamina.formats.discovery import container_of
from lamina.formats.filenames import is_picture, is_stack, name_part

_SCANS = "scans"  # the layout of scans that belong to no data set

_PARTS = {
    "patient": "(?P<patient>[^/]+?)",
    "visit": "(?P<visit>[^/]+?)",
    "eye": "(?P<eye>o[sd]|left|right|[lr])(?:[ _-]?eye)?",
    "*": "[^/]*?",
}
_EYE_FOLDER = re.compile(r"(?<![a-z])(o[sd]|(left|right)[ _-]?eye)(?![a-z])", re.IGNORECASE)


def open_inputs(
    inputs: Sequence[Path],
    *,
    short_axis: bool = False,
    identifiers: bool = False,
    stack: bool = False,
    folders: str | None = None,
) -> Dataset:
    """List the scans in files, folders and data sets, less masks and Lamina's own output.

    Args:
        inputs: What `lamina predict` is given. A file that is named here is always taken.
        short_axis: Of each cardiac MR study, take only the short-axis cine.
        identifiers: Name patients and visits by DICOM's patient ID and study date, not by codes.
        stack: Take each folder of numbered pictures as one volume.
        folders: What the folders below each input stand for, such as `patient/visit/eye`.

    Example:
        >>> from pathlib import Path
        >>> [case.name for case in lamina.datasets.open_inputs([Path("scan.nii.gz")]).cases]
        ['scan']
    """
    if not inputs:
        raise LaminaError("There is nothing to segment. Give a scan or a folder of scans.")
    loose = LooseScans(short_axis, stack, folders)
    dataset = _merged(inputs, [_open(path, loose) for path in inputs])
    cases = dataset.cases
    if dataset.layout == _SCANS:
        cases = named([loose.renamed(case) for case in from_headers(cases)])
    return replace(dataset, cases=with_identifiers(cases) if identifiers else cases)


def _merged(inputs: Sequence[Path], parts: list[Dataset]) -> Dataset:
    if not any(part.cases for part in parts):
        raise LaminaError(
            f"{some(inputs)} holds no scan in a format that Lamina reads. "
            "docs/inputs.md lists the formats."
        )
    first, *others = parts
    if not others:
        return first
    for other in others:
        if other.description.spacing_mm != first.description.spacing_mm:
            raise LaminaError(
                f"{first.root} and {other.root} do not state the same spacing_mm. "
                "Predict them into two folders."
            )
    cases = {
        os.path.realpath(case.file): replace(case, patient="")
        if case.patient == case.name
        else case
        for part in parts
        for case in part.cases
    }
    description = Description(spacing_mm=first.description.spacing_mm)
    return Dataset(first.root, _SCANS, description, tuple(cases.values()))


def _only_predicted(dataset: Dataset) -> bool:
    """Whether the only masks are a model's, as when scans/ was predicted into masks/ beside it."""
    drawn = (case.label and case.author == "person" for case in dataset.cases)
    return dataset.layout == FOLDERS_LAYOUT and not any(drawn)


@dataclass
class _Walk:
    """Passes over Lamina's output, and notes the masks that it passes over."""

    masks: dict[Path, None] = field(default_factory=dict)
    names: dict[Path, set[str]] = field(default_factory=dict)

    def skips(self, path: Path) -> bool:
        if is_own_output(path):
            return True
        if is_mask_folder(path) or self._lies_beside_its_scan(path):
            self.masks[path] = None
        return path in self.masks

    def _lies_beside_its_scan(self, path: Path) -> bool:
        scan = scan_of_mask(formats.case_name(path))
        if scan is None or not formats.is_scan_file(path):
            return False
        if path.parent not in self.names:
            scans = filter(formats.is_scan_file, entries(path.parent))
            self.names[path.parent] = {folded(formats.case_name(file)) for file in scans}
        return scan in self.names[path.parent]


@dataclass
class LooseScans:
    """Makes cases of scans that belong to no data set, with the choices of `open_inputs`.

    `picked` has each short-axis cine that was chosen, and any suffix that sets its name apart.
    """

    short_axis: bool
    stack: bool
    folders: str | None
    picked: dict[Path, str] = field(default_factory=dict)

    def cases(self, root: Path, found: list[Found]) -> tuple[Case, ...]:
        cases = {scan: _case_of(scan) for scan in found}
        if self.short_axis:
            self._pick(cases)
            _note_names([scan for scan in cases if scan.path in self.picked], root)
        listed = list(cases.values())
        if self.stack:
            listed = stacked(listed, root)
        elif root.is_dir() and not self.folders and in_eye_folders(listed, root):
            warn(
                f"{root} has pictures in folders that are named for eyes, and each picture is "
                "taken as a patient of its own. For volumes, give `stack=True`. For patients, "
                'visits and eyes, describe the folders, as in `folders="patient/visit/eye"`.'
            )
        if self.folders:
            listed = from_folders(listed, root, self.folders)
        return tuple(listed)

    def renamed(self, case: Case) -> Case:
        """Name a picked cine by its coded patient and visit, since its folder may name a person."""
        if case.file not in self.picked or not case.visit:
            return case
        words = (case.patient, case.visit, self.picked[case.file])
        return replace(case, name="_".join(filter(None, words)).replace(" ", "_"))

    def _pick(self, cases: dict[Found, Case]) -> None:
        studies = defaultdict(set)
        for scan in cases:
            studies[_home(scan)].add(scan.outline and scan.outline.exam.key)
        for choice in short_axis_cines(list(cases)):
            if not choice.kept:
                _warn_of_no_cine(choice)
                continue
            for scan in choice.left_out:
                del cases[scan]
            for scan in choice.kept:
                series = tuple((str(one.outline), one.path) for one in (scan, *choice.left_out))
                case = replace(cases[scan], left_out=_listed(choice), study_series=series)
                cases[scan] = replace(case, findings=_left_out(choice))
                if choice.left_out or len(studies[_home(scan)]) > 1:
                    self.picked[scan.path] = name_part(str(scan.outline)) * (len(choice.kept) > 1)


def _open(path: Path, loose: LooseScans) -> Dataset:
    if not (os.path.lexists(path) or is_present(path)):
        raise LaminaError(f"{path} does not exist. Give a scan or a folder of scans.")
    if is_run(path):
        raise LaminaError(f"{path} is a training run. Give it first, as the model, then the scans.")
    dataset = recognise(path, prefer_drawn=True) if path.exists() else None
    if dataset and not _only_predicted(dataset):
        if loose.stack or loose.folders:
            raise LaminaError(
                f"{path} is a data set ({dataset.layout}), which says itself what its cases are. "
                "Leave out `stack=` and `folders=`, or give its folder of scans."
            )
        dataset = completed(with_cines(dataset))
        refuse(dataset.problems)
    else:
        walk = _Walk()
        found = {os.path.realpath(scan.path): scan for scan in formats.find_scans(path, walk.skips)}
        if walk.masks:
            warn(f"Left out, as masks: {some(walk.masks)}. To segment one, name it as an input.")
        dataset = Dataset(path, _SCANS, Description(), loose.cases(path, list(found.values())))
    for problem in passed_over(path, path) if path.is_dir() and dataset.layout != _SCANS else ():
        warn(problem.message)
    return dataset


def _case_of(scan: Found) -> Case:
    case = Case(scan.name, (scan.path,), None)
    if scan.outline is None:
        return case
    rate = scan.outline.heart_rate_bpm
    cells = {"condition": scan.outline.condition, "heart_rate_bpm": f"{rate:g}" if rate else ""}
    return case.with_cells(cells)


def _home(scan: Found) -> Path:
    """The folder that a scan is named after, or its own file or zip."""
    if scan.path.is_dir() or scan.path.suffix.lower() == ".zip":
        return scan.path
    file = container_of(scan.path) or scan.path
    return file.parent if scan.parts or scan.name != file.stem else file


def _listed(choice: Choice) -> str:
    return "; ".join(f"{scan.outline} ({why})" for scan, why in choice.left_out.items())


def _note_names(picked: list[Found], root: Path) -> None:
    """Warn if a path names its patient, since the tables hold paths beside their codes."""
    for scan in picked:
        if scan.outline and is_named_in(scan.path.relative_to(root.parent), scan.outline.exam):
            warn(
                f"Files or folders in {root} are named after their patients, and cases.csv and "
                "the report hold their paths. Rename them if you will share those."
            )
            return


def _warn_of_no_cine(choice: Choice) -> None:
    if len(choice.left_out) > 1:
        warn(
            f"The study of {next(iter(choice.left_out)).path} has no short-axis cine, so all its "
            f"series are segmented: {_listed(choice)}."
        )


def _left_out(choice: Choice) -> tuple[Finding, ...]:
    message = f"Other series of the study were left out: {_listed(choice)}."
    return (Finding("series_left_out", "note", message),) if choice.left_out else ()


def stacked(cases: Sequence[Case], root: Path) -> list[Case]:
    """`cases`, with each folder of numbered pictures as one volume."""
    folders = {case.file.parent for case in cases if is_picture(case.file)}
    volumes = set(filter(is_stack, folders))
    found = {}
    for case in cases:
        if case.file.parent in volumes and is_picture(case.file):
            case = Case(_name(case.file.parent, root), (case.file.parent,), None)
        found[case.file] = case
    return list(found.values())


def in_eye_folders(cases: Sequence[Case], root: Path) -> bool:
    """Whether pictures lie in folders that are named for an eye, as B-scans of a study do."""
    folders = {case.file.parent for case in cases if is_picture(case.file)}
    return any(_EYE_FOLDER.search("/".join(f.relative_to(root).parts)) for f in folders)


def from_folders(cases: Sequence[Case], root: Path, pattern: str) -> list[Case]:
    """`cases` with what `pattern`, such as `patient/visit/eye`, finds in their paths in `root`."""
    expression, found = _compiled(pattern), []
    for case in cases:
        path = "/".join(_parts(case.file, root))
        if not (match := expression.match(path)):
            raise LaminaError(
                f"{case.file} lies at {path!r} in {root}, which does not fit "
                f"`folders={pattern!r}`. "
                "Describe the folders from the top, with * for one that says nothing. An eye is "
                "OD, OS, right, left, R or L."
            )
        cells = match.groupdict()
        patient = cells.pop("patient", "")
        if "eye" in cells:
            cells["eye"] = parse_eye(cells["eye"])
        found.append(replace(case.with_cells(cells), name=_name(case.file, root), patient=patient))
    return found


def _compiled(pattern: str) -> re.Pattern[str]:
    plain = re.sub(r"[{}]", "", pattern).replace("\\", "/").strip("/").casefold()
    pieces = re.split(r"(patient|visit|eye|\*)", plain)
    words = [piece for piece in pieces[1::2] if piece != "*"]
    if not words or len(set(words)) < len(words) or any(map(str.isalpha, "".join(pieces[::2]))):
        raise LaminaError(
            f"`folders={pattern!r}` is not a pattern. Use patient, visit and eye, each at most "
            "once, and * for anything else, as in patient/visit/eye or */patient_eye/visit."
        )
    parts = (_PARTS[piece] if n % 2 else re.escape(piece) for n, piece in enumerate(pieces))
    return re.compile("".join(parts) + "(?=/|$)", re.IGNORECASE)


def _parts(path: Path, root: Path) -> list[str]:
    *folders, last = path.relative_to(root).parts or (path,)
    return [*folders, formats.case_name(last)]


def _name(path: Path, root: Path) -> str:
    return "_".join(_parts(path, root))
