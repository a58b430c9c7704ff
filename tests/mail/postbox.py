"""A real SMTP server on loopback that keeps what it is given."""

import email
import email.policy
import socket
from contextlib import contextmanager

from aiosmtpd.controller import Controller


class Postbox:
    def __init__(self):
        self.messages, self.recipients = [], []
        self.replies_by_address = {}
        self.hangs_up_after_data = False
        self.port = None

    @property
    def subjects(self):
        return [str(message["Subject"]).partition(" from ")[0] for message in self.messages]

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.replies_by_address:
            return self.replies_by_address[address]
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.messages.append(email.message_from_bytes(envelope.content, policy=email.policy.SMTP))
        self.recipients += envelope.rcpt_tos
        if self.hangs_up_after_data:
            server.transport.abort()
        return "250 OK"


@contextmanager
def open_postbox(**options):
    postbox = Postbox()
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        postbox.port = probe.getsockname()[1]
    controller = Controller(
        postbox, "127.0.0.1", postbox.port, server_hostname="localhost", ready_timeout=30, **options
    )
    controller.start()
    try:
        yield postbox
    finally:
        controller.stop()
