"""Synapse (BTCV) abdominal CT as downloaded, and the copies that TransUNet and MT-UNet prepared."""

import re
from dataclasses import replace
from pathlib import Path

from lamina import formats
from lamina.core.description import Description
from lamina.datasets.benchmarks import SYNAPSE_PREPARED_ORGANS, SYNAPSE_RAW_ORGANS
from lamina.datasets.case import SPLIT_NAMES, Case, Split
from lamina.datasets.dataset import Dataset
from lamina.datasets.layouts.acdc import ACDC
from lamina.datasets.layouts.folders import open_folders
from lamina.datasets.listing import entries, subfolders

_PREPARED_FOLDERS: dict[str, Split] = {"train_npz": "train", "test_vol_h5": "test", **SPLIT_NAMES}
_PREPARED_PATIENT = re.compile(r"(case|patient)_?[0-9]+(?![^_.])", re.IGNORECASE)


def open_raw_synapse(root: Path) -> Dataset | None:
    """Two folders, `img` and `label`, whose names say which organs their values are."""
    top = root
    for wrapper in ("abdomen", "rawdata"):
        top = subfolders(top).get(wrapper, top)
    training = subfolders(top).get("training", top)
    if not {"img", "label"} <= subfolders(training).keys():
        return None
    dataset = open_folders(top)
    if dataset is None or not all(
        re.fullmatch(r"(img|label)[0-9]{4}\.nii(\.gz)?", case.file.name) for case in dataset.cases
    ):
        return None
    description = Description(modality="ct", labels=SYNAPSE_RAW_ORGANS)
    return replace(dataset, root=root, layout="Synapse", description=description)


def open_prepared(root: Path) -> Dataset | None:
    """A folder per split, whose files each hold an image and its label: a slice, or a volume."""
    cases = []
    for name, folder in subfolders(root).items():
        for path in entries(folder) if name in _PREPARED_FOLDERS else ():
            if path.suffix.lower() in (".npz", ".h5", ".hdf5"):
                stem = formats.case_name(path)
                patient = match[0] if (match := _PREPARED_PATIENT.match(stem)) else ""
                cases.append(Case(stem, (path,), path, patient, _PREPARED_FOLDERS[name]))
    if not cases:
        return None
    # Many keep their own scans in this layout, so only the folder's name says whose they are.
    # The prepared CT is already windowed to [0, 1], and must not be taken for Hounsfield units.
    title = root.resolve().name.lower()
    if "synapse" in title:
        description = Description(modality="other", labels=SYNAPSE_PREPARED_ORGANS)
    else:
        description = ACDC if "acdc" in title else Description()
    return Dataset(root, "prepared arrays", description, tuple(cases))
