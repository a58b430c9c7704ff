import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import psycopg
import pytest

from onerater.access.sessions import LockedOutError, sign_in
from onerater.access.users import NewPassword, disable_user, set_password
from onerater.console.frame import ROUTES
from onerater.errors import RefusedError
from tests.console.visitor import PASSWORD, Shown, Visitor

OPEN = {"/", "/console/", "/console/login", "/billing"}
GUARDED = [route for route in ROUTES if route.path not in OPEN and "{" not in route.path]
POSTS = [route.path for route in GUARDED if "POST" in route.methods]
OWN_ACCOUNT = {"/console/logout", "/console/password"}


def is_signed_in(visitor):
    return visitor.open("/invoices").response.url.path == "/console/invoices"


def test_nothing_opens_without_a_login(engine):
    http = Visitor(engine).http
    assert len(POSTS) > 40
    for route in GUARDED:
        for method in route.methods:
            reply = http.request(method, route.path, follow_redirects=False)
            assert reply.status_code == 303, route.path
            assert reply.headers["location"].startswith("/console/login")


def test_with_no_users_the_login_page_says_how_to_create_one(engine):
    assert "onerater users create NAME" in Visitor(engine).open("").text
    Visitor(engine).join()
    assert "users create" not in Visitor(engine).open("").text


def test_a_read_only_user_can_post_nothing_but_to_their_own_account(engine):
    reader = Visitor(engine).join("auditor", "read_only")
    _, tokens = reader.open("").form("Sign out")
    for path in set(POSTS) - OWN_ACCOUNT:
        shown = Shown(reader.http.post(path, data=tokens | {"step": "confirm"}))
        assert (shown.status, "read-only" in shown.text) == (403, True), path
    assert reader.open("/access").status == 403


def test_every_post_needs_its_own_sessions_csrf_token(console, engine):
    _, own = console.open("").form("Sign out")
    _, other = Visitor(engine).join("colleague").open("").form("Sign out")
    for path in POSTS:
        for csrf in ("", other["csrf"]):
            assert console.http.post(path, data=own | {"csrf": csrf}).status_code == 403, path
    foreign = {"Sec-Fetch-Site": "cross-site"}
    assert console.http.post("/console/logout", data=own, headers=foreign).status_code == 403
    assert is_signed_in(console)
    login = {"name": "finance", "password": PASSWORD}
    assert Visitor(engine).http.post("/console/login", data=login).status_code == 403


@pytest.mark.parametrize("name", ["finance", "nobody"])
def test_five_wrong_passwords_lock_a_name_for_a_quarter_of_an_hour(console, engine, name):
    guesser = Visitor(engine)
    assert [guesser.sign_in(name, "wrong").status for _ in range(6)] == [401] * 5 + [429]
    locked = Visitor(engine).sign_in(name)
    assert (locked.status, "15 minutes" in locked.text, locked.value("name")) == (429, True, name)
    engine.clock.time += timedelta(minutes=15)
    assert guesser.sign_in(name).status == (200 if name == "finance" else 401)


def test_guesses_sent_at_once_share_the_limit(console, engine):
    def guess(_):
        with pytest.raises(RefusedError) as refusal:
            sign_in(engine, "finance", "wrong")
        return refusal.type

    with ThreadPoolExecutor(10) as pool:
        assert list(pool.map(guess, range(20))).count(LockedOutError) == 15


@pytest.mark.parametrize("ending", ["logout", "password", "disable", "time"])
def test_a_session_dies_on_the_server(console, engine, ending):
    copy = Visitor(engine)
    copy.http.cookies.update(console.http.cookies)
    assert is_signed_in(copy)
    if ending == "logout":
        console.press(console.open(""), "Sign out")
    elif ending == "password":
        set_password(engine, "finance", NewPassword(password="another long password"))
    elif ending == "disable":
        disable_user(engine, "finance")
        assert Visitor(engine).sign_in().status == 401
    else:
        engine.clock.time += timedelta(hours=12)
    assert not is_signed_in(copy)


def test_changing_ones_password_takes_the_current_one(engine):
    reader, new = Visitor(engine).join("auditor", "read_only"), " spaces are kept "
    page = reader.open("/password")
    wrong = reader.press(page, "Change password", current="guess", password=new, again=new)
    assert "Current password: This is not your password" in wrong.text
    assert new not in wrong.response.text
    reader.press(wrong, "Change password", current=PASSWORD, password=new, again=new)
    assert [reader.sign_in("auditor", each).status for each in (new.strip(), new)] == [401, 200]


@pytest.mark.parametrize("url", ["http://127.0.0.1:8000", "https://127.0.0.1"])
def test_cookies_are_secure_when_the_site_is(console, engine, url):
    visitor = Visitor(replace(engine, settings=replace(engine.settings, public_url=url)))
    cookie = visitor.sign_in().response.history[0].headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie
    assert ("Secure" in cookie) == url.startswith("https")


@pytest.mark.parametrize(
    "header", [{"X-Forwarded-Proto": "https"}, {"Forwarded": 'for=192.0.2.1;proto="https"'}]
)
def test_cookies_are_secure_behind_a_proxy_that_ends_tls(console, engine, header):
    page = Visitor(engine).http.get("/console/login", headers=header)
    assert "Secure" in page.headers["set-cookie"]


def test_signing_in_leads_back_to_the_page_but_never_out_of_the_console(console, engine):
    visitor, login = Visitor(engine), {"name": "finance", "password": PASSWORD}
    asked = visitor.open("/invoices", view="Paid")
    assert str(visitor.press(asked, "Sign in", **login).response.url).endswith("s?view=Paid")
    asked = visitor.open("/login", next="//127.0.0.1:9/")
    assert visitor.press(asked, "Sign in", **login).response.history[0].headers["location"] == (
        "/console"
    )


def test_passwords_are_stored_as_argon2_and_the_schema_takes_nothing_else(real_hashes, books):
    Visitor(books.engine).join()
    [(stored,)] = books.sql("SELECT password_hash FROM users")
    assert stored.startswith("$argon2id$v=19$m=65536,")
    with pytest.raises(psycopg.errors.CheckViolation):
        books.sql("UPDATE users SET password_hash = 'secret'")


def test_no_password_key_or_link_is_logged_or_stored(billed, caplog):
    caplog.set_level(logging.DEBUG, "onerater")
    console = Visitor(billed.engine).join()
    key = console.press(console.open("/key/new"), "Create key", name="gateway").secret
    link = console.press(console.open("/customer/link", id="acme"), "Create link").secret
    assert console.follow(link).status == 200
    assert "GET /billing/{token}" in caplog.text
    logged = str([vars(record) for record in caplog.records if record.name.startswith("onerater")])
    stored = str(
        [billed.sql(f"TABLE {name}") for name in ("activity", "idempotency_keys", "sessions")]
    )
    for secret in (PASSWORD, key, link.rpartition(".")[2]):
        assert secret not in logged + stored


def test_an_operator_manages_users_and_keys(console, engine):
    new = {"password": PASSWORD, "again": PASSWORD}
    console.press(console.open("/user/new"), "Add user", name="audit/2026", **new)
    colleague = Visitor(engine)
    colleague.sign_in("audit/2026")
    assert colleague.open("/customer/new").status == 403
    console.press(console.open("/user/role", id="audit/2026"), "Set role", role="operator")
    colleague.sign_in("audit/2026")
    assert colleague.open("/customer/new").status == 200
    console.press(console.open("/user/disable", id="audit/2026"), "Disable user")
    assert not is_signed_in(colleague)
    console.press(console.open("/user/enable", id="audit/2026"), "Enable user")
    assert colleague.sign_in("audit/2026").status == 200
    assert console.open("/user/disable", id="finance").status == 409

    key = console.press(console.open("/key/new"), "Create key", name="gateway").secret
    headers = {"Authorization": f"Bearer {key}"}
    assert console.http.get("/v1/customers", headers=headers).status_code == 403
    console.press(console.open("/key/revoke", id="gateway"), "Revoke key")
    assert Visitor(engine).http.get("/v1/customers", headers=headers).status_code == 401


def test_users_are_managed_by_command(cli, engine):
    assert "at least 12" in cli("users", "create", "finance", input="short\n", code=2).err
    cli("users", "create", "finance", input=f"{PASSWORD}\n")
    cli("users", "create", "finance", "--generate", code=1)
    assert Visitor(engine).sign_in().status == 200
    password = cli("users", "password", "finance", "--generate").out.strip()
    assert Visitor(engine).sign_in("finance", password).status == 200
    cli("users", "disable", "finance")
    [user] = cli("users", "list", "--json").json
    assert (user["role"], bool(user["disabled_at"])) == ("operator", True)
    cli("users", "enable", "finance")
    assert Visitor(engine).sign_in("finance", password).status == 200


def test_serve_answers_the_console_with_its_own_assets(serve):
    with serve("--no-worker").client("none") as http:
        login = Shown(http.get("/", follow_redirects=True))
        assets = [*login.tree.xpath("//link/@href"), "/console/static/inter.woff2"]
        assert [http.get(href).status_code for href in assets] == [200] * 3
    assert "Sign in" in login.text
