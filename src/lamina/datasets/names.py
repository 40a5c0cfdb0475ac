"""Who is who: cases, patients and visits, from file names and from DICOM headers.

Codes stand for the identifiers in the headers, unless the user asks for those.
"""

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from pathlib import Path

from lamina import formats
from lamina.core.tables import column_key, is_missing
from lamina.core.text import folded, safe_name, some
from lamina.datasets.case import Case
from lamina.datasets.dataset import Dataset, Problem
from lamina.datasets.listing import TABLE_FILE
from lamina.formats.exam import Exam
from lamina.formats.table import DICOM

_MASK_ROLE = r"gt|masks?|seg|segmentation|labels?|annotation|manual"
_ROLE = rf"{_MASK_ROLE}|images?|img"
_MASK_NAME = re.compile(rf"(.+)[ _.-](?:{_MASK_ROLE})")
_ROLE_SUFFIX = re.compile(rf"(?<=.)[ _.-]({_ROLE})$")
_ROLE_PREFIX = re.compile(rf"^({_ROLE}|volume)([ _.-]|(?=\d))(?=.)")
_PATIENT = re.compile(
    r"(.*?(?<![a-z])(?:patient|subject|subj|sub|pat)[ _-]?\d+)[ _.-].+"
    r"|(.*\d.*?)[ _.-](?:slice|frame|b-?scan)[ _-]?\d+",
    re.IGNORECASE,
)
# Headings of the user's own columns that say when a scan was taken.
_VISIT_COLUMN = re.compile(
    r"(visit|session|time_?point|follow_?up|(redcap_)?event)(_?(name|id|number|no|label))?"
    r"|((study|visit|follow_?up)_?)?(?P<unit>day|week|month)s?(_(since|from|after)_\w+)?"
)
# Words that tell one examination, or one reading of it, from another.
_VISIT = re.compile(
    r"(?<![a-z\d])(?:baseline|follow[ _-]?up\d*|fu\d*|pre|post|rest|stress|rescan|retest"
    r"|(?:visit|ses|session|exam|year|month|week|day|reader|rater|observer)[ _-]?\d+"
    r"|\d+[ _-]?(?:years?|months?|weeks?|days?)|(?:19|20)\d\d-?[01]\d-?[0-3]\d)(?![a-z\d])",
    re.IGNORECASE,
)

STUDY_CODE = re.compile(r"S-[0-9a-f]{8}")

_PLACEHOLDER = re.compile(
    r"(anon(ym[a-z]*)?|unknown|none|null|removed|redacted|de-?identified|patient|id|name|n/?a|no"
    r"|[\W_0x])*",
    re.IGNORECASE,
)
_FEWEST_ALIKE = 4  # so many cases of a data set, all with one ID, were anonymised to a constant


def pairing_key(name: str) -> str:
    """What the names of an image and its mask share.

    Args:
        name: A file's name less its ending.

    Example:
        >>> lamina.datasets.pairing_key("Scan7_GT")
        'scan7'
    """
    return _ROLE_PREFIX.sub("", _ROLE_SUFFIX.sub("", folded(name)))


def scan_of_mask(name: str) -> str | None:
    """The name that a mask's scan would have, if `name` is a mask's: `Scan7_GT` gives `scan7`."""
    return match[1] if (match := _MASK_NAME.fullmatch(folded(name))) else None


def patient_in(name: str) -> str:
    """The patient that a name such as `patient7_ed` or `liver3_slice40` states, or nothing."""
    match = _PATIENT.fullmatch(name)
    return (match[1] or match[2]) if match else ""


def visit_in(case: Case) -> str:
    """The visit of a case that has no `visit`, or nothing.

    It is a day or date that could not be read, so that two such are never taken for one visit; or
    the user's own column, such as `timepoint`; or words such as `baseline` in its name or folder.
    """
    unread = (case.unread[name].cells for name in ("visit_day", "date") if name in case.unread)
    if cells := [cell for own in unread for cell in own.values()]:
        return cells[0]
    for heading, cell in case.extra.items():
        if (match := _VISIT_COLUMN.fullmatch(column_key(heading))) and not is_missing(cell):
            is_count = match["unit"] and re.fullmatch(r"-?\d{1,5}", cell)
            return f"{match['unit']} {cell}" if is_count else cell
    words = _VISIT.findall(f"{case.file.parent.name}/{case.name}")
    return " ".join(dict.fromkeys(word.casefold() for word in words))


def named(cases: Sequence[Case]) -> tuple[Case, ...]:
    """`cases`, each with a safe name of its own and a patient.

    Names that collide take the folders that tell them apart, and failing that a number.
    """
    names = [safe_name(case.name) for case in cases]
    groups: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        groups.setdefault(folded(name), []).append(index)
    for group in (group for group in groups.values() if len(group) > 1):
        folders = [Path(os.path.normpath(cases[index].file)).parent.parts for index in group]
        shared = set.intersection(*map(set, folders))
        for index, parts in zip(group, folders, strict=True):
            names[index] = safe_name(
                "_".join([*(p for p in parts if p not in shared), names[index]])
            )
    taken = set(map(folded, names))
    seen: Counter[str] = Counter()
    result = []
    for case, name in zip(cases, names, strict=True):
        key = folded(name)
        seen[key] += 1
        if seen[key] > 1:
            while f"{key}_{seen[key]}" in taken:
                seen[key] += 1
            name = f"{name}_{seen[key]}"
            taken.add(folded(name))
        patient = case.patient or patient_in(safe_name(case.name)) or name
        result.append(replace(case, name=name, patient=patient))
    return tuple(result)


def with_patients(dataset: Dataset) -> Dataset:
    """`dataset` with what the headers of its scans say, where its table does not."""
    exams = [None if case.prediction else _exam_of(case.file) for case in dataset.cases]
    codes = _patient_codes(exams)
    alike = {c.patient or c.file for c, code in zip(dataset.cases, codes, strict=True) if code}
    if len(alike) >= _FEWEST_ALIKE and len(set(codes) - {""}) == 1:
        message = (
            f"All DICOM scans of {dataset.root} have one patient ID, so it is taken for a "
            f"placeholder. Say who is who in the patient column of a {TABLE_FILE}."
        )
        unstated = any(not (case.patient or patient_in(case.name)) for case in dataset.cases)
        problems = [Problem(dataset.root, message, fatal=False)] if unstated else []
        return replace(dataset, problems=(*dataset.problems, *problems))
    cases = _informed(dataset.cases, exams, codes, keep=dataset.layout == TABLE_FILE)
    people: dict[str, dict[str, Case]] = defaultdict(dict)
    for case, code in zip(cases, codes, strict=True):
        people[code][case.patient] = case
    problems = [
        Problem(
            next(iter(own.values())).file,
            f"Patients {some(own)} have one patient ID in their DICOM headers. If they are one "
            "person, give them one name in the patient column, or they may land in two splits.",
            fatal=False,
        )
        for code, own in people.items()
        if code and len(own) > 1
    ]
    return replace(dataset, cases=cases, problems=(*dataset.problems, *problems))


def from_headers(cases: Sequence[Case]) -> tuple[Case, ...]:
    """Loose scans, with the patient and the visit of each that does not state them."""
    exams = [_exam_of(case.file) for case in cases]
    return _informed(cases, exams, _patient_codes(exams), keep=True)


def with_identifiers(cases: Sequence[Case]) -> tuple[Case, ...]:
    """`cases` with the patient's ID and the study's date in place of their codes."""
    exams = [_exam_of(case.file) for case in cases]
    studies = defaultdict(set)
    for known in filter(None, exams):
        studies[known.patient_id, known.date].add(known.study_uid)
    people = defaultdict(set)
    for exam, code in zip(exams, codes := _patient_codes(exams), strict=True):
        people[exam and exam.patient_id].add(code)
    shown = []
    for case, exam, code in zip(cases, exams, codes, strict=True):
        if exam and (day := _date(exam)) and case.visit:
            clock = f" {exam.time[:6]}" * (len(studies[exam.patient_id, exam.date]) > 1)
            visit = case.visit.replace(study_code(exam), f"{day}{clock}")
            case = replace(case, visit=visit)
        if exam and case.patient == code and _is_stated(exam.patient_id):
            namesake = f" {code}" * (len(people[exam.patient_id]) > 1)
            case = replace(case, patient=exam.patient_id + namesake)
        shown.append(case)
    return tuple(shown)


def is_named_in(path: Path, exam: Exam) -> bool:
    """Whether a path holds the patient's ID or family name, as whole words."""

    def words(text: str) -> str:
        return " ".join(["", *re.findall(r"[^\W_]+", text.casefold()), ""])

    names = (exam.patient_id, exam.name.partition("^")[0])
    return any(words(n) in words(str(path)) for n in names if len(n) > 2 and _is_stated(n))


def study_code(exam: Exam) -> str:
    """The code that stands for a DICOM study in tables."""
    return f"S-{_digest(*exam.key)[:8]}"


def _exam_of(path: Path) -> Exam | None:
    if formats.format_of(path) not in (None, DICOM):
        return None
    from lamina.formats import dicom

    return dicom.exam_at(path)


def _patient_codes(exams: Sequence[Exam | None]) -> list[str]:
    """A code for each exam's patient. One ID with two birth dates or issuers is two people."""
    seen = defaultdict(set)
    for known in filter(None, exams):
        seen[_person(known), "birth_date"].add(known.birth_date.strip("0"))
        seen[_person(known), "issuer"].add(known.issuer)
    codes = []
    for exam in exams:
        person = _person(exam) if exam else ""
        differing = (key for key in ("birth_date", "issuer") if len(seen[person, key] - {""}) > 1)
        facts = [getattr(exam, key) for key in differing] if person else []
        codes.append(person and f"P-{_digest(person, *facts)[:10]}")
    return codes


def _person(exam: Exam) -> str:
    if _is_stated(exam.patient_id):
        return exam.patient_id
    return exam.name.casefold().strip("^ ") if _is_stated(exam.name) else exam.study_uid


def _is_stated(text: str) -> bool:
    return not _PLACEHOLDER.fullmatch(text[:64])


def _informed(
    cases: Sequence[Case], exams: Sequence[Exam | None], codes: Sequence[str], *, keep: bool
) -> tuple[Case, ...]:
    """Fill in patients and visits from headers. With `keep`, a stated patient is not changed."""
    leaders: dict[str, str] = {}

    def leader(name: str) -> str:
        while name in leaders:
            name = leaders[name]
        return name

    stated = [case.patient or patient_in(safe_name(case.name)) for case in cases]
    for name, code in zip(stated, codes, strict=True):
        if name and code and leader(name) != leader(code):
            first, second = sorted((leader(name), leader(code)), key=lambda n: (n == code, n))
            leaders[second] = first
    informed = []
    for case, exam, code, name in zip(cases, exams, codes, stated, strict=True):
        if code or name in leaders:
            case = replace(case, patient=(keep and case.patient) or leader(code or name))
        if exam:
            case = case.filled_from(Case("", (), None).with_cells(_cells(case, exam)))
        informed.append(case)
    return tuple(informed)


def _cells(case: Case, exam: Exam) -> dict[str, str]:
    facts = {"height_cm": exam.height_cm, "weight_kg": exam.weight_kg, "age_years": exam.age_years}
    cells = {key: f"{number:g}" for key, number in facts.items() if number}
    cells["sex"] = exam.sex or ""
    # A converter gives each series a study of its own, and names no patient.
    if _person(exam) != exam.study_uid:
        words = (word for word in visit_in(case).split() if not re.match(r"\d{4}", word))
        cells |= {"visit": " ".join([study_code(exam), *words]), "visit_day": _shifted_day(exam)}
    return cells


def _shifted_day(exam: Exam) -> str:
    """Days from a start that differs by patient: it keeps order and intervals, and hides dates."""
    if (day := _date(exam)) is None:
        return ""
    start = date(1900, 1, 1).toordinal() + int(_digest("start", _person(exam)), 16) % 25000
    clock = re.match(r"(\d\d):?(\d\d)", exam.time)
    share = (int(clock[1]) + int(clock[2]) / 60) / 24 if clock else 0
    return f"{day.toordinal() - start + share:.2f}"


def _date(exam: Exam) -> date | None:
    """Anonymisers often keep the year alone, as in 20120000."""
    if match := re.fullmatch(r"(\d{4})\D?(\d\d)\D?(\d\d)", exam.date):
        with suppress(ValueError):
            return date(int(match[1]), int(match[2]) or 1, int(match[3]) or 1)
    return None


def _digest(*facts: str) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()
