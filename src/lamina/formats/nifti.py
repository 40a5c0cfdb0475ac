"""NIfTI-1 and NIfTI-2. nibabel parses the header, without its repairs, which invent spacing."""

import gzip
import io
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from lamina.core.errors import LaminaError, warn
from lamina.core.geometry import SAME_SPACING, Geometry
from lamina.formats.limits import check_header
from lamina.formats.stored import (
    NOTE_KEY,
    Stored,
    annotate,
    as_volume,
    mark_placeholder_spacing,
    restore,
)
from lamina.formats.streams import read_voxels, write_voxels
from lamina.formats.values import rescale

_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # metres and microns; files that name no unit mean mm
_FORMS = "headers_disagree"
_COMMENT = 6  # the extension code for plain text
_NOTE = f"{NOTE_KEY}=".encode()
_RGB = np.dtype([("R", "u1"), ("G", "u1"), ("B", "u1")])


@dataclass(frozen=True)
class _Header:
    """A file's own header, with the grid that it was read as."""

    fields: Any
    geometry: Geometry


def read(path: Path, *, mask: bool) -> Stored:
    """The content of a NIfTI file, with its scale factor applied."""
    with _open(path) as file:
        header = _read_header(file, path)
        voxels = read_voxels(file, path, header.get_data_shape(), header.get_data_dtype())
    step, slope = 0.0, float(header["scl_slope"])
    if voxels.dtype.names is None and np.isfinite(slope) and slope != 0:
        step = abs(slope) if voxels.dtype.kind in "iu" else 0.0
        voxels = rescale(as_volume(voxels, path), slope, float(np.nan_to_num(header["scl_inter"])))
    return replace(with_header(voxels, header, path), value_step=step)


def with_header(voxels: np.ndarray, header: Any, path: Path) -> Stored:
    """True values, with what a NIfTI header and Lamina's note in it say of them."""
    voxels = as_volume(voxels, path)
    if rgb := voxels.dtype.names is not None:
        voxels = np.stack([voxels[name] for name in "RGB"], axis=-1)
    geometry = _geometry(header, voxels.shape[:3], path)
    # nibabel states no unit unless it is told one. ITK always states millimetres, and means LPS.
    if not int(header["xyzt_units"]) & 7 or (geometry.oriented and geometry.affine[0, 0] < 0):
        geometry = mark_placeholder_spacing(geometry)
    stored = Stored(voxels, geometry, rgb=rgb, placeholder_pose=_sform_lacks_scale(header))
    stored = restore(stored, _note_in(header))
    same = stored.geometry.slice_offsets_mm is None
    return replace(stored, header=_Header(header, stored.geometry) if same else None)


def write(stored: Stored, path: Path, scratch: Path) -> None:
    """Save as NIfTI. A mask on the grid of a NIfTI scan gets a copy of that scan's header."""
    own = stored.header
    copied = isinstance(own, _Header) and _same(own.geometry, stored.geometry)
    stored, note = annotate(stored, path)
    voxels = stored.voxels
    if stored.rgb and voxels.dtype == np.uint8:
        voxels = np.ascontiguousarray(voxels).view(_RGB)[..., 0]
    header = own.fields.copy() if copied else _new_header(stored.geometry, voxels.shape)
    if np.prod(header.get_data_shape()) != voxels.size:
        header.set_data_shape(voxels.shape)
    header.set_data_dtype(voxels.dtype)
    header.set_slope_inter(1, 0)
    header.set_intent("none")
    header["cal_min"] = header["cal_max"] = header["vox_offset"] = 0
    header.extensions.clear()  # a converter's extensions can hold the patient's name
    if note:
        header.extensions.append(nib.nifti1.Nifti1Extension(_COMMENT, _NOTE + note.encode()))
    with scratch.open("wb") as raw:
        zipped = path.name.lower().endswith(".gz")
        with gzip.GzipFile("", "wb", 1, raw, mtime=0) if zipped else raw as file:
            header.write_to(file)
            write_voxels(file, voxels, header.get_data_dtype())


def noted_label(path: Path) -> int | None:
    """The label that Lamina noted in a file of one structure. No voxel is read."""
    with _open(path) as file:
        note = _note_in(_read_header(file, path))
    return json.loads(note).get("label") if note else None


def _open(path: Path) -> Any:
    return gzip.open(path) if path.name.lower().endswith(".gz") else path.open("rb")


def _note_in(header: Any) -> bytes | None:
    comments = [item.content for item in header.extensions if item.get_code() == _COMMENT]
    return next((text[len(_NOTE) :] for text in comments if text.startswith(_NOTE)), None)


def _read_header(file: Any, path: Path) -> Any:
    """Leave `file` at the first voxel."""
    block = file.read(348)
    kind: Any = nib.Nifti2Header if block[4:7] == b"n+2" else nib.Nifti1Header
    if kind is nib.Nifti1Header and block[344:347] != b"n+1":
        raise LaminaError(f"{path} has no NIfTI header: it is cut short or of another format.")
    block += file.read(kind.sizeof_hdr - len(block))
    start = max(int(kind(block, check=False)["vox_offset"]), kind.single_vox_offset)
    check_header(path, start)
    header = kind.from_fileobj(io.BytesIO(block + file.read(start - len(block))), check=False)
    if header["pixdim"][0] != -1:
        header["pixdim"][0] = 1  # the standard reads any other handedness as 1
    return header


def _geometry(header: Any, shape: Any, path: Path) -> Geometry:
    pixdim, given = _pixdim(header)
    to_mm = _MM_PER_UNIT.get(int(header["xyzt_units"]) & 7, 1.0)
    qform = _qform(header, pixdim)
    affine: Any = header.get_sform() if header["sform_code"] > 0 else qform
    if affine is not qform and qform is not None and not abs(np.linalg.det(affine)) > 0:
        warn(f"{path} has an sform that gives its voxels no volume. The qform is used.", _FORMS)
        affine = qform
    if affine is None:
        steps = [step * to_mm if known else None for step, known in zip(pixdim, given, strict=True)]
        return Geometry.unoriented(shape, steps)
    if affine is not qform:
        lengths = np.linalg.norm(affine[:3, :3], axis=0)
        if _sform_lacks_scale(header):
            # No file is named, so that a data set of such files gets one note.
            cause = "A NIfTI sform has unit scale, as in ACDC, so its spacing is taken from pixdim."
            warn(cause, "spacing_from_pixdim", "note")
            affine[:3, :3] *= pixdim
        elif qform is None and not np.allclose(lengths[given], pixdim[given], rtol=SAME_SPACING):
            warn(
                f"{path} has one spacing in its sform and another in pixdim. The sform is used.",
                _FORMS,
            )
        given[:] = True
    to_world = np.diag([to_mm, to_mm, to_mm, 1])
    geometry = Geometry(shape, to_world @ affine, tuple(given.tolist()))
    if qform is not None and affine is not qform:
        order = Geometry(shape, to_world @ qform).order_onto(geometry)
        if order is None or order.axes != (0, 1, 2) or any(order.flips):
            warn(
                f"{path} has a qform and an sform that disagree. The sform is used; "
                "viewers built on ITK may show the other.",
                _FORMS,
            )
    return geometry


def _pixdim(header: Any) -> tuple[np.ndarray, np.ndarray]:
    """The three steps, with 1 for any that is not given, and which are given."""
    pixdim = np.abs(header["pixdim"][1:4].astype(np.float64))
    given = np.isfinite(pixdim) & (pixdim > 0) & (np.arange(3) < header["dim"][0])
    return np.where(given, pixdim, 1.0), given


def _sform_lacks_scale(header: Any) -> bool:
    """A converter's placeholder, as in ACDC. It calls every short-axis stack axial."""
    lengths = np.linalg.norm(header.get_sform()[:3, :3], axis=0)
    unit = header["sform_code"] > 0 and np.allclose(lengths, 1, atol=1e-4)
    return bool(unit and not np.allclose(_pixdim(header)[0], 1, atol=1e-4))


def _qform(header: Any, pixdim: np.ndarray) -> np.ndarray | None:
    if header["qform_code"] <= 0:
        return None
    header = header.copy()
    header["pixdim"][1:4] = pixdim
    return np.asarray(header.get_qform())


def _new_header(geometry: Geometry, shape: tuple[int, ...]) -> Any:
    header = nib.Nifti1Header() if max(shape) < 2**15 else nib.Nifti2Header()
    header.set_data_shape(shape)
    header.set_sform(geometry.affine, "scanner")
    # A qform cannot hold shear: it is then marked absent, and still sets pixdim.
    directions = geometry.affine[:3, :3] / geometry.steps
    square = np.allclose(directions.T @ directions, np.eye(3), atol=1e-4)
    header.set_qform(geometry.affine, "scanner" if square else "unknown")
    header.set_xyzt_units(
        "mm" if any(geometry.known) and not geometry.placeholder_spacing else "unknown"
    )
    return header


def _same(a: Geometry, b: Geometry) -> bool:
    return (a.shape, a.known) == (b.shape, b.known) and np.array_equal(a.affine, b.affine)
