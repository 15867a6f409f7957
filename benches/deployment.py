"""A server with as many adapters as people run, and requests for every route that it says it has."""

import json
import re
import struct
import urllib.request
from array import array
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from random import Random

from random_requests import MAKERS, Body

ADAPTERS = 1000
NAME_BYTES = 250
ADMIN_KEY = "admin"
CLASSIFIER = "classifier"
TASKS = ["text-generation", "text-classification", "feature-extraction"]


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    make_body: Callable[[Random], Body] | None = None


def routes_of(port: int) -> list[Route]:
    """Those of the OpenAPI document, which a unit test holds to the router; the playground's; and two mistakes."""

    def get(path: str) -> str:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}") as page:
            return str(page.read().decode())

    paths = json.loads(get("/openapi.json"))["paths"]
    posted = [path for path, methods in paths.items() if "post" in methods]
    if missing := [path for path in posted if path not in MAKERS]:
        raise LookupError(f"random_requests.MAKERS has no bodies for {missing}")
    files = ["/", *("/" + name for name in re.findall(r'"(playground/[\w./]+)"', get("/")))]
    wrong = ["/" + "%00" * 2000, "/models/" + "%00" * 2000]
    fetched = [path for path, methods in paths.items() if "get" in methods] + files + wrong
    return [Route("POST", path, maker) for path in posted for maker in MAKERS[path]] + [
        Route("GET", path) for path in fetched
    ]


def encoded(method: str, path: str, body: Body | None, *, closes: bool = True) -> bytes:
    data = b"" if body is None else json.dumps(body).encode()
    headers = f"Authorization: Bearer {ADMIN_KEY}\r\n" + "Connection: close\r\n" * closes
    headers += f"Content-Length: {len(data)}\r\n" * bool(data)
    return f"{method} {path} HTTP/1.1\r\n{headers}\r\n".encode() + data


class Deployment:
    """A folder of LoRA adapters with the longest names, one of which is a classifier."""

    def __init__(self, folder: Path, width: int) -> None:
        self.folder, self.width = folder, width
        self.names = [CLASSIFIER, *(f"{index}-".ljust(NAME_BYTES, "x") for index in range(1, ADAPTERS))]
        self.flags = ["--lora-dir", str(folder), "--admin-key", ADMIN_KEY]
        for seed, name in enumerate(self.names):
            (folder / name).mkdir()
            (folder / name / "adapter_config.json").write_text('{"peft_type": "LORA"}')
            self.train(name, Random(seed))
        (folder / CLASSIFIER / "config.json").write_text('{"pad_token_id": 0}')

    def train(self, name: str, random: Random) -> None:
        """Gives an adapter new weights, in one step."""
        module = "transformer.h.0.attn.c_proj"
        shapes = {f"{module}.lora_A": (1, self.width), f"{module}.lora_B": (self.width, 1)}
        shapes |= {"score": (2, self.width)} if name == CLASSIFIER else {}
        header, data = {}, b""
        for tensor, (rows, columns) in shapes.items():
            values = array("f", (random.gauss(0, 0.01) for _ in range(rows * columns))).tobytes()
            span = [len(data), len(data) + len(values)]
            header[f"base_model.model.{tensor}.weight"] = {
                "dtype": "F32",
                "shape": [rows, columns],
                "data_offsets": span,
            }
            data += values
        listing, draft = json.dumps(header).encode(), self.folder / name / f".{random.random()}"
        draft.write_bytes(struct.pack("<Q", len(listing)) + listing + data)
        draft.replace(draft.with_name("adapter_model.safetensors"))

    def request(self, route: Route, random: Random, *, closes: bool = True) -> bytes:
        task, model = random.choice(TASKS), random.choice(self.names)
        if route.path == "/classify" or ("{task}" in route.path and task == "text-classification"):
            model = CLASSIFIER
        path, body = route.path.format(model=model, task=task), route.make_body(random) if route.make_body else None
        if path == "/admin/reload":
            self.train(model, random)
        elif body is None:
            path += "?length=2" * (path == "/generate")
        elif path == route.path and (model == CLASSIFIER or random.random() < 0.5):
            body["model"] = model
        return encoded(route.method, path, body, closes=closes)

    def any_request(self, routes: list[Route], random: Random) -> bytes:
        return self.request(random.choice(routes), random)
