"""A run's curves, as a picture, a table and TensorBoard events."""

import io
from collections.abc import Sequence
from pathlib import Path
from time import time

from lamina.core.files import write_bytes, write_csv
from lamina.training.folder import Point

_SCALARS = ("loss", "learning_rate", "dice")


def write_curves(folder: Path, history: Sequence[Point], picture: bool) -> None:
    """Each file is written whole, so a resumed run shows every step once."""
    write_csv(folder / "curves.csv", list(Point.model_fields), (p.model_dump() for p in history))
    write_bytes(folder / "tensorboard" / "events.out.tfevents.0.lamina", _events(history))
    if picture:
        write_bytes(folder / "curves.png", _picture(history))


def _events(history: Sequence[Point]) -> bytes:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    stream = io.BytesIO()
    records = RecordWriter(stream)
    began = time() - (history[-1].seconds if history else 0)
    records.write(Event(wall_time=began, file_version="brain.Event:2").SerializeToString())
    for point in history:
        event = Event(wall_time=began + point.seconds, step=point.step)
        for name in _SCALARS:
            if (value := getattr(point, name)) is not None:
                event.summary.value.add(tag=name, simple_value=value)
        records.write(event.SerializeToString())
    return stream.getvalue()


def _picture(history: Sequence[Point]) -> bytes:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True)
    for axes, name, style in ((left, "loss", "-"), (right, "dice", "o-")):
        points = [point for point in history if getattr(point, name) is not None]
        axes.plot([p.epoch for p in points], [getattr(p, name) for p in points], style)
    left.set(xlabel="epoch", title="Training loss", yscale="log")
    right.set(xlabel="epoch", title="Validation Dice, at the network's resolution")
    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=110)
    return stream.getvalue()
