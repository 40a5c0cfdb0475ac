"""`label`: serving the page on this machine alone, with a model training beside it."""

import secrets
import shutil
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Thread
from typing import Any

from lamina.core.errors import LaminaError
from lamina.core.files import PARTIAL_PREFIX, path_from_cell
from lamina.core.locking import lock_folder
from lamina.labelling.messages import Setup
from lamina.labelling.opening import folder_for, open_project
from lamina.labelling.project import CACHE, MASKS, VERSIONS, Project, read_notes
from lamina.labelling.session import Session
from lamina.labelling.store import Store

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Labelling:
    """A server that is running, as `label` gives it.

    Args:
        address: What to open in a browser. It holds the token, so keep it to yourself.
        folder: The data set that the masks are saved in.
        model: The model file, which is there once the model has learned something.

    Example:
        >>> with lamina.labelling.label("data", train=False) as labelling:
        ...     labelling.address.startswith("http://127.0.0.1:")
        True
    """

    address: str
    folder: Path
    model: Path


@contextmanager
def label(
    data: str | Path,
    out: str | Path | None = None,
    *,
    model: str | Path | None = None,
    port: int | None = None,
    config: str | Path | Mapping[str, Any] | None = None,
    pretrained: bool = True,
    device: str = "auto",
    train: bool = True,
) -> Iterator[Labelling]:
    """Serve the drawing page until the `with` ends, as `lamina label` does.

    Training runs in a new Python process, so a script must guard its own work with
    `if __name__ == "__main__":`.

    Args:
        data: A folder of scans, a data set, a folder of predictions, or an earlier `out`.
        out: The folder for the masks and the model. By default `DATA-labelled`, beside `data`.
        model: A model to take the structures and the first proposals from, and to fine-tune.
        port: By default the one that this folder had last time, or else any free one.
        config: Settings that replace the training recipe's, as a TOML file or a dict.
        pretrained: False starts from random weights, and downloads nothing.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        train: False leaves training off until it is started in the page.

    Example:
        >>> with lamina.labelling.label("masks", "reviewed", train=False) as labelling:
        ...     sorted(file.name for file in labelling.folder.glob("[!.]*"))
        ['cases.csv', 'dataset.toml']
    """
    import uvicorn

    from lamina.labelling.routes import build_app

    folder = folder_for(Path(data), Path(out) if out else None)
    settings = _settings(config)
    with lock_folder(folder, "label"), _listen(port, folder) as listener:
        # asyncio leaves it off on a socket that it is given, which delays each answer by 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        init, channels = _starting_model(model, folder)
        project = open_project(Path(data), folder, init)
        project.note(port=listener.getsockname()[1])
        setup = Setup(project.model, folder / CACHE, init, settings, pretrained, device)
        session, token = Session(Store(project, channels), setup), secrets.token_hex(16)
        server = uvicorn.Server(
            uvicorn.Config(
                build_app(session, token),
                log_level="error",  # an access log would hold the token
                lifespan="off",
                ws="none",
                proxy_headers=False,
                timeout_graceful_shutdown=10,
            )
        )
        thread = Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            if train:
                session.train()
            yield Labelling(
                f"http://{LOOPBACK}:{project.notes.port}/{token}/", folder, project.model
            )
        finally:
            server.should_exit = True
            thread.join()
            session.trainer.stop()
            _tidy(project)


def _listen(port: int | None, folder: Path) -> socket.socket:
    """A browser keeps unsent edits by port, so the last one is the first choice."""
    if port is None and (notes := read_notes(folder)):
        with suppress(OSError):
            return socket.create_server((LOOPBACK, notes.port))
    try:
        return socket.create_server((LOOPBACK, port or 0))
    except (OSError, OverflowError) as error:
        raise LaminaError(f"Port {port} cannot be used: {error}. Give another --port.") from None


def _starting_model(model: str | Path | None, folder: Path) -> tuple[Path | None, int]:
    """The model that was given, now or when the work began, and how many channels it takes."""
    notes = read_notes(folder)
    earlier = path_from_cell(notes.model, folder).resolve() if notes and notes.model else None
    if not (model or (earlier and earlier.is_file())):
        return None, 1
    from lamina.model.file import read_info
    from lamina.model.locating import MODEL_NAME, locate

    file, own = locate(model or earlier or "").resolve(), folder / MODEL_NAME
    if file == own:
        return _starting_model(None, folder)
    if file != earlier and own.exists():
        raise LaminaError(
            f"{own} did not start from {model}. Leave --model out to go on with it, or move it "
            "away to start from the other."
        )
    view = read_info(file).preprocessing
    return file, 1 if view.rgb else view.channels


def _settings(config: str | Path | Mapping[str, Any] | None) -> dict[str, Any]:
    if config is None or isinstance(config, Mapping):
        return dict(config or {})
    from lamina.training.run import read_config

    return dict(read_config(config))


def _tidy(project: Project) -> None:
    shutil.rmtree(project.folder / CACHE, ignore_errors=True)
    for folder in (".", MASKS, f"{VERSIONS}/*"):
        for scratch in project.folder.glob(f"{folder}/{PARTIAL_PREFIX}*"):
            scratch.unlink(missing_ok=True)
