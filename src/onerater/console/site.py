"""Every address that a browser may ask for."""

from importlib import import_module
from pkgutil import iter_modules

from starlette.responses import Response
from starlette.routing import BaseRoute, Mount
from starlette.staticfiles import StaticFiles

from onerater.console import pages
from onerater.console.frame import ROUTES, Visit, page, redirect, route
from onerater.console.rendering import ROOT, STATIC
from onerater.errors import NotFoundError

for _module in iter_modules(pages.__path__):
    import_module(f"{pages.__name__}.{_module.name}")


@route("/", "", "anyone")
@route(f"{ROOT}/", "", "anyone")
def _to_home(visit: Visit) -> Response:
    return redirect(ROOT)


# Last, so that it takes only what no page does.
@page("/{unknown:path}", "")
def _no_such_page(visit: Visit) -> Response:
    raise NotFoundError("There is no such page.")


def console_routes() -> list[BaseRoute]:
    return [Mount(f"{ROOT}/static", StaticFiles(directory=STATIC)), *ROUTES]
