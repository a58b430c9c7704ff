"""One transaction for each operation, owned by whoever calls it.

Inside it, the transactions that the operation opens are savepoints, as they are in a preview.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from enum import Enum, auto

from onerater.core.db.owned import OwnedTransaction
from onerater.core.engine import Engine

_log = logging.getLogger(__name__)


class Kind(Enum):
    """How an operation commits, and so what its retry may do after a crash."""

    # In one transaction. A crash leaves nothing, so a retry simply runs.
    ATOMIC = auto()
    # In steps, each of which ignores repeats, so a retry runs it again.
    REPEATABLE = auto()
    # Around a call to a mail server. A retry reports on the mail that the first attempt queued.
    MAIL = auto()
    # Around calls that change something in Stripe, so a retry cannot know what happened.
    STRIPE = auto()


@contextmanager
def atomic(engine: Engine) -> Iterator[Engine]:
    """Gives an engine whose work commits together when the block ends, or not at all.

    Inside a caller's transaction or a preview, it joins that.
    """
    if engine.is_preview or is_in_transaction(engine):
        yield engine
        return
    with engine.db.connection() as connection:
        owned = OwnedTransaction(engine.db.url, connection)
        with owned:
            yield replace(engine, db=owned)
        for work in owned.afterwards:
            try:
                work()
            except Exception:
                # The operation has succeeded, and its caller must be told so.
                _log.warning("Left the work after a commit to the worker", exc_info=True)


def transaction_for(kind: Kind, engine: Engine) -> AbstractContextManager[Engine]:
    """Opens `atomic`, except for the kinds of operation that commit by themselves."""
    return atomic(engine) if kind is Kind.ATOMIC else nullcontext(engine)


def is_in_transaction(engine: Engine) -> bool:
    return isinstance(engine.db, OwnedTransaction) and engine.db.is_open


def beforehand(engine: Engine) -> AbstractContextManager[None]:
    """Runs the block before the operation's transaction, which must have written nothing yet.

    It is for catching up with others' work, whose locks the operation should not keep.
    """
    return engine.db.postponed() if isinstance(engine.db, OwnedTransaction) else nullcontext()


def afterwards(engine: Engine, work: Callable[[], object]) -> None:
    """Runs `work` once the operation has committed, and never in a preview.

    A crash loses it, so it may only hasten what would happen in any case.
    """
    if isinstance(engine.db, OwnedTransaction) and engine.db.is_open:
        engine.db.afterwards.append(work)
    elif not engine.is_preview:
        work()


def require_own_commits(engine: Engine, what: str) -> None:
    """Fails if work that commits in steps has been put inside one transaction."""
    if is_in_transaction(engine):
        raise RuntimeError(f"{what} commits by itself, so its operation cannot be Kind.ATOMIC.")
