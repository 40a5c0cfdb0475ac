"""What a study's folders hold: volumes as numbered pictures, and patients, visits and eyes."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lamina import formats
from lamina.core.errors import LaminaError
from lamina.datasets.case import Case, parse_eye
from lamina.formats import picture_stack

_PARTS = {
    "patient": "(?P<patient>[^/]+?)",
    "visit": "(?P<visit>[^/]+?)",
    "eye": "(?P<eye>o[sd]|left|right|[lr])(?:[ _-]?eye)?",
    "*": "[^/]*?",
}
_EYE_FOLDER = re.compile(r"(?<![a-z])(o[sd]|(left|right)[ _-]?eye)(?![a-z])", re.IGNORECASE)


def stacked(cases: Sequence[Case], root: Path) -> list[Case]:
    """`cases`, with each folder of numbered pictures as one volume."""
    folders = {case.file.parent for case in cases if picture_stack.is_picture(case.file)}
    volumes = set(filter(picture_stack.is_stack, folders))
    found = {}
    for case in cases:
        if case.file.parent in volumes and picture_stack.is_picture(case.file):
            case = Case(_name(case.file.parent, root), (case.file.parent,), None)
        found[case.file] = case
    return list(found.values())


def in_eye_folders(cases: Sequence[Case], root: Path) -> bool:
    """Whether pictures lie in folders that are named for an eye, as B-scans of a study do."""
    folders = {case.file.parent for case in cases if picture_stack.is_picture(case.file)}
    return any(_EYE_FOLDER.search("/".join(f.relative_to(root).parts)) for f in folders)


def from_folders(cases: Sequence[Case], root: Path, pattern: str) -> list[Case]:
    """`cases` with what `pattern`, such as `patient/visit/eye`, finds in their paths in `root`."""
    expression, found = _compiled(pattern), []
    for case in cases:
        path = "/".join(_parts(case.file, root))
        if not (match := expression.match(path)):
            raise LaminaError(
                f"{case.file} lies at {path!r} in {root}, which does not fit --folders {pattern}. "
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
            f"--folders {pattern} is not a pattern. Use patient, visit and eye, each at most once, "
            "and * for anything else, as in patient/visit/eye or */patient_eye/visit."
        )
    parts = (_PARTS[piece] if n % 2 else re.escape(piece) for n, piece in enumerate(pieces))
    return re.compile("".join(parts) + "(?=/|$)", re.IGNORECASE)


def _parts(path: Path, root: Path) -> list[str]:
    *folders, last = path.relative_to(root).parts or (path,)
    return [*folders, formats.case_name(last)]


def _name(path: Path, root: Path) -> str:
    return "_".join(_parts(path, root))
