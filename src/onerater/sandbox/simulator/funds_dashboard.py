"""Moving the account's own money without HTTP, as Stripe, a bank or another program would."""

from decimal import Decimal

from . import funds, payments, payouts
from .dashboard import Dashboard
from .world import ACCOUNT_CURRENCY


class FundsDashboard(Dashboard):
    def balance(self, currency: str = ACCOUNT_CURRENCY) -> int:
        """Return what is available and pending together."""
        with self._world.lock:
            return sum(part[currency] for part in funds.balances(self._world))

    def convert(self, currency: str, rate: str) -> None:
        """Settle this currency in euros from now on, at so many cents for each minor unit."""
        self._world.exchange_rates[currency] = Decimal(rate)

    def charge(self, amount: int, currency: str = ACCOUNT_CURRENCY) -> str:
        """Take a card payment that no invoice asked for, as a payment link does."""
        with self._world.lock:
            return payments.charge_without_invoice(self._world, amount, currency).id

    def bill_fee(self, amount: int, description: str = "Billing - Usage Fee") -> str:
        """Take one of Stripe's own fees, such as that for Billing, from the balance."""
        return self.move_balance(-amount, "stripe_fee", "fee", description=description)

    def move_balance(self, amount: int, type: str, category: str, **fields: str) -> str:
        """Make a balance transaction of any type and reporting category."""
        with self._world.lock:
            moved = funds.move(self._world, amount, ACCOUNT_CURRENCY, type, category)
            moved.update(**fields)
            return moved.id

    def pay_out(self, amount: int | None = None, currency: str = ACCOUNT_CURRENCY) -> str:
        """Pay out all that is available, as a schedule does. A negative balance is debited."""
        with self._world.lock:
            if amount is None:
                amount = funds.balances(self._world)[0][currency]
            return payouts.start_payout(self._world, amount, currency, automatic=True).id

    def fail_payout(self, payout: str, code: str = "account_closed") -> None:
        with self._world.lock:
            payouts.fail(self._world, self._world.plain("payout", payout), code)
