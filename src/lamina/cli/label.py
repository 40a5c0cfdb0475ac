"""`lamina label`."""

from pathlib import Path

from lamina.cli.review import serve
from lamina.cli.terminal import say


def label(
    data: Path,
    /,
    *,
    model: str | None = None,
    out: Path | None = None,
    port: int | None = None,
    no_browser: bool = False,
    config: Path | None = None,
    no_pretrained: bool = False,
    device: str = "auto",
    network: str | None = None,
    reader: str | None = None,
    box_weights: Path | None = None,
) -> int:
    """Draw and correct masks in the browser, while a model learns from them.

    Parameters
    ----------
    data
        A folder of scans, a data set, or a folder that `lamina predict` wrote.
    model
        A model to take the structures and the first proposals from, and to fine-tune.
    out
        The folder for the masks and the model. By default DATA-labelled, beside DATA. Corrections
        of predictions go into DATA itself.
    port
        The port to listen on, as for an SSH tunnel. By default the one that it had last time.
    no_browser
        Only print the address.
    config
        A TOML file of settings that replace the training recipe's.
    no_pretrained
        Start from random weights, and download nothing.
    device
        auto, cpu, cuda, cuda:N or mps.
    network
        A name from `lamina networks`, or your own as module:Class.
    reader
        The name under which corrections of predictions are logged. By default, the login name.
    box_weights
        A folder that holds the box tool's weights, for a machine with no network.
    """
    from lamina import labelling

    server = labelling.label(
        data,
        out,
        model=model,
        port=port,
        config=config,
        pretrained=not no_pretrained,
        device=device,
        network=network,
        reader=reader,
        box_weights=box_weights,
    )
    served = serve(server, no_browser)
    say(f"The masks are in {served.folder}. The same command goes on with them.")
    if served.model and served.model.exists():
        say(f"The model is {served.model}.")
    return 0
