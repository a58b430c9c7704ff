"""What the finance person does: credit notes, statements, payments, and undoing them."""

from contextlib import suppress

from onerater.bank.importing import import_statement
from onerater.bank.matching import Ignore, Match, ignore_entries, match_entry, undo_entry
from onerater.receivables.adjustments import WriteOff, write_off
from onerater.receivables.credit_notes import NewCreditNote, issue_credit_note
from onerater.receivables.payments import (
    NewPayment,
    NewRefund,
    PaymentUndo,
    record_payment,
    record_refund,
    undo_payment,
)
from onerater.receivables.reissuing import Reissue, reissue_invoice
from onerater.sandbox.simulator import Refusal
from tests.bank.readers.files import camt, statement
from tests.receivables import desk
from tests.simulation.billed import POOL, billed_lines, totals_of
from tests.simulation.catalogs import cents_of, money
from tests.simulation.usage_steps import void

_BANK_ACCOUNTS = {
    "EUR": "DE02120300000000202051",
    "USD": "DE02500105170137075030",
    "JPY": "DE02100500000054540402",
}


def credit_usage(world, account):
    """Sometimes the events are corrected as well, which must not give the money back twice."""
    if world.has_terms:
        _credit_pool(world, account)
        return
    lines, owed = billed_lines(world), world.model.owed(world.now)
    totals = totals_of(lines)
    settled = [
        line
        for line in lines
        if line.key[:2] == (account.name, "envelopes") and line.key not in account.credited
        if 0 < line.cents == totals[line.key] == owed[line.key]
    ]
    if not settled or world.unacknowledged_batches:
        return
    line = world.random.choice(settled)
    key, cents = line.key, world.random.randint(1, line.cents)
    if not _credit(world, line, cents):
        return
    account.credited.append(key)
    events = account.owes.events.values()
    if world.random.random() < 0.6:
        if line.issuer == "stripe":
            world.reconcile_fully()
        void(
            world,
            account,
            next(e for e in events if e.meter == key.item and key.start <= e.time < key.end),
        )
        world.did("usage corrected after a credit note")
    fall = max(0, owed[key] - world.model.owed(world.now)[key])
    world.model.adjustments[key] -= max(0, cents - fall)


def _credit_pool(world, account):
    usage = [line for line in billed_lines(world) if line.key.end and line.cents > 0]
    own = [line for line in usage if line.key.subscription == account.name]
    for line in world.random.sample(own, min(1, len(own))):
        if _credit(world, line, cents := world.random.randint(1, line.cents)):
            world.credited_pools[line.key._replace(item=POOL)] += cents


def credit_charge(world, account):
    for line in [line for line in billed_lines(world) if line.key[:2] == (account.name, "charges")]:
        if line.cents > 0 and _credit(world, line, cents := world.random.randint(1, line.cents)):
            world.model.adjustments[line.key] -= cents
            return


def _credit(world, line, cents):
    is_done = False
    if line.issuer == "us":
        amount = world.accounts[line.key.subscription].money(cents)
        request = NewCreditNote(lines=[{"position": line.place, "amount": amount}])
        is_done = world.insist(
            issue_credit_note, line.invoice, request, logged_as="invoice credited"
        )
    elif world.sim.invoice(line.invoice)["status"] == "paid":
        credited = {"type": "invoice_line_item", "invoice_line_item": line.place, "amount": cents}
        note = {"invoice": line.invoice, "lines": [credited]}
        with suppress(Refusal):
            total = world.sim.request("GET", "/v1/credit_notes/preview", **note)["total"]
            note[world.random.choice(["credit_amount", "refund_amount"])] = total
            is_done = world.sim.request("POST", "/v1/credit_notes", **note)
    if is_done:
        world.did(f"credit note by {line.issuer}", f"{cents} off {line.key}")
    return is_done


def reissue(world, account):
    """It changes nothing that is owed, but for the tax."""
    if payment := _choose_payment(world, account):
        number = payment[0]
        if world.insist(reissue_invoice, number, Reissue(), logged_as="invoice reissued"):
            world.did("invoice reissued", number)


def _choose_payment(world, account):
    """An invoice's number and cents: in full, short or over, and whether or not it is open."""
    invoices = world.books.sql(
        "SELECT number, total FROM invoices WHERE subscription = %s AND issuer = 'onerater'"
        " AND total > 0 ORDER BY id",
        [account.name],
    )
    if not invoices:
        return None
    number, total = world.random.choice(invoices)
    return number, max(
        1, cents_of(total, account.owes.currency) + world.random.choice([0, 0, -150, 150])
    )


def transfer(world, account):
    random, day = world.random, str(world.now.date())
    if not (payment := _choose_payment(world, account)):
        return
    number, cents = payment
    serial = next(world.serials)
    text = f"{random.choice([number, number.lower(), 'thanks'])} order x{serial}y"
    amount, purse = account.money(cents), account.owes.purse
    booking = desk.transfer(amount, text, account.customer, day, reference=f"B{serial}")
    world.transfers.append((booking, account.owes.currency))
    world.model.cash[purse] += cents
    world.did("bank transfer", f"{account.name}: {cents} for {text!r}")
    if random.random() < 0.15:
        world.transfers.append((desk.reversal(amount, text, day), account.owes.currency))
        world.model.cash[purse] -= cents
        world.did("bank transfer reversed")


def import_transfers(world, first=0):
    statements = []
    for currency in sorted({currency for _, currency in world.transfers[first:]}):
        bookings = [booking for booking, each in world.transfers[first:] if each == currency]
        text = statement(*bookings, name=f"{currency}{first}", account=_BANK_ACCOUNTS[currency])
        statements.append(text.replace('Ccy="EUR"', f'Ccy="{currency}"'))
    assert world.insist(import_statement, camt(*statements))
    if world.result.known:
        world.did("statement overlapping" if world.result.added else "statement repeated")


def receive_statement(world, account):
    known = len(world.transfers)
    for _ in range(world.random.randint(0, 2)):
        transfer(world, account)
    if world.transfers:
        import_transfers(world, world.random.randint(0, min(known, len(world.transfers) - 1)))


def undo_match(world, account):
    matched = "SELECT id FROM bank_entries WHERE state = 'matched' AND counterparty = %s ORDER BY 1"
    for (entry,) in world.books.sql(matched, [account.customer])[-1:]:
        if world.insist(undo_entry, entry, logged_as="entry undone"):
            world.did("bank match undone", f"entry {entry}")


def match_by_hand(world):
    """A doubtful reversal is set aside with its original. The rest goes to whoever sent it."""
    for reversal, original, state in world.books.sql(
        "SELECT r.id, o.id AS original, o.state FROM bank_entries r JOIN bank_entries o"
        " ON (o.text, o.amount) = (r.text, -r.amount) WHERE r.state = 'unmatched' AND r.amount < 0"
    ):
        if state == "matched":
            # Its surplus may have been paid back since.
            while not world.insist(undo_entry, original):
                refund = next(note for note, (_, cents) in world.payments.items() if cents < 0)
                _undo(world, refund)
        world.insist(ignore_entries, Ignore(entries=[reversal, original], reason="Reversed"))
        world.did("bank reversal settled by hand", f"entry {reversal}")
    waiting = "SELECT id, counterparty FROM bank_entries WHERE state = 'unmatched' AND amount > 0"
    for entry, payer in world.books.sql(f"{waiting} ORDER BY id"):
        if world.insist(match_entry, entry, Match(customer=payer), logged_as="entry matched"):
            world.did("bank entry matched by hand", f"entry {entry}")


def pay_or_undo(world, account):
    recorded = [note for note, (purse, _) in world.payments.items() if purse == account.owes.purse]
    if recorded and world.random.random() < 0.6:
        _undo(world, recorded[0])
    else:
        _pay_by_cheque(world, account)


def _pay_by_cheque(world, account, too_much=0):
    if payment := _choose_payment(world, account):
        # An amount that no transfer has, or the two would be offered as one.
        note, cents = f"cheque {next(world.serials)}", payment[1] + 7 + too_much
        request = NewPayment(amount=account.money(cents), invoices=[payment[0]], note=note)
        if world.insist(record_payment, request, logged_as="payment recorded"):
            _note_payment(world, account, note, cents)


def refund_credit(world, account):
    if world.random.random() < 0.7:
        _pay_by_cheque(world, account, too_much=100_000)
    customer, currency = account.owes.purse
    for (credit,) in world.books.sql(
        "SELECT balance FROM customer_credits"
        " WHERE (customer, currency, holder) = (%s, %s, 'onerater') AND balance > 0",
        [customer, currency],
    ):
        note, most = f"refund {next(world.serials)}", cents_of(credit, currency)
        cents = world.random.choice([most, world.random.randint(1, most)])
        amount = money(cents, currency)
        request = NewRefund(customer=customer, currency=currency, amount=amount, note=note)
        if world.insist(record_refund, request, logged_as="refund recorded"):
            _note_payment(world, account, note, -cents)


def _note_payment(world, account, note, cents):
    world.payments[note] = (account.owes.purse, cents)
    world.model.cash[account.owes.purse] += cents
    kind = "payment" if cents > 0 else "refund"
    world.did(f"{kind} recorded", f"{account.name}: {cents} by {note}")


def _undo(world, note):
    [(payment,)] = world.books.sql("SELECT id FROM payments WHERE note = %s", [note])
    if world.insist(undo_payment, payment, PaymentUndo(), logged_as="payment undone"):
        purse, cents = world.payments.pop(note)
        world.model.cash[purse] -= cents
        world.did("payment undone", note)


def write_off_debt(world, account):
    for number, due in world.books.sql(
        "SELECT number, amount_due FROM invoices"
        " WHERE subscription = %s AND issuer = 'onerater' AND amount_due > 0 ORDER BY id LIMIT 1",
        [account.name],
    ):
        most = cents_of(due, account.owes.currency)
        cents = world.random.choice([most, world.random.randint(1, most)])
        request = WriteOff(amount=account.money(cents))
        if world.insist(write_off, number, request, logged_as="invoice written off"):
            world.model.forgiven[account.owes.purse] += cents
            world.did("debt written off", f"{cents} of {number}")
