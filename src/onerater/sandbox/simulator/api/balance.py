"""The account's balance, its transactions and its payouts."""

from collections import Counter

from .. import funds, payouts
from ..errors import Refusal
from ..records import Json, Plain
from ..routing import Call, listable, pick, retrievable, route

retrievable("/v1/balance_transactions", "balance_transaction")
listable(
    "/v1/balance_transactions",
    "balance_transaction",
    indexed="source",
    others="created currency type",
)
retrievable("/v1/payouts", "payout")
listable("/v1/payouts", "payout", others="created status")


@route("GET /v1/balance")
def retrieve_balance(call: Call) -> Json:
    def shown(amounts: Counter[str]) -> list[Json]:
        return [{"amount": amount, "currency": code} for code, amount in amounts.items()]

    available, pending = map(shown, funds.balances(call.world))
    return {"object": "balance", "available": available, "pending": pending, "livemode": False}


@route("POST /v1/payouts", "amount! currency! description metadata statement_descriptor")
def create_payout(call: Call) -> Plain:
    params = call.params
    if params["amount"] < 1:
        raise Refusal("The amount must be at least 1.", param="amount")
    more = pick(params, ("description", "metadata", "statement_descriptor"))
    return payouts.start_payout(call.world, params["amount"], params["currency"], **more)


@route("POST /v1/payouts/{id}/cancel")
def cancel_payout(call: Call) -> Plain:
    payout = call.world.plain("payout", call.id)
    payouts.cancel(call.world, payout)
    return payout


@route("POST /v1/payouts/{id}/reverse")
def reverse_payout(call: Call) -> Plain:
    return payouts.reverse(call.world, call.world.plain("payout", call.id))
