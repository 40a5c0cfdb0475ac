"""NRRD, with its header attached or in a .nhdr file.

The header is parsed here, since ITK follows any path in it and reads absent spacing as 1 mm.
"""

import bz2
import gzip
import re
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from lamina.errors import LaminaError
from lamina.formats import notes
from lamina.formats.limits import check_shape
from lamina.formats.stored import LPS, Stored, as_volume
from lamina.formats.streams import beside, header_lines, read_voxels, skip_to_voxels, write_voxels
from lamina.geometry import Geometry

_TYPES = {
    "i1": "int8|int8_t|signed char",
    "u1": "uint8|uint8_t|uchar|unsigned char",
    "i2": "int16|int16_t|short|short int|signed short|signed short int",
    "u2": "uint16|uint16_t|ushort|unsigned short|unsigned short int",
    "i4": "int32|int32_t|int|signed int",
    "u4": "uint32|uint32_t|uint|unsigned int",
    "i8": "int64|int64_t|longlong|long long|long long int|signed long long|signed long long int",
    "u8": "uint64|uint64_t|ulonglong|unsigned long long|unsigned long long int",
    "f4": "float",
    "f8": "double",
}
_TO_RAS = {"ras": (1, 1, 1), "las": (-1, 1, 1), "lps": (-1, -1, 1)}
_MM_PER_UNIT = {"": 1, "mm": 1, "m": 1e3, "cm": 10, "nm": 1e-6}
_MM_PER_UNIT |= dict.fromkeys(("um", "µm", "micron", "microns"), 1e-3)
_IN_SPACE = ("domain", "space", "???", "none")


def read(path: Path, *, mask: bool) -> Stored:
    stored, keys = read_with_keys(path)
    if "Segment0_ID" in keys or "Segment0_Name" in keys:
        from lamina.formats.slicer import merge_segments  # which builds on this module

        stored = merge_segments(stored, keys, path)
    return notes.restore(stored, keys.get(notes.KEY))


def read_with_keys(path: Path) -> tuple[Stored, dict[str, str]]:
    with ExitStack() as stack:
        file: Any = stack.enter_context(path.open("rb"))
        fields, keys = _read_header(file, path)
        if name := fields.get("datafile"):
            file = stack.enter_context(beside(path, name).open("rb"))
        voxels = _read_data(file, fields, path)
    kinds = fields.get("kinds", "domain " * voxels.ndim).lower().split()
    vectors = re.findall(r"none|\([^)]*\)", fields.get("spacedirections", ""))
    space = [n for n, kind in enumerate(kinds) if kind in _IN_SPACE and vectors[n:][:1] != ["none"]]
    voxels = np.moveaxis(voxels, space, range(len(space)))
    voxels = as_volume(voxels[:, :, None] if len(space) == 2 else voxels, path)
    geometry = _geometry(fields, vectors, space[:3], voxels.shape[:3], path)
    colour = bool({"rgb-color", "rgba-color"} & set(kinds))
    return Stored(voxels[..., :3] if colour else voxels, geometry, rgb=colour), keys


def write(stored: Stored, path: Path, scratch: Path) -> None:
    stored, note = notes.annotate(stored, path)
    write_with_keys(stored, scratch, {notes.KEY: note} if note else {})


def write_with_keys(stored: Stored, scratch: Path, keys: Mapping[str, str]) -> None:
    voxels = stored.voxels
    *steps, origin = (
        f"({','.join(map(repr, column))})"
        for column in (LPS @ stored.geometry.affine)[:3].T.tolist()
    )
    fourth = voxels.ndim == 4
    lines = [
        "NRRD0004",
        f"type: {_TYPES[voxels.dtype.str[1:]].split('|')[0]}",
        f"dimension: {voxels.ndim}",
        "space: left-posterior-superior",
        f"sizes: {' '.join(map(str, voxels.shape))}",
        f"space directions: {' '.join(steps)}" + " none" * fourth,
        "kinds: domain domain domain" + (" RGB-color" if stored.rgb else " list") * fourth,
        "endian: little",
        "encoding: gzip",
        f"space origin: {origin}",
        *(f"{key}:={_escape(value)}" for key, value in keys.items()),
    ]
    with scratch.open("wb") as raw:
        raw.write("\n".join([*lines, "\n"]).encode())
        with gzip.GzipFile("", "wb", 1, raw, mtime=0) as file:
            write_voxels(file, voxels, voxels.dtype.newbyteorder("<"))


def _escape(text: str) -> str:
    return text.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", " ")


def _read_header(file: Any, path: Path) -> tuple[dict[str, str], dict[str, str]]:
    """The standard's fields, named without spaces, and the free keys."""
    lines = header_lines(file, path)
    if not next(lines, "").startswith("NRRD"):
        raise LaminaError(f"{path} has no NRRD header: it is damaged or of another format.")
    fields, keys = {}, {}
    for line in lines:
        if not line:
            break
        name, _, value = line.partition(":")
        if value.startswith("="):
            keys[name] = re.sub(r"\\([\\n])", lambda m: m[1].replace("n", "\n"), value[1:])
        else:
            fields[name.replace(" ", "").lower()] = value.strip()
    if missing := {"type", "sizes", "encoding"} - fields.keys():
        raise LaminaError(f"{path} has no {min(missing)} in its header. Export it again.")
    return fields, keys


def _read_data(file: Any, fields: dict[str, str], path: Path) -> np.ndarray:
    shape = tuple(map(int, fields["sizes"].split()))
    check_shape(path, shape)
    code = next((code for code, names in _TYPES.items() if fields["type"] in names.split("|")), "")
    encoding = fields["encoding"].lower()
    if not code or encoding not in ("raw", "gz", "gzip", "bz2", "bzip2", "ascii", "text", "txt"):
        raise LaminaError(
            f"{path} holds '{fields['type']}' values as '{encoding}'. Save numbers, raw or gzipped."
        )
    dtype = np.dtype((">" if fields.get("endian") == "big" else "<") + code)
    for _ in zip(range(int(fields.get("lineskip", 0))), header_lines(file, path), strict=False):
        pass
    if encoding in ("ascii", "text", "txt"):
        return np.fromfile(file, code, sep=" ").reshape(shape, order="F")
    if encoding != "raw":
        file = (gzip if encoding.startswith("gz") else bz2).open(file)
    skip_to_voxels(file, path, int(fields.get("byteskip", 0)), shape, dtype)
    return read_voxels(file, path, shape, dtype)


def _geometry(
    fields: dict[str, str], vectors: list[str], space: list[int], shape: Any, path: Path
) -> Geometry:
    if not vectors:
        spacings, units = fields.get("spacings", "").split(), _units(fields, "units", path)
        steps = [abs(float(spacings[n])) * units[n] for n in space] if spacings else []
        return Geometry.unoriented(shape, [step if step > 0 else None for step in steps])
    columns = [vectors[n] for n in space] + [fields.get("spaceorigin", "")]
    rows = [np.array(text.strip("()").split(",") if text else [0] * 3, float) for text in columns]
    *directions, origin = (
        row[:3] * _units(fields, "spaceunits", path)[: len(row[:3])] for row in rows
    )
    if len(directions[0]) == 2:
        return Geometry.unoriented(shape, np.linalg.norm(directions, axis=1).tolist())
    flat = len(directions) == 2
    if flat:
        normal = np.cross(*directions)
        directions.append(normal / np.linalg.norm(normal))
    words = fields.get("space", "").lower().split("-")
    name = words[0][:3] if len(words) == 1 else "".join(word[:1] for word in words[:3])
    affine = np.eye(4)
    affine[:3] = np.column_stack([*directions, origin])
    # ITK, which wrote most files that name no anatomical space, means LPS by them.
    to_ras = np.diag([*_TO_RAS.get(name, _TO_RAS["lps"]), 1])
    return Geometry(shape, to_ras @ affine, (True, True, not flat))


def _units(fields: dict[str, str], field: str, path: Path) -> list[float]:
    """Millimetres per unit along each axis. Further axes may count time, which is not used."""
    units = re.findall(r'"([^"]*)"', fields.get(field, ""))
    if field == "spaceunits" and (unknown := set(units[:3]) - _MM_PER_UNIT.keys()):
        raise LaminaError(f"{path} measures space in '{min(unknown)}'. Save it in millimetres.")
    return [_MM_PER_UNIT.get(unit, np.nan) for unit in units] + [1.0] * 16
