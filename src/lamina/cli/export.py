"""`lamina export`."""

from pathlib import Path

from lamina.cli.terminal import say


def export(model: Path, /, *, out: Path) -> int:
    """Write a model as one ONNX file, which `lamina predict` also takes.

    Parameters
    ----------
    model
        A model file or a run folder.
    out
        The .onnx file to write.
    """
    from lamina.model import onnx

    difference = onnx.export(model, out)
    say(f"Wrote {out}. Its logits differ from the model's by {difference:.1e} of the largest.")
    return 0
