"""Printing what other prices would have made of the last periods."""

from onerater.billing.replay.comparing import Replay
from onerater.cli.output import print_list, say
from onerater.findings.wording import counted

_AMOUNTS = ["before", "after", "difference"]


def print_replay(replay: Replay, under: str = "the new prices") -> None:
    if not replay.replayed:
        return
    say(f"\nThe last periods' real usage under {under}, with fees that we price, net of tax:")
    fields = ["customer", "subscription", "periods", *_AMOUNTS, "currency"]
    fields += ["problem"] * any(row.problem for row in replay.differences)
    right = ["periods", *_AMOUNTS]
    print_list(replay.differences, fields, as_json=False, right=right, empty="No difference.")
    if replay.not_listed:
        say(f"And {counted(replay.not_listed, 'smaller difference')}.")
    if replay.replayed > 1:
        say(
            f"Of {replay.replayed:,} subscriptions, {replay.pay_more:,} would have paid more and "
            f"{replay.pay_less:,} less."
        )
        for total in replay.totals:
            say(f"In all, {total.after} in place of {total.before} {total.currency}.")
    say("Prepaid credit and minimums per phase are left out on both sides.")
    if replay.not_replayed:
        more = counted(replay.not_replayed, "more subscription")
        say(f"There was no time to replay {more}.")
