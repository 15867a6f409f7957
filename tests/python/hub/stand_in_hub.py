"""A hub on loopback that huggingface_hub and the binary can both download from."""

import hashlib
import json
import os
import re
import subprocess
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from server import ROOT

FIXTURES = ROOT / "tests/fixtures"
COMMIT = "c" * 40


def files_of(fixture):
    return {path.name: path.read_bytes() for path in (FIXTURES / fixture).iterdir()}


def git_id(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class Request(NamedTuple):
    method: str
    path: str
    authorization: str | None
    user_agent: str


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        request = Request(self.command, path, self.headers["Authorization"], self.headers["User-Agent"])
        self.server.requests.append(request)
        status, headers, body = self.server.fault(request) or self.server.answer(path)
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class Hub(ThreadingHTTPServer):
    """`models` maps each id to its files. `fault` may give a request another status, headers and body."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.models, self.requests, self.fault = {"team/plain": files_of("plain")}, [], lambda request: None

    def answer(self, path):
        download = re.fullmatch(r"/(.+?)/resolve/[^/]+/(.+)", path)
        route = download or re.fullmatch(r"/api/models/(.+?)(?:/(revision|tree)/.+)?", path)
        if not route or (files := self.models.get(route[1])) is None:
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        if not download:
            tree = [
                {"type": "file", "path": name, "size": len(data), "oid": git_id(data)} for name, data in files.items()
            ]
            return 200, {}, json.dumps(tree if route[2] == "tree" else {"id": route[1], "sha": COMMIT}).encode()
        if (content := files.get(route[2])) is None:
            return 404, {"X-Repo-Commit": COMMIT, "X-Error-Code": "EntryNotFound"}, b""
        return 200, {"X-Repo-Commit": COMMIT, "ETag": f'"{git_id(content)}"'}, content

    def take_requests(self):
        taken, self.requests = self.requests, []
        return taken

    def take_tokens(self):
        """Each `Authorization` that was sent, with None for a request that had none. Empty if nothing was asked."""
        return {request.authorization for request in self.take_requests()}

    def take_downloads(self):
        return {request.path.rpartition("/")[2] for request in self.take_requests() if request.method == "GET"}


def run(*arguments):
    return subprocess.run([os.environ["GPT2_SERVER_BINARY"], *arguments], capture_output=True, text=True, timeout=60)
