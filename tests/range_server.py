"""A loopback server with range requests, whose replies can be made to fail.

It has a process of its own, since rasterio holds the GIL through some requests.
"""

import multiprocessing
import re
import tempfile
import zlib
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

CUT_SHORT, NO_REPLY = 1, 2
"""Faults, beside any HTTP status."""
NEVER = 2**62
NO_SUCH_KEY = (
    '<?xml version="1.0" encoding="UTF-8"?><Error><Code>NoSuchKey</Code>'
    "<Message>The specified key does not exist.</Message></Error>"
)
"""What S3 answers with its 404."""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        state = self.server.state
        file = self.server.folder / self.path.split("?")[0].lstrip("/")
        fault = self.pick_fault(file)
        if fault == NO_REPLY:
            return
        if not fault and not file.is_file() and self.path.startswith("/bucket/"):
            self.error_message_format, self.error_content_type = NO_SUCH_KEY, "application/xml"
        if fault > NO_REPLY or not file.is_file():
            self.send_error(fault if fault > NO_REPLY else 404)
            return
        content = file.read_bytes()
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        first, last = map(int, asked.groups()) if asked else (0, len(content))
        body = content[first : last + 1]
        self.send_response(206 if asked else 200)
        self.send_header("Accept-Ranges", "bytes")
        self.send_header("ETag", f'"{state.version.value}-{zlib.crc32(content)}"')
        self.send_header("Content-Length", str(len(body)))
        if asked:
            self.send_header(
                "Content-Range", f"bytes {first}-{first + len(body) - 1}/{len(content)}"
            )
        self.end_headers()
        if self.command == "GET":
            end = len(body) // 2 if fault == CUT_SHORT else max(0, state.drops_at.value - first)
            with state.sent.get_lock():
                state.sent.value += len(body[:end])
            with suppress(OSError):
                self.wfile.write(body[:end])

    do_HEAD = do_GET

    def pick_fault(self, file):
        state = self.server.state
        ending = state.failing_ending.value.decode()
        with state.requests.get_lock():
            number = state.requests.value
            state.requests.value += 1
        is_due = 0 <= number - state.fails_from.value < state.failures.value
        return state.fault.value if is_due or (ending and file.name.endswith(ending)) else 0

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128  # GDAL asks for all the tiles of a window at once.


def _run(folder, state, ports):
    server = Server(("127.0.0.1", 0), Handler)
    server.folder, server.state = folder, state
    ports.put(server.server_port)
    server.serve_forever()


def fail(server, fault=0, start=NEVER, times=NEVER, ending=""):
    """Count requests anew. `times` from number `start` on fail, as do all for this `ending`."""
    server.requests.value, server.fault.value = 0, fault
    server.fails_from.value, server.failures.value = start, times
    server.failing_ending.value = ending.encode()


@contextmanager
def serve_folder(folder):
    """Gives its `host` and `root`, and the shared `sent`, `requests`, `drops_at` and `version`."""
    context = multiprocessing.get_context("spawn")
    values = dict.fromkeys(("sent", "requests", "fault", "fails_from", "failures"), 0)
    values |= {"drops_at": NEVER, "version": 1}
    state = SimpleNamespace(**{name: context.Value("q", value) for name, value in values.items()})
    state.failing_ending = context.Array("c", 32)
    ports = context.Queue()
    process = context.Process(target=_run, args=(folder, state, ports), daemon=True)
    process.start()
    try:
        state.host = f"127.0.0.1:{ports.get(timeout=60)}"
        state.root, state.folder = f"http://{state.host}", folder
        yield state
    finally:
        process.kill()
        process.join()


@contextmanager
def serve(content):
    """As `serve_folder`, for one file at `url`."""
    with tempfile.TemporaryDirectory() as folder, serve_folder(Path(folder)) as state:
        Path(folder, "scene.tif").write_bytes(content)
        state.url = state.root + "/scene.tif"
        yield state
