"""`lamina label`."""

from pathlib import Path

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
) -> int:
    """Draw and correct masks in the browser, while a model learns from them.

    Parameters
    ----------
    data
        A folder of scans, a data set, or a folder that `lamina predict` wrote.
    model
        A model to take the structures and the first proposals from, and to fine-tune.
    out
        The folder for the masks and the model. By default DATA-labelled, beside DATA.
    port
        The port to listen on, as for an SSH tunnel. By default any free one.
    no_browser
        Only print the address.
    config
        A TOML file of settings that replace the training recipe's.
    no_pretrained
        Start from random weights, and download nothing.
    device
        auto, cpu, cuda, cuda:N or mps.
    """
    import signal
    import time
    import webbrowser
    from contextlib import suppress
    from threading import Thread

    from lamina import labelling

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        labelling.label(
            data,
            out,
            model=model,
            port=port,
            config=config,
            pretrained=not no_pretrained,
            device=device,
        ) as served,
        suppress(KeyboardInterrupt),
    ):
        say(f"Open {served.address}")
        say(f"Masks are saved in {served.folder} as you draw. Press Ctrl+C to stop.")
        if not no_browser:  # a terminal's own browser would not return
            Thread(target=webbrowser.open, args=(served.address,), daemon=True).start()
        while True:
            time.sleep(60)
    say(f"The data set is {served.folder}. The same command goes on with it.")
    if served.model.exists():
        say(f"The model is {served.model}.")
    return 0
