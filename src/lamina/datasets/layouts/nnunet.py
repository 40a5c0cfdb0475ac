"""The layouts of nnU-Net v2 and of the Medical Segmentation Decathlon, with their JSON files."""

import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ConfigDict

from lamina import formats
from lamina.core.description import Description
from lamina.core.errors import LaminaError
from lamina.core.scan import Modality
from lamina.core.settings import Settings, read_json
from lamina.core.text import composed, natural, some
from lamina.datasets.case import Case, Split
from lamina.datasets.dataset import Dataset, Problem
from lamina.datasets.listing import as_on_disk, find_masks, subfolders

_MODALITIES: dict[Modality, str] = {
    "ct": r"\bcta?\b",
    "oct": r"\boct\b",
    "mr": r"\bmri?\b|\bt[12]|flair|\badc\b|\bdwi\b|cine",
}


_Name = Annotated[str, AfterValidator(composed)]

MANIFEST_FILE = "dataset.json"
SPLITS_FILE = "splits_final.json"

_PLACES: dict[str, Split | None] = {"tr": None, "va": "valid", "ts": "test"}
_CHANNEL = re.compile(r"(.+)_([0-9]{4})")


class _Foreign(Settings):
    """Another program's file, whose other keys are ignored."""

    model_config = ConfigDict(extra="ignore")


class ListedCase(_Foreign):
    """A case as the Decathlon lists it."""

    image: str
    label: str | None = None


class CaseFiles(_Foreign):
    """A case as nnU-Net v2 lists it."""

    images: tuple[str, ...]
    label: str


def _if_cases(value: object) -> object:
    """nnU-Net v2 may list its cases under `dataset`, where other programs put other things."""
    items = value.values() if isinstance(value, dict) else [None]
    return value if all(isinstance(item, dict) and "images" in item for item in items) else {}


class Manifest(_Foreign):
    """The content of `dataset.json`."""

    dataset: Annotated[dict[str, CaseFiles], BeforeValidator(_if_cases)] = {}
    labels: dict[str, Any] = {}
    channel_names: dict[int, str] = {}
    modality: dict[int, str] | str = ""
    file_ending: str = ""
    training: tuple[ListedCase, ...] = ()
    validation: tuple[ListedCase | str, ...] = ()
    test: tuple[ListedCase | str, ...] = ()

    @property
    def channels(self) -> list[str]:
        names = self.channel_names or self.modality
        return [names] if isinstance(names, str) else list(names.values())


class Fold(_Foreign):
    """One entry of `splits_final.json`."""

    train: tuple[_Name, ...]
    val: tuple[_Name, ...]


def read_manifest(path: Path) -> Manifest:
    """Read a `dataset.json`."""
    return Manifest.parse(_read_json(path, dict, "an object with labels"), path)


def read_folds(path: Path) -> list[Fold]:
    """Read a `splits_final.json`."""
    folds = _read_json(path, list, "a list of {train, val}")
    return [Fold.parse(fold, f"{path}, fold {number}") for number, fold in enumerate(folds)]


def _read_json(path: Path, kind: type, wanted: str) -> Any:
    content = read_json(path)
    if not isinstance(content, kind):
        raise LaminaError(f"{path} holds {content!r:.60}, but must hold {wanted}. Correct it.")
    return content


def describe(manifest: Manifest, file: Path) -> Description:
    """The labels, regions and modality that a `dataset.json` states."""
    names: dict[int, str] = {}
    regions = {}
    for key, item in manifest.labels.items():
        if isinstance(item, list) and len(item) != 1:
            regions[key] = item
            continue
        value = item[0] if isinstance(item, list) else item
        text = f"{value:g}" if isinstance(value, float) else str(value)
        # nnU-Net maps names to values, and the Decathlon values to names.
        number, name = (text, key) if _is_whole(text) and not _is_whole(key) else (key, text)
        if manifest.channel_names and _is_whole(text):
            number, name = text, key
        if not _is_whole(number):
            raise LaminaError(f"{file} has the label {key!r}: {item!r}. Give it a whole number.")
        if names.setdefault(int(number), name) != name:
            raise LaminaError(
                f"{file} calls the value {number} both {names[int(number)]!r} and {name!r}. "
                "Give each label a value of its own."
            )
    ignore = next((v for v, name in names.items() if name.strip().lower() == "ignore"), None)
    channels = " ".join(manifest.channels).lower().replace("_", " ")
    kinds = [kind for kind, words in _MODALITIES.items() if re.search(words, channels)]
    # CT's fixed window would ruin any other channel, such as the PET of a PET-CT.
    mixed = kinds == ["ct"] and not all(
        re.search(_MODALITIES["ct"], name.lower().replace("_", " ")) for name in manifest.channels
    )
    values = {
        "modality": "other" if mixed or len(kinds) > 1 else next(iter(kinds), None),
        "ignore": ignore,
        "labels": {value: name for value, name in names.items() if value not in (0, ignore)},
        "regions": regions,
    }
    return Description.parse(values, file)


def _is_whole(text: str) -> bool:
    return bool(re.fullmatch(r"\s*-?[0-9]{1,10}\s*", text))


def open_nnunet(root: Path) -> Dataset | None:
    """The data set in `imagesTr` and `labelsTr`, or None if there is none."""
    file = root / MANIFEST_FILE
    if "imagestr" not in subfolders(root) and not _lists_its_files(file):
        return None
    manifest = read_manifest(file) if file.exists() else Manifest()
    problems: list[Problem] = []
    cases = _cases_in_folders(root, manifest, problems)
    if manifest.dataset:
        cases = [case for case in cases if case.split] + [
            Case(
                name, tuple(_file(root, image) for image in files.images), _file(root, files.label)
            )
            for name, files in manifest.dataset.items()
        ]
    # nnU-Net v1 lists its cases too, but under names that lack their channel.
    listed = _listed_cases(root, manifest)
    decathlon = any(case.file.exists() for case in listed) and not manifest.channel_names
    if decathlon:
        known = {path for case in listed for path in (*case.images, case.label)}
        unlisted = [case.file for case in cases if case.file not in known]
        message = f"is not listed in {MANIFEST_FILE}, and is left out. Add it there to use it."
        cases, problems = listed, [Problem(path, f"{path} {message}", False) for path in unlisted]
    folds = _folds(root, cases, problems)
    layout = "Decathlon" if decathlon else "nnU-Net"
    description = describe(manifest, file)
    channels = len(manifest.channels)
    return Dataset(
        root, layout, description, tuple(cases), tuple(problems), folds, channels=channels
    )


def describe_masks(folder: Path) -> Description:
    """What the dataset.json that nnU-Net copies beside its predictions says, if there is one."""
    with suppress(LaminaError):
        return describe(read_manifest(folder / MANIFEST_FILE), folder / MANIFEST_FILE)
    return Description()


def _lists_its_files(file: Path) -> bool:
    """Whether `file` names its cases' files, and is not a copy that lies away from them."""
    with suppress(LaminaError):  # there is none, or it is another program's
        listed = read_manifest(file).dataset.values()
        copied = (file.parent / "predict_from_raw_data_args.json").exists()
        return not copied and any(_file(file.parent, case.label).exists() for case in listed)
    return False


def _file(root: Path, text: str) -> Path:
    return as_on_disk(root / text.replace("\\", "/"))


def _listed_cases(root: Path, manifest: Manifest) -> list[Case]:
    lists: dict[Split | None, tuple[ListedCase | str, ...]] = {
        None: manifest.training,
        "valid": manifest.validation,
        "test": manifest.test,
    }
    cases = []
    for split, entries in lists.items():
        for item in entries:
            entry = ListedCase(image=item) if isinstance(item, str) else item
            image = _file(root, entry.image)
            label = _file(root, entry.label) if entry.label else None
            # The Decathlon's test scans are often left undownloaded.
            if not image.name.startswith("._") and (label or image.exists()):
                cases.append(Case(formats.case_name(image), (image,), label, split=split))
    return cases


def _cases_in_folders(root: Path, manifest: Manifest, problems: list[Problem]) -> list[Case]:
    folders = subfolders(root)

    def files(name: str) -> list[Path]:
        paths = [found.path for found in find_masks(folders[name])] if name in folders else []
        strays = {p for p in paths if not p.name.lower().endswith(manifest.file_ending.lower())}
        if strays:
            message = (
                f"{some(sorted(strays))}: left out, as file_ending is {manifest.file_ending} in "
                f"{MANIFEST_FILE}. Convert them, or correct that."
            )
            problems.append(Problem(min(strays), message, fatal=len(strays) == len(paths)))
        return [path for path in paths if path not in strays]

    cases = []
    for place, split in _PLACES.items():
        labels = {composed(formats.case_name(path)): path for path in files(f"labels{place}")}
        images: dict[str, dict[int, Path]] = defaultdict(dict)
        for path in files(f"images{place}"):
            name = formats.case_name(path)
            match = None if composed(name) in labels else _CHANNEL.fullmatch(name)
            images[match[1] if match else name][int(match[2]) if match else 0] = path
        orphans = labels.keys() - set(map(composed, images))
        for name in sorted(images.keys() | orphans, key=natural):
            channels = tuple(path for _, path in sorted(images[name].items()))
            wanted = max(len(manifest.channel_names), len(channels))
            # One colour picture holds all of its channels, with or without transparency.
            row = formats.format_of(channels[0]) if len(channels) == 1 else None
            if row and row.picture and wanted in (3, 4):
                wanted = 1
            if channels and set(images[name]) != set(range(wanted)):
                message = (
                    f"{channels[0].parent} has the channels {some(sorted(images[name]))} of "
                    f"{name}, but needs files that end in _0000 to _{wanted - 1:04}. Add the rest."
                )
                problems.append(Problem(channels[0], message))
            cases.append(Case(name, channels, labels.get(composed(name)), split=split))
    return cases


def _folds(
    root: Path, cases: list[Case], problems: list[Problem]
) -> tuple[Mapping[Path, Split], ...]:
    """The folds beside the data, or those that nnU-Net left in its preprocessed folder."""
    home = root.resolve()
    places = (root, home.parent.parent / "nnUNet_preprocessed" / home.name)
    file = next((p / SPLITS_FILE for p in places if (p / SPLITS_FILE).is_file()), None)
    if file is None:
        return ()
    masks = {
        composed(case.name): case.label for case in cases if case.label and case.split != "test"
    }
    folds = read_folds(file)
    for number, fold in enumerate(folds):
        if both := sorted(set(fold.train) & set(fold.val)):
            message = f"{file} has {some(both)} in both train and val of fold {number}. Keep one."
            problems.append(Problem(file, message))
    names = {name for fold in folds for name in (*fold.train, *fold.val)}
    if absent := sorted(names - masks.keys()):
        message = f"{file} lists {some(absent)}, with no mask in labelsTr. Add or remove them."
        problems.append(Problem(file, message, fatal=names.isdisjoint(masks)))
    if names and (unused := sorted(masks.keys() - names)):
        message = (
            f"{file} lacks {some(unused)}, so no fold uses them. Add them, or remove the file."
        )
        problems.append(Problem(file, message, fatal=False))
    sides: tuple[tuple[str, Split], ...] = (("train", "train"), ("val", "valid"))
    return tuple(
        {masks[name]: split for key, split in sides for name in getattr(fold, key) if name in masks}
        for fold in folds
    )
