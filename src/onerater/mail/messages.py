"""What a mail says."""

from datetime import datetime
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import make_msgid

from onerater.catalog.seller import Seller
from onerater.core.settings import Settings
from onerater.invoices.pdfs import pdf_file_name
from onerater.invoices.store.invoices import Invoice
from onerater.mail.smtp import sender
from onerater.rating.money import format_money


def compose(
    settings: Settings,
    seller: Seller,
    invoice: Invoice,
    pdf: bytes,
    *,
    to: str,
    is_reminder: bool,
    now: datetime,
) -> EmailMessage:
    """Writes the mail of a document as it stands today. `to` has passed `wire_address`."""
    name, address = sender(settings)
    mailbox, _, domain = address.partition("@")
    title = "Credit note" if invoice.kind == "credit_note" else "Invoice"
    subject = f"{'Reminder: invoice' if is_reminder else title} {invoice.number} from {seller.name}"
    message = EmailMessage()
    message["From"] = Address(_one_line(name or seller.name), mailbox, domain)
    message["To"] = to
    message["Subject"] = _one_line(subject)
    message["Date"] = now
    message["Message-ID"] = make_msgid(domain=domain)
    # Keeps out-of-office replies away.
    message["Auto-Submitted"] = "auto-generated"
    paragraphs = [
        f"Dear {_one_line(invoice.buyer['name'])},",
        *_news(invoice, seller, is_reminder),
        "\n".join(filter(None, ["Kind regards,", seller.name, seller.email])),
    ]
    message.set_content("\n\n".join(paragraphs), cte="quoted-printable")
    message.add_attachment(pdf, "application", "pdf", filename=pdf_file_name(invoice.number))
    return message


def _news(invoice: Invoice, seller: Seller, is_reminder: bool) -> list[str]:
    total = f"{format_money(abs(invoice.total), invoice.currency)} {invoice.currency}"
    if invoice.kind == "credit_note":
        return [f"Credit note {invoice.number} for {total} is attached."]
    attached = f"Invoice {invoice.number} for {total} is attached."
    if not invoice.amount_due:
        return [f"{attached} There is nothing to pay."]
    details = {
        "Amount due": f"{format_money(invoice.amount_due, invoice.currency)} {invoice.currency}",
        "Due date": invoice.due_date and f"{invoice.due_date.day} {invoice.due_date:%B %Y}",
        "IBAN": seller.iban,
        "BIC": seller.bic,
        "Reference": invoice.reference,
    }
    table = "\n".join(f"{label}: {value}" for label, value in details.items() if value)
    if not is_reminder:
        return [attached, table, "Please quote the reference with your transfer."]
    return [
        f"Our records show that invoice {invoice.number} has not been paid in full."
        " A copy is attached.",
        table,
        "If you have paid in the last few days, please disregard this reminder.",
    ]


def _one_line(text: str) -> str:
    """Makes text that can neither end a header nor be decoded as an encoded word that does."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    return " ".join(printable.split()).replace("=?", "= ?")
