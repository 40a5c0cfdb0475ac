"""The server's routes: the page, its scripts, and one POST for each thing that a session does."""

import json
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from lamina import __version__
from lamina.core.errors import LaminaError
from lamina.core.settings import Settings
from lamina.labelling import requests
from lamina.labelling.drawing import ConflictError
from lamina.labelling.guards import MAX_REQUEST_BYTES, Guards
from lamina.labelling.session import Session
from lamina.report.rendering import ASSETS, templates

_OWN_ASSETS = Path(__file__).with_name("assets")
_POLICY = (
    "default-src 'none'; script-src 'self' 'nonce-{}'; style-src 'unsafe-inline'; img-src data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'"
)


def build_app(session: Session, token: str) -> ASGIApp:
    actions: dict[str, tuple[Callable[..., Any], type[Settings] | None]] = {
        "overview": (session.overview, None),
        "open": (session.open, requests.Place),
        "slice": (session.slice, requests.Place),
        "status": (session.status, requests.Watching),
        "edit": (session.edit, requests.Edit),
        "decide": (session.decide, requests.Verdict),
        "next": (session.next, None),
        "versions": (session.versions, requests.Place),
        "restore": (session.restore, requests.Version),
        "name": (session.name, requests.Structures),
        "train": (session.train, None),
    }

    def page(_: Request) -> Response:
        nonce = secrets.token_urlsafe()
        template = templates(_OWN_ASSETS).get_template("label.html")
        text = template.render(title=session.project.folder.name, nonce=nonce, version=__version__)
        policy = {"Content-Security-Policy": _POLICY.format(nonce)}
        return HTMLResponse(text.encode(errors="replace"), headers=policy)

    routes = [
        Route("/", page),
        Mount("/scripts/label", StaticFiles(directory=_OWN_ASSETS / "scripts")),
        Mount("/scripts", StaticFiles(directory=ASSETS / "scripts")),
        *(Route(f"/api/{name}", _route(*both), methods=["POST"]) for name, both in actions.items()),
    ]
    app = Starlette(routes=[Mount(f"/{token}", routes=routes)], max_body_size=MAX_REQUEST_BYTES)
    return Guards(app, token)


def _route(action: Callable[..., Any], kind: type[Settings] | None) -> Callable[..., Any]:
    def answer(body: bytes) -> Response:
        try:
            given = [kind.parse(_loaded(body), "The request")] if kind else []
            return Response(json.dumps(action(*given)), media_type="application/json")
        except (LaminaError, OSError) as error:
            return JSONResponse({"message": _as_text(str(error))}, _status(error))

    async def endpoint(request: Request) -> Response:
        return await run_in_threadpool(answer, await request.body())

    return endpoint


def _as_text(text: str) -> str:
    """The bytes of a file name that are no text come out as escapes."""
    return text.encode(errors="backslashreplace").decode()


def _loaded(body: bytes) -> object:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        raise LaminaError("The request is not JSON. Reload the page.") from None


def _status(error: Exception) -> int:
    """The page tries again after 507, since a disk can be cleared."""
    if isinstance(error, OSError) or isinstance(error.__cause__, OSError):
        return 507
    return 409 if isinstance(error, ConflictError) else 400
