"""A catalog with something for every term, and a contract that uses every key."""

from tests.books import plan
from tests.contracts.shorthand import SSO
from tests.mail.parties import ADDRESS, apply_seller

METERS = """
[meters]
envelopes = { aggregation = "sum", name = "Envelopes" }
sms = { aggregation = "sum", name = "SMS", dimensions = ["country", "route"] }
"""
SUPPORT = '[addons.support]\ncurrency = "EUR"\ninterval = "month"\nprice = "40.00"\n'
EVERYTHING = """
po_number = "PO 7"
currency = "EUR"
spend_threshold = "9000.00"
trial_days = 0
billed_through = 2026-04-01
usage_from = 2026-04-01
bill_on_first_of_month = true
fees_in_arrears = false
committed_until = 2027-04-01
renewal = { uplift_percent = "5", notice_days = 60 }
pauses = [{ start = 2026-08-01, end = 2026-09-01 }]

[[phases]]
start = 2026-04-01
plan = "team"
seats = 20
seat_price = "7.00"
base_price = "0"
addons = { sso = 1, support = 0 }
addon_prices = { support = "30.00", sso = "100.00" }
discounts = [{ percent = "20", on = "all" }, { amount = "10.00", on = "usage" }]
minimum = { amount = "500.00" }
prepaid = { amount = "50.00", roll_over = true }

[phases.usage.envelopes]
model = "graduated"
included = 0
tiers = [{ up_to = 1000, price = "0.02" }, { price = "0.01", flat = "5" }]

[phases.usage.sms]
included_per_seat = 10
rates = [
  { where = { country = "US" }, model = "volume", tiers = [{ flat = "1" }] },
  { where = { country = "DE" }, model = "unit", price = "0.07" },
  { where = { country = "DE", route = "a,b=c: 5%" }, model = "unit", price = "0.12" },
  { where = { country = "FR" }, model = "package", size = 100, price = "4", included = 5 },
]

[[phases]]
start = 2026-10-01T12:30:00
clear = ["usage.envelopes", "prepaid", "addon_prices.sso"]
seats = 40
addons = {}
discounts = []
usage.sms = { rates = [] }
"""


def open_shop(books):
    team = plan(more='name = "Team"', envelopes="0.01", sms="0.09")
    apply_seller(books, team, SSO, SUPPORT, meters=METERS)
    books.customer(email="billing@acme.example", **ADDRESS | {"name": "Acme Logistics GmbH"})
    return books
