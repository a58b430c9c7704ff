import ssl
import subprocess

import pytest
from aiosmtpd.smtp import AuthResult

from onerater.core.settings import Settings
from onerater.errors import OneraterError
from onerater.mail import smtp
from onerater.mail.smtp import NotTakenError, check_smtp, wire_address
from tests.mail.postbox import open_postbox

pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data")


def check(url, sender="Billing <billing@example.com>"):
    return check_smtp(Settings(smtp_url=url, mail_from=sender))


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "server.pem"
    options = "-x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = ["openssl", "req", *options.split(), "-keyout", f"{path}.key", "-out", path]
    try:
        subprocess.run(command, check=True, capture_output=True)
    except FileNotFoundError:
        pytest.skip("openssl is absent")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path, f"{path}.key")
    return str(path), context


@pytest.fixture
def as_if_remote(monkeypatch):
    monkeypatch.setattr(smtp, "is_loopback", lambda host: False)


def test_only_this_machine_counts_as_loopback():
    hosts = ["localhost", "127.0.0.1", "::1", "localhost.example.com", "10.0.0.1"]
    assert [smtp.is_loopback(host) for host in hosts] == [True, True, True, False, False]


def test_a_remote_server_without_starttls_is_refused(as_if_remote):
    with open_postbox() as postbox, pytest.raises(OneraterError, match="STARTTLS"):
        check(f"smtp://127.0.0.1:{postbox.port}")


@pytest.mark.parametrize(("scheme", "option"), [("smtp", "tls_context"), ("smtps", "ssl_context")])
def test_the_certificate_and_the_login_are_checked_and_nothing_is_sent(
    as_if_remote, certificate, monkeypatch, scheme, option
):
    def authenticate(server, session, envelope, mechanism, login):
        return AuthResult(success=login.password == b"p@ss/word", handled=False)

    path, context = certificate
    options = {option: context, "auth_require_tls": scheme == "smtp"}
    with open_postbox(authenticator=authenticate, **options) as postbox:
        url = f"{scheme}://user:p%40ss%2Fword@127.0.0.1:{postbox.port}"
        with pytest.raises(OneraterError, match="certificate"):
            check(url)
        monkeypatch.setenv("SSL_CERT_FILE", path)
        assert "takes mail" in check(url)
        with pytest.raises(OneraterError, match="user name or password"):
            check(url.replace("word", "wrong"))
    assert postbox.messages == []


@pytest.mark.parametrize(
    "url",
    ["smtp://u:secret/x@127.0.0.1", "http://u:secret@127.0.0.1:9", "u:secret@127.0.0.1", None],
)
def test_a_bad_url_is_explained_without_its_password(url):
    with pytest.raises(OneraterError, match="ONERATER_SMTP_URL") as raised:
        check(url)
    assert "secret" not in str(raised.value)


def test_a_sender_is_required():
    with pytest.raises(OneraterError, match="ONERATER_MAIL_FROM"):
        check("smtp://127.0.0.1:9", sender=None)


def test_a_recipient_is_one_plain_address():
    assert wire_address("ap@müller.example") == "ap@xn--mller-kva.example"
    assert wire_address("ap@Straße.example") == "ap@xn--strae-oqa.example"
    for address in ("a@b.example\r\nBcc: c@d.example", "a@b.example,c@d.example", "a@b..example"):
        with pytest.raises(NotTakenError):
            wire_address(address)
