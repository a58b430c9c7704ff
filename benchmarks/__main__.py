"""Runs benchmarks on a PostgreSQL of their own. Exits 1 if a target is missed."""

import argparse
import signal
import sys
import traceback
from importlib import import_module
from pathlib import Path

from benchmarks.harness.results import Figure, Results, describe_machine, say
from benchmarks.harness.stage import Stage, own_server, stage_on

# These share one database, in this order. Any other gets a new one.
ON_LARGE_BOOKS = ["audit", "bank_statement", "console", "other_calls", "closing"]
# Each is a module here, with `run(stage)` yielding figures.
NAMES = [
    "event_batches",
    "single_events",
    "sweep",
    "contract_sweep",
    "idle_sweep",
    "usage_so_far",
    "ingest_during_sweep",
    "large_customer",
    "two_sweeps",
    "stale_statistics",
    "webhooks",
    "renewals",
    *ON_LARGE_BOOKS,
]


def main() -> int:
    options = _read_options()
    # As on Ctrl-C, the server is stopped and its folder removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    chosen = options.names or NAMES
    runs = [[name] for name in chosen if name not in ON_LARGE_BOOKS]
    runs.append([name for name in ON_LARGE_BOOKS if name in chosen])
    with own_server() as server:
        conditions = {"scale": options.scale, "history": options.history}
        results = Results(options.json, describe_machine(server.url) | conditions)
        for names in filter(None, runs):
            with stage_on(server, options.scale, options.history, options.peers) as stage:
                for name in names:
                    _run(name, stage, results)
    results.print_table()
    return not results.are_all_met


def _run(name: str, stage: Stage, results: Results) -> None:
    """One that fails does not cost the others their turn."""
    say(f"Running {name}")
    earlier_commands = len(stage.commands)
    try:
        for figure in import_module(f"benchmarks.{name}").run(stage):
            results.add(name, figure)
    except (Exception, SystemExit):
        traceback.print_exc()
        results.add(name, Figure("failed to finish", 1, "", at_most=0))
    for figure in stage.memory_figures(earlier_commands):
        results.add(name, figure)


def _read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"all by default: {', '.join(NAMES)}")
    add("--scale", type=float, default=1, help="multiplies every size; from 0.001 to 100")
    add("--history", action="store_true", help="first load a year of events and invoices")
    add("--peers", action="store_true", help="also install and time other billing systems")
    add("--json", type=Path, default=Path("build/benchmarks.json"), help="default: %(default)s")
    options = parser.parse_args()
    if unknown := sorted(set(options.names) - set(NAMES)):
        parser.error(f"no benchmark is named {', '.join(unknown)}; use {', '.join(NAMES)}")
    if not 0.001 <= options.scale <= 100:
        parser.error("--scale must be from 0.001 to 100")
    return options


if __name__ == "__main__":
    sys.exit(main())
