"""What goes wrong, and when. A world asks its weather at every point that a process reaches."""

import re
from datetime import timedelta

from onerater.sandbox.simulator import Fault

CRASH, CUT_OFF, STALL, PAUSE = "crash", "database connection lost", "stall", "pause"


class Calm:
    """Nothing goes wrong, and processes run one after another."""

    def choose(self, ready):
        return ready[0]

    def at(self, process, point):
        return None

    def fault_for(self, method, path):
        return None

    def fate_of_webhook(self):
        return None


class Storm(Calm):
    def __init__(self, random):
        self.random = random
        self.severity = random.choice([0.8, 1.2, 1.5])
        self.is_deaf = False

    def choose(self, ready):
        return self.random.choice(ready)

    def at(self, process, point):
        if point.kind == "before statement":
            return self._draw({CUT_OFF: 0.0005, PAUSE: 0.05})
        # Most harm is done around the few calls that change something in Stripe.
        weight = 8 if point.detail.startswith(("POST", "DELETE", "hand_overs")) else 1
        weight = 0.2 if point.detail == "nothing" else weight
        odds = {CRASH: 0.012 * weight, CUT_OFF: 0.002 * weight, STALL: 0.004 * weight}
        return self._draw(odds | {PAUSE: 0.3})

    def fault_for(self, method, path):
        random, is_read = self.random, method == "get"
        if random.random() >= (0.12 if is_read else 0.5) * self.severity:
            return None
        reply = random.choice(["rate_limit", "lock_timeout", *["server_error", "drop"] * 3])
        if is_read or reply in ("rate_limit", "lock_timeout"):
            return Fault(reply)
        if path.endswith("add_lines"):
            effect = random.choice(["none", "partial", "full", "delayed"])
            minutes = random.choice([1, 20, 59, 61, 26 * 60])
            return Fault(reply, effect, random.randint(1, 3), timedelta(minutes=minutes))
        effect = random.choice(["none", "full", "delayed"])
        return Fault(reply, effect, delay=timedelta(minutes=random.choice([1, 20, 55])))

    def fate_of_webhook(self):
        if self.is_deaf:
            return "dropped"
        odds = {"dropped": 0.2, "dropped unanswered": 0.05, "held back": 0.25}
        return self._draw(odds | {"duplicated": 0.1, "duplicated under a new id": 0.07})

    def _draw(self, odds):
        luck = self.random.random() / self.severity
        for fate, chance in odds.items():
            if (luck := luck - chance) < 0:
                return fate
        return None


class Once(Calm):
    """One fault, at the point with this number or the first that fits this pattern.

    Whoever is paused there runs last.
    """

    def __init__(self, fate=None, where=None):
        self.fate, self.where, self.points, self.victim = fate, where, [], None

    def choose(self, ready):
        return next((process for process in ready if process is not self.victim), ready[0])

    def at(self, process, point):
        if point.kind == "before statement":
            return None
        self.points.append(point)
        fits = isinstance(self.where, str) and re.search(self.where, " ".join(point))
        if self.victim is not None or not (fits or self.where == len(self.points) - 1):
            return None
        self.victim = process
        return self.fate
