"""What a mail says."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import make_msgid

from onerater.catalog.seller import Seller
from onerater.core.settings import Settings
from onerater.invoices.pdfs import pdf_file_name
from onerater.invoices.store.invoices import Invoice
from onerater.languages.phrases import Wording, wording_in
from onerater.mail.smtp import sender
from onerater.rating.money import round_money
from onerater.subscriptions.customer_details import language_on_invoice


def compose(
    settings: Settings,
    seller: Seller,
    invoice: Invoice,
    pdf: bytes,
    *,
    to: str,
    cc: Sequence[str],
    is_reminder: bool,
    is_copy: bool,
    now: datetime,
) -> EmailMessage:
    """Writes the mail of a document as it stands today. Addresses have passed `wire_address`."""
    name, address = sender(settings)
    mailbox, _, domain = address.partition("@")
    words = wording_in(language_on_invoice(invoice.buyer))
    key = "mail.credit_note_subject" if invoice.kind == "credit_note" else "mail.invoice_subject"
    key = "mail.reminder_subject" if is_reminder else key
    subject = words.say(key, number=invoice.number, seller=seller.name)
    message = EmailMessage()
    message["From"] = Address(_one_line(name or seller.name), mailbox, domain)
    message["To"] = to
    if cc:
        message["Cc"] = ", ".join(cc)
    message["Subject"] = _one_line(subject)
    message["Date"] = now
    message["Message-ID"] = make_msgid(domain=domain)
    # Keeps out-of-office replies away.
    message["Auto-Submitted"] = "auto-generated"
    paragraphs = [
        words.say("mail.greeting", name=_one_line(invoice.buyer["name"])),
        *_news(words, invoice, seller, is_reminder),
        *([words.say("mail.only_a_copy")] if is_copy and not is_reminder else []),
        "\n".join(filter(None, [words.say("mail.regards"), seller.name, seller.email])),
        *filter(None, [seller.register_details, seller.footer]),
    ]
    message.set_content("\n\n".join(paragraphs), cte="quoted-printable")
    message["Content-Language"] = words.language
    message.add_attachment(pdf, "application", "pdf", filename=pdf_file_name(invoice.number))
    return message


def _news(words: Wording, invoice: Invoice, seller: Seller, is_reminder: bool) -> list[str]:
    named = {"number": invoice.number, "total": _money(words, abs(invoice.total), invoice.currency)}
    if invoice.kind == "credit_note":
        return [words.say("mail.credit_note_attached", **named)]
    attached = words.say("mail.invoice_attached", **named)
    if not invoice.amount_due:
        return [f"{attached} {words.say('mail.nothing_to_pay')}"]
    table = _how_to_pay(words, invoice, seller)
    if is_reminder:
        return [words.say("mail.unpaid", **named), table, words.say("mail.disregard")]
    return [attached, table, words.say("mail.quote_reference")]


def _how_to_pay(words: Wording, invoice: Invoice, seller: Seller) -> str:
    account = seller.account_for(invoice.currency)
    details = {
        "page.amount_due": _money(words, invoice.amount_due, invoice.currency),
        "payment.due_date": invoice.due_date and words.day(invoice.due_date, "long"),
        "payment.bank": account.bank,
        "payment.iban": account.iban,
        "payment.account_number": account.number,
        "payment.bank_code": account.bank_code,
        "payment.bic": account.bic,
        "payment.reference": invoice.reference,
    }
    return "\n".join(
        words.say("page.labelled", label=words.say(key), value=value)
        for key, value in details.items()
        if value
    )


def _money(words: Wording, amount: Decimal, currency: str) -> str:
    return f"{words.figure_in_text(round_money(amount, currency))} {currency}"


def _one_line(text: str) -> str:
    """Makes text that can neither end a header nor be decoded as an encoded word that does."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    return " ".join(printable.split()).replace("=?", "= ?")
