"""Every top-level command or group, in the order of `--help`, and the file that defines it."""

from typing import NamedTuple


class Listed(NamedTuple):
    name: str
    file: str
    # A further file that adds commands to a group has a line without a summary.
    summary: str = ""


COMMANDS = [
    Listed("demo", "sandbox", "Bill three months of a small company, against a simulator."),
    Listed("init", "catalog", "Write a commented catalog to start from."),
    Listed("catalog", "catalog", "Apply and show meters, plans and prices."),
    Listed("customers", "customers", "Create and change customers, and agree prices."),
    Listed("subscriptions", "subscriptions", "Create, change, preview and end subscriptions."),
    Listed("prepaid", "prepaid", "Give, sell, list and withdraw prepaid credit."),
    Listed("contracts", "contracts", "Apply, amend and show contracts."),
    Listed("usage", "usage", "Look at usage events, and correct them."),
    Listed("sweep", "sweep", "Raise every invoice of ours that is due."),
    Listed("invoices", "invoices", "List, show and act on invoices."),
    Listed("numbering", "invoices", "List and start series of invoice numbers."),
    Listed("invoices", "receivables"),
    Listed("payments", "receivables", "Record, move, undo and refund payments."),
    Listed("bank", "bank", "Import bank statements and match their entries."),
    Listed("exchange-rates", "exchange_rates", "Import, enter and list exchange rates."),
    Listed("close", "closing", "Run the checklist, accrue, and lock the books through a day."),
    Listed("reopen", "closing", "Open closed days again, for a reason."),
    Listed("closings", "closing", "List who closed and reopened the books."),
    Listed("journal", "journal", "Export the journal, and show its trial balance."),
    Listed("reports", "reports", "Receivables, tax, revenue, MRR and customers' statements."),
    Listed("invoices", "mail"),
    Listed("invoices", "einvoices"),
    Listed("mail", "mail", "See what was mailed, and send the backlog."),
    Listed("import", "imports", "Read subscriptions, usage or open invoices from a file."),
    Listed("subscriptions", "approvals"),
    Listed("subscriptions", "early"),
    Listed("subscriptions", "kept_prices"),
    Listed("subscriptions", "stripe_moves"),
    Listed("reconcile", "stripe", "Catch up with Stripe, whatever webhooks were lost."),
    Listed("stripe", "stripe", "Set Stripe up, import from it, and see its payouts and webhooks."),
    Listed("stripe", "stripe_onboarding"),
    Listed("stripe", "stripe_balance"),
    Listed("backup", "backups", "Write the books to one file."),
    Listed("restore", "backups", "Restore or verify a backup, and account for what came after."),
    Listed("restore", "stripe"),
    Listed("restore", "restoring"),
    Listed("clock", "clock", "Resume billing after the database's clock has leapt."),
    Listed("explain", "explain", "Trace each line of an invoice to its rater, price and events."),
    Listed("audit", "audit", "Check that everything is billed once, and rightly."),
    Listed("findings", "audit", "List and dismiss what needs a person."),
    Listed("activity", "activity", "List who changed what."),
    Listed("doctor", "doctor", "Check the installation, and say how to mend it."),
    Listed("migrate", "database", "Bring the database's schema up to date."),
    Listed("db", "database", "Reach, stop or update the embedded PostgreSQL."),
    Listed("serve", "serving", "Run the API, the webhook endpoint and the worker."),
    Listed("worker", "serving", "Run the background work alone."),
    Listed("users", "users", "Create and manage the console's users."),
    Listed("customers", "users"),
    Listed("keys", "keys", "Create, list and revoke API keys."),
    Listed("simulator", "sandbox", "Run a stand-in for Stripe, to test your integration."),
]
