"""What the egress proxy costs a large download."""

import contextlib
import os
import socketserver
import threading
from collections.abc import Iterator

from harness import Bench, BenchError, Row, confined

CHUNK_MIB = 16
# A tunnel is what HTTPS takes. The proxy does not open TLS, so none is needed to measure it.
ROUTES = {"tunnel": ("--proxytunnel",), "plain HTTP": ()}


@contextlib.contextmanager
def serving(chunks: int) -> Iterator[int]:
    """Gives the port. The body goes by `sendfile`, so that a slow server hides nothing."""
    with open(os.memfd_create("chunk"), "w+b", buffering=0) as chunk:
        size = chunk.write(os.urandom(CHUNK_MIB << 20))

        class Download(socketserver.StreamRequestHandler):
            def handle(self) -> None:
                while self.rfile.readline().strip():
                    pass
                self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (size * chunks))
                for _ in range(chunks):
                    chunk.seek(0)
                    self.connection.sendfile(chunk)

        with socketserver.TCPServer(("127.0.0.1", 0), Download) as server:
            threading.Thread(target=server.serve_forever).start()
            try:
                yield server.server_address[1]
            finally:
                server.shutdown()


def through_proxy(parent: Bench) -> Iterator[Row]:
    mib = 256 if parent.quick else 1024
    with parent.device("download") as bench, serving(mib // CHUNK_MIB) as port:
        bench.run("palisade", "allow", "connect", f"127.0.0.1:{port}")
        # Curl fails on a short body, and skips the proxy for loopback unless it is told not to.
        curl = ("curl", "-fsS", "-o", "/dev/null", "--noproxy", "", f"http://127.0.0.1:{port}/")
        for name, flags in ROUTES.items():
            medians = bench.compare(bench.timer(confined((*curl, *flags))), bench.timer(curl), 3)
            kinds = [it["kind"] for it in bench.records()]
            if kinds.count("connection") != kinds.count("decision"):
                raise BenchError("a download did not go through the proxy")
            yield Row(f"{mib:,} MiB through the proxy, {name} / direct", *medians, 1.5)
