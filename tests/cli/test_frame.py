import subprocess
import sys
from dataclasses import replace

from onerater.cli.frame import REGISTERED
from onerater.cli.listing import COMMANDS
from onerater.cli.output import progress
from tests.frames import run_command


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "onerater", "--help"]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert "sweep" in ran.stdout
    assert {name for name in imported if name.startswith("onerater.")} == {
        "onerater.cli",
        "onerater.cli.listing",
    }
    assert not imported & {"psycopg", "pydantic", "fastapi", "rich", "stripe"}


def test_every_command_is_listed_and_has_help(cli):
    for listed in COMMANDS:
        cli(listed.name, "--help")
    for path in list(REGISTERED):
        assert f"Usage: onerater {path}" in cli(*path.split(), "--help").out
    summarised = [listed.name for listed in COMMANDS if listed.summary]
    assert sorted(summarised) == sorted({listed.name for listed in COMMANDS})


def test_users_text_is_neither_markup_nor_an_escape(cli):
    name = "[bold]A[/x] :smile: \x1b[2J\x9b\nB"
    cli("customers", "create", "acme", "--name", name)
    for command in (["list"], ["show", "acme"]):
        assert r"[bold]A[/x] :smile: \x1b[2J\x9b\nB" in cli("customers", *command).out
    as_json = cli("customers", "list", "--json")
    assert as_json.json[0]["name"] == name
    assert not {"\x1b", "\x9b"} & set(as_json.out)


def test_an_expected_failure_is_one_line_on_standard_error(cli, tmp_path):
    for arguments, words in [
        (["catalog", "apply", tmp_path / "absent.toml"], "absent.toml: No such file"),
        (["catalog", "apply", tmp_path], "Is a directory"),
        (["invoices", "show", "INV-9"], "no invoice 'INV-9'"),
        (["invoices", "show", "\udcff"], "UTF-8"),
        (["sweep", "--until", "soon"], "not a date"),
        (["customers", "create", "a", "--country", "Narnia"], "country:"),
        (["db", "stop"], "no embedded server"),
    ]:
        ran = cli(*arguments, code=2)
        [line] = ran.err.splitlines()
        assert (words in line, ran.out) == (True, ""), line


def test_migrate_builds_an_empty_database_once(engine, create_database):
    with create_database("template0") as url:
        settings = replace(engine.settings, database_url=url)
        assert "0010_worker" in run_command(settings, None, "migrate").out
        assert run_command(settings, None, "migrate", "--json").json == {"applied": []}


def test_progress_is_drawn_only_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    for is_terminal in (False, True):
        monkeypatch.setattr(sys.stderr, "isatty", lambda answer=is_terminal: answer)
        with progress("Rows [read]", total=5) as advance:
            advance(5)
        out, err = capsys.readouterr()
        assert (out, "Rows [read]" in err) == ("", is_terminal)
