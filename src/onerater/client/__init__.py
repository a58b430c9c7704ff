"""For applications: an HTTP client, and usage recorded in their own database transaction.

Nothing here imports the server.
"""

from onerater.client.batching import BufferFullError, EventsNotRecordedError, Failure
from onerater.client.client import Client
from onerater.client.in_transaction import record_usage, record_usage_async
from onerater.client.transport import ApiError, UnreachableError

__all__ = [
    "ApiError",
    "BufferFullError",
    "Client",
    "EventsNotRecordedError",
    "Failure",
    "UnreachableError",
    "record_usage",
    "record_usage_async",
]
