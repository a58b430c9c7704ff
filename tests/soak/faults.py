"""What goes wrong. Each part has a thread that troubles it, so faults overlap at random."""

import signal
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import timedelta

import psutil
import psycopg

from onerater.core.db import embedded
from onerater.core.db.stalls import WRITERS
from tests.databases import kill_postgres, postgres_processes
from tests.frames import eventually

_TICK_SECONDS = 0.2


class Trouble:
    """Goes through its faults in a new order each time, and through all of them at least once."""

    calm_seconds = 5, 15
    # What the part writes to.
    table = "events"

    def __init__(self, installation, name, random):
        self.installation, self.name, self.random = installation, name, random

    def run(self, stopping):
        is_first_round = True
        while is_first_round or not stopping.is_set():
            for fault in self.random.sample(self.faults(), len(self.faults())):
                self.wait(self.calm())
                if stopping.is_set() and not is_first_round:
                    return
                self.installation.note(f"{self.name}: {fault.__name__}")
                fault()
            is_first_round = False

    def faults(self):
        raise NotImplementedError

    def calm(self):
        return self.random.uniform(*self.calm_seconds)

    def wait(self, seconds):
        time.sleep(seconds)

    def right_moment(self):
        """A write takes milliseconds, so by chance few faults would meet one."""
        return write_under_way(self.installation, self.table)

    def suspend_for(self, seconds, find_processes):
        with ExitStack() as stack:
            with self.right_moment():
                stack.enter_context(suspended(find_processes()))
            time.sleep(seconds)


class Service(Trouble):
    """A process that a supervisor starts again. Once up, it must never end by itself."""

    def __init__(self, installation, name, random, arguments, ready, **environment):
        super().__init__(installation, name, random)
        self._arguments, self._ready, self._environment = arguments, ready, environment
        self._start()

    def faults(self):
        return [self.suspend, self.kill, self.terminate]

    def assert_running(self):
        assert self.process.poll() is None, (self.process, self.process.log_path.read_text())

    def suspend(self):
        self.suspend_for(self.random.uniform(1, 8), lambda: [psutil.Process(self.process.pid)])

    def kill(self):
        self._restart(signal.SIGKILL, -signal.SIGKILL)

    def terminate(self):
        self._restart(signal.SIGTERM, 0)

    def _restart(self, number, exit_code):
        self.assert_running()
        with self.right_moment():
            self.process.send_signal(number)
        assert self.process.wait(120) == exit_code, self.process.log_path.read_text()
        self._start()

    def _start(self):
        def is_up():
            if self.process is None or self.process.poll() is not None:
                self.process = self.installation.start(*self._arguments, **self._environment)
            return any(line["message"].startswith(self._ready) for line in self.process.log())

        self.process = None
        eventually(is_up)


class Worker(Service):
    table = "invoices"

    def __init__(self, installation, name, random, **environment):
        ready = "The worker has started"
        super().__init__(installation, name, random, ["worker"], ready, **environment)

    def calm(self):
        # A worker runs every job as it starts, so that is when a fault is likeliest to meet one.
        return self.random.choice([self.random.random(), super().calm()])


class Postgres(Trouble):
    def right_moment(self):
        eventually(self.installation.is_ready)
        return super().right_moment()

    def faults(self):
        return [self.suspend, self.kill, self.restart]

    def suspend(self):
        home = self.installation.home
        self.suspend_for(self.random.uniform(1, 5), lambda: postgres_processes(home))

    def kill(self):
        with self.right_moment():
            kill_postgres(self.installation.home)
        self.installation.start_database()

    def restart(self):
        with self.right_moment():
            assert embedded.stop(self.installation.home)
        self.installation.start_database()


class Clocks(Trouble):
    calm_seconds = 1, 7

    def faults(self):
        return [
            self.minutes_pass,
            self.weeks_pass,
            self.set_back,
            self.set_a_year_on,
            self.set_host,
        ]

    def wait(self, seconds):
        """Keeps Stripe's clock running meanwhile."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self.installation.let_pass()
            time.sleep(_TICK_SECONDS)

    def minutes_pass(self):
        self.installation.let_pass(timedelta(minutes=self.random.randint(1, 14)))

    def weeks_pass(self, days=None):
        """That is a leap to the workers, so somebody has to say that the date is right."""
        self.installation.let_pass(timedelta(days=days or self.random.randint(15, 35)))
        eventually(lambda: self.installation.run("clock", "confirm")[0] == 0)

    def set_back(self):
        self._be_wrong(-self.random.choice([timedelta(minutes=2), timedelta(days=3)]))

    def set_a_year_on(self):
        """Nobody confirms this date, so nothing may be billed by it."""
        self._be_wrong(timedelta(days=365))

    def set_host(self):
        self.installation.host_clock.set(self.random.randint(-400, 400) * 86_400)

    def _be_wrong(self, by):
        self.installation.set_database_clock(by)
        self.wait(self.random.uniform(2, 6))
        self.installation.set_database_clock()


def interrupt_command(installation, command, random):
    """Suspends it, kills it or leaves it alone, while it is writing if that can be caught."""
    fault = random.choice(["suspend", "kill", None])
    if not (fault and _comes_to_write(installation, command)):
        return
    installation.note(f"{command.args[3]}: {fault}")
    if fault == "kill":
        command.kill()
        return
    with suspended([psutil.Process(command.pid)]):
        time.sleep(random.uniform(1, 8))


def _comes_to_write(installation, command):
    """The command has only just been started, so its session is taken to be any new writer."""
    url = installation.database_url
    with suppress(psycopg.OperationalError), psycopg.connect(url, autocommit=True) as connection:
        earlier = set(connection.execute("SELECT pid FROM pg_stat_activity"))
        while command.poll() is None:
            if set(connection.execute(f"SELECT pid FROM ({WRITERS}) writers")) - earlier:
                return True
            time.sleep(0.02)
    return False


@contextmanager
def write_under_way(installation, table):
    """Delays the next write to the table, if one comes soon, until the block ends."""
    waiting = f"SELECT FROM pg_locks WHERE relation = 'onerater.{table}'::regclass AND NOT granted"
    with ExitStack() as stack:
        with suppress(psycopg.OperationalError):
            # Closing waits for no answer, which a suspended server would never give.
            connection = stack.enter_context(closing(psycopg.connect(installation.database_url)))
            connection.execute(f"SET lock_timeout = '2s'; LOCK onerater.{table} IN SHARE MODE")
            deadline = time.monotonic() + 2
            while time.monotonic() < deadline and not connection.execute(waiting).rowcount:
                time.sleep(0.02)
            time.sleep(0.3)  # Other writers queue up too.
        yield


@contextmanager
def suspended(processes):
    try:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()
