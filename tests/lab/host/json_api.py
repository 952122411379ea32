"""The small HTTP server that the shim's and the runner's stand-ins share."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlparse

DSTACK_VERSION = "0.22.5"
ANSWERED = object()


class Refused(Exception):
    """Takes an HTTP status and a message."""


def serve(port, answer):
    """`answer(request)` returns the JSON reply, None for 404, or ANSWERED."""

    class Request(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            url = urlparse(self.path)
            self.route, self.query = url.path, dict(parse_qsl(url.query))
            self.body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
            try:
                reply = answer(self)
                status = 404 if reply is None else 200
            except Refused as refusal:
                status, reply = refusal.args
            if reply is ANSWERED:
                self.close_connection = True
                return
            data = json.dumps(reply).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        do_POST = do_GET

        def log_message(self, *_):
            """The server polls several times a second."""

    ThreadingHTTPServer(("127.0.0.1", port), Request).serve_forever()
