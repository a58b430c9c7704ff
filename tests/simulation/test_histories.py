"""Once faults stop, billed equals owed. Replay a seed: python -m tests.simulation --seeds N"""

import ast
import re
import sys
from pathlib import Path

import pytest

from tests.simulation import model
from tests.simulation.clock_history import run_clock_history
from tests.simulation.coverage import COMMON
from tests.simulation.faults import CRASH, Once
from tests.simulation.history import run_history
from tests.simulation.processes import Scheduler
from tests.simulation.stories import STORIES, points_of, tell
from tests.simulation.world import Record

SEEDS = range(1, 13)
FAULTS = [
    *(f"crash {when} {what}" for when in ("before", "after") for what in ("commit", "call")),
    *(f"Stripe 500, effect {effect}" for effect in ("none", "full", "delayed")),
    *(f"webhook {fate}" for fate in ("dropped", "duplicated", "held back")),
    *("webhooks reordered", "webhooks concurrent", "Stripe 429", "Stripe time-out, effect full"),
    *("database connection lost", "idempotency key expired before the retry"),
]
# The command line crashes at every point. Here, only after each step that money depends on.
_WEIGHTY = re.compile(
    r"after .*(POST|hand_overs|measurements|ownerships|rater_moves|bank_|, invoices)"
)


def test_billed_equals_owed_through_every_kind_of_fault(create_database):
    total = Record()
    for seed in SEEDS:
        with create_database() as url:
            try:
                run_history(url, seed, total)
            except Exception as error:
                error.add_note(f"Replay it with: python -m tests.simulation --seeds {seed}")
                raise
    assert [fault for fault in FAULTS if not total.faults[fault]] == []
    assert [feature for feature in COMMON if not total.features[feature]] == []


@pytest.mark.parametrize("seed", [1, 2])
def test_billed_equals_owed_on_a_test_clock(database_url, seed):
    run_clock_history(database_url, seed, record := Record())
    assert (
        record.features["amounts compared"] and record.features["plan or seats changed in Stripe"]
    )


@pytest.mark.slow
def test_a_seed_replays_step_for_step(create_database):
    first, second = Record(), Record()
    for record in (first, second):
        with create_database() as url:
            run_history(url, 2, record)
    assert first.faults.total() > 20
    assert first.trace == second.trace


@pytest.mark.slow
@pytest.mark.parametrize("story", STORIES)
def test_a_story_ends_the_same_wherever_it_crashes(create_database, story):
    with create_database() as url:
        points = points_of(story, url)
    weighty = [number for number, point in enumerate(points) if _WEIGHTY.match(" ".join(point))]
    assert weighty
    for number in weighty:
        with create_database() as url:
            tell(story, url, Once(CRASH, number), record := Record())
        assert record.faults[f"crash {points[number].kind}"] == 1


def test_a_killed_process_runs_no_handler_and_keeps_only_what_it_committed(database_url):
    def kill_in_the_transaction(process, point):
        if point == ("before commit", "routing_changes") and "autocommitted" in steps:
            process.kill()

    def work():
        insert = "INSERT INTO routing_changes (subscription) VALUES (%s)"
        try:
            with scheduler.connection() as connection:
                connection.execute("SELECT pg_advisory_lock(7)")
                connection.execute(insert, ["kept"])
                steps.append("autocommitted")
                with connection.transaction():
                    connection.execute(insert, ["lost"])
        finally:
            steps.append("handler")

    steps, scheduler = [], Scheduler(database_url, min, kill_in_the_transaction)
    try:
        scheduler.start("writer", work)
        scheduler.run_until_all_end(lambda process: None)
        assert steps == ["autocommitted"]
        assert scheduler.ask("SELECT subscription FROM onerater.routing_changes") == [("kept",)]
        assert scheduler.ask("SELECT pg_try_advisory_lock(7)") == [(True,)]
    finally:
        scheduler.close()


def test_the_model_imports_only_the_standard_library():
    files = Path(model.__file__).parent.glob("*.py")
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]
    imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    imported |= {a.name for node in nodes if isinstance(node, ast.Import) for a in node.names}
    imported = {name for name in imported if not name.startswith(f"{model.__name__}.")}
    assert imported and imported <= sys.stdlib_module_names
