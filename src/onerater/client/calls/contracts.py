"""Applying and reading contracts."""

from collections.abc import Iterator, Mapping

from onerater.client import replies
from onerater.client.calls.requests import Requests, given, path_of
from onerater.client.calls.subscriptions import RestOfTerm


class ContractCalls(Requests):
    def apply_contract(
        self,
        contract: Mapping[str, object],
        *,
        correct: bool = False,
        rest_of_term: RestOfTerm = None,
        preview: bool = False,
        confirm: str | None = None,
        idempotency_key: str | None = None,
    ) -> replies.ContractOutcome:
        """Creates or amends a subscription. `contract` has the keys of a contract's file."""
        query = given(correct=correct, rest_of_term=rest_of_term, preview=preview, confirm=confirm)
        # A preview must not use up the key of the real change.
        key = None if preview else idempotency_key
        return self._write(
            replies.ContractOutcome, "POST", "/contracts", contract, key, query=query
        )

    def get_contract(self, subscription: str) -> replies.Contract:
        return self._read(replies.Contract, path_of("contracts", subscription))

    def list_contracts(self, *, customer: str | None = None) -> Iterator[replies.Contract]:
        return self._every(replies.Page[replies.Contract], "/contracts", customer=customer)
