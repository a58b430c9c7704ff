"""The HTTP server: loopback only, keep-alive, a thread for each connection."""

import socket
import socketserver
import threading
from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote

from .errors import Refusal
from .gateway import Reply, Request, refusal_reply

BODY_BYTES_MAX = 4 * 1024 * 1024


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, port: int, answer: Callable[[Request], Reply | None]) -> None:
        super().__init__(("127.0.0.1", port), _Connection)
        self.answer = answer
        self.port: int = self.server_address[1]
        self.connections: set[socket.socket] = set()
        self.stopping = False
        self._thread = threading.Thread(target=self._accept, name="stripe-simulator", daemon=True)
        self._thread.start()

    def _accept(self) -> None:
        while not self.stopping:
            self.handle_request()

    def stop(self) -> None:
        self.stopping = True
        # One last connection wakes the accepting thread, which would otherwise have to poll.
        socket.create_connection(("127.0.0.1", self.port)).close()
        self._thread.join()
        self.server_close()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Connection(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        try:
            # A client may be killed at any moment; that is what tests do to it.
            with suppress(ConnectionError):
                if not self.server.stopping:
                    super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "0")
        if not length.isdecimal() or int(length) > BODY_BYTES_MAX:
            self.close_connection = True
            message = f"A request needs a Content-Length of at most {BODY_BYTES_MAX} bytes."
            self._send(refusal_reply(Refusal(message, status=413)))
            return
        body = self.rfile.read(int(length))
        path, _, query = self.path.partition("?")
        request = Request(
            method=self.command,
            path=unquote(path),
            form="&".join(filter(None, (query, body.decode(errors="replace")))),
            api_key=self._api_key(),
            idempotency_key=self.headers.get("Idempotency-Key"),
            version=self.headers.get("Stripe-Version"),
        )
        reply = self.server.answer(request) if len(body) == int(length) else None
        if reply is None:
            self.close_connection = True
        else:
            self._send(reply)

    do_GET = do_DELETE = do_POST

    def _api_key(self) -> str | None:
        scheme, _, credentials = self.headers.get("Authorization", "").partition(" ")
        if scheme == "Basic":
            with suppress(ValueError):
                return b64decode(credentials).decode().partition(":")[0]
        return credentials if scheme == "Bearer" else None

    def _send(self, reply: Reply) -> None:
        head = [
            f"HTTP/1.1 {reply.status} {self.responses[reply.status][0]}",
            "Content-Type: application/json",
            f"Content-Length: {len(reply.body)}",
            *(f"{name}: {value}" for name, value in reply.headers),
        ]
        # One write, so that headers and body travel in one packet.
        self.wfile.write("\r\n".join(head).encode() + b"\r\n\r\n" + reply.body)
