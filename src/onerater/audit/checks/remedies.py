"""What to do about the kinds of damage that several checks find."""

from decimal import Decimal

from onerater.findings.wording import command

RESTORE = (
    "No command writes this, so the database was changed by hand or is damaged. Put the rows back "
    f"from a backup, then: {command('audit')}"
)


def credit(number: str, amount: Decimal) -> str:
    return command("invoices credit", number, amount=f"{amount:f}", reason="Billed in error")


def settle_difference(subscription: str, overcharged: Decimal, number: str | None) -> str:
    """Says how to credit or charge the difference, since issued lines are final."""
    if overcharged > 0 and number:
        return f"Credit the difference, then dismiss this finding: {credit(number, overcharged)}"
    if overcharged < 0:
        price = f"{-overcharged:f}"
        charge = command(
            "subscriptions charge", subscription, description="Billed short", unit_price=price
        )
        return f"Charge the difference, then dismiss this finding: {charge}"
    return RESTORE
