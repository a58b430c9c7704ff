"""Refusing a contract by the key at fault."""

from collections.abc import Iterator
from contextlib import contextmanager

from onerater.errors import InvalidInputError, NotFoundError, RefusedError


def fault(key: str, remedy: str) -> InvalidInputError:
    return InvalidInputError(f"The contract is not valid:\n  {key}: {remedy}")


@contextmanager
def blaming(key: str) -> Iterator[None]:
    """Puts the contract's key in front of whatever the block refuses."""
    try:
        yield
    except (InvalidInputError, NotFoundError, RefusedError) as error:
        # A refusal about one add-on begins with the rest of its key.
        inner, _, remedy = str(error).partition(": ")
        if inner.startswith("addons."):
            raise fault(f"{key}.{inner}", remedy) from None
        raise fault(key, str(error)) from None
