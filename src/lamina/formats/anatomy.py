"""The standard code of a structure, from its name. The terms are those of DICOM PS3.16."""

import re
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from lamina.core.labels import is_code, standard_name
from lamina.core.scan import Code

TISSUE = ("SCT", "85756007", "Tissue")
ANATOMY = ("SCT", "91723000", "Anatomical Structure")
_ABNORMAL = ("SCT", "49755003", "Morphologically Abnormal Structure")
# The category of each context group's terms. Of two groups that have a name, the first counts.
_GROUPS = {
    7191: TISSUE,
    7194: _ABNORMAL,
    7192: ANATOMY,
    4209: ANATOMY,
    7193: ("SCT", "260787004", "Physical object"),
    7197: ("SCT", "91720002", "Body Substance"),
    9534: ("DCM", "130041", "RT Target"),
}
_ALSO = (("SCT", "74281007", "Myocardium"), ("SCT", "2812003", "Head of femur"))
SIDES = {"left": ("SCT", "7771000", "Left"), "right": ("SCT", "24028007", "Right")}
# A ventricle may be the heart's or the brain's, and "Wall" is coded as that of a room. In a list of
# structures, each of these words is likely to mean something other than its code does.
_UNCLEAR = {
    *("ventricle", "background", "normal", "media", "back", "stripe", "wall", "floor", "chair"),
    *("cast", "mold", "coin", "glue", "laser", "sphere", "baffle", "head", "neck", "lens"),
}
_OLD_SIDES = {"G-A101": "left", "G-A100": "right"}  # in the retired scheme SRT
# What DICOM calls the structures that `standard_name` calls otherwise.
_SYNONYMS = {
    **dict.fromkeys(("body", "external", "outer contour", "body outline"), "entire body"),
    **{"optic disc": "optic nerve head", "choroid": "choroid of eye", "chiasm": "optic chiasm"},
    "metastasis": "neoplasm secondary",
}
_TARGET = re.compile(r"[gcpi]tv(?=(p|n|sb|par|v|vas)?(?![a-z]))")
# Structures that only help to plan or to evaluate a dose, as AAPM's TG-263 and planners name them.
_HELPER = re.compile(
    r"^(z(?=[^a-z]|[gcpi]tv)|_)|!|(?<![a-z])(ring|shell|opt(i|im[a-z]*)?|eval|help(er)?|aux|dummy"
    r"|avoid|minus|sub|not|excl[a-z]*|overlap|crop(ped)?|hot|cold|expan[a-z]*|margin)(?![a-z])"
    r"|[a-z0-9]\s*-\s*([gcpi]tv|prv|oar)"
)
_RT_TYPES = {
    r"(?<![a-z])prv(?![a-z])|avoid": "AVOIDANCE",
    r"^(couch|(treatment )?table)": "SUPPORT",
    r"^bolus": "BOLUS",
}


class Term(NamedTuple):
    """What a segment is, as DICOM and 3D Slicer record it."""

    category: Code
    type: Code
    side: Code | None = None


def term_for(name: str, given: Mapping[str, Code]) -> Term | None:
    """The term that is `given` for this name, or else the one whose words are the name's."""
    words = _words(name)
    sides = [word for word in words if word in SIDES]
    side = SIDES[sides[0]] if len(sides) == 1 else None
    if code := given.get(name):
        known = (term.category for term in _terms().values() if term.type[:2] == code[:2])
        sided = not SIDES.keys().isdisjoint(_words(code[2]))
        return Term(next(known, TISSUE), code, None if sided else side)
    if target := _TARGET.match(name.casefold()):
        # PTV-Rectum is what is left of the target once the rectum is taken out.
        less = _look_up(_words(name.partition("-")[2]))
        plain = not _HELPER.search(name.casefold()) and not (less and less.category == ANATOMY)
        return _terms()[target[0]] if plain else None
    if term := _look_up(words):
        return term
    term = _look_up([word for word in words if word not in SIDES]) if side else None
    return term and term._replace(side=side)


def interpreted_type(name: str, term: Term | None) -> str:
    """A structure's type in an RTSTRUCT (DICOM PS3.3 C.8.8.8.1), or "" if its name does not say."""
    if term and term.type[2] in ("GTV", "CTV", "PTV"):
        return term.type[2]
    if term and term.type[2] == "Entire body":
        return "EXTERNAL"
    for pattern, kind in _RT_TYPES.items():
        if re.search(pattern, name.casefold()):
            return kind
    if term:
        return "ORGAN" if term.category == ANATOMY else ""
    planned = re.search(r"[gcpi]tv", name.casefold()) and _HELPER.search(name.casefold())
    return "CONTROL" if planned else ""


def side_with_code(code: Code) -> str | None:
    """`left` or `right`, if that is what a code means."""
    sides = (side for side, known in SIDES.items() if known[1] == code[1])
    return next(sides, _OLD_SIDES.get(code[1]))


def telling(code: Code) -> Code | None:
    """`code`, unless it is unfit for DICOM, retired, or what programs give to any segment."""
    return code if is_code(code) and code[0] != "SRT" and code[1] != TISSUE[1] else None


def _look_up(words: list[str]) -> Term | None:
    """In any order, and with or without spaces, as in `kidney_left` and `Brainstem`."""
    singular = [*words[:-1], *(word.removesuffix("s") for word in words[-1:])]
    keys = (key for form in (words, singular) for key in _keys(form))
    return next(filter(None, map(_terms().get, keys)), None)


def _words(name: str) -> list[str]:
    return standard_name(name).replace("tumor", "neoplasm").split()


def _keys(words: list[str]) -> tuple[str, str]:
    return " ".join(sorted(words)), "".join(words)


@cache
def _terms() -> dict[str, Term]:
    from pydicom.sr.codedict import Collection

    listed = [
        Term(category, (code.scheme_designator, code.value, code.meaning))
        for group, category in _GROUPS.items()
        for code in Collection(f"CID{group}").concepts.values()
        if code.meaning.casefold() not in _UNCLEAR and len(code.meaning) <= 64
    ]
    listed[:0] = [Term(ANATOMY, code) for code in _ALSO]
    terms = {key: term for term in reversed(listed) for key in _keys(_words(term.type[2]))}
    for synonym, name in _SYNONYMS.items():
        terms |= dict.fromkeys(_keys(_words(synonym)), terms[_keys(_words(name))[0]])
    return terms
