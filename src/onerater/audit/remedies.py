"""What to do about the kinds of damage that several checks find."""

from decimal import Decimal

from onerater.findings.wording import command

RESTORE = (
    "No command writes this, so the database was changed by hand or is damaged. Put the rows back "
    f"from a backup, then: {command('audit')}"
)
_THEN_DISMISS = "Then dismiss this finding."


def credit(number: str) -> str:
    return command("invoices", "credit", number, "--reason", "Billed in error")


def settle_difference(subscription: str, overcharged: Decimal, number: str | None) -> str:
    """Issued lines are final, so the money is put right beside them."""
    if overcharged > 0 and number:
        return f"Credit the difference: {credit(number)} --amount {overcharged:f}. {_THEN_DISMISS}"
    if overcharged < 0:
        charge = command("subscriptions", "charge", subscription, "Billed short", -overcharged)
        return f"Charge the difference: {charge}. {_THEN_DISMISS}"
    return RESTORE
