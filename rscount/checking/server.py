"""The page's web server. It answers only this computer's browser, and only with the token."""

import json
import logging
import secrets
from importlib.resources import files

import msgspec
from flask import Blueprint, Flask, Response, abort, request
from werkzeug.exceptions import HTTPException
from werkzeug.serving import BaseWSGIServer, WSGIRequestHandler, make_server

from rscount.checking.rounds import Edit
from rscount.checking.session import Session
from rscount.checking.settings import TaskKind
from rscount.errors import RscountError, reason

log = logging.getLogger(__name__)

HOST = "127.0.0.1"
_TOKEN_BYTES = 24
_LARGEST_REQUEST = 2**24
"""Bytes: a plot of a hundred thousand points."""
_MEDIA_TYPES = {
    "html": "text/html",
    "css": "text/css",
    "js": "text/javascript",
    "svg": "image/svg+xml",
}
"""Not the system's, since on Windows other programs change them."""
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class _Edits(msgspec.Struct):
    tab: str
    edits: list[Edit]


class _NewClass(msgspec.Struct):
    name: str


class _NewJob(msgspec.Struct):
    kind: TaskKind


class _QuietHandler(WSGIRequestHandler):
    def log(self, type: str, message: str, *args: object) -> None:
        """Each line would hold the token."""


def listen(session: Session) -> tuple[BaseWSGIServer, str]:
    """A server on a free port, which is not serving yet, and the page's address."""
    app, token = Flask(__name__, static_folder=None), secrets.token_urlsafe(_TOKEN_BYTES)
    app.config["MAX_CONTENT_LENGTH"] = _LARGEST_REQUEST
    server = make_server(HOST, 0, app, threaded=True, request_handler=_QuietHandler)
    host = f"{HOST}:{server.port}"
    _guard(app, host, token)
    app.register_blueprint(_routes(session), url_prefix=f"/{token}")
    return server, f"http://{host}/{token}/"


def _guard(app: Flask, host: str, token: str) -> None:
    @app.before_request
    def refuse_strangers() -> None:
        given = request.path.split("/")[1]
        has_token = secrets.compare_digest(given.encode(), token.encode())
        is_own_host = request.headers.get("Host") == host
        is_own_origin = request.headers.get("Origin") in (None, f"http://{host}")
        if not (has_token and is_own_host and is_own_origin):
            abort(403, "Open the address that `rscount check` printed. It is new at each start.")

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    @app.errorhandler(Exception)
    def as_one_line(error: Exception) -> Response:
        if isinstance(error, HTTPException):
            return Response(error.description, error.code, mimetype="text/plain")
        if isinstance(error, RscountError | msgspec.DecodeError):
            return Response(str(error), 400, mimetype="text/plain")
        log.debug("A request failed.", exc_info=error)
        message = f"{type(error).__name__}: {reason(error)}. `rscount check -v` prints the details."
        return Response(message, 500, mimetype="text/plain")


def _json(value: object) -> Response:
    # The standard library's encoder takes file names that are not UTF-8.
    return Response(json.dumps(msgspec.to_builtins(value)), mimetype="application/json")


def _routes(session: Session) -> Blueprint:
    routes = Blueprint("check", __name__)
    page = {file.name: file.read_bytes() for file in (files(__package__) / "page").iterdir()}

    @routes.get("/")
    @routes.get("/<name>")
    def page_file(name: str = "page.html") -> Response:
        if name not in page:
            abort(404)
        return Response(page[name], mimetype=_MEDIA_TYPES[name.rpartition(".")[2]])

    @routes.get("/state")
    def state() -> Response:
        with session.lock:
            return _json(session.state(request.args.get("round", type=int)))

    @routes.get("/rounds/<int:number>/plots/<int:plot>")
    def plot(number: int, plot: int) -> Response:
        with session.lock:
            return _json(session.round(number).plot(plot))

    @routes.get("/rounds/<int:number>/plots/<int:plot>/picture")
    def plot_picture(number: int, plot: int) -> Response:
        with session.lock:
            frame, imagery = session.round(number).frame(plot), session.round(number).imagery
        return Response(imagery.plot_picture(frame), mimetype="image/jpeg")

    @routes.get("/rounds/<int:number>/map")
    def small_map(number: int) -> Response:
        with session.lock:
            return _json(session.round(number).map())

    @routes.get("/rounds/<int:number>/map/picture")
    def map_picture(number: int) -> Response:
        picture = session.round(number).imagery.map_picture
        return Response(picture, mimetype="image/jpeg") if picture else Response(status=204)

    @routes.get("/rounds/<int:number>/estimate")
    def estimate(number: int) -> Response:
        with session.lock:
            return _json(session.round(number).estimate())

    @routes.post("/edits")
    def save() -> Response:
        sent = msgspec.json.decode(request.get_data(), type=_Edits)
        with session.lock:
            return _json(session.save(sent.tab, sent.edits))

    @routes.post("/rounds/<int:number>/classes")
    def name_class(number: int) -> Response:
        sent = msgspec.json.decode(request.get_data(), type=_NewClass)
        with session.lock:
            session.name_class(number, sent.name)
        return _json({})

    @routes.post("/rounds/<int:number>/job")
    def start_job(number: int) -> Response:
        sent = msgspec.json.decode(request.get_data(), type=_NewJob)
        with session.lock:
            session.start(number, sent.kind)
        return _json({})

    @routes.post("/cancel")
    def cancel_job() -> Response:
        if session.job:
            session.job.cancel()
        return _json({})

    return routes
