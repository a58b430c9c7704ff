"""Load on loopback, cheap enough to share the cores: prebuilt bytes on raw sockets."""

import asyncio
import json
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from tempfile import TemporaryFile

import uvloop

from benchmarks.harness.processes import SECONDS_MAX, Command
from benchmarks.harness.results import timed

_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)


def prebuilt(messages: Iterable[bytes]) -> Iterator[bytes]:
    """Builds them all now, and keeps them on disk until they are wanted."""
    file = TemporaryFile()  # noqa: SIM115 - closed by the reader below
    sizes = [file.write(message) for message in messages]
    file.seek(0)

    def read() -> Iterator[bytes]:
        with file:
            yield from map(file.read, sizes)

    return read()


@dataclass
class Replies:
    seconds: float = 0
    server_cpu_seconds: float = 0
    waits: list[float] = field(default_factory=list)
    bodies: list[bytes] = field(default_factory=list)

    def total(self, name: str) -> int:
        return sum(json.loads(body)[name] for body in self.bodies)


@dataclass(frozen=True)
class Api:
    port: int
    key: str
    command: Command

    def request(self, method: str, path: str, body: bytes = b"", *headers: str) -> bytes:
        return http_request(method, path, body, f"Authorization: Bearer {self.key}", *headers)

    def send(self, requests: Iterable[bytes], clients: int, into: Replies | None = None) -> Replies:
        replies, cpu_before = into or Replies(), self.command.cpu_seconds
        exchange([self.port] * clients, requests, replies)
        replies.server_cpu_seconds += self.command.cpu_seconds - cpu_before
        return replies


def http_request(method: str, path: str, body: bytes, *headers: str) -> bytes:
    lines = [
        f"{method} {path} HTTP/1.1",
        "Host: 127.0.0.1",
        "Content-Type: application/json",
        f"Content-Length: {len(body)}",
        *headers,
    ]
    return "\r\n".join([*lines, "", ""]).encode() + body


def exchange(ports: Iterable[int], requests: Iterable[bytes], replies: Replies) -> None:
    """A client for each port, waiting for its reply before sending again. All must be 200."""
    waiting = iter(requests)

    async def run_clients() -> None:
        async with asyncio.timeout(SECONDS_MAX):
            await asyncio.gather(*(_client(port, waiting, replies) for port in ports))

    replies.seconds += timed(lambda: uvloop.run(run_clients()))


async def _client(port: int, requests: Iterator[bytes], replies: Replies) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for request in requests:
        if writer.is_closing():
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
        sent_at = time.perf_counter()
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(_LENGTH.findall(head)[0]))
        if not head.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(f"{head.splitlines()[0].decode()}: {body[:500].decode()}")
        replies.waits.append(time.perf_counter() - sent_at)
        replies.bodies.append(body)
        if b"Connection: close" in head:
            writer.close()
    writer.close()
