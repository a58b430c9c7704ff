"""The further recipients of a mail. One that cannot be reached holds up no other."""

import smtplib
from collections.abc import Sequence

from onerater.mail.smtp import NotTakenError, wire_address


def address_copies(
    server: smtplib.SMTP, to: str, cc: Sequence[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Returns how to write each address that can be offered, and why each other cannot be."""
    usable, refused, seen = {}, {}, {to.casefold()}
    for each in cc:
        try:
            address = wire_address(each)
        except NotTakenError as error:
            refused[each] = str(error)
            continue
        if not (address.isascii() or server.has_extn("smtputf8")):
            refused[each] = "the mail server takes only ASCII addresses"
        elif address.casefold() not in seen:
            seen.add(address.casefold())
            usable[each] = address
    return usable, refused
