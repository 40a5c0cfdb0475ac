"""Reading each case once, for its entry in the list and its blocks of voxels."""

import hashlib
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from lamina import formats
from lamina.datasets import Case, Dataset
from lamina.datasets.layouts.cases_csv import CHANNEL_SEPARATOR
from lamina.datasets.pairing import no_mask
from lamina.errors import LaminaError
from lamina.measures.results import Sector
from lamina.palette import RGB
from lamina.report.bundle import Bundle
from lamina.report.maps import retina_block
from lamina.report.stack import Stack
from lamina.report.table import Table
from lamina.scan import Scan

CORRECTED = "corrected"


@dataclass
class Entry:
    """One case in the page. Paths are relative to the predictions, as in its cases.csv.

    A `failure` leaves nothing to show; each of the `problems` leaves a part out. `digest`
    identifies what a reviewer saw.
    """

    id: int
    name: str
    patient: str
    image: str
    mask: str
    correction: str
    score: float | None
    reasons: list[str]
    digest: str
    failure: str = ""
    problems: list[str] = field(default_factory=list)
    dice: float | None = None
    stack: dict[str, Any] | None = None
    has_maps: bool = False
    tables: list[Table] = field(default_factory=list)
    curves: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class Reader:
    """Fills `bundle`, and gathers the name and any colour of each label that it meets."""

    predictions: Dataset
    truth: Dataset | None
    bundle: Bundle
    names: dict[int, str] = field(default_factory=dict)
    colours: dict[int, RGB] = field(default_factory=dict)

    def entry(self, place: int, case: Case, true: Case | None, sectors: Sequence[Sector]) -> Entry:
        mask = self._relative(case.label) if case.label else ""
        said = [case.extra.get(column, "") for column in ("reasons", "message")]
        entry = Entry(
            id=place,
            name=case.name,
            patient=case.patient,
            image=CHANNEL_SEPARATOR.join(map(self._relative, case.images)),
            mask=mask,
            correction=f"{CORRECTED}/{Path(mask).name or case.name + '.nii.gz'}",
            score=review_score(case),
            reasons=[part for text in said for part in text.split("; ") if part and case.label],
            digest=hashlib.sha256(ascii((case.name, case.file.name)).encode()).hexdigest(),
        )
        if case.label is None:
            return replace(entry, failure=no_mask(case).message)
        try:
            stack = self._read(case, true, entry.problems)
        except LaminaError as error:
            return replace(entry, failure=str(error), problems=[str(error)])
        entry.stack = stack.header()
        entry.digest = self._store(entry, stack)
        if stack.description.layers:
            try:
                block = retina_block(
                    stack.prediction, stack.truth, stack.description, sectors, case.centre
                )
            except LaminaError as error:
                entry.problems.append(str(error))
            else:
                self.bundle.add(f"{place}-maps", block)
                entry.has_maps = True
        return entry

    def _read(self, case: Case, true: Case | None, problems: list[str]) -> Stack:
        """Whatever can be shown. Only the prediction is needed."""
        dataset = self.predictions
        try:
            scan, prediction = dataset.read(case)
        except LaminaError as error:
            prediction = dataset.read_mask(replace(case, images=()))
            blank = np.broadcast_to(np.uint8(0), prediction.voxels.shape)
            scan = Scan(blank, prediction.geometry, prediction.source, prediction.laterality)
            if case.images:
                problems.append(f"The mask is shown without its scan. {error}")
        stack = Stack(scan, prediction, dataset.description)
        if self.truth and true:
            try:
                stack = replace(stack, truth=self.truth.read_mask(true, scan))
            except LaminaError as error:
                problems.append(str(error))
        if path := case.extra.get("uncertainty"):
            try:
                stack = replace(stack, uncertainty=_read_uncertainty(dataset.root / path, scan))
            except LaminaError as error:
                problems.append(str(error))
        return stack

    def _store(self, entry: Entry, stack: Stack) -> str:
        digest = hashlib.sha256(entry.digest.encode())
        present: set[int] = set()
        for number, block in enumerate(stack.blocks()):
            self.bundle.add(f"{entry.id}-{number}", block)
            for plane in block:
                digest.update(ascii((plane["image"], plane["prediction"])).encode())
                present.update(*(array.get("table", ()) for array in plane.values()))
        for mask in filter(None, (stack.prediction, stack.truth)):
            self.colours = {**mask.colours, **self.colours}
            for value in present:
                self.names[value] = self.names.get(value) or mask.names.get(value, "")
        return digest.hexdigest()[:32]

    def _relative(self, path: Path) -> str:
        # The file itself may be a link whose target has another ending.
        whole = path.parent.resolve() / path.name
        text = Path(os.path.relpath(whole, self.predictions.root.resolve())).as_posix()
        return text if text[0].isalnum() or text[0] == "." else f"./{text}"


def review_score(case: Case) -> float | None:
    text = case.extra.get("review_score")
    try:
        if not text or math.isfinite(float(text)):
            return float(text) if text else None
    except ValueError:
        pass
    raise LaminaError(
        f"The review_score of {case.name} in cases.csv is {text!r:.40}. "
        "Give a number with a decimal point, such as 0.25, or leave it empty."
    )


def _read_uncertainty(path: Path, scan: Scan) -> np.ndarray:
    doubt = formats.read_scan(path)
    order = doubt.geometry.order_onto(scan.geometry)
    if order is None or doubt.components not in (1, scan.components):
        raise LaminaError(
            f"{path} ({doubt.geometry}) is not on the grid of {scan.title} ({scan.geometry}), so "
            "the uncertainty is not shown. Predict the case again."
        )
    return scan.geometry.to_slices(order.apply(doubt.voxels))
