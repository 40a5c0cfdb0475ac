"""Reading each case once, for its place in the list and its blocks of voxels."""

import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from lamina import formats
from lamina.core.errors import LaminaError, collect_warnings
from lamina.core.overlaps import labels_in
from lamina.core.palette import RGB
from lamina.core.scan import Scan
from lamina.datasets import Case, Dataset
from lamina.datasets.common_grid import read_pair
from lamina.datasets.pairing import no_mask
from lamina.measures.retina.tables import measured_eye
from lamina.report.bundle import Bundle
from lamina.report.case_view import CaseView
from lamina.report.retina_view import retina_block
from lamina.report.stack import Stack


@dataclass
class ViewReader:
    """Fills `bundle`, and gathers the name and any colour of each label that it meets."""

    predictions: Dataset
    truth: Dataset | None
    bundle: Bundle
    names: dict[int, str] = field(default_factory=dict)
    colours: dict[int, RGB] = field(default_factory=dict)
    met_hounsfield: bool = False

    def view(self, place: int, case: Case, true: Case | None) -> CaseView:
        view = CaseView.of(place, case)
        if case.label is None:
            return replace(view, failure=no_mask(case).message, problems=[])
        warnings: list[str] = []
        with collect_warnings(warnings):
            try:
                stack = self._read(case, true, view)
            except LaminaError as error:
                return replace(view, failure=str(error), problems=[str(error)])
        for message in warnings:
            view.add_warning(message)
        view.stack = stack.header()
        view.digest = self._store(view, stack)
        self.met_hounsfield |= stack.hounsfield
        if stack.description.layers:
            try:
                self.bundle.add(f"{place}-maps", retina_block(case, stack))
                view.has_maps = True
            except LaminaError as error:
                view.add_problem(str(error))
        return view

    def _read(self, case: Case, true: Case | None, view: CaseView) -> Stack:
        """Whatever can be shown. Only the prediction is needed."""
        dataset = self.predictions
        try:
            scan, prediction = dataset.read(case)
        except LaminaError as error:
            prediction = dataset.read_mask(replace(case, images=()))
            blank = np.broadcast_to(np.uint8(0), prediction.voxels.shape)
            scan = Scan(blank, prediction.geometry, prediction.source, prediction.laterality)
            if case.images:
                view.scan_missing = True
                view.add_problem(f"The mask is shown without its scan. {error}")
        eye = None if "eye" in case.faults else measured_eye(case, prediction, scan.laterality)
        stack = Stack(scan, prediction, dataset.description, eye=eye)
        if self.truth and true:
            try:
                stack = self._with_truth(stack, self.truth, true, case)
            except LaminaError as error:
                view.add_problem(str(error))
        if case.prediction and (path := case.prediction.uncertainty):
            try:
                doubt = _read_uncertainty(dataset.root / path, stack.scan)
                stack = replace(stack, uncertainty=doubt)
            except LaminaError as error:
                view.add_problem(str(error))
        return stack

    def _with_truth(self, stack: Stack, truth: Dataset, true: Case, case: Case) -> Stack:
        if case.images:
            return replace(stack, truth=truth.read_mask(true, stack.scan))
        # With no scan, each of two segmentations may cover a part that the other does not.
        prediction, mask = read_pair(self.predictions, case, truth, true)
        blank = np.broadcast_to(np.uint8(0), prediction.voxels.shape)
        scan = replace(stack.scan, voxels=blank, geometry=prediction.geometry)
        return replace(stack, scan=scan, prediction=prediction, truth=mask.on_grid_of(scan))

    def _store(self, view: CaseView, stack: Stack) -> str:
        digest = hashlib.sha256(view.digest.encode())
        present: set[int] = set()
        masks = {"prediction": stack.prediction, "truth": stack.truth}
        for number, block in enumerate(stack.blocks()):
            self.bundle.add(f"{view.id}-{number}", block)
            for plane in block:
                digest.update(ascii((plane["image"], plane["prediction"])).encode())
                for key, mask in masks.items():
                    present.update(labels_in(plane[key]["table"], mask.overlaps) if mask else ())
        for mask in filter(None, (stack.prediction, stack.truth)):
            self.colours = {**mask.colours, **self.colours}
            for value in present:
                self.names[value] = self.names.get(value) or mask.names.get(value, "")
        return digest.hexdigest()[:32]


def _read_uncertainty(path: Path, scan: Scan) -> np.ndarray:
    doubt = formats.read_scan(path)
    order = doubt.geometry.order_onto(scan.geometry)
    if order is None or doubt.components not in (1, scan.components):
        raise LaminaError(
            f"{path} ({doubt.geometry}) is not on the grid of {scan.title} ({scan.geometry}), so "
            "the uncertainty is not shown. Predict the case again."
        )
    return Scan(order.apply(doubt.voxels), scan.geometry).slices_4d
