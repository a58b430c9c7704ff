"""Settings, read from ONERATER_* environment variables."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from onerater.errors import InvalidInputError


@dataclass(frozen=True)
class Settings:
    # Secrets are kept out of repr() so that no log or traceback shows them.
    database_url: str | None = field(default=None, repr=False)
    home: Path = field(default_factory=lambda: Path.home() / ".onerater")
    stripe_api_key: str | None = field(default=None, repr=False)
    stripe_webhook_secrets: tuple[str, ...] = field(default=(), repr=False)
    stripe_api_base: str | None = None
    # Calls a second to each of Stripe's endpoints, over all processes; 0 lifts the limit.
    stripe_rate_limit: int = 25
    smtp_url: str | None = field(default=None, repr=False)
    mail_from: str | None = None
    public_url: str = "http://127.0.0.1:8000"

    @classmethod
    def from_environment(cls, environment: Mapping[str, str] = os.environ) -> "Settings":
        def read(name: str) -> str | None:
            return environment.get(f"ONERATER_{name}", "").strip() or None

        defaults = cls()
        secrets = (read("STRIPE_WEBHOOK_SECRET") or "").split(",")
        rate_limit = read("STRIPE_RATE_LIMIT") or str(defaults.stripe_rate_limit)
        if not rate_limit.isdecimal():
            raise InvalidInputError("ONERATER_STRIPE_RATE_LIMIT must be a whole number, or 0.")
        return cls(
            database_url=read("DATABASE_URL"),
            home=Path(read("HOME") or defaults.home).expanduser().absolute(),
            stripe_api_key=read("STRIPE_API_KEY"),
            stripe_webhook_secrets=tuple(secret.strip() for secret in secrets if secret.strip()),
            stripe_api_base=read("STRIPE_API_BASE"),
            stripe_rate_limit=int(rate_limit),
            smtp_url=read("SMTP_URL"),
            mail_from=read("MAIL_FROM"),
            public_url=(read("PUBLIC_URL") or defaults.public_url).rstrip("/"),
        )
