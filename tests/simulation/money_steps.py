"""What the finance person does: credit notes, statements, payments, and undoing them."""

from contextlib import suppress

from onerater.bank.importing import import_statement
from onerater.bank.matching import Ignore, Match, ignore_entries, match_entry, undo_entry
from onerater.receivables.credit_notes import NewCreditNote, issue_credit_note
from onerater.receivables.payments import NewPayment, PaymentUndo, record_payment, undo_payment
from onerater.sandbox.simulator import Refusal
from tests.bank.readers.files import camt, statement
from tests.receivables import desk
from tests.simulation.billed import billed_lines, totals_of
from tests.simulation.catalogs import euros
from tests.simulation.usage_steps import void


def credit_usage(world, account):
    """Sometimes the events are corrected as well, which must not give the money back twice."""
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


def credit_charge(world, account):
    for line in [line for line in billed_lines(world) if line.key[:2] == (account.name, "charges")]:
        if line.cents > 0 and _credit(world, line, cents := world.random.randint(1, line.cents)):
            world.model.adjustments[line.key] -= cents
            return


def _credit(world, line, cents):
    is_done = False
    if line.issuer == "us":
        request = NewCreditNote(lines=[{"position": line.place, "amount": euros(cents)}])
        is_done = world.insist(
            issue_credit_note, line.invoice, request, logged_as="invoice credited"
        )
    elif world.sim.invoice(line.invoice)["status"] == "paid":
        credited = {"type": "invoice_line_item", "invoice_line_item": line.place, "amount": cents}
        where = {world.random.choice(["credit_amount", "refund_amount"]): cents}
        with suppress(Refusal):
            is_done = world.sim.request(
                "POST", "/v1/credit_notes", invoice=line.invoice, lines=[credited], **where
            )
    if is_done:
        world.did(f"credit note by {line.issuer}", f"{cents} off {line.key}")
    return is_done


def _choose_payment(world, account):
    """An invoice's number and cents: in full, short or over, and whether or not it is open."""
    invoices = world.books.sql(
        "SELECT number, total FROM invoices WHERE customer = %s AND issuer = 'onerater'"
        " AND total > 0 ORDER BY id",
        [account.name],
    )
    if not invoices:
        return None
    number, total = world.random.choice(invoices)
    return number, max(1, int(total * 100) + world.random.choice([0, 0, -150, 150]))


def transfer(world, account):
    random, day = world.random, str(world.now.date())
    if not (payment := _choose_payment(world, account)):
        return
    number, cents = payment
    serial = next(world.serials)
    text = f"{random.choice([number, number.lower(), 'thanks'])} order x{serial}y"
    booking = desk.transfer(euros(cents), text, account.name, day, reference=f"B{serial}")
    world.transfers.append(booking)
    world.model.cash[account.name] += cents
    world.did("bank transfer", f"{account.name}: {cents} for {text!r}")
    if random.random() < 0.15:
        world.transfers.append(desk.reversal(euros(cents), text, day))
        world.model.cash[account.name] -= cents
        world.did("bank transfer reversed")


def import_transfers(world, first=0):
    bookings = world.transfers[first:]
    assert world.insist(import_statement, camt(statement(*bookings, name=str(first))))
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
    for (entry,) in world.books.sql(matched, [account.name])[-1:]:
        if world.insist(undo_entry, entry, logged_as="entry undone"):
            world.did("bank match undone", f"entry {entry}")


def match_by_hand(world):
    """A doubtful reversal is set aside with its original. The rest goes to whoever sent it."""
    for reversal, original, state in world.books.sql(
        "SELECT r.id, o.id AS original, o.state FROM bank_entries r JOIN bank_entries o"
        " ON (o.text, o.amount) = (r.text, -r.amount) WHERE r.state = 'unmatched' AND r.amount < 0"
    ):
        if state == "matched":
            world.insist(undo_entry, original)
        world.insist(ignore_entries, Ignore(entries=[reversal, original], reason="Reversed"))
        world.did("bank reversal settled by hand", f"entry {reversal}")
    waiting = "SELECT id, counterparty FROM bank_entries WHERE state = 'unmatched' AND amount > 0"
    for entry, payer in world.books.sql(f"{waiting} ORDER BY id"):
        if world.insist(match_entry, entry, Match(customer=payer), logged_as="entry matched"):
            world.did("bank entry matched by hand", f"entry {entry}")


def pay_or_undo(world, account):
    recorded = [note for note, (name, _) in world.payments.items() if name == account.name]
    if recorded and world.random.random() < 0.6:
        [(payment,)] = world.books.sql("SELECT id FROM payments WHERE note = %s", recorded[:1])
        if world.insist(undo_payment, payment, PaymentUndo(), logged_as="payment undone"):
            world.model.cash[account.name] -= world.payments.pop(recorded[0])[1]
            world.did("payment undone", recorded[0])
    elif payment := _choose_payment(world, account):
        # An amount that no transfer has, or the two would be offered as one.
        note, cents = f"cheque {next(world.serials)}", payment[1] + 7
        request = NewPayment(amount=euros(cents), invoices=[payment[0]], note=note)
        if world.insist(record_payment, request, logged_as="payment recorded"):
            world.payments[note] = (account.name, cents)
            world.model.cash[account.name] += cents
            world.did("payment recorded", f"{account.name}: {cents} by {note}")
