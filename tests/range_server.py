"""A loopback server of one file, with range requests, that can drop the connection.

It has a process of its own, since rasterio holds the GIL through some requests.
"""

import multiprocessing
import re
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        content, state = self.server.content, self.server.state
        if not self.path.split("?")[0].endswith("/scene.tif"):
            self.send_error(404)
            return
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        first, last = map(int, asked.groups()) if asked else (0, len(content))
        body = content[first : last + 1]
        self.send_response(206 if asked else 200)
        self.send_header("Accept-Ranges", "bytes")
        self.send_header("ETag", f'"{state.version.value}"')
        self.send_header("Content-Length", str(len(body)))
        if asked:
            self.send_header(
                "Content-Range", f"bytes {first}-{first + len(body) - 1}/{len(content)}"
            )
        self.end_headers()
        if self.command == "GET":
            body = body[: max(0, state.drops_at.value - first)]
            with state.sent.get_lock():
                state.sent.value += len(body)
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def _run(content, state, ports):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.content, server.state = content, state
    ports.put(server.server_port)
    server.serve_forever()


@contextmanager
def serve(content):
    """Gives the `url`, and the shared values `sent`, `drops_at` and `version`."""
    context = multiprocessing.get_context("spawn")
    values = {"sent": 0, "drops_at": len(content), "version": 1}
    state = SimpleNamespace(**{name: context.Value("q", value) for name, value in values.items()})
    ports = context.Queue()
    process = context.Process(target=_run, args=(content, state, ports), daemon=True)
    process.start()
    try:
        state.url = f"http://127.0.0.1:{ports.get(timeout=60)}/scene.tif"
        yield state
    finally:
        process.kill()
        process.join()
