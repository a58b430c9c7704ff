"""Send usage over HTTP, and read back what it will cost.

It needs a running server whose catalog has a plan `team` that prices the meter `envelopes`:

    ONERATER_URL=http://127.0.0.1:8000 ONERATER_API_KEY=... python examples/send_usage.py
"""

import os

from onerater.client import Client

with Client(os.environ["ONERATER_URL"], os.environ["ONERATER_API_KEY"]) as client:
    # With keys and ids of our own, running this again changes nothing.
    client.create_customer("example", name="Example Ltd", idempotency_key="example-customer")
    subscription = client.create_subscription(
        "example-team", customer="example", plan="team", idempotency_key="example-subscription"
    )

    for number in range(3):
        client.record(
            id=f"mailing-{number}",
            customer="example",
            meter="envelopes",
            time=subscription.started_at,
            value=500,
        )
    client.flush()

    usage = client.usage_so_far(subscription.id)
    for line in usage.lines:
        print(f"{line.quantity} {line.meter}: {line.amount} {usage.currency}")
