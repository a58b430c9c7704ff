"""Runs random histories, or crashes the stories at every point. See docs/proof.md."""

import argparse
import signal
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from tests.databases import database_maker, migrated_server
from tests.simulation.clock_history import run_clock_history
from tests.simulation.coverage import EVERYTHING, LONG_RUN
from tests.simulation.faults import CRASH, Once
from tests.simulation.history import run_history
from tests.simulation.stories import STORIES, points_of, tell
from tests.simulation.world import BrokenPromiseError, Record


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seeds", default="1-24", help="A-B, or one seed to print its trace")
    parser.add_argument("--stories", action="store_true", help="instead of random histories")
    parser.add_argument("--test-clock", action="store_true", help="histories on a test clock")
    parser.add_argument("--processes", type=int, default=1)
    options, began = parser.parse_args(), time.monotonic()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    total, count, failed = Record(), 0, []
    with (
        tempfile.TemporaryDirectory() as home,
        migrated_server(Path(home)) as server_url,
        ProcessPoolExecutor(options.processes) as pool,
    ):
        runs = _story_runs(server_url) if options.stories else _seed_runs(options)
        outcomes = zip(runs, pool.map(partial(_try, server_url), runs.values()), strict=True)
        for name, (record, failure) in _until_interrupted(outcomes, pool):
            count += 1
            if len(runs) == 1:
                print(*record.trace, sep="\n")
            if failure:
                print(f"{name} failed:\n{failure}\n", flush=True)
                failed.append(name)
            total.faults += record.faults
            total.features += record.features
            if count % 50 == 0:
                print(
                    f"{count:,} of {len(runs):,}, {total.faults.total():,} faults", file=sys.stderr
                )
    if len(runs) > 1:
        _print_counts("Faults", total.faults)
        _print_counts("Exercised", total.features)
    if count >= LONG_RUN and not (options.stories or options.test_clock):
        failed += [f"never {name!r}" for name in EVERYTHING if not total.features[name]]
    print(
        f"{count:,} histories, {total.faults.total():,} faults, "
        f"{time.monotonic() - began:,.0f} s. Failed: {', '.join(failed) or 'none'}."
    )
    return bool(failed)


def _until_interrupted(outcomes, pool):
    """Ctrl-C still gives the figures so far."""
    try:
        yield from outcomes
    except KeyboardInterrupt:
        pool.shutdown(cancel_futures=True)


def _seed_runs(options):
    history = run_clock_history if options.test_clock else run_history
    first, _, last = options.seeds.partition("-")
    numbers = range(int(first), int(last or first) + 1)
    return {f"seed {seed}": partial(history, seed=seed) for seed in numbers}


def _story_runs(server_url):
    runs = {}
    for story in STORIES:
        with database_maker(server_url) as create, create() as url:
            points = points_of(story, url)
        print(f"{story.__name__}: {len(points)} points", flush=True)
        for number, point in enumerate(points):
            name = f"{story.__name__} {number}, {point.kind} ({point.detail})"
            runs[name] = partial(tell, story, weather=Once(CRASH, number))
    return runs


def _try(server_url, run):
    record = Record()
    try:
        with database_maker(server_url) as create, create() as url:
            run(url, record=record)
    except Exception as error:
        is_verdict = isinstance(error, BrokenPromiseError) and not error.__cause__
        return record, str(error) if is_verdict else traceback.format_exc()
    return record, None


def _print_counts(title, counts):
    print(f"{title}:", *(f"{counts[name]:9,}  {name}" for name in sorted(counts)), sep="\n")


if __name__ == "__main__":
    sys.exit(main())
