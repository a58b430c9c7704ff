"""The rules of docs/architecture.md that neither mypy nor an import contract can see."""

import ast
import re
import tomllib
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
SOURCE = ROOT / "src" / "onerater"
# These manage the server, sessions and whole databases, not the rows of one table.
PLUMBING = ("core/db/", "restore/backups/", "stripe/client/session.py", "client/")
WRITE = re.compile(
    r"\b(?:INSERT INTO|UPDATE|DELETE FROM|TRUNCATE|COPY|MERGE INTO)\s+(?:onerater\.)?(\w+)"
)
CALLS_OF_STRIPE = {"get", "find", "post", "each", "pages", "request"}


@pytest.fixture(scope="module")
def modules():
    paths = (path for path in SOURCE.rglob("*.py") if "simulator" not in path.parts)
    return {str(path.relative_to(SOURCE)): ast.parse(path.read_text()) for path in paths}


def calls_in(tree):
    return (node for node in ast.walk(tree) if isinstance(node, ast.Call))


def name_called(call):
    return getattr(call.func, "attr", None) or getattr(call.func, "id", None)


def tables_written(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from WRITE.findall(node.value)
    for call in calls_in(tree):
        if name_called(call) == "copy_rows" and isinstance(call.args[1], ast.Constant):
            yield call.args[1].value


def owner_of(module):
    """A file in a `store` folder, or a folder there, for a table with many queries."""
    found = re.match(r".*\bstore/\w+", module)
    return found[0] if found else f"no store, but {module}"


def test_each_table_is_written_by_one_store(modules, books):
    tables = {name for (name,) in books.sql("SELECT relname FROM pg_stat_user_tables")}
    writers = defaultdict(set)
    for module, tree in modules.items():
        if not module.startswith(PLUMBING):
            for table in tables.intersection(tables_written(tree)):
                writers[table].add(owner_of(module))
    assert writers["subscriptions"] == {"subscriptions/store/subscriptions"}
    assert {
        table: owners
        for table, owners in writers.items()
        if len(owners) > 1 or min(owners).startswith("no store")
    } == {}


def test_only_stores_run_statements_without_a_row_type(modules):
    assert {
        module
        for module, tree in modules.items()
        if "/store/" not in module and not module.startswith(PLUMBING)
        for call in calls_in(tree)
        if name_called(call) in ("execute", "executemany", "cursor", "copy_rows")
    } == set()


def test_the_rules_contract_covers_every_module_that_calls_stripe(modules):
    """The half of a move that prices seats has a session too, for its lock and connection."""
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    [rule] = [each for each in contracts["contracts"] if each.get("id") == "the-rule"]
    covered = tuple(f"{name}." for name in rule["source_modules"])
    callers = {
        f"onerater.{module.replace('/', '.')}"
        for module, tree in modules.items()
        if "onerater.stripe.client.session" in ast.unparse(tree)
        for call in calls_in(tree)
        if name_called(call) in CALLS_OF_STRIPE and "session" in ast.unparse(call.func)
    }
    assert "onerater.moves.in_stripe.creating.py" in callers
    assert {caller for caller in callers if not caller.startswith(covered)} == set()
