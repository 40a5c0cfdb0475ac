"""Laying a mask on its scan. It lands where it was drawn, or is refused by name."""

from dataclasses import replace

import numpy as np

from lamina.core.description import MaskHeader
from lamina.core.errors import LaminaError, warn
from lamina.core.geometry import AS_PAGES, Geometry
from lamina.core.scan import LabelMap, Scan
from lamina.formats import grids
from lamina.formats.table import ending, format_behind, format_of

_SETTING = 'set mask_header = "scan" in dataset.toml (header="scan" in read_mask)'
_STORED = "the order in which the scan is stored, which is not the standard radiological view"
_IN_VIEW = "the radiological view, in which alone it fits the scan"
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
            f"{like.title}. Each fills {laid.filled} of the scan's.",
            "thick_mask_slices",
        )


def _by_index(mask: LabelMap, like: Scan | LabelMap, header: MaskHeader) -> LabelMap:
    """One of the two states no orientation, so the order of its voxels has to be settled."""
    own, grid = mask.geometry, like.geometry
    if any(side.cut and not side.oriented for side in (own, grid)):  # Lamina noted the order
        return mask.on_grid_of(like)
    bare, placed = (like, own) if own.oriented else (mask, grid)
    in_view = _in_view(mask, like) if placed.oriented and placed.slicing != AS_PAGES else None
    looks_own = header == "own" and bare.source is not None and bare.source.looks_own
    if header == "radiological" and placed.oriented and placed.slicing != AS_PAGES and not in_view:
        raise LaminaError(
            f"{mask.title} ({own}) does not fit {like.title} ({grid}) in radiological view, as "
            'mask_header = "radiological" says. Remove that setting, or save the mask as NIfTI.'
        )
    if in_view and (header == "radiological" or looks_own):
        return in_view
    # Lamina 0.1 wrote masks in radiological view, and at first left no note of that.
    doubted = in_view if header == "own" and _may_be_in_view(bare) else None
    readings = _stored_readings(mask, like)
    if doubted and not readings:
        return _taken(doubted, _IN_VIEW)
    if header == "scan" and like.source is not None:
        like = replace(like, source=replace(like.source, slice_order_known=True))
    order, first = next(iter(readings.items()), (_STORED, mask))
    laid = first.on_grid_of(like)
    others = [other.on_grid_of(like) for other in [*readings.values()][1:] if header == "own"]
    if any(not np.array_equal(laid.voxels, other.voxels) for other in others):
        raise LaminaError(
            f"{mask.title} fits {like.title} in two ways: as [slice, row, column], which is "
            "SimpleITK's order, and as [column, row, slice], which is nibabel's. Save it as NIfTI "
            f"with the scan's header, or, if it is in the first order, {_SETTING}."
        )
    if doubted and not np.array_equal(laid.voxels, doubted.voxels):
        partner = mask if bare is like else like
        raise LaminaError(
            f"{bare.title} states no orientation, and fits {partner.title} in two ways, one of "
            "which would be mirrored or turned. If a program drew it on the "
            f"scan as that is stored, {_SETTING}. If Lamina saved it, or it shows the slices as a "
            'radiologist views them, set "radiological" in place of "scan".'
        )
    is_usual = order == _STORED and not (placed.oriented and placed.slicing != AS_PAGES)
    return laid if is_usual else _taken(laid, order)


def _in_view(mask: LabelMap, like: Scan | LabelMap) -> LabelMap | None:
    """`mask` on the grid, if the side with no orientation shows the other in radiological view."""
    own, grid = mask.geometry, like.geometry
    if own.oriented:
        order = own.order_onto(replace(grid, cut=own.plane))
    else:
        order = replace(own, cut=grid.plane).order_onto(grid)
    return order and replace(mask, voxels=order.apply(mask.voxels), geometry=grid)


def _may_be_in_view(bare: Scan | LabelMap) -> bool:
    """Whether this is a mask in a format that Lamina writes without a header, or an array."""
    if bare.source is None or isinstance(bare, Scan):
        return False
    if not bare.source.on_disk:
        return format_behind(bare.source).array
    row = format_of(bare.source.path)
    return bool(row and (row.picture or row.array) and ending(bare.source.path) in row.writes)


def _stored_readings(mask: LabelMap, like: Scan | LabelMap) -> dict[str, LabelMap]:
    """The forms of `mask` that fit the scan as it is stored, by their orders in words."""
    readings = {_STORED: mask}
    if format_behind(mask.source).array and format_behind(like.source).volume:
        turned = AS_PAGES.apply(mask.voxels)
        grid = Geometry.unoriented(turned.shape[:3])
        readings[_AS_NIBABEL] = replace(mask, voxels=turned, geometry=grid)
    return {order: one for order, one in readings.items() if one.geometry.order_onto(like.geometry)}


def _taken(mask: LabelMap, order: str) -> LabelMap:
    return replace(mask, source=mask.source and replace(mask.source, order_taken=order))
