"""Runs benchmarks, each on a new database. Exits 1 if a target is missed."""

import argparse
import signal
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.harness.results import Figure, describe_machine, print_table, write_json
from benchmarks.harness.stage import own_server, stage_on

# Each is a module here, with `run(stage)` yielding figures.
NAMES = [
    "event_batches",
    "single_events",
    "sweep",
    "idle_sweep",
    "usage_so_far",
    "ingest_during_sweep",
    "large_customer",
    "two_sweeps",
    "stale_statistics",
]


def main() -> int:
    options = _read_options()
    # As on Ctrl-C, the server is stopped and its folder removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    figures: dict[str, list[Figure]] = {}
    with own_server() as server:
        machine = describe_machine(server.url)
        for name in options.names or NAMES:
            print(f"Running {name}", file=sys.stderr)
            with stage_on(server, options.scale, options.history, options.peers) as stage:
                figures[name] = [*import_module(f"benchmarks.{name}").run(stage)]
                figures[name] += stage.memory_figures()
    conditions = {**machine, "scale": options.scale, "history": options.history}
    print_table(conditions, figures)
    write_json(options.json, conditions, figures)
    return any(figure.is_met is False for found in figures.values() for figure in found)


def _read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"all by default: {', '.join(NAMES)}")
    add("--scale", type=float, default=1, help="multiplies every size; from 0.001 to 10")
    add("--history", action="store_true", help="first load a year of events and invoices")
    add("--peers", action="store_true", help="also install and time other billing systems")
    add("--json", type=Path, default=Path("build/benchmarks.json"), help="default: %(default)s")
    options = parser.parse_args()
    if unknown := sorted(set(options.names) - set(NAMES)):
        parser.error(f"no benchmark is named {', '.join(unknown)}; use {', '.join(NAMES)}")
    if not 0.001 <= options.scale <= 10:
        parser.error("--scale must be from 0.001 to 10")
    return options


if __name__ == "__main__":
    sys.exit(main())
