"""The standard code of a structure, from its name. The terms are those of DICOM PS3.16."""

import re
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from lamina.core.labels import is_code, words_of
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
_SIDES = {"left": ("SCT", "7771000", "Left"), "right": ("SCT", "24028007", "Right")}
# A ventricle may be the heart's or the brain's, and the others need not mean a structure at all.
_UNCLEAR = {"ventricle", "background", "normal", "media", "back", "stripe"}
_SPELLINGS = {
    **{"l": "left", "lt": "left", "r": "right", "rt": "right", "vertebrae": "vertebra"},
    **{"tumor": "neoplasm", "tumour": "neoplasm", "oedema": "edema", "haemorrhage": "hemorrhage"},
    **{"oesophagus": "esophagus", "grey": "gray", "lv": "left ventricle", "rv": "right ventricle"},
}
_SYNONYMS = {
    **{"myo": "myocardium", "left ventricle myocardium": "myocardium", "body": "entire body"},
    **{"left ventricle cavity": "left ventricle", "right ventricle cavity": "right ventricle"},
    **{"ivc": "inferior vena cava", "urinary bladder": "bladder", "small bowel": "small intestine"},
    **{"parotid": "parotid gland", "thyroid gland": "thyroid", "femoral head": "head of femur"},
    **{"optic disc": "optic nerve head", "choroid": "choroid of eye", "chiasm": "optic chiasm"},
    **{"metastasis": "neoplasm secondary", "csf": "cerebrospinal fluid"},
}
_TARGET = re.compile(r"[gcpi]tv(?=[pn]?(?![a-z]))")


class Term(NamedTuple):
    """What a segment is, as DICOM and 3D Slicer record it."""

    category: Code
    type: Code
    side: Code | None = None


def term_for(name: str, given: Mapping[str, Code]) -> Term | None:
    """The term that is `given` for this name, or else the one whose words are the name's."""
    words = _words(name)
    sides = [word for word in words if word in _SIDES]
    side = _SIDES[sides[0]] if len(sides) == 1 else None
    if code := given.get(name):
        known = (term.category for term in _terms().values() if term.type[:2] == code[:2])
        sided = not _SIDES.keys().isdisjoint(_words(code[2]))
        return Term(next(known, TISSUE), code, None if sided else side)
    if target := _TARGET.match(name.casefold()):
        return _terms()[target[0]]
    if term := _look_up(words):
        return term
    term = _look_up([word for word in words if word not in _SIDES]) if side else None
    return term and term._replace(side=side)


def telling(code: Code) -> Code | None:
    """`code`, unless it is unfit for DICOM, retired, or what programs give to any segment."""
    return code if is_code(code) and code[0] != "SRT" and code[1] != TISSUE[1] else None


def _look_up(words: list[str]) -> Term | None:
    """In any order, and with or without spaces, as in `kidney_left` and `Brainstem`."""
    singular = [*words[:-1], *(word.removesuffix("s") for word in words[-1:])]
    keys = (key for form in (words, singular) for key in _keys(form))
    return next(filter(None, map(_terms().get, keys)), None)


def _words(name: str) -> list[str]:
    spelt = " ".join(_SPELLINGS.get(word, word) for word in words_of(name))
    return [word for word in spelt.split() if word not in ("of", "the")]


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
    listed += [Term(ANATOMY, code) for code in _ALSO]
    terms = {key: term for term in reversed(listed) for key in _keys(_words(term.type[2]))}
    for synonym, name in _SYNONYMS.items():
        terms |= dict.fromkeys(_keys(_words(synonym)), terms[_keys(_words(name))[0]])
    return terms
