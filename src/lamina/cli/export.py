"""`lamina export`."""

from pathlib import Path

from lamina.cli.terminal import say


def export(model: Path, /, *, out: Path, network: str | None = None) -> int:
    """Write a model as one ONNX file, which `lamina predict` also takes.

    Parameters
    ----------
    model
        A model file, a run folder or a shipped model's name.
    out
        The .onnx file to write.
    network
        Your own network, as module:Class, if the model has one.
    """
    from lamina.model import onnx

    difference = onnx.export(model, out, network)
    say(f"Wrote {out}. Its logits differ from the model's by {difference:.1e} of the largest.")
    return 0
