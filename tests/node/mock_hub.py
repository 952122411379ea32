"""The part of the Hugging Face hub's HTTP API that downloads use."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

API = re.compile(
    r"/api/(?:models|datasets)/([^/]+/[^/]+)(?:/(revision|tree|paths-info)/(\w+)(.*))?"
)
FILE = re.compile(r"(?:/datasets)?/([^/]+/[^/]+)/resolve/(\w+)/(.+)")


class MockHub(ThreadingHTTPServer):
    def __init__(self, host="127.0.0.1", port=0):
        super().__init__((host, port), Handler)
        self.url = f"http://{host}:{self.server_port}"
        self.revisions, self.requests = {}, []
        # Requests whose path matches get no answer at all, or this status.
        self.silent_on, self.status = None, None
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def push(self, name, files):
        revision = hashlib.sha1(repr(files).encode()).hexdigest()
        self.revisions[name, revision] = self.revisions[name, "main"] = (revision, files)
        return revision

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


def entry(path, content):
    oid = hashlib.sha1(content).hexdigest()
    return {"type": "file", "path": path, "size": len(content), "oid": oid}


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.requests.append(path)
        if hub.silent_on and re.search(hub.silent_on, path):
            hub.closing.wait()
            return
        status, body, headers = (hub.status, b"", {}) if hub.status else self.route(path)
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = answer

    def route(self, path):
        api, file = API.fullmatch(path), FILE.fullmatch(path)
        key = (api[1], api[3] or "main") if api else file and (file[1], file[2])
        if key not in self.server.revisions:
            return 404, b"", {"X-Error-Code": "RepoNotFound"}
        revision, files = self.server.revisions[key]
        missing = 404, b"", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": revision}
        if file:
            if file[3] not in files:
                return missing
            etag = entry(file[3], files[file[3]])["oid"]
            return 200, files[file[3]], {"X-Repo-Commit": revision, "ETag": f'"{etag}"'}
        if api[2] in ("tree", "paths-info"):
            if api[4]:
                return missing
            return 200, json.dumps([entry(*each) for each in files.items()]).encode(), {}
        info = {"id": api[1], "sha": revision, "siblings": [{"rfilename": name} for name in files]}
        return 200, json.dumps(info).encode(), {}

    def log_message(self, *_):
        pass
