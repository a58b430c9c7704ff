"""The `onerater` command. A command's file is imported only when that command is asked for."""

import sys
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from onerater.cli.listing import COMMANDS

if TYPE_CHECKING:
    from onerater.core.clock import Clock
    from onerater.core.settings import Settings

# Plain help, because Rich's takes longer to import than all the rest.
_PLAIN: dict[str, Any] = {
    "add_completion": False,
    "rich_markup_mode": None,
    "pretty_exceptions_enable": False,
    "context_settings": {"help_option_names": ["--help", "-h"], "max_content_width": 100},
}


def main(
    arguments: Sequence[str] | None = None,
    settings: "Settings | None" = None,
    clock: "Clock | None" = None,
) -> None:
    """Runs a command and exits: 0 for success, 1 for findings or refusals, 2 for wrong input."""
    root = typer.Typer(cls=_Root, no_args_is_help=True, **_PLAIN)
    root.callback()(_onerater)
    typer.main.get_command(root).main(
        sys.argv[1:] if arguments is None else arguments, "onerater", obj=(settings, clock)
    )


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"onerater {version('onerater')}")
        raise typer.Exit


def _onerater(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Billing for customers on Stripe and on bank transfer: one unit, one rater, per line."""


class _Root(TyperGroup):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for listed in COMMANDS:
            if listed.summary or listed.name not in self.commands:
                self.add_command(TyperCommand(listed.name, help=listed.summary))

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in self.commands:
            self.add_command(_load(args[0], self.commands[args[0]].help), args[0])
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        from onerater.cli.frame import invocation

        with invocation(*ctx.obj):
            return super().invoke(ctx)


def _load(name: str, summary: str | None) -> Any:
    from onerater.cli.frame import REGISTERED

    for listed in COMMANDS:
        if listed.name == name:
            import_module(f"{__name__}.{listed.file}")
    app = typer.Typer(name=name, no_args_is_help=name not in REGISTERED, **_PLAIN)
    if name in REGISTERED:
        app.command(name)(REGISTERED[name])
        return typer.main.get_command(app)
    app.callback(help=summary)(lambda: None)
    for path, function in REGISTERED.items():
        group, _, verb = path.partition(" ")
        if group == name:
            app.command(verb)(function)
    return typer.main.get_command(app)
