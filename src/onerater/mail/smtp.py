"""Talking to the mail server, and telling "not taken" from "may have been taken"."""

import ipaddress
import re
import smtplib
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from email.message import EmailMessage
from email.policy import SMTP, SMTPUTF8
from email.utils import parseaddr
from urllib.parse import unquote, urlsplit

import idna

from onerater.core.settings import Settings
from onerater.errors import InvalidInputError, OneraterError, UnavailableError

# For a check that a person waits for, and for saying goodbye.
_BRIEF_SECONDS = 30
# RFC 5321, 4.5.3.2. A server may scan a mail before it answers, and giving up leaves it in doubt.
_REPLY_SECONDS = 300
_REPLY_TO_MAIL_SECONDS = 600
_PORTS = {"smtp": 587, "smtps": 465}
_SERVICE_CLOSING = 421
_ADDRESS = re.compile(r"[\w.!#$%&'*+/=?^`{|}~-]+@[\w.-]+")


class ServerError(UnavailableError):
    """No mail can go just now, and the one in hand was not taken."""


class NotTakenError(OneraterError):
    """The server turned this one mail down."""

    def __init__(self, message: str, *, is_permanent: bool) -> None:
        super().__init__(message)
        self.is_permanent = is_permanent


class OutcomeUnknownError(OneraterError):
    """The mail was handed over, but no answer came."""


def check_smtp(settings: Settings) -> str:
    """Connects, logs in and offers the sender, but sends nothing. Raises with cause and remedy."""
    with open_smtp(settings, _BRIEF_SECONDS) as server:
        _offer_sender(server, settings, [])
    return f"{urlsplit(settings.smtp_url or '').hostname} takes mail from {settings.mail_from}"


def wire_address(address: str) -> str:
    """Returns the address with its domain in ASCII, if it is one plain address and nothing more."""
    if _ADDRESS.fullmatch(address) and "=?" not in address:
        mailbox, _, domain = address.partition("@")
        with suppress(UnicodeError):
            # Python's own codec is IDNA 2003, which turns straße into strasse: another domain.
            is_plain = domain.isascii()
            encoded = domain.encode("idna") if is_plain else idna.encode(domain, uts46=True)
            return f"{mailbox}@{encoded.decode()}"
    raise NotTakenError(f"{address!r} is not one email address", is_permanent=True)


def sender(settings: Settings) -> tuple[str, str]:
    """Returns the sender's name, which may be empty, and the address."""
    name, address = parseaddr(settings.mail_from or "")
    try:
        return name, wire_address(address)
    except NotTakenError:
        raise ServerError(
            "Set ONERATER_MAIL_FROM to the sender's address, such as billing@example.com."
        ) from None


@contextmanager
def open_smtp(settings: Settings, reply_seconds: float = _REPLY_SECONDS) -> Iterator[smtplib.SMTP]:
    server = _connect(settings, reply_seconds)
    try:
        yield server
    finally:
        with suppress(OSError):
            _wait_up_to(server, _BRIEF_SECONDS)
            server.quit()
        server.close()


def transmit(
    server: smtplib.SMTP, settings: Settings, to: str, message: EmailMessage, cc: Sequence[str] = ()
) -> dict[str, str]:
    """Hands the mail over, unless `to` is refused. Returns why, for each copy that was."""
    is_ascii = "".join([to, *cc, sender(settings)[1]]).isascii()
    if not is_ascii and not server.has_extn("smtputf8"):
        raise NotTakenError("the mail server takes only ASCII addresses", is_permanent=True)
    content = message.as_bytes(policy=SMTP if is_ascii else SMTPUTF8)
    _wait_up_to(server, _REPLY_SECONDS)
    _offer_sender(server, settings, [] if is_ascii else ["SMTPUTF8"])
    try:
        _expect_success(*server.rcpt(to))
        refused = {address: why for address in cc if (why := _offer_copy(server, address))}
    except OSError as error:
        raise ServerError(f"The mail server stopped answering: {error}") from None
    try:
        _wait_up_to(server, _REPLY_TO_MAIL_SECONDS)
        _expect_success(*server.data(content))
    except smtplib.SMTPDataError as error:
        _expect_success(error.smtp_code, error.smtp_error)
        raise OutcomeUnknownError(str(error)) from None
    except OSError as error:
        raise OutcomeUnknownError(f"the server did not answer: {error}") from None
    return refused


def _offer_copy(server: smtplib.SMTP, address: str) -> str | None:
    try:
        _expect_success(*server.rcpt(address))
    except NotTakenError as error:
        return str(error)
    return None


def _wait_up_to(server: smtplib.SMTP, seconds: float) -> None:
    if server.sock:
        server.sock.settimeout(seconds)


def _offer_sender(server: smtplib.SMTP, settings: Settings, options: list[str]) -> None:
    address = sender(settings)[1]
    try:
        # Clears whatever a refused mail left half done.
        server.rset()
        code, text = server.mail(address, options)
    except (OSError, UnicodeError) as error:
        raise ServerError(f"The mail server stopped answering: {error}") from None
    if code // 100 != 2:
        raise ServerError(
            f"The mail server refused the sender {address} ({_reply(code, text)}). "
            "Check ONERATER_MAIL_FROM, and the login in ONERATER_SMTP_URL."
        )


def _expect_success(code: int, text: bytes | str) -> None:
    if code == _SERVICE_CLOSING:
        raise ServerError(f"The mail server is closing: {_reply(code, text)}")
    if code // 100 in (4, 5):
        raise NotTakenError(_reply(code, text), is_permanent=code // 100 == 5)
    if code // 100 != 2:
        raise smtplib.SMTPException(_reply(code, text))


def _reply(code: int, text: bytes | str) -> str:
    words = text.decode(errors="replace") if isinstance(text, bytes) else text
    return " ".join([str(code), *words.replace("\0", " ").split()])[:300]


def _connect(settings: Settings, reply_seconds: float) -> smtplib.SMTP:
    if settings.smtp_url is None:
        raise InvalidInputError("Mail is off: set ONERATER_SMTP_URL and ONERATER_MAIL_FROM.")
    try:
        url = urlsplit(settings.smtp_url)
        host, port = url.hostname or "", url.port or _PORTS[url.scheme]
        if not host or url.scheme not in _PORTS or url.path.strip("/") or url.query or url.fragment:
            raise ValueError
    except (ValueError, KeyError):
        # The URL contains a password, so no part of it is repeated.
        raise ServerError(
            "Write ONERATER_SMTP_URL as smtp://user:password@host:587 or smtps://..., with any"
            " / ? # or @ in the password percent-encoded."
        ) from None
    name = sender(settings)[1].partition("@")[2]
    server: smtplib.SMTP | None = None
    try:
        if url.scheme == "smtps":
            context = ssl.create_default_context()
            server = smtplib.SMTP_SSL(host, port, name, timeout=reply_seconds, context=context)
        else:
            server = smtplib.SMTP(host, port, name, timeout=reply_seconds)
            if not is_loopback(host):
                server.starttls(context=ssl.create_default_context())
        server.ehlo_or_helo_if_needed()
        if url.username:
            server.login(unquote(url.username), unquote(url.password or ""))
    except (OSError, UnicodeError) as error:
        if server:
            server.close()
        raise ServerError(
            f"Cannot use the mail server {host}:{port}: {_explain(error)}. Check ONERATER_SMTP_URL."
        ) from None
    return server


def _explain(error: Exception) -> str:
    if isinstance(error, smtplib.SMTPAuthenticationError):
        return f"it refused the user name or password ({error.smtp_code})"
    if isinstance(error, UnicodeError):
        return "the host, user name and password must be ASCII"
    return str(error).rstrip(".")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
