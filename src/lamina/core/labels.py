"""Labels and their names: the one table that matches them, and the renumbering of masks."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Protocol, Self

import numpy as np

from lamina.core.errors import LaminaError
from lamina.core.overlaps import labels_in, recombined, with_values_moved
from lamina.core.scan import LabelMap
from lamina.core.text import some

_PLACEHOLDER = re.compile(r"((segment|label|class)[ _-]?#?[0-9a-f]*\d[0-9a-f]*|#[0-9a-f]{6}|\d*)")
_CAMEL_HUMP = re.compile(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{3})")
_JOINED_SIDE = re.compile(r"(?:^|(?<=\w{3}))(left|right)")  # as in leftkidney, but not cleft
_SIDES = ("left", "right")
_OPPOSITES = (
    _SIDES,
    *(("anterior", "posterior"), ("superior", "middle", "inferior"), ("inner", "outer")),
    *(("medial", "lateral"), ("proximal", "distal"), ("ascending", "descending"), ("endo", "epi")),
    *(("cavity", "wall"), ("core", "rim"), ("head", "body", "tail"), ("white", "gray")),
    *(("peripheral", "transition", "central"), ("benign", "malignant"), ("edema", "necrosis")),
)
# These are left and right in name only: a mirrored heart still has its own two sides.
_NOT_MIRRORED = re.compile(r"ventric|atri|coronary|heart|liver|hepatic")
_MIRRORED_ALL_THE_SAME = re.compile(r"lateral")


def _spellings(table: Mapping[str, str]) -> dict[str, str]:
    return {other: usual for usual, others in table.items() for other in others.split(", ")}


# Other spellings of one word.
_WORDS = _spellings(
    {
        "left": "l, lt, lft, links, linke, linker, linkes, gauche, izquierdo, sinistro",
        "right": "r, rt, rgt, rechts, rechte, rechter, rechtes, droit, droite, derecho, destro",
        "anterior": "ant",
        "posterior": "post",
        "superior": "sup, upper",
        "inferior": "inf, lower",
        "ventricle": "ventricular, vent, ventrikel, ventricule, ventrículo, ventricolo",
        "atrium": "atrial",
        "myocardium": "myo, myocard, myocardial, myokard, myocarde",
        "left ventricle": "lv",
        "right ventricle": "rv",
        "tumor": "tumour",
        "edema": "oedema",
        "esophagus": "oesophagus",
        "hemorrhage": "haemorrhage",
        "gray": "grey",
        "fiber": "fibre",
        "disc": "disk",
        "vertebra": "vertebrae",
        "cavity": "bloodpool, lumen, chamber",
        "": "of, the, gland, glands",
    }
)
# Other names of one structure, once their words are spelt in the usual way.
_NAMES = _spellings(
    {
        **{
            f"{side} ventricle": f"{side[0]}vc, {side[0]}vbp, "
            + ", ".join(
                f"{side} ventricle {part}"
                for part in (
                    "cavity",
                    "blood pool",
                    "blood",
                    "pool",
                    "bp",
                    "endo",
                    "endocardium",
                    "heart",
                )
            )
            for side in _SIDES
        },
        "myocardium": "left ventricle myocardium, lvm, mlv, lvmyo, left ventricle wall, "
        "left ventricle muscle, heart myocardium, heart muscle",
        "left atrium": "la, left atrium cavity, left atrium blood pool, heart left atrium",
        "right atrium": "ra, right atrium cavity, right atrium blood pool, heart right atrium",
        "inferior vena cava": "ivc, postcava",
        "superior vena cava": "svc",
        "gallbladder": "gb",
        "bladder": "urinary bladder",
        "small intestine": "small bowel",
        "head femur": "femoral head",
        "cerebrospinal fluid": "csf",
        "white matter": "wm",
        "gray matter": "gm",
        "rnfl": "nfl, nerve fiber layer, retinal nerve fiber layer",
        "gcl": "ganglion cell layer",
        "gcipl": "gcl ipl, gc ipl",
        "ipl": "inner plexiform layer",
        "inl": "inner nuclear layer",
        "opl": "outer plexiform layer",
        "onl": "outer nuclear layer",
        "rpe": "retinal pigment epithelium",
        "irf": "intraretinal fluid",
        "srf": "subretinal fluid",
    }
)
# Two names that hold different ones of these words are two structures, whatever their numbers.
_ORGANS = frozenset(
    re.findall(
        r"\w+",
        """adrenal amygdala aorta artery atrium bladder bone brain brainstem caudate cava
        cerebellum choroid colon cord cup disc duodenum esophagus eye fat femur gallbladder gcipl
        gcl heart hip hippocampus inl intestine ipl irf kidney lens liver lung mandible muscle
        myocardium onl opl ovary pancreas parotid prostate putamen rectum rib rnfl rpe sacrum skin
        skull spleen srf stomach thalamus thyroid tibia trachea uterus vein ventricle vertebra
        cartilage ligament meniscus nerve tendon tooth vessel""",
    )
)
_LESIONS = frozenset(("tumor", "lesion", "cancer", "mass", "nodule", "metastasis", "cyst", "scar"))


def name_key(name: str) -> str:
    """A name less its letter case, with underscores as spaces."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().replace("_", " ").split())


def words_of(name: str) -> list[str]:
    """In lower case, however they are joined: `LeftKidney` and `kidney_left` have two."""
    return re.findall(
        r"[^\W_]+", _CAMEL_HUMP.sub(" ", unicodedata.normalize("NFC", name)).casefold()
    )


@lru_cache(maxsize=4096)
def standard_name(name: str) -> str:
    """The usual spelling of a structure's name, with any side first.

    Args:
        name: As a person or a program wrote it.

    Example:
        >>> from lamina.core.labels import standard_name
        >>> standard_name("LV_cavity"), standard_name("Kidney_L")
        ('left ventricle', 'left kidney')
    """
    parts = (part for word in words_of(name) for part in _JOINED_SIDE.split(word))
    words = " ".join(_WORDS.get(part, part) for part in parts).split()
    words = [w[:-1] if w[:-1] in _ORGANS | _LESIONS and w[-1] == "s" else w for w in words]
    side = [word for word in words if word in _SIDES]
    rest = [word for word in words if word not in _SIDES]
    if usual := _USUAL.get(_unordered(words)) or _USUAL.get("".join(words)):
        return usual
    return " ".join([*side, _USUAL.get(_unordered(rest)) or " ".join(rest)]).strip()


def _unordered(words: Sequence[str]) -> str:
    """Numbers keep their order: `rib 1 2` is not `rib 2 1`."""
    return " ".join(sorted(words, key=lambda word: "" if word.isdigit() else word))


_USUAL = {
    key: usual
    for other, usual in (*_NAMES.items(), *((usual, usual) for usual in _NAMES.values()))
    for key in (_unordered(other.split()), other.replace(" ", ""))
}


def same_name(first: str, second: str) -> bool:
    """Whether two names mean one structure, as `LV` and `left_ventricle` do."""
    if name_key(first) == name_key(second):
        return True
    one, other = standard_name(first).split(), standard_name(second).split()
    if not one or _marks(first) != _marks(second):
        return False
    return _unordered(one) == _unordered(other) or _joined(one) == _joined(other)


def _joined(words: Sequence[str]) -> str:
    """`spinal cord` is `spinalcord`, but `1 2` is not `12`."""
    return re.sub(r"(?<!\d) | (?!\d)", "", " ".join(words))


def _marks(name: str) -> list[str]:
    """Signs that tell structures apart, as in `CD4+` and `CD4-`, or `PTV` and `PTV'`."""
    return re.findall(r"[+\-'*](?!\s*\w)|[<>]|(?<=\w)\+(?=\d)", name)


def _abbreviates(short: str, long: str) -> bool:
    """Whether `short` is the initials of `long`, or has its words cut short."""
    if _contradict(short, long):  # LA is the left atrium, and so not the left adrenal
        return False
    words, full = standard_name(short).split(), standard_name(long).split()
    for spelt in (words_of(long), full):
        if len(spelt) > 1 and "".join(words_of(short)) == "".join(word[0] for word in spelt):
            return all(word.isalpha() for word in spelt)
    return len(words) == len(full) > 0 and all(
        word == whole or (whole.startswith(word) and _may_be_cut_short(word))
        for word, whole in zip(sorted(words), sorted(full), strict=True)
    )


def _may_be_cut_short(word: str) -> bool:
    return word.isalpha() and len(word) in (3, 4) and word not in _ORGANS | _LESIONS


def _contradict(first: str, second: str) -> bool:
    """Whether two names say that they are different structures."""
    one, other = ({*standard_name(name).split()} for name in (first, second))
    counts = [re.findall(r"[1-9]\d*", name) for name in (first, second)]
    if _marks(first) != _marks(second) or (all(counts) and counts[0] != counts[1]):
        return True
    for pair in map(set, _OPPOSITES):
        if one & pair and other & pair and one & pair != other & pair:
            return True
    if not (one & (_ORGANS | _LESIONS) and other & (_ORGANS | _LESIONS)):
        return False
    if one.isdisjoint(_LESIONS) != other.isdisjoint(_LESIONS):
        return True
    telling = _ORGANS | {*_SIDES}
    return bool(one & _ORGANS and other & _ORGANS and one & telling != other & telling)


def meaningful(names: Mapping[int, str]) -> dict[int, str]:
    """`names` without those, such as Segment_1, that a program gave for want of a real one."""
    return {v: name for v, name in names.items() if not _PLACEHOLDER.fullmatch(name_key(name))}


class _Described(Protocol):
    """What a `LabelTable` needs of a description."""

    @property
    def labels(self) -> Mapping[int, str]: ...
    @property
    def spellings(self) -> Mapping[int, Sequence[str]]: ...
    @property
    def reserved(self) -> Collection[int]: ...


@dataclass(eq=False)
class LabelTable:
    """The name of each label value, and the one place where names are matched with each other.

    Attributes:
        names: The name of each value. `adopt` adds to them.
        spellings: Other names that the user gave for a value, where * is any text.
        reserved: Values that `adopt` never gives to a new name.
        notes: What `adopt` renumbered, and which names it could not match.

    Example:
        >>> from lamina.core.labels import LabelTable
        >>> table = LabelTable({1: "right ventricle", 2: "myocardium", 3: "left ventricle"})
        >>> table.match({1: "LV", 2: "Myo", 3: "RV_cavity", 4: "scar"})
        {1: 3, 2: 2, 3: 1}
    """

    names: Mapping[int, str]
    spellings: Mapping[int, Sequence[str]] = field(default_factory=dict)
    reserved: set[int] = field(default_factory=set)
    notes: dict[str, None] = field(default_factory=dict)

    @classmethod
    def of(cls, description: _Described) -> Self:
        """The table of a data set's or a model's description."""
        return cls(description.labels, description.spellings, set(description.reserved))

    def find(self, name: str) -> int | None:
        """The value that `name` means, or None if there is none or more than one."""
        if (value := self._as_listed(name)) is not None:
            return value
        values = [value for value in self.names if self._is_called(value, name)]
        return values[0] if len(values) == 1 else None

    def match(self, names: Mapping[int, str], *, guess: bool = True) -> dict[int, int]:
        """This table's value for each value of another table. Those with no match are left out.

        Names that are spelt as this table lists them pair first, then other spellings of them. Two
        names share a value only if both are spelt as listed.

        Args:
            names: The other table.
            guess: Also pair initials and words cut short with the one name that they fit; and pair
                by number where either table has only a placeholder, such as `label 2`.
        """
        pairs = {}
        for value, name in names.items():
            own = value in self.names and name_key(self.names[value]) == name_key(name)
            if (found := value if own else self._as_listed(name)) is not None:
                pairs[value] = found
        real, real_here = meaningful(names), meaningful(self.names)

        def pair(fits: Callable[[int, int], bool]) -> None:
            free = self.names.keys() - pairs.values()
            found = [(a, b) for a in names.keys() - pairs.keys() for b in free if fits(a, b)]
            for a, b in found:
                if sum(a == one or b == other for one, other in found) == 1:
                    pairs[a] = b

        pair(lambda a, b: a in real and self._is_called(b, names[a]))
        if guess:
            pair(
                lambda a, b: (
                    a in real
                    and b in real_here
                    and (_abbreviates(real[a], real_here[b]) or _abbreviates(real_here[b], real[a]))
                )
            )
            pair(lambda a, b: a == b and not (a in real and b in real_here))
        return dict(sorted(pairs.items()))

    def adopt(self, names: Mapping[int, str], origin: object, *, as_drawn: bool) -> dict[int, int]:
        """This table's value for every value of another table, whose new names are added.

        Unmatched names pair by number, with a note, only if nothing speaks against it: their
        values were chosen (not `as_drawn`), every match keeps its value, and no name contradicts
        the one at its number. Two that share no word with theirs could be swapped, so do not pair.
        """
        names, moves = meaningful(names), self.match(meaningful(names))
        rest = {value: name for value, name in names.items() if value not in moves}
        by_number = not as_drawn and all(old == new for old, new in moves.items())
        by_number = by_number and not any(self._speaks_against(v, rest) for v in rest)
        by_number = by_number and sum(self._is_unlike(v, name) for v, name in rest.items()) < 2
        for value, name in rest.items():
            if as_drawn and (namesake := self._as_listed(name)) is not None:
                moves[value] = namesake  # two segments of one name, such as two lesions
                continue
            if value in self.names and (by_number or value == 0):
                moves[value] = value
                if value:
                    self._note(
                        f"{origin} calls label {value} {name!r}; it was taken for "
                        f"{self.names[value]!r}. If these are two structures, renumber one."
                    )
                continue
            free = value not in self.names
            moves[value] = value if free else max(*self.reserved, *self.names, *names) + 1
            if not free:
                self._note(
                    f"{name!r} in {origin} matches no name in the masks read before it. If it is "
                    "another name for one of them, give both one name in dataset.toml."
                )
            self.names = {**self.names, moves[value]: name}
        if changed := [names[old] for old, new in moves.items() if old != new]:
            listed = some(sorted({*changed}))
            self._note(f"The masks give different values to {listed}. They were matched by name.")
        return moves

    def _as_listed(self, name: str) -> int | None:
        """A spelling without a * comes first."""
        key = name_key(name)
        spelt = [(value, name_key(n)) for value, own in self.spellings.items() for n in own]
        for value, own in (*((v, name_key(n)) for v, n in self.names.items()), *spelt):
            if own == key:
                return value
        patterns = ((value, re.sub(r"[?[]", r"[\g<0>]", own)) for value, own in spelt)
        return next((value for value, pattern in patterns if fnmatchcase(key, pattern)), None)

    def _is_called(self, value: int, name: str) -> bool:
        known = (self.names[value], *self.spellings.get(value, ()))
        return any(same_name(name, own) for own in known if "*" not in own)

    def _speaks_against(self, value: int, names: Mapping[int, str]) -> bool:
        """Whether a name contradicts the one at its number, or is more like another."""
        if value not in self.names:
            return False
        words = {*standard_name(names[value]).split()}
        shared = {v: len(words & {*standard_name(n).split()}) for v, n in self.names.items()}
        nearest = max(shared[v] for v in names if v in shared)
        return _contradict(names[value], self.names[value]) or nearest > shared[value]

    def _is_unlike(self, value: int, name: str) -> bool:
        """Whether this table has another name at that value, with no word in common."""
        own = standard_name(self.names.get(value, name)).split()
        return bool(value) and {*own}.isdisjoint(standard_name(name).split())

    def _note(self, note: str) -> None:
        self.notes[note] = None


def mirror_pairs(labels: Mapping[int, str]) -> tuple[tuple[int, int], ...]:
    """The (left, right) values of labels whose names differ only by their side."""
    sides: dict[str, dict[str, int]] = defaultdict(dict)
    for value, name in labels.items():
        words = standard_name(name).split()
        found = [word for word in words if word in _SIDES]
        rest = "".join(word for word in words if word not in _SIDES)
        if len(found) == 1 and (
            _MIRRORED_ALL_THE_SAME.search(rest) or not _NOT_MIRRORED.search(rest)
        ):
            sides[rest][found[0]] = value
    return tuple(sorted((own["left"], own["right"]) for own in sides.values() if len(own) == 2))


def count_labels(voxels: np.ndarray) -> dict[int, int]:
    """The number of voxels of each value. Masks are mostly long runs, so only runs are sorted."""
    counts: dict[int, int] = defaultdict(int)
    flags = ["external_loop", "buffered"]
    for chunk in np.nditer(voxels, flags, buffersize=1 << 20):  # type: ignore[arg-type]
        flat = np.asarray(chunk)
        starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])
        values, which = np.unique(flat[starts], return_inverse=True)
        lengths = np.bincount(which, np.diff(starts, append=flat.size))
        for value, length in zip(values.tolist(), lengths.tolist(), strict=True):
            counts[value] += int(length)
    return dict(sorted(counts.items()))


def is_code(parts: Sequence[str]) -> bool:
    """Whether these are a scheme, a value and a meaning that DICOM can hold."""
    return len(parts) == 3 and all(
        0 < len(part.encode()) <= most and part.isprintable() and "\\" not in part
        for part, most in zip(parts, (16, 64, 64), strict=True)
    )


def present_labels(mask: LabelMap) -> list[int]:
    """The labels that some voxel has, alone or with others."""
    return labels_in(count_labels(mask.voxels), mask.overlaps)


def is_numbered_as_drawn(mask: LabelMap) -> bool:
    """Whether a mask's values are only the order of drawing, so that its names alone count."""
    return mask.source is None or mask.source.numbered_as_drawn


def check_moves(mask: LabelMap, moves: Mapping[int, int], names: Mapping[int, str]) -> None:
    """Refuse to move a named label onto the value of one that has no name."""
    clashes = {old: new for old, new in moves.items() if new and new not in moves}
    present = present_labels(mask) if clashes else []
    for old, new in clashes.items():
        if old in present and new in present:
            raise LaminaError(
                f"{mask.title} has an unnamed segment with the value {new}, which belongs to its "
                f"segment {names[old]!r} once they are numbered by name. Name every segment."
            )


def moved(mask: LabelMap, moves: Mapping[int, int], background: int = 0) -> LabelMap:
    """`mask` with new values for the labels in `moves`. Names and colours go with them.

    One that moves to `background` leaves the labels that it overlaps as they are.
    """
    moves = {old: new for old, new in moves.items() if old != new}
    if moves and mask.overlaps:
        labels = {
            value: {moves.get(n, n) for n in labels_in([value], mask.overlaps)} - {background}
            or {background}
            for value in count_labels(mask.voxels)
        }
        voxels, overlaps = recombined(mask.voxels, labels, {}, {*mask.names, *moves.values()})
        mask = replace(mask, overlaps=overlaps)
    else:
        voxels = with_values_moved(mask.voxels, moves)
    # A label that moves takes the place of an empty one that stays.
    order = sorted({*mask.names, *mask.colours}, key=moves.__contains__) if moves else ()
    if not order:
        return replace(mask, voxels=voxels)
    names = {moves.get(v, v): mask.names[v] for v in order if v in mask.names}
    colours = {moves.get(v, v): mask.colours[v] for v in order if v in mask.colours}
    return replace(mask, voxels=voxels, names=names, colours=colours)
