"""NRRD, with its header attached or in a .nhdr file, and 3D Slicer's segmentations.

pynrrd parses the header. Its voxel reader unpacks without limit and opens any path, and its writer
takes only ASCII names, so both are done here. A segmentation is a NRRD file with named segments,
often cropped, and sometimes in layers.
"""

import bz2
import gzip
import io
import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import nrrd as pynrrd
import numpy as np

from lamina.core.errors import LaminaError
from lamina.core.geometry import Geometry
from lamina.core.overlaps import has_label, values_of
from lamina.core.palette import label_colour, label_text
from lamina.formats import anatomy
from lamina.formats.filenames import beside
from lamina.formats.limits import check_shape
from lamina.formats.segments import Canvas, check_count, segments_of
from lamina.formats.stored import (
    LPS,
    NOTE_KEY,
    Stored,
    annotate,
    as_volume,
    mark_placeholder_spacing,
    overlaps_in,
    restore,
)
from lamina.formats.streams import header_lines, read_voxels, skip_to_voxels, write_voxels
from lamina.formats.values import integer_type, label_values

_FLOATS = {"float32": "float", "float64": "double"}
_UNPACKERS = {"gz": gzip, "gzip": gzip, "bz2": bz2, "bzip2": bz2}
_TEXT = ("ascii", "text", "txt")
_TO_RAS = {"ras": (1, 1, 1), "las": (-1, 1, 1), "lps": (-1, -1, 1)}
_MM_PER_UNIT = {"": 1, "mm": 1, "m": 1e3, "cm": 10, "nm": 1e-6}
_MM_PER_UNIT |= dict.fromkeys(("um", "µm", "micron", "microns"), 1e-3)
_IN_SPACE = ("domain", "space", "???", "none")

Header = dict[str, Any]

# A list's name, a category, a type and its modifier; then the same for where in the body it lies.
_TERM = re.compile(r"TerminologyEntry:[^~|]*~[^~|]*~([^~|^]*)\^([^~|^]*)\^([^~|^]*)~")
_TAGS = (
    "TerminologyEntry:Segmentation category and type - DICOM master list~{}~{}~{}~"
    "Anatomic codes - DICOM master list~^^~^^|"
)


def read(path: Path, *, mask: bool) -> Stored:
    """The content of a NRRD file. Slicer's segments are merged into one label map."""
    with ExitStack() as stack:
        file: Any = stack.enter_context(path.open("rb"))
        header, keys = read_header(file, path)
        for detached in _detached(header, path):
            file = stack.enter_context(detached.open("rb"))
        voxels = _read_data(file, header, path)
    kinds = [kind.lower() for kind in header.get("kinds", ["domain"] * voxels.ndim)]
    vectors = header.get("space directions", np.zeros((voxels.ndim, 1)))
    space = [n for n, kind in enumerate(kinds) if kind in _IN_SPACE and _is_given(vectors[n])]
    voxels = np.moveaxis(voxels, space, range(len(space)))
    voxels = as_volume(voxels[:, :, None] if len(space) == 2 else voxels, path)
    colour = bool({"rgb-color", "rgba-color"} & set(kinds))
    stored = Stored(
        voxels[..., :3] if colour else voxels,
        mark_placeholder_spacing(_geometry(header, space[:3], voxels.shape[:3], path)),
        rgb=colour,
        stated_axis="frames" if "time" in kinds else None,
    )
    if "Segment0_ID" in keys or "Segment0_Name" in keys:
        stored = merge_segments(stored, keys, path)
    return restore(stored, keys.get(NOTE_KEY))


def files(path: Path) -> list[Path]:
    """The header, and any second file with its voxels."""
    with path.open("rb") as file:
        return [path, *_detached(read_header(file, path)[0], path)]


def write(stored: Stored, path: Path, scratch: Path) -> None:
    """Save as one compressed `.nrrd` file."""
    stored, note = annotate(stored, path)
    write_with_keys(stored, scratch, {NOTE_KEY: note} if note else {})


def write_with_keys(
    stored: Stored, scratch: Path, keys: Mapping[str, str], *, layered: bool = False
) -> None:
    """If the voxels are `layered`, any fourth axis is written first, as 3D Slicer does."""
    voxels = stored.voxels
    *steps, origin = (
        f"({','.join(map(repr, column))})"
        for column in (LPS @ stored.geometry.affine)[:3].T.tolist()
    )
    kinds = ["domain"] * 3
    if voxels.ndim == 4:
        place = 0 if layered else 3
        voxels = np.moveaxis(voxels, 3, place)
        steps.insert(place, "none")
        kinds.insert(place, "RGB-color" if stored.rgb else "list")
    lines = [
        "NRRD0004",
        f"type: {_FLOATS.get(voxels.dtype.name, voxels.dtype.name)}",
        f"dimension: {voxels.ndim}",
        "space: left-posterior-superior",
        f"sizes: {' '.join(map(str, voxels.shape))}",
        f"space directions: {' '.join(steps)}",
        f"kinds: {' '.join(kinds)}",
        "endian: little",
        "encoding: gzip",
        f"space origin: {origin}",
        *(f"{key}:={escape(value)}" for key, value in keys.items()),
    ]
    with scratch.open("wb") as raw:
        raw.write("\n".join([*lines, "\n"]).encode())
        with gzip.GzipFile("", "wb", 1, raw, mtime=0) as file:
            write_voxels(file, voxels, voxels.dtype.newbyteorder("<"))


def _detached(header: Header, path: Path) -> list[Path]:
    return [beside(path, header["data file"])] if header.get("data file") else []


def _is_given(vector: np.ndarray | None) -> bool:
    return vector is not None and not np.isnan(vector).all()


def _read_data(file: Any, header: Header, path: Path) -> np.ndarray:
    shape, encoding = tuple(header["sizes"].tolist()), header["encoding"].lower()
    check_shape(path, shape)
    if header["type"] == "block" or encoding not in ("raw", *_UNPACKERS, *_TEXT):
        raise LaminaError(
            f"{path} holds '{header['type']}' values as '{encoding}'. Save numbers, raw or gzipped."
        )
    # pynrrd names the type, when it is asked for no voxels.
    empty = {"dimension": 1, "sizes": np.zeros(1, int), "encoding": "raw", "type": header["type"]}
    dtype = pynrrd.read_data(empty | {"endian": header.get("endian", "little")}, io.BytesIO()).dtype
    for _ in zip(range(header.get("line skip", 0)), header_lines(file, path), strict=False):
        pass
    if encoding in _TEXT:
        return np.fromfile(file, dtype.newbyteorder("="), sep=" ").reshape(shape, order="F")
    skip = header.get("byte skip", 0)
    if encoding in _UNPACKERS:
        file = _UNPACKERS[encoding].open(file)
        if skip < 0:
            return read_voxels(file, path, shape, dtype, at_end=True)
    skip_to_voxels(file, path, skip, shape, dtype)
    return read_voxels(file, path, shape, dtype)


def _geometry(header: Header, space: list[int], shape: Any, path: Path) -> Geometry:
    if "space directions" not in header:
        units = _units(header, "units", path)
        steps = [abs(header["spacings"][n]) * units[n] for n in space if "spacings" in header]
        return Geometry.unoriented(shape, [step if step > 0 else None for step in steps])
    rows = [*(header["space directions"][n] for n in space), header.get("space origin", [0] * 3)]
    units = _units(header, "space units", path)
    *directions, origin = (np.multiply(row[:3], units[: len(row[:3])]) for row in rows)
    if len(directions[0]) == 2:
        return Geometry.unoriented(shape, np.linalg.norm(directions, axis=1).tolist())
    flat = len(directions) == 2
    if flat:
        normal = np.cross(*directions)
        directions.append(normal / np.linalg.norm(normal))
    words = header.get("space", "").lower().split("-")
    name = words[0][:3] if len(words) == 1 else "".join(word[:1] for word in words[:3])
    affine = np.eye(4)
    affine[:3] = np.column_stack([*directions, origin])
    # ITK, which wrote most files that name no anatomical space, means LPS by them.
    to_ras = np.diag([*_TO_RAS.get(name, _TO_RAS["lps"]), 1])
    return Geometry(shape, to_ras @ affine, (True, True, not flat))


def _units(header: Header, field: str, path: Path) -> list[float]:
    """Millimetres per unit along each axis. Further axes may count time, which is not used."""
    units = header.get(field, [])
    if field == "space units" and (unknown := set(units[:3]) - _MM_PER_UNIT.keys()):
        raise LaminaError(f"{path} measures space in '{min(unknown)}'. Save it in millimetres.")
    return [_MM_PER_UNIT.get(unit, np.nan) for unit in units] + [1.0] * 16


def escape(text: str) -> str:
    """Text as the value of a key in the header."""
    return text.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", " ")


def _unescape(text: str) -> str:
    text = text.encode(errors="surrogateescape").decode(errors="replace")
    return re.sub(r"\\([\\n])", lambda match: match[1].replace("n", "\n"), text)


def read_header(file: Any, path: Path) -> tuple[Header, dict[str, str]]:
    """The standard's fields and the free keys. `file` is left at the first voxel."""
    magic, *lines = [*takewhile(bool, header_lines(file, path))] or [""]
    if not magic.startswith("NRRD"):
        raise LaminaError(f"{path} has no NRRD header: it is damaged or of another format.")
    parts = [line.partition(":")[::2] for line in lines if ":" in line]
    # pynrrd would mix the free keys with the fields, whose names they may share.
    keys = {name: _unescape(value[1:]) for name, value in parts if value.startswith("=")}
    fields = [_tidy(name, value) for name, value in parts if not value.startswith("=")]
    header: Header = pynrrd.read_header([magic, *fields])
    if missing := {"type", "sizes", "encoding"} - header.keys():
        raise LaminaError(f"{path} has no {min(missing)} in its header. Export it again.")
    return header, keys


def _tidy(name: str, value: str) -> str:
    """The standard allows capitals in a field's name and spaces in a vector; pynrrd does not."""
    name = re.sub(r"^(data|line|byte)(?=file|skip)", r"\1 ", name.lower())
    if name in ("space directions", "space origin", "measurement frame"):
        value = " ".join(re.findall(r"none|\([^)]*\)", "".join(value.split())))
    return f"{name}: {value}"


def read_segmentation(path: Path, *, mask: bool) -> Stored:
    """A `.seg.nrrd` file, which may cover only part of its scan."""
    return replace(read(path, mask=mask), partial=True)


def merge_segments(stored: Stored, keys: dict[str, str], path: Path) -> Stored:
    """One label map from the layers. A value that two layers use is renumbered in the second."""
    numbers = {int(m[1]) for key in keys if (m := re.match(r"Segment(\d+)_", key))}
    check_count(path, len(numbers))
    prefixes = [f"Segment{number}_" for number in sorted(numbers)]
    # Before Slicer 4.11, each segment had a layer to itself and no value.
    own = [int(keys.get(f"{prefix}LabelValue", 0)) for prefix in prefixes]
    unused = (value for value in count(1) if value not in own)
    names: dict[int, str] = {}
    colours, codes = {}, {}
    for index, prefix in enumerate(prefixes):
        value = own[index] if own[index] and own[index] not in names else next(unused)
        names[value] = keys.get(f"{prefix}Name", label_text(value))
        if colour := keys.get(f"{prefix}Color"):
            red, green, blue = (round(255 * min(max(float(c), 0), 1)) for c in colour.split())
            colours[value] = (red, green, blue)
        term = _TERM.search(keys.get(f"{prefix}Tags", ""))
        if term and (code := anatomy.telling((term[1], term[2], term[3]))):
            codes[names[value]] = code
    stored = replace(stored, names=names, colours=colours, codes=codes, partial=True)
    known = overlaps_in(keys.get(NOTE_KEY))
    if stored.voxels.ndim == 3 and list(names) == own and not known:
        return stored  # with any values that no segment names, for checks to find
    layers = stored.voxels if stored.voxels.ndim == 4 else stored.voxels[..., None]
    canvas = Canvas(layers.shape[:3], names, path)
    for index, (prefix, value) in enumerate(zip(prefixes, names, strict=True)):
        layer = layers[..., int(keys.get(f"{prefix}Layer", 0 if own[index] else index))]
        canvas.paint(layer == own[index] if own[index] else layer != 0, value)
    voxels, overlaps = canvas.finished(known)
    return replace(stored, voxels=voxels, overlaps=overlaps)


def write_segmentation(stored: Stored, path: Path, scratch: Path) -> None:
    """Save as a Slicer segmentation, with overlapping segments in separate layers."""
    if stored.voxels.ndim == 4:
        raise LaminaError(f"{path} cannot hold a mask with several frames. Use .nii.gz or .nrrd.")
    even, note = annotate(replace(stored, names={}, colours={}), path)
    keys = {
        "Segmentation_ContainedRepresentationNames": "Binary labelmap|",
        "Segmentation_MasterRepresentation": "Binary labelmap",
        "Segmentation_ReferenceImageExtentOffset": "0 0 0",
    }
    layers = _layers(stored)
    for index, (value, layer) in enumerate(layers.items()):
        colour = stored.colours.get(value) or label_colour(value)
        segment = {
            "ID": f"Segment_{value}",
            "Name": stored.names.get(value, label_text(value)),
            "NameAutoGenerated": "0",
            "Color": " ".join(f"{part / 255:.6f}" for part in colour),
            "ColorAutoGenerated": "0",
            "LabelValue": str(value),
            "Layer": str(layer),
            "Extent": " ".join(f"0 {size - 1}" for size in even.geometry.shape),
        }
        if term := anatomy.term_for(segment["Name"], stored.codes):
            segment["Tags"] = _TAGS.format(*("^".join(code or ("", "", "")) for code in term))
        keys |= {f"Segment{index}_{key}": text for key, text in segment.items()}
    if stored.overlaps and layers:
        even = replace(even, voxels=_in_layers(even, layers))
    write_with_keys(even, scratch, keys | ({NOTE_KEY: note} if note else {}), layered=True)


def _layers(stored: Stored) -> dict[int, int]:
    """The layer of each segment: the first in which it overlaps no other."""
    present = set(label_values(stored.voxels))
    filled: list[set[int]] = []
    layers = {}
    for label in segments_of(stored):
        own = present.intersection(values_of(label, stored.overlaps))
        layer = next((n for n, values in enumerate(filled) if not values & own), len(filled))
        filled[layer : layer + 1] = [own.union(*filled[layer : layer + 1])]
        layers[label] = layer
    return layers


def _in_layers(stored: Stored, layers: dict[int, int]) -> np.ndarray:
    shape = (*stored.voxels.shape, max(layers.values()) + 1)
    voxels = np.zeros(shape, integer_type(min(layers), max(layers)), order="F")
    for label, layer in layers.items():
        np.copyto(voxels[..., layer], label, where=has_label(stored.voxels, label, stored.overlaps))
    return voxels if shape[3] > 1 else voxels[..., 0]
