"""Names of cases and patients, and the key by which an image finds its mask."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lamina.core.text import folded, safe_name
from lamina.core.text import natural as natural
from lamina.datasets.case import Case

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
# Words that tell one examination, or one reading of it, from another.
_VISIT = re.compile(
    r"(?<![a-z\d])(?:baseline|follow[ _-]?up\d*|fu\d*|pre|post|rest|stress|rescan|retest"
    r"|(?:visit|ses|session|exam|year|month|week|day|reader|rater|observer)[ _-]?\d+"
    r"|\d+[ _-]?(?:years?|months?|weeks?|days?)|(?:19|20)\d\d-?[01]\d-?[0-3]\d)(?![a-z\d])",
    re.IGNORECASE,
)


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
    """The visit that words such as `baseline` state in a case's name or folder, or nothing."""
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
