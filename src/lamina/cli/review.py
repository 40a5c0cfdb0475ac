"""`lamina review`."""

from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from lamina.cli.terminal import say

if TYPE_CHECKING:
    from lamina.labelling import Labelling


def review(
    masks: Path,
    /,
    *,
    reader: str | None = None,
    second_reading: bool = False,
    sample: int | None = None,
    port: int | None = None,
    no_browser: bool = False,
    box_weights: Path | None = None,
) -> int:
    """Accept, flag, exclude and correct predictions in the browser, the worst case first.

    Parameters
    ----------
    masks
        The folder that `lamina predict` wrote.
    reader
        The name under which decisions are logged. By default, the login name.
    second_reading
        Start from the predictions, blind to the first reading. It never changes the table.
    sample
        Read only this many cases, taken at random. They are the same ones each time.
    port
        The port to listen on, as for an SSH tunnel. By default the one that it had last time.
    no_browser
        Only print the address.
    box_weights
        A folder that holds the box tool's weights, for a machine with no network.
    """
    from lamina import labelling

    server = labelling.review(
        masks,
        reader=reader,
        second_reading=second_reading,
        sample=sample,
        port=port,
        box_weights=box_weights,
    )
    folder = serve(server, no_browser).folder
    say(f"Your work is in {folder}. `lamina measure {folder} --out results` makes the tables.")
    return 0


def serve(server: AbstractContextManager["Labelling"], no_browser: bool) -> "Labelling":
    """Run the server of `review` or `label` until Ctrl+C."""
    import signal
    import time
    import webbrowser
    from threading import Thread

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with server as served, suppress(KeyboardInterrupt):
        say(f"Open {served.address}")
        say(f"Each change is saved in {served.folder} at once. Press Ctrl+C to stop.")
        if not no_browser:  # a terminal's own browser would not return
            Thread(target=webbrowser.open, args=(served.address,), daemon=True).start()
        while True:
            time.sleep(60)
    return served
