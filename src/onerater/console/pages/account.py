"""Signing in and out, and a user's own password."""

import secrets

from starlette.responses import Response

from onerater.access.sessions import LockedOutError, check_password, sign_in, sign_out
from onerater.access.users import PASSWORD_LENGTH_MIN, NewPassword, list_users, set_password
from onerater.console.fields import Field, FieldError, Typed
from onerater.console.forms import Done, Form, form
from onerater.console.frame import SESSION_COOKIE, Visit, check_csrf, redirect, route
from onerater.console.rendering import ROOT, address
from onerater.core.transactions import Kind
from onerater.errors import RefusedError

_LOGIN_COOKIE = "onerater_login"
_LOGIN_BYTES_MAX = 20_000

NEW_PASSWORD = [
    Field(
        "password",
        "New password",
        "password",
        hint=f"At least {PASSWORD_LENGTH_MIN} characters.",
        is_required=True,
    ),
    Field("again", "The same again", "password", is_required=True),
]


@route(address("/login"), "", "anyone", posts_bytes_max=_LOGIN_BYTES_MAX)
def login(visit: Visit) -> Response:
    # There is no session yet, so the form is tied to a cookie of its own.
    csrf = visit.request.cookies.get(_LOGIN_COOKIE)
    name, problem, status = str(visit.form.get("name", "")).strip(), None, 200
    if visit.request.method == "POST":
        check_csrf(visit, csrf)
        try:
            secret = sign_in(visit.engine, name, str(visit.form.get("password", "")))
        except RefusedError as error:
            problem, status = str(error), 429 if isinstance(error, LockedOutError) else 401
        else:
            wanted = visit.option("next") or ROOT
            response = redirect(wanted if wanted.startswith(f"{ROOT}/") else ROOT)
            visit.set_cookie(response, SESSION_COOKIE, secret)
            return response
    csrf = csrf or secrets.token_urlsafe()
    has_users = bool(list_users(visit.engine))
    page = visit.show("login", status, csrf=csrf, name=name, problem=problem, has_users=has_users)
    visit.set_cookie(page, _LOGIN_COOKIE, csrf)
    return page


@form("/logout", "", who="user")
def logout(visit: Visit) -> Form:
    def act(typed: Typed) -> Done:
        sign_out(visit.engine, visit.user)
        return Done("Signed out.", address("/login"))

    return Form("Sign out", "Sign out", ROOT, act)


@form("/password", "", who="user", kind=Kind.REPEATABLE)
def change_own_password(visit: Visit) -> Form:
    def act(typed: Typed) -> Done:
        request = read_new_password(typed)
        try:
            check_password(visit.engine, visit.user.name, typed["current"])
        except LockedOutError:
            raise
        except RefusedError:
            raise FieldError({"current": "This is not your password."}) from None
        set_password(visit.engine, visit.user.name, request)
        return Done("Password changed.", address("/login"))

    fields = [Field("current", "Current password", "password", is_required=True), *NEW_PASSWORD]
    about = "You will be signed out everywhere, and can then sign in with the new one."
    return Form("Change your password", "Change password", ROOT, act, fields, about=about)


def read_new_password(typed: Typed) -> NewPassword:
    if typed["password"] != typed["again"]:
        raise FieldError({"again": "The two passwords differ."})
    return typed.read(NewPassword)
