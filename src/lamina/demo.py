"""The whole job on synthetic scans: train, predict, score, measure and report."""

from dataclasses import dataclass
from pathlib import Path

from lamina.core.files import atomic
from lamina.core.palette import label_colours
from lamina.datasets import open_dataset
from lamina.phantoms import write_phantoms
from lamina.phantoms.practice import require_empty
from lamina.prediction import predict
from lamina.report.overlay import overlay
from lamina.report.page import write_report
from lamina.scoring import Evaluation, evaluate
from lamina.training import Trained, train
from lamina.training.watcher import Watcher

PATIENTS = 32
SETTINGS = {"network": "unet", "patch": (64, 64), "network_options": {"widths": (16, 32, 64, 64)}}


@dataclass(frozen=True)
class Demo:
    """What the demo made: a model, its scores on unseen phantoms, a picture and a report."""

    trained: Trained
    scores: Evaluation
    picture: Path
    report: Path


def run_demo(out: Path, minutes: float, watcher: Watcher | None = None) -> Demo:
    """Write phantoms into `out`, train on them for so many minutes, and report on the rest."""
    require_empty(out)
    data = write_phantoms(out / "phantoms", PATIENTS)
    trained = train(
        data, out / "run", minutes=minutes, config=SETTINGS, pretrained=False, watcher=watcher
    )
    masks = predict(trained.model, data, out / "masks", split="test", uncertainty=True).folder
    predicted = open_dataset(masks)
    scan, mask = predicted.read(predicted.cases[0])
    middle = len(scan.slices) // 2
    colours = label_colours(predicted.description.foreground)
    with atomic(out / "overlay.png") as scratch:
        spacing = scan.geometry.slices_spacing_mm[1:]
        overlay(scan.slices[middle], mask.slices[middle], colours, spacing).save(scratch)
    report = write_report(masks, out / "report.html", data).page
    return Demo(trained, evaluate(masks, data), out / "overlay.png", report)
