"""Checking that Stripe signed a webhook."""

import stripe


def is_signed(body: bytes, signature: str, secret: str) -> bool:
    try:
        return bool(stripe.WebhookSignature.verify_header(body, signature, secret))
    except (stripe.SignatureVerificationError, UnicodeError, TypeError):
        return False
