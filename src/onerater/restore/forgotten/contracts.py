"""Contracts that were entered or amended since the backup."""

from onerater.core.db.pool import Connection
from onerater.errors import RefusedError
from onerater.findings.wording import command
from onerater.rating.periods import format_time
from onerater.restore.forgotten.invoice_list import Issued
from onerater.subscriptions.store.contracts import last_applied


def refuse_forgotten_contract(connection: Connection, issued: Issued) -> None:
    """Refuses while the list knows of a newer contract, as older terms would be billed unseen."""
    if issued.subscription and (listed := issued.contract_applied_at):
        known = last_applied(connection, issued.subscription)
        if known is None or known < listed:
            raise RefusedError(
                f"The contract of {issued.subscription} was entered or amended on "
                f"{format_time(listed)}, after the backup. Apply its latest file first: "
                + command("contracts apply", "FILE")
            )
