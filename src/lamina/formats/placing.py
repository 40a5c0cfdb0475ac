"""Laying a mask on its scan. It lands where it was drawn, or is refused by name."""

from dataclasses import replace

import numpy as np

from lamina.core.description import MaskHeader
from lamina.core.errors import LaminaError, warn
from lamina.core.geometry import AS_PAGES, Geometry
from lamina.core.scan import LabelMap, Scan
from lamina.formats import grids
from lamina.formats.table import format_behind

_SETTING = 'set mask_header = "scan" in dataset.toml (header="scan" in read_mask)'
_STORED = "the order in which the scan is stored, which is not the standard radiological view"
_AS_NIBABEL = "the scan's stored order as nibabel loads it, [column, row, slice]"


def place(mask: LabelMap, like: Scan | LabelMap, header: MaskHeader = "own") -> LabelMap:
    """`mask` on the grid of `like`. `read_mask` describes `header`."""
    mask = replace(mask, laterality=mask.laterality or like.laterality)
    if mask.geometry.oriented and like.geometry.oriented:
        return _by_position(mask, like, header)
    return _by_index(mask, like, header)


def _by_position(mask: LabelMap, like: Scan | LabelMap, header: MaskHeader) -> LabelMap:
    own, grid = mask.geometry, like.geometry
    if own.order_onto(grid) is not None:
        return mask.on_grid_of(like)
    if grid.slice_offsets_mm is not None and (order := own.order_onto(grids.even_grid(grid)[0])):
        voxels = grids.from_even_grid(order.apply(mask.voxels), grid)
        return replace(mask, voxels=voxels, geometry=grid)
    same_shape = own.shape == grid.shape
    lost = same_shape and _looks_lost(own)
    if mask.source and mask.source.partial and not lost:
        laid = grids.expand(mask.voxels, own, grid, mask.source.slice_depth_mm)
        if laid is not None:
            _note_thickness(mask, like, laid)
            return replace(mask, voxels=laid.voxels, geometry=grid)
    # A true header that runs another way says that the voxels do not pair up one for one.
    if not (same_shape and (lost or _looks_lost(grid) or _run_alike(own, grid))):
        return mask.on_grid_of(like)
    if header == "scan":
        return replace(mask, geometry=grid)
    if lost:
        cause = "the mask's header looks lost, so resampling would erase or move it"
    elif _looks_lost(grid):
        cause = "the scan's header looks lost, so resampling would erase or move the mask"
    else:
        cause = "their headers differ. If both are true, resample the mask with nearest neighbours"
    raise LaminaError(
        f"{mask.title} ({own}) is not on the grid of {like.title} ({grid}). They have the same "
        f"shape, but {cause}. If it was drawn on this scan, voxel for voxel, {_SETTING} to take "
        "the scan's header."
    )


def _looks_lost(grid: Geometry) -> bool:
    """Whether this is the grid that a library gives to a bare array, with or without a spacing."""
    axes = grid.affine[:3, :3]
    plain = np.allclose(grid.steps, 1) or np.allclose(grid.affine[:3, 3], 0)
    return bool(plain and np.allclose(axes, np.diag(axes.diagonal())))


def _run_alike(a: Geometry, b: Geometry) -> bool:
    cosines = (a.affine[:3, :3] * b.affine[:3, :3]).sum(axis=0) / a.steps / b.steps
    return bool((cosines > 0.9).all())


def _note_thickness(mask: LabelMap, like: Scan | LabelMap, laid: grids.Expanded) -> None:
    if laid.thickness > 1:
        warn(
            f"{mask.title} has slices {laid.thickness:.3g} times as thick as those of "
            f"{like.title}. Each fills {laid.filled} of the scan's."
        )


def _by_index(mask: LabelMap, like: Scan | LabelMap, header: MaskHeader) -> LabelMap:
    """One of the two states no orientation, so voxels pair up in the order they are stored."""
    own, grid = mask.geometry, like.geometry
    if any(side.cut and not side.oriented for side in (own, grid)):
        return mask.on_grid_of(like)
    placed = own if own.oriented else grid
    taken = _STORED if placed.oriented and placed.slicing != AS_PAGES else None
    if format_behind(mask.source).array and format_behind(like.source).volume:
        turned = AS_PAGES.apply(mask.voxels)
        other = replace(mask, voxels=turned, geometry=Geometry.unoriented(turned.shape[:3]))
        if other.geometry.order_onto(grid) is not None:
            if own.order_onto(grid) is None:
                mask, taken = other, _AS_NIBABEL
            elif header == "own":
                _check_one_reading(mask, other, like)
    if header == "scan" and like.source is not None:
        like = replace(like, source=replace(like.source, slice_order_known=True))
    source = mask.source and replace(mask.source, order_taken=taken)
    return replace(mask.on_grid_of(like), source=source)


def _check_one_reading(mask: LabelMap, turned: LabelMap, like: Scan | LabelMap) -> None:
    if not np.array_equal(mask.on_grid_of(like).voxels, turned.on_grid_of(like).voxels):
        raise LaminaError(
            f"{mask.title} fits {like.title} in two ways: as [slice, row, column], which is "
            "SimpleITK's order, and as [column, row, slice], which is nibabel's. Save it as NIfTI "
            f"with the scan's header, or, if it is in the first order, {_SETTING}."
        )
