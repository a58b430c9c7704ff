"""Every change is a form: filled in, perhaps previewed, and acted on at most once."""

import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from http import HTTPStatus
from typing import Any, NamedTuple

import msgspec
from starlette.datastructures import FormData
from starlette.responses import Response

from onerater.access.sessions import set_notice
from onerater.console.fields import Field, FieldError, Typed
from onerater.console.frame import FORM_BYTES_MAX, Visit, Who, redirect, route
from onerater.console.rendering import ROOT
from onerater.console.rows import Layout
from onerater.console.sent import Sending, Sent
from onerater.core.engine import Engine
from onerater.core.transactions import Kind
from onerater.core.unchanged import Facts, as_facts
from onerater.errors import ChangedError, InvalidInputError, OneraterError
from onerater.previews import confirming
from onerater.web.problems import as_problem

_TOKEN = re.compile(r"[\w-]{20,100}", re.ASCII)
_INCOMPLETE = "This form is incomplete. Open it again and retry."
_SECRET_GONE = "It was created, but is shown only once. If you missed it, create another."


class Done(NamedTuple):
    notice: str
    # By default, the page that the form was reached from.
    location: str | None = None
    # Shown in the reply alone, and never stored.
    secret: str | None = None


class Panel(NamedTuple):
    """A template under panels/, and what it shows."""

    template: str
    shown: Any
    # Fields that a preview wants answered with its confirmation. They are read from the request.
    asks: Sequence[Field] = ()

    def firm_figures(self, previewed_at: datetime) -> Any:
        return self.shown


@dataclass(frozen=True)
class Form:
    """`preview` does the real thing and shows its result; the engine that it has rolls back.

    `edits` gives, by subject, the values that the operation passes to `refuse_if_changed`.

    A form with a `layout` has rows, and is built from what was sent. `afresh` then builds it on a
    colleague's newer version, from the values that it was opened with, and says what it did.
    """

    title: str
    submit: str
    back: str
    act: Callable[[Typed], Done]
    fields: Sequence[Field] = field(default_factory=list)
    preview: Callable[[Typed], Panel] | None = None
    about: str = ""
    above: Panel | None = None
    is_destructive: bool = False
    edits: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    layout: Layout | None = None
    afresh: Callable[[Mapping[str, str]], tuple["Form", str]] | None = None


class _Opened(msgspec.Struct):
    """What a form that edits something showed when it was opened."""

    facts: dict[str, Facts] = {}
    values: dict[str, str] = {}


Build = Callable[[Visit], Form]

# By path.
FORMS: dict[str, tuple[Build, Kind]] = {}


def form(
    path: str,
    section: str,
    *,
    who: Who = "operator",
    bytes_max: int = FORM_BYTES_MAX,
    kind: Kind = Kind.ATOMIC,
) -> Callable[[Build], Build]:
    """Registers a form. It is for operators, unless it touches only the user's own account."""

    def register(build: Build) -> Build:
        FORMS[path] = build, kind
        handle = route(f"{ROOT}{path}", section, who, posts_bytes_max=bytes_max)
        handle(lambda visit: _answer(visit, build, kind))
        return build

    return register


def _answer(visit: Visit, build: Build, kind: Kind) -> Response:
    if visit.request.method != "POST":
        shown = build(visit)
        # With nothing to fill in, it opens on its preview.
        opens_on_preview = shown.preview and not shown.fields
        preview = _preview(visit, build, Typed()) if opens_on_preview else None
        return _show(visit, shown, _defaults(shown), preview=preview)
    token, step = str(visit.form.get("token", "")), visit.form.get("step")
    if not _TOKEN.fullmatch(token):
        raise InvalidInputError(_INCOMPLETE)
    # Before the form is built, as the first sending may have removed what it was about.
    sending = Sending(visit, token, kind)
    if sent := sending.earlier():
        return _repeat(visit, build, sent)
    visit.engine = visit.engine.having_seen(_opened(visit).facts)
    shown = build(visit)
    typed = _typed(visit, shown)
    if shown.layout and step not in ("preview", "confirm"):
        return _show(visit, shown, _defaults(shown), token=token)
    if step == "edit":
        return _show(visit, shown, typed, token=token)
    try:
        typed.check(shown.fields)
    except OneraterError as error:
        return _show(visit, shown, typed, token=token, error=error)
    if shown.preview and step != "confirm":
        return _show_preview(visit, build, typed, token=token)
    return _act(visit, build, shown, typed, sending)


def _act(visit: Visit, build: Build, shown: Form, typed: Typed, sending: Sending) -> Response:
    result: Done | OneraterError | None = None

    def act(engine: Engine) -> Sent:
        nonlocal result
        try:
            if shown.preview:
                confirmation = str(visit.form.get("confirmation", ""))
                engine = confirming.confirm(engine, confirmation, _rehearsal(visit, build, typed))
            result = build(replace(visit, engine=engine)).act(typed)
        except OneraterError as error:
            result = error
            return Sent(as_problem(error).status, str(error))
        notice = _SECRET_GONE if result.secret else result.notice
        return Sent(HTTPStatus.SEE_OTHER, notice, result.location or shown.back)

    sent = sending.act_once(act)
    match result:
        case None:
            return _repeat(visit, build, sent)
        case ChangedError() if shown.preview:
            return _show_preview(visit, build, typed, error=result)
        case ChangedError():
            return _show_afresh(visit, build, typed, result)
        case OneraterError():
            return _show(visit, shown, typed, error=result)
    if result.secret:
        return visit.show("secret", form=shown, done=result)
    set_notice(visit.engine, visit.user, result.notice)
    return redirect(result.location or shown.back)


def _rehearsal(visit: Visit, build: Build, typed: Typed) -> confirming.Operation[Panel]:
    """Returns the form's preview as an operation.

    A form keeps the engine that it was built with, so it is built again for each run.
    """

    def operation(engine: Engine) -> Panel:
        preview = build(replace(visit, engine=engine)).preview
        assert preview is not None
        return preview(typed)

    return operation


def _preview(visit: Visit, build: Build, typed: Typed) -> confirming.Previewed[Panel]:
    return confirming.preview(visit.engine, _rehearsal(visit, build, typed))


def _show_preview(
    visit: Visit,
    build: Build,
    typed: Typed,
    *,
    token: str | None = None,
    error: ChangedError | None = None,
) -> Response:
    try:
        preview = _preview(visit, build, typed)
    except ChangedError as stale:
        return _show_afresh(visit, build, typed, stale)
    except OneraterError as refusal:
        return _show(visit, build(visit), typed, token=token, error=refusal)
    return _show(visit, build(visit), typed, token=token, preview=preview, error=error)


def _show_afresh(visit: Visit, build: Build, typed: Typed, error: ChangedError) -> Response:
    """Shows the form with today's values, except in the fields that this person changed."""
    shown, opened = build(visit), _opened(visit).values
    if shown.afresh:
        shown, advice = shown.afresh(opened)
        untouched = build(replace(visit, form=FormData()))
        merged, now = _defaults(shown), FormData(opened=_opened_now(untouched))
    else:
        merged, now = _with_own_changes(_defaults(shown), opened, typed), FormData()
        advice = "The form now has the newer values, with your own changes on top."
    return _show(replace(visit, form=now), shown, merged, error=ChangedError(f"{error} {advice}"))


def _with_own_changes(newer: Typed, opened: Mapping[str, str], typed: Typed) -> Typed:
    merged = Typed(newer)
    for name in {**opened, **typed}:
        if name not in typed:
            merged.pop(name, None)
        elif typed[name] != opened.get(name):
            merged[name] = typed[name]
    return merged


def _defaults(shown: Form) -> Typed:
    return Typed({each.name: str(each.value) for each in shown.fields if each.value is not None})


def _opened(visit: Visit) -> _Opened:
    try:
        return msgspec.json.decode(str(visit.form.get("opened") or "{}"), type=_Opened)
    except msgspec.DecodeError:
        raise InvalidInputError(_INCOMPLETE) from None


def _opened_now(shown: Form) -> str:
    facts = {subject: as_facts(values) for subject, values in shown.edits.items()}
    return msgspec.json.encode(_Opened(facts, _defaults(shown))).decode() if facts else ""


def _repeat(visit: Visit, build: Build, sent: Sent) -> Response:
    """Answers a form that was sent before with what came of it then."""
    if sent.location:
        notice = f"{sent.message} The form was sent again, which changed nothing more."
        set_notice(visit.engine, visit.user, notice.strip())
        return redirect(sent.location)
    shown = build(visit)
    error = InvalidInputError(f"This form was sent before, and refused: {sent.message}")
    return _show(visit, shown, _typed(visit, shown), error=error)


def _typed(visit: Visit, shown: Form) -> Typed:
    typed = Typed()
    for each in shown.fields:
        if isinstance(value := visit.form.get(each.name), str) and value.strip():
            typed[each.name] = value if each.kind == "password" or each.choices else value.strip()
    return typed


def _show(
    visit: Visit,
    shown: Form,
    typed: Typed,
    *,
    token: str | None = None,
    preview: confirming.Previewed[Panel] | None = None,
    error: OneraterError | None = None,
) -> Response:
    faults: Mapping[str, str] = {}
    if error:
        faults = error.faults if isinstance(error, FieldError) else {"": str(error)}
    labels = {each.name: each.label for each in shown.fields if each.name}
    return visit.show(
        "form",
        as_problem(error).status if error else 200,
        form=shown,
        typed=typed,
        token=token or secrets.token_urlsafe(),
        preview=preview and preview.result,
        confirmation=preview and preview.confirmation,
        opened=visit.form.get("opened") or _opened_now(shown),
        faults=faults,
        labels=shown.layout.labels() if shown.layout else labels,
    )
