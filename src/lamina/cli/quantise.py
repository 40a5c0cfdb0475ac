"""`lamina quantise`."""

from pathlib import Path

from lamina.cli.terminal import say


def quantise(
    model: Path, data: Path, /, *, out: Path | None = None, network: str | None = None
) -> int:
    """Add 8-bit prediction, for CPUs, to a model that lacks it. Training does this itself.

    Parameters
    ----------
    model
        A model file or a run folder.
    data
        A data set. Its training scans set the ranges, and its validation scans check the result.
    out
        Write the model to this file, instead of changing it in place.
    network
        Your own network, as module:Class, if the model has one.
    """
    from lamina.model import quantisation

    outcome = quantisation.quantise(model, data, out, network)
    say(str(outcome))
    return 0 if outcome.kept else 1
