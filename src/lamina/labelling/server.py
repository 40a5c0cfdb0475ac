"""`label` and `review`: serving the page on this machine alone."""

import secrets
import shutil
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Thread
from typing import Any

from lamina.cohort import is_cohort, open_cohort
from lamina.core.errors import LaminaError, warn
from lamina.core.files import digest, lock_folder, path_as_cell, path_from_cell
from lamina.labelling.cohort_store import CohortStore
from lamina.labelling.modes import DrawingSession, ReviewSession
from lamina.labelling.project import Notes, folder_for, open_project, read_notes, write_notes
from lamina.labelling.project_store import ProjectStore
from lamina.labelling.session import Session
from lamina.labelling.tools import BoxTool
from lamina.labelling.training_process import TrainingProcess, TrainingSetup
from lamina.model.file import read_info
from lamina.model.locating import MODEL_NAME, locate, shipped_models
from lamina.networks import NetworkChoice, check_network

_LOOPBACK = "127.0.0.1"
_CACHE = ".cache"
_PORTS = range(20000, 30000)  # below those that systems hand out, and none that browsers block
_SAVING_SECONDS = 0.25  # between looks for masks to write


@dataclass(frozen=True)
class Labelling:
    """A server that is running, as `label` and `review` give it.

    Args:
        address: What to open in a browser. It holds the token, so keep it to yourself.
        folder: The data set or the cohort that the masks are saved in.
        model: The model's file, which is there once it has learned something. A review has none.

    Example:
        >>> with lamina.labelling.label("data", train=False) as labelling:
        ...     labelling.address.startswith("http://127.0.0.1:")
        True
    """

    address: str
    folder: Path
    model: Path | None = None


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
    network: NetworkChoice | None = None,
    reader: str | None = None,
    box_weights: str | Path | None = None,
) -> Iterator[Labelling]:
    """Serve the drawing page until the `with` ends, as `lamina label` does.

    Training runs in a new Python process, so a script must guard its own work with
    `if __name__ == "__main__":`.

    Args:
        data: A folder of scans, a data set, an earlier `out`, or a folder of predictions.
        out: The folder for the masks and the model. By default `DATA-labelled`, beside `data`.
            Corrections of predictions go into their own folder, and only the model goes here.
        model: A model to take the structures and the first proposals from, and to fine-tune.
        port: By default the one that this folder had last time, if it is free.
        config: Settings that replace the training recipe's, as a TOML file or a dict.
        pretrained: False starts from random weights, and downloads nothing.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        train: False leaves training off until it is started in the page.
        network: A name from `lamina networks`, or your own as "module:Class" or as the class.
        reader: The name under which corrections of predictions are logged.
        box_weights: A folder that holds the box tool's weights, for a machine with no network.

    Example:
        >>> with lamina.labelling.label("data", "drawn", train=False) as labelling:
        ...     sorted(file.name for file in labelling.folder.glob("[!.]*"))
        ['cases.csv', 'dataset.toml']
    """
    data = Path(data)
    folder = folder_for(data, Path(out) if out else None)
    settings, box = _settings(config), BoxTool(Path(box_weights) if box_weights else None)
    with lock_folder(folder, "label"):
        notes, own = read_notes(folder), folder / MODEL_NAME
        init, about_init = _starting_model(model, folder, notes)
        stored = init or (own if own.exists() else None)
        info = read_info(stored) if stored else None
        if info:
            check_network(info.network.name, network or settings.get("network"), stored)
        setup = TrainingSetup(own, folder / _CACHE, init, settings, pretrained, device, network)
        training = TrainingProcess(setup)
        session: Session
        if is_cohort(data):
            cohort = open_cohort(data)
            if notes and not (is_cohort(folder) and open_cohort(folder).folder.samefile(cohort)):
                raise LaminaError(
                    f"{folder} belongs to {notes.source}. Give `out=` another folder."
                )
            notes = notes or Notes(source=path_as_cell(cohort.folder, folder))
            write_notes(folder, notes.model_copy(update=about_init))
            session = ReviewSession(CohortStore(cohort, reader), box, training)
        else:
            project = open_project(data, folder, info.description if info and init else None)
            project.note(**about_init)
            channels = info.preprocessing.channels if info and not info.preprocessing.rgb else 1
            session = DrawingSession(ProjectStore(project, channels), box, training)
        try:
            with _serving(session, port, notes.port if notes else 0) as address:
                if train:
                    training.start()
                yield Labelling(address, session.store.folder, own)
        finally:
            shutil.rmtree(setup.cache, ignore_errors=True)


@contextmanager
def review(
    masks: str | Path,
    *,
    reader: str | None = None,
    second_reading: bool = False,
    sample: int | None = None,
    port: int | None = None,
    box_weights: str | Path | None = None,
) -> Iterator[Labelling]:
    """Serve the review page until the `with` ends, as `lamina review` does.

    Args:
        masks: The folder that `predict` wrote.
        reader: The name under which decisions are logged. By default, the login name.
        second_reading: Start from the predictions, see nothing of the first reading, and leave the
            table as it is.
        sample: Take only this many cases, at random. They are the same ones each time.
        port: By default the one that this folder had last time, if it is free.
        box_weights: A folder that holds the box tool's weights, for a machine with no network.

    Example:
        >>> masks = lamina.predict("run", "scan.nii.gz", "to-review").folder
        >>> with lamina.labelling.review(masks, reader="AB") as served:
        ...     served.address.startswith("http://127.0.0.1:")
        True
    """
    box = BoxTool(Path(box_weights) if box_weights else None)
    cohort = open_cohort(masks, second_reading=second_reading, check_scans=False)
    store = CohortStore(cohort, reader, sample)
    with _serving(ReviewSession(store, box, None), port) as address:
        yield Labelling(address, store.folder)


@contextmanager
def _serving(session: Session, port: int | None, usual_port: int = 0) -> Iterator[str]:
    """Answer the page and write masks in the background. Gives the page's address."""
    import uvicorn

    from lamina.labelling.routes import build_app

    token, stopped = secrets.token_hex(16), Event()
    config = uvicorn.Config(
        build_app(session, token),
        log_level="error",  # an access log would hold the token
        lifespan="off",
        ws="none",
        proxy_headers=False,
        timeout_graceful_shutdown=10,
    )
    server = uvicorn.Server(config)

    def keep_saving() -> None:
        while not stopped.wait(_SAVING_SECONDS):
            session.save_due()

    # A browser keeps unsent edits by port, so a folder is served on the same one each time.
    by_identity = _PORTS[int.from_bytes(session.store.identity.encode()) % 9973]
    with _listen(port, usual_port or by_identity) as listener:
        # asyncio leaves it off on a socket that it is given, which delays each answer by 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address = f"http://{_LOOPBACK}:{listener.getsockname()[1]}/{token}/"
        threads = [Thread(target=server.run, args=([listener],)), Thread(target=keep_saving)]
        for thread in threads:
            thread.daemon = True
            thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            stopped.set()
            for thread in threads:
                thread.join()
            session.close()
            if session.store.trouble:
                warn(f"{session.store.trouble} The same command writes them when it starts.")


def _listen(port: int | None, usual_port: int) -> socket.socket:
    if port is None:
        with suppress(OSError):
            return socket.create_server((_LOOPBACK, usual_port))
    try:
        return socket.create_server((_LOOPBACK, port or 0))
    except (OSError, OverflowError) as error:
        cause = str(error).rstrip(".")
        raise LaminaError(f"Port {port} cannot be used: {cause}. Give `port=` another.") from None


def _starting_model(
    model: str | Path | None, folder: Path, notes: Notes | None
) -> tuple[Path | None, dict[str, object]]:
    """The model that was given, now or when the work began, and what to note about it."""
    own, earlier = folder / MODEL_NAME, None
    if notes and notes.model:
        path = path_from_cell(notes.model, folder)
        # A shipped model lies wherever Lamina is installed, so it goes by its name.
        with suppress(LaminaError):
            is_shipped = path.stem in shipped_models() and path.parent.name == "models"
            earlier = locate(path.stem if is_shipped and not path.is_file() else path).resolve()
    file = locate(model).resolve() if model else earlier
    if file is None or file == own:
        return earlier, {}
    about: dict[str, object] = {"model": path_as_cell(file, folder), "model_digest": digest([file])}
    if file == earlier or (notes and notes.model_digest == about["model_digest"]):
        return file, about
    if own.exists():
        raise LaminaError(
            f"{own} did not start from {model}. Leave `model=` out to go on with it, or move it "
            "away to start from the other."
        )
    return file, about | {"model_values": {}}


def _settings(config: str | Path | Mapping[str, Any] | None) -> dict[str, Any]:
    if config is None or isinstance(config, Mapping):
        return dict(config or {})
    from lamina.training.run import read_config

    return dict(read_config(config))
