"""What stands around a server, on loopback: a webhook's receiver, a relay and a company CA."""

import http.client
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from pathlib import Path
from threading import Thread

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from fleet_rig import request
from scratch_home import Home, Json

# From a POST's path and body to a status and a body, or to None for hanging up.
Answering = Callable[[str, bytes], tuple[int, bytes] | None]


@contextmanager
def listening(answer: Answering) -> Iterator[str]:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            with suppress(OSError, http.client.HTTPException):
                body = self.rfile.read(int(self.headers["content-length"]))
                if reply := answer(self.path, body):
                    self.send_response_only(reply[0])
                    self.send_header("content-length", str(len(reply[1])))
                    self.send_header("connection", "close")
                    self.end_headers()
                    self.wfile.write(reply[1])

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Receiver:
    """Fails its first `failures` calls."""

    def __init__(self, failures: int = 0) -> None:
        self.failures = failures
        self.calls: list[Json] = []

    def __call__(self, path: str, body: bytes) -> tuple[int, bytes]:
        self.calls.append(json.loads(body) | {"path": path})
        return 500 if len(self.calls) <= self.failures else 200, b""


class Relay:
    """Passes every request on, and loses the replies to the next `to_lose` batches."""

    def __init__(self, url: str) -> None:
        self.url, self.to_lose = url, 0

    def __call__(self, path: str, body: bytes) -> tuple[int, bytes] | None:
        reply = request(self.url + path, "POST", body)
        if self.to_lose and body.partition(b"\n")[2] and reply.ok()["accepted"]:
            self.to_lose -= 1
            return None
        return reply.status, reply.body


class Authority:
    def __init__(self, home: Home, name: str) -> None:
        self.home, self.name, self.key = home, name, ec.generate_private_key(ec.SECP256R1())
        self.file = self._certify(name, self.key, x509.BasicConstraints(True, None))

    def _certify(self, name: str, key: ec.EllipticCurvePrivateKey, use: x509.ExtensionType) -> Path:
        def named(text: str) -> x509.Name:
            return x509.Name.from_rfc4514_string(f"CN={text}")

        now, day, is_ca = datetime.now(UTC), timedelta(days=1), key is self.key
        usage = x509.KeyUsage(True, False, False, False, False, is_ca, False, False, False)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        certificate = (
            x509.CertificateBuilder(named(self.name), named(name), key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - day)
            .not_valid_after(now + day)
            .add_extension(use, critical=is_ca)
            .add_extension(usage, critical=True)
            .add_extension(issuer, critical=False)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
            .sign(self.key, SHA256())
        )
        return self.home.write(f"~/{name}.pem", certificate.public_bytes(Encoding.PEM))

    def issue(self, address: str = "127.0.0.1") -> list[str | Path]:
        """The flags of `serve` for a new certificate."""
        key, name = ec.generate_private_key(ec.SECP256R1()), f"{self.name}-{address}"
        names = x509.SubjectAlternativeName([x509.IPAddress(ip_address(address))])
        secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        file = self.home.write(f"~/{name}.key", secret)
        return ["--tls-cert", self._certify(name, key, names), "--tls-key", file]
