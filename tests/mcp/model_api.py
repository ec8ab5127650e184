"""A stand-in for the Anthropic and OpenAI APIs. The model's name chooses what goes wrong."""

import gzip
import hashlib
import json
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from scratch_home import PATIENCE, Json

WORDS = ("made-up-", "answer-51c0")
INPUT_TOKENS, OUTPUT_TOKENS = 11, 7
USAGE = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
CHAT_USAGE = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
ERROR = {"type": "error", "error": {"type": "overloaded_error", "message": "Try later."}}


def event(type: str, **fields: Any) -> bytes:
    return f"event: {type}\ndata: {json.dumps({'type': type, **fields})}\n\n".encode()


def data(**fields: Any) -> bytes:
    return f"data: {json.dumps(fields)}\n\n".encode()


def stream(path: str) -> tuple[bytes, bytes]:
    """The events up to the first word, and the rest."""
    if path.endswith("/messages"):
        first, second = (
            event("content_block_delta", index=0, delta={"type": "text_delta", "text": it})
            for it in WORDS
        )
        message = {"role": "assistant", "content": [], "usage": USAGE | {"output_tokens": 1}}
        return (
            event("message_start", message=message)
            + event("content_block_start", index=0, content_block={"type": "text", "text": ""})
            + first,
            second
            + event("content_block_stop", index=0)
            + event("message_delta", delta={}, usage={"output_tokens": OUTPUT_TOKENS})
            + event("message_stop"),
        )
    if path.endswith("/responses"):
        first, second = (event("response.output_text.delta", delta=it) for it in WORDS)
        return first, second + event("response.completed", response={"usage": USAGE})
    first, second = (data(choices=[{"delta": {"content": it}}], usage=None) for it in WORDS)
    return first, second + data(choices=[], usage=CHAT_USAGE) + b"data: [DONE]\n\n"


@dataclass
class Exchange:
    path: str
    headers: Message
    body: bytes
    sent: bytes = b""
    # A stream waits after its first word until `resume` is set.
    resume: threading.Event = field(default_factory=threading.Event)
    hung_up: threading.Event = field(default_factory=threading.Event)

    def digests(self) -> tuple[str, str]:
        return hashlib.sha256(self.body).hexdigest(), hashlib.sha256(self.sent).hexdigest()


class ModelApi(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.exchanges: list[Exchange] = []


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: ModelApi

    def do_GET(self) -> None:
        self._begin()
        if self.path.endswith("/moved"):
            return self._whole(307, {}, Location=self.server.url + "/elsewhere")
        self._whole(200, {"data": []})

    def do_POST(self) -> None:
        self._begin()
        try:
            asked = dict(json.loads(self.exchange.body))
        except ValueError:
            asked = {}
        if asked.get("model") == "busy":
            self._whole(429, ERROR, **{"Retry-After": "3"})
        elif asked.get("stream"):
            self._stream(asked["model"])
        else:
            self._whole(200, {"usage": CHAT_USAGE if "/chat/" in self.path else USAGE})

    def _begin(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.exchange = Exchange(self.path, self.headers, body)
        self.server.exchanges.append(self.exchange)

    def _head(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _whole(self, status: int, answer: Json, **headers: str) -> None:
        body = json.dumps(answer).encode()
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            body, headers["Content-Encoding"] = gzip.compress(body), "gzip"
        self.exchange.sent = body
        headers |= {"Content-Type": "application/json", "Content-Length": str(len(body))}
        self._head(status, headers)
        self.wfile.write(body)

    def _chunk(self, content: bytes) -> None:
        self.exchange.sent += content
        self.wfile.write(b"%x\r\n%s\r\n" % (len(content), content))

    def _stream(self, model: str) -> None:
        head, rest = stream(self.path)
        self._head(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        self._chunk(head)
        if model == "silent":
            self.close_connection = True
            try:
                self.rfile.read(1)
            finally:
                self.exchange.hung_up.set()
        elif not self.exchange.resume.wait(PATIENCE) or model == "cut":
            self.close_connection = True
        else:
            rest = event("error", error=ERROR["error"]) if model == "failing" else rest
            # In pieces that split the token counts.
            for at in range(0, len(rest), 7):
                self._chunk(rest[at : at + 7])
            self._chunk(b"")

    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def model_api(certificate: Path | None = None, key: Path | None = None) -> Iterator[ModelApi]:
    with ModelApi() as api:
        if certificate:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(certificate, key)
            api.socket = tls.wrap_socket(api.socket, server_side=True)
            api.url = api.url.replace("http", "https")
        threading.Thread(target=api.serve_forever, args=[0.02]).start()
        try:
            yield api
        finally:
            api.shutdown()
