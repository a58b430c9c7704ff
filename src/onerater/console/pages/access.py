"""Users and API keys, for operators."""

from starlette.responses import Response

from onerater.access import keys, users
from onerater.access.keys import NewKey
from onerater.access.store.users import Role
from onerater.access.users import NewUser
from onerater.console.fields import Field, Typed
from onerater.console.forms import Done, Form, form
from onerater.console.frame import Visit, page
from onerater.console.pages.account import NEW_PASSWORD, read_new_password
from onerater.console.rendering import address
from onerater.errors import RefusedError

_BACK = address("/access")
_ROLES = {
    "read_only": "Read-only: sees the books and changes nothing",
    "operator": "Operator: changes anything, users and keys included",
}
_SCOPES = {"usage": "Sending usage only", "full": "The whole API"}


@page("/access", "access", "operator")
def access(visit: Visit) -> Response:
    engine = visit.engine
    return visit.show("access", users=users.list_users(engine), keys=keys.list_keys(engine))


@form("/user/new", "access")
def new_user(visit: Visit) -> Form:
    def act(typed: Typed) -> Done:
        read_new_password(typed)
        users.create_user(visit.engine, typed.read(NewUser))
        return Done(f"Added {typed['name']}.")

    fields = [
        Field(
            "name", "Name", is_required=True, hint="Every change they make is recorded under it."
        ),
        Field("role", "Role", "radio", "read_only", choices=_ROLES, is_required=True),
        *NEW_PASSWORD,
    ]
    return Form("Add a user", "Add user", _BACK, act, fields)


@form("/user/password", "access")
def reset_password(visit: Visit) -> Form:
    name = _someone_else(visit)

    def act(typed: Typed) -> Done:
        users.set_password(visit.engine, name, read_new_password(typed))
        return Done(f"Changed the password of {name}.")

    about = "It signs them out, and lifts a lock-out."
    return Form(f"New password for {name}", "Set password", _BACK, act, NEW_PASSWORD, about=about)


@form("/user/role", "access")
def change_role(visit: Visit) -> Form:
    name = _someone_else(visit)

    def act(typed: Typed) -> Done:
        role: Role = "operator" if typed["role"] == "operator" else "read_only"
        users.set_role(visit.engine, name, role)
        return Done(f"Changed the role of {name}.")

    fields = [Field("role", "Role", "radio", choices=_ROLES, is_required=True)]
    about, edits = "It signs them out.", _edits(visit, name)
    return Form(f"Role of {name}", "Set role", _BACK, act, fields, about=about, edits=edits)


@form("/user/disable", "access")
def disable_user(visit: Visit) -> Form:
    name = _someone_else(visit)

    def act(typed: Typed) -> Done:
        users.disable_user(visit.engine, name)
        return Done(f"Disabled {name}.")

    about = "They are signed out at once. API keys and customers' links that they made still work."
    return Form(f"Disable {name}", "Disable user", _BACK, act, about=about, is_destructive=True)


@form("/user/enable", "access")
def enable_user(visit: Visit) -> Form:
    name = _someone_else(visit)

    def act(typed: Typed) -> Done:
        users.enable_user(visit.engine, name)
        return Done(f"Enabled {name}.")

    return Form(f"Enable {name}", "Enable user", _BACK, act, edits=_edits(visit, name))


@form("/key/new", "access")
def new_key(visit: Visit) -> Form:
    def act(typed: Typed) -> Done:
        key = keys.create_key(visit.engine, typed.read(NewKey))
        return Done(f"The key {typed['name']} is shown only once.", secret=key)

    fields = [
        Field("name", "Name", is_required=True, hint="What will use it, such as mail-gateway."),
        Field("scope", "Good for", "radio", "usage", choices=_SCOPES, is_required=True),
    ]
    return Form("Create an API key", "Create key", _BACK, act, fields)


@form("/key/revoke", "access")
def revoke_key(visit: Visit) -> Form:
    name = visit.argument()

    def act(typed: Typed) -> Done:
        keys.revoke_key(visit.engine, name)
        return Done(f"Revoked {name}.")

    about = "Whatever uses it is refused within a second. This cannot be undone."
    return Form(f"Revoke {name}", "Revoke key", _BACK, act, about=about, is_destructive=True)


def _edits(visit: Visit, name: str) -> dict[str, dict[str, object]]:
    return {
        f"user:{name}": user.model_dump(include={"role", "disabled_at"})
        for user in users.list_users(visit.engine)
        if user.name == name
    }


def _someone_else(visit: Visit) -> str:
    """Refuses the user's own name, so that the last operator cannot shut everybody out."""
    if visit.argument() == visit.user.name:
        raise RefusedError("Another operator has to do this to your own account.")
    return visit.argument()
