"""The server's routes, and who may use them: only a page that was opened at the printed address."""

import json
import re
import secrets
from collections.abc import Awaitable, Callable
from inspect import signature
from pathlib import Path

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lamina.core import __version__
from lamina.core.errors import LaminaError
from lamina.core.files import FileHeldError
from lamina.labelling import requests
from lamina.labelling.drawing import ConflictError
from lamina.labelling.session import Session
from lamina.labelling.store import Answer, BusyError
from lamina.viewer.templates import ASSETS, templates

MAX_REQUEST_BYTES = 8 * 2**20

# Each is a POST to api/NAME, which the session's method of that name answers. The type of the
# method's argument says what the body must hold.
_SHARED = (
    *("overview", "cases", "open", "slice", "status", "next", "versions"),
    *("edit", "piece", "smooth", "fill", "keep_fill", "drop_fill", "restore", "undo"),
    *("box", "box_weights", "decide", "note", "name", "train"),
)
_OF_MODE = {"draw": (), "review": ("numbers", "maps", "choose", "reader")}

_OWN_ASSETS = Path(__file__).with_name("assets")
_POLICY = (
    "default-src 'none'; script-src 'self' 'nonce-{}'; style-src 'unsafe-inline'; img-src data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'"
)
# Any port, since an SSH tunnel may begin at another one.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
_HEADERS = {
    "Cache-Control": "no-store",  # the answers hold scans
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # the address holds the token
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def build_app(session: Session, token: str) -> ASGIApp:
    """The page, its scripts and the session's actions, all under the path `token`."""
    folders = {"": ASSETS / "scripts", "label/": _OWN_ASSETS / "scripts"}
    scripts = {
        prefix + file.relative_to(folder).as_posix(): file
        for prefix, folder in folders.items()
        for file in folder.rglob("*.js")
    }

    def page(_: Request) -> Response:
        nonce, title = secrets.token_urlsafe(), session.store.folder.resolve().name
        template = templates(_OWN_ASSETS).get_template("label.html")
        text = template.render(title=title, nonce=nonce, version=__version__, mode=session.mode)
        policy = {"Content-Security-Policy": _POLICY.format(nonce)}
        return HTMLResponse(text.encode(errors="replace"), headers=policy)

    def script(request: Request) -> Response:
        if file := scripts.get(request.path_params["name"]):
            # The type is not left to `mimetypes`: many Windows registries call a script plain text.
            return FileResponse(file, media_type="text/javascript")
        return PlainTextResponse("Not Found", 404)

    routes = [Route("/", page), Route("/scripts/{name:path}", script)]
    for name in (*_SHARED, *_OF_MODE[session.mode]):
        routes.append(Route(f"/api/{name}", _endpoint(getattr(session, name)), methods=["POST"]))
    app = Starlette(routes=[Mount(f"/{token}", routes=routes)], max_body_size=MAX_REQUEST_BYTES)
    return _Guards(app, token)


def _endpoint(action: Callable[..., Answer]) -> Callable[[Request], Awaitable[Response]]:
    kinds = [parameter.annotation for parameter in signature(action).parameters.values()]
    is_change = any(issubclass(kind, requests.Action) for kind in kinds)

    def answer(body: bytes) -> Response:
        try:
            content, status = action(*(kind.from_json(body) for kind in kinds)), 200
        except (LaminaError, OSError) as error:
            content, status = {"message": str(error)}, _status(error, is_change)
        return Response(json.dumps(content), status, media_type="application/json")

    async def endpoint(request: Request) -> Response:
        return await run_in_threadpool(answer, await request.body())

    return endpoint


def _status(error: Exception, is_change: bool) -> int:
    """The page sends a change again after 503 and 507, since a disk can be cleared."""
    if isinstance(error, BusyError | FileHeldError):
        return 503
    if is_change and (isinstance(error, OSError) or isinstance(error.__cause__, OSError)):
        return 507
    return 409 if isinstance(error, ConflictError) else 400


class _Guards:
    """The token is the first part of every path. Host and Origin keep other web sites out."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self.app, self.token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = self._refusal(scope)
        app = PlainTextResponse(refusal, 403) if refusal else self.app
        await app(scope, receive, send_guarded)

    def _refusal(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        if not _LOOPBACK.fullmatch(host):
            return "Lamina answers only at 127.0.0.1 or localhost. From afar, use an SSH tunnel."
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return "Lamina answers only its own page."
        given = scope["path"].removeprefix("/").partition("/")[0]
        if not secrets.compare_digest(given.encode(errors="replace"), self.token.encode()):
            return "Open the whole address that Lamina printed. It is new at each start."
        return None
