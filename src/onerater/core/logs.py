"""Logs as one JSON object to a line, on standard error, without secrets."""

import json
import logging
import re
from datetime import UTC, datetime

from onerater.core.settings import Settings
from onerater.rating.periods import format_time

# Keys of ours and of Stripe's, and the password in a URL.
_SECRET_SHAPES = r"\b(?:ork|whsec|[sr]k_(?:live|test))_\w+|(?<=://)[^/\s@]*:[^/\s]*(?=@)"
_CHATTY = ("uvicorn", "stripe", "httpx", "fontTools", "factur-x")


def configure_logging(settings: Settings) -> None:
    """Logs JSON lines to stderr. A record's `extra={"fields": {...}}` become keys of its line."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter(settings))
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in _CHATTY:
        logging.getLogger(name).setLevel(logging.WARNING)


class JsonFormatter(logging.Formatter):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        known = [settings.stripe_api_key, *settings.stripe_webhook_secrets]
        exact = [re.escape(secret) for secret in known if secret]
        self._secrets = re.compile("|".join([_SECRET_SHAPES, *exact]))

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": format_time(datetime.fromtimestamp(record.created, UTC)),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps({name: self._redact(value) for name, value in line.items()})

    def _redact(self, value: object) -> object:
        if value is None or isinstance(value, int):
            return value
        return self._secrets.sub("[secret]", str(value))
