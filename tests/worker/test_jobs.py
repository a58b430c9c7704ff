import threading
from dataclasses import replace

from onerater.jobs.pulse import read_pulse
from onerater.jobs.runner import Job, run_job
from onerater.worker.repeating import working
from tests.frames import eventually


def test_a_stuck_or_failing_job_delays_no_other(engine):
    release, slow_runs, quick_runs = threading.Event(), [], []
    jobs = [
        Job("slow", lambda engine: (slow_runs.append(1), release.wait()), 1, is_exclusive=False),
        Job("failing", lambda engine: 1 / 0, 1),
        Job("quick", lambda engine: quick_runs.append(engine.actor), 1),
    ]
    with working(engine, jobs):
        eventually(lambda: len(quick_runs) >= 3)
        assert (slow_runs, quick_runs[0]) == ([1], "worker")
        release.set()
    failures = {run.job: run.failure for run in read_pulse(engine).jobs if run.failure}
    assert failures == {"failing": "ZeroDivisionError"}


def test_an_hourly_job_that_fails_is_soon_tried_again(engine, monkeypatch):
    monkeypatch.setattr("onerater.worker.repeating._FIRST_BACKOFF_SECONDS", 0.1)
    divisors = [1, 0, 0]
    with working(engine, [Job("hourly", lambda engine: 1 / divisors.pop(), 3600)]):
        [run] = eventually(lambda: [run for run in read_pulse(engine).jobs if run.succeeded_at])
    assert (run.failure, divisors) == (None, [])


def test_an_exclusive_job_runs_in_one_worker_at_a_time(engine):
    runs = []

    def run_again_meanwhile(engine):
        runs.append("first")
        run_job(replace(engine), Job("job", lambda engine: runs.append("second"), 60))

    run_job(engine, Job("job", run_again_meanwhile, 60))
    run_job(engine, Job("job", lambda engine: runs.append("third"), 60))
    assert runs == ["first", "third"]


def test_the_pulse_stops_two_minutes_after_the_last_job(engine, books):
    assert not read_pulse(engine).is_alive
    run_job(engine, Job("job", lambda engine: None, 60))
    books.move_to("2026-04-01T00:02:00Z")
    assert read_pulse(engine).is_alive
    books.move_to("2026-04-01T00:02:01Z")
    assert not read_pulse(engine).is_alive
