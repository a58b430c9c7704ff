"""The errors a user can cause. Each message names the cause and, where it can, the remedy."""


class OneraterError(Exception):
    """Base of every expected failure; anything else is a bug."""


class InvalidInputError(OneraterError):
    """The input is malformed or unreadable."""


class TooLargeError(InvalidInputError):
    """The input is past a stated limit."""


class NotFoundError(OneraterError):
    """The named thing does not exist."""


class RefusedError(OneraterError):
    """The request is well formed, but the state of the books forbids it."""


class ChangedError(RefusedError):
    """The books are no longer as the form or the preview showed them."""


class UnavailableError(OneraterError):
    """Something we depend on is missing or did not answer."""
