"""What every request for a page passes through, so that no page can forget who may ask for it."""

import hmac
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeVar
from urllib.parse import quote

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from onerater.access.sessions import find_session, set_notice
from onerater.access.store.sessions import Session
from onerater.catalog.days import load_days
from onerater.console.formats import SELLER_ZONE
from onerater.console.rendering import ROOT, address, render
from onerater.core.engine import Engine
from onerater.errors import InvalidInputError
from onerater.findings.store.findings import Finding
from onerater.pauses.current import current_pauses
from onerater.web.admission import ReceivedRequest
from onerater.web.bodies import check_storable
from onerater.web.problems import ProblemError, as_problem

SESSION_COOKIE = "onerater_session"
FORM_BYTES_MAX = 1_000_000
PAGE_SIZE = 50

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; font-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Robots-Tag": "noindex",
}

# "anyone" is for the login page and signed links, which check for themselves.
Who = Literal["anyone", "user", "operator"]
Handler = Callable[["Visit"], Response]
_Choice = TypeVar("_Choice")

ROUTES: list[Route] = []


@dataclass
class Visit:
    engine: Engine
    request: Request
    section: str
    session: Session | None = None
    form: FormData = field(default_factory=FormData)
    # Why billing is paused, which every page tells a signed-in user.
    pauses: list[Finding] = field(default_factory=list)

    @property
    def user(self) -> Session:
        assert self.session is not None, "only open pages have no session"
        return self.session

    @property
    def is_operator(self) -> bool:
        return self.session is not None and self.session.role == "operator"

    @cached_property
    def options(self) -> dict[str, str]:
        """The query, without what was left empty."""
        query = self.request.query_params.items()
        return {name: value.strip() for name, value in query if value.strip()}

    def option(self, name: str) -> str | None:
        return self.options.get(name)

    def argument(self, name: str = "id") -> str:
        if value := self.request.query_params.get(name):
            return value
        raise InvalidInputError(f"This address lacks its {name}.")

    def number(self, name: str = "id") -> int:
        text = self.argument(name)
        if not (text.isascii() and text.isdigit() and len(text) < 19):
            raise InvalidInputError(f"The {name} in this address must be a number.")
        return int(text)

    def choice(self, name: str, choices: Mapping[str, _Choice]) -> _Choice:
        """Returns the choice that the query names, or else the first."""
        chosen = self.option(name) or next(iter(choices))
        if chosen not in choices:
            raise InvalidInputError(f"The {name} in this address is not one that the page has.")
        return choices[chosen]

    def here(self, **changes: object) -> str:
        """Returns this page's address, with some of its query changed."""
        path = self.request.scope["path"].removeprefix(ROOT)
        return address(path, **{**self.request.query_params, **changes})

    def show(self, template: str, status: int = 200, /, **context: Any) -> Response:
        notice = self.session and self.session.notice
        if notice:
            set_notice(self.engine, self.user, None)
        page = render(template, visit=self, notice=notice, now=self.engine.now(), **context)
        return HTMLResponse(page, status)

    def set_cookie(self, response: Response, name: str, value: str) -> None:
        # A proxy's word needs no trust here: a false one only keeps the cookie from its sender.
        origins = (
            self.engine.settings.public_url,
            self.request.scope["scheme"],
            self.request.headers.get("x-forwarded-proto", ""),
        )
        forwarded = self.request.headers.get("forwarded", "").lower().replace('"', "")
        is_secure = "proto=https" in forwarded or any(
            origin.lower().startswith("https") for origin in origins
        )
        response.set_cookie(name, value, path=ROOT, secure=is_secure, httponly=True, samesite="lax")


def page(path: str, section: str, who: Who = "user") -> Callable[[Handler], Handler]:
    """Registers a page that only reads. To change anything, make a `form`."""
    return route(f"{ROOT}{path}", section, who)


def route(
    path: str, section: str, who: Who, *, posts_bytes_max: int = 0
) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        async def answer(request: Request) -> Response:
            # For the log, which names the pattern and never the address.
            request.scope["route"] = registered
            visit = Visit(request.app.state.engine, request, section)
            try:
                response = await _admit(visit, who, handler, posts_bytes_max)
            except Exception as error:
                problem = as_problem(error)
                response = HTMLResponse(
                    render("problem", visit=visit, notice=None, problem=problem), problem.status
                )
            finally:
                await visit.form.close()
            response.headers.update(_HEADERS)
            return response

        methods = ["GET", "POST"] if posts_bytes_max else ["GET"]
        registered = Route(path, answer, methods=methods, include_in_schema=False)
        ROUTES.append(registered)
        return handler

    return register


def redirect(location: str) -> Response:
    return RedirectResponse(location, 303)


def attachment(file_name: str, disposition: str = "attachment") -> dict[str, str]:
    return {"Content-Disposition": f"{disposition}; filename*=UTF-8''{quote(file_name, safe='')}"}


def check_csrf(visit: Visit, expected: str | None) -> None:
    sent = str(visit.form.get("csrf", ""))
    is_foreign = visit.request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
    if is_foreign or not expected or not hmac.compare_digest(sent.encode(), expected.encode()):
        detail = "This form is out of date or came from another site. Open it again and retry."
        raise ProblemError(403, "forbidden", detail)


async def _admit(visit: Visit, who: Who, handler: Handler, bytes_max: int) -> Response:
    request = visit.request
    is_post = request.method == "POST"
    if who != "anyone":
        secret = request.cookies.get(SESSION_COOKIE, "")
        visit.session = await run_in_threadpool(find_session, visit.engine, secret)
        if visit.session is None:
            return redirect(address("/login", next=None if is_post else visit.here()))
        if who == "operator" and not visit.is_operator:
            raise ProblemError(403, "forbidden", "Your role is read-only. Ask an operator.")
        visit.engine = visit.engine.acting_as(f"user:{visit.session.name}")
    if not is_post:
        return await _handle(handler, visit)
    async with request.app.state.admission.body(bytes_max, request.scope, request.receive) as file:
        visit.form = await ReceivedRequest(request, file).form(max_files=1, max_fields=5_000)
        if visit.session:
            check_csrf(visit, visit.session.csrf)
        return await _handle(handler, visit)


async def _handle(handler: Handler, visit: Visit) -> Response:
    check_storable([dict(visit.request.query_params), dict(visit.form)])
    return await run_in_threadpool(_in_sellers_zone, handler, visit)


def _in_sellers_zone(handler: Handler, visit: Visit) -> Response:
    """Calls the handler with the seller's time zone set.

    Each call on the thread pool has a context of its own, so the zone ends with it.
    """
    with visit.engine.db.connection() as connection:
        SELLER_ZONE.set(load_days(connection).zone)
        if visit.session:
            visit.pauses = current_pauses(connection)
    return handler(visit)
