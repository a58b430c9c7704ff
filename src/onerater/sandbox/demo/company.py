"""The company's customers, and what they use. All of them are made up."""

import random
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from onerater.subscriptions.customer_details import Customer


class Account(NamedTuple):
    id: str
    name: str
    city: str
    postcode: str
    pays_by: Literal["card", "transfer"]
    plan: str
    seats: int
    country: str = "DE"
    vat_id: str | None = None

    @property
    def subscription(self) -> str:
        return f"{self.id}-mail"

    @property
    def customer(self) -> Customer:
        return Customer(
            id=self.id,
            name=self.name,
            email=f"accounts@{self.id}.example",
            street=f"{self.seats} Example Street",
            city=self.city,
            postcode=self.postcode,
            country=self.country,
            vat_id=self.vat_id,
        )


ACCOUNTS = [
    Account("alder", "Alder Analytics GmbH", "Hamburg", "20095", "card", "team", 12),
    Account("birch", "Birch Bicycles GmbH", "Münster", "48143", "card", "team", 6),
    Account("cedar", "Cedar Studio UG", "Leipzig", "04109", "card", "team", 4),
    Account("dogwood", "Dogwood Games GmbH", "Köln", "50667", "card", "business", 28),
    Account("elm", "Elm Robotics GmbH", "Stuttgart", "70173", "card", "business", 35),
    Account("fir", "Fir Coffee Roasters KG", "Bremen", "28195", "card", "team", 9),
    Account("hazel", "Hazel Logistics AG", "Duisburg", "47051", "transfer", "business", 80),
    Account("juniper", "Juniper Clinics gGmbH", "Freiburg", "79098", "transfer", "business", 54),
    Account("larch", "Larch Architects GmbH", "Dresden", "01067", "transfer", "team", 15),
    Account("maple", "Maple Publishing GmbH", "München", "80331", "transfer", "team", 22),
    Account("oak", "Oak Insurance AG", "Hannover", "30159", "transfer", "business", 120),
    Account(
        "pine", "Pine Lifts GmbH", "Graz", "8010", "transfer", "business", 31, "AT", "ATU99999993"
    ),
]
BY_ID = {account.id: account for account in ACCOUNTS}


class Reading(NamedTuple):
    customer: str
    meter: str
    time: datetime
    value: int

    @property
    def event(self) -> dict[str, object]:
        stamp = self.time.isoformat()
        return {**self._asdict(), "id": f"{self.meter}-{self.time:%Y%m%d-%H%M}", "time": stamp}


def daily_readings(start: datetime, end: datetime) -> Iterator[Reading]:
    """Yields the readings, oldest first. The same dates always give the same readings."""
    chance = random.Random(0)
    for day in range((end - start).days + 1):
        time = start + timedelta(days=day, hours=6)
        if time > end:
            return
        for account in ACCOUNTS:
            seats, per_seat = account.seats, 30 + day // 10 if time.weekday() < 5 else 5
            envelopes = seats * per_seat * chance.randint(70, 130) // 100
            yield Reading(account.id, "envelopes", time, envelopes)
            yield Reading(account.id, "gigabytes", time, seats * (600 + 2 * day) // 100)
            if day % 7 == 0:
                yield Reading(account.id, "mailboxes", time, seats // 3 + 2 + day // 28)
