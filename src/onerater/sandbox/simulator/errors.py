"""Errors in Stripe's form."""

from typing import Any


class Refusal(Exception):
    """A request that Stripe would answer with an error."""

    def __init__(
        self,
        message: str,
        *,
        status: int = 400,
        code: str | None = None,
        param: str | None = None,
        type: str = "invalid_request_error",
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.details = {"type": type, "message": message, "code": code, "param": param}

    def body(self) -> dict[str, Any]:
        return {"error": {name: value for name, value in self.details.items() if value}}


def missing_parameter(name: str) -> Refusal:
    return Refusal(f"Missing required param: {name}.", code="parameter_missing", param=name)


def payment_failed(outcome: str = "failed") -> Refusal:
    if outcome == "requires_action":
        message, code = "This payment needs the customer's action.", "authentication_required"
        return Refusal(message, status=402, code=code, type="card_error")
    return Refusal("Your card was declined.", status=402, code="card_declined", type="card_error")


def no_payment_method() -> Refusal:
    message = "This customer has no attached payment source or default payment method."
    return Refusal(message, code="resource_missing")
