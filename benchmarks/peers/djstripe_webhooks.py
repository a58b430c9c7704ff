"""dj-stripe's webhook endpoint under gunicorn, with two workers.

For each event it verifies, stores the request and the event, reads the subscription from Stripe
and mirrors it into its tables. It does no billing.
"""

import sys
from urllib.parse import parse_qsl, urlsplit

import stripe
from django.conf import settings
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.db import connections
from gunicorn.app.base import BaseApplication

url, descriptor, api_base, api_key, secret, endpoint = sys.argv[1:]


class Server(BaseApplication):
    def load_config(self):
        options = {"workers": 2, "loglevel": "error", "control_socket_disable": True}
        for name, value in {"bind": f"fd://{descriptor}", **options}.items():
            self.cfg.set(name, value)

    def load(self):
        return application


def set_up():
    from djstripe.models import Account, WebhookEndpoint

    call_command("migrate", run_syncdb=True, verbosity=0, skip_checks=True)
    WebhookEndpoint.objects.create(
        id="we_benchmark",
        djstripe_uuid=endpoint,
        djstripe_owner_account=Account.get_or_retrieve_for_api_key(api_key),
        secret=secret,
        livemode=False,
        enabled_events=["*"],
        status="enabled",
        url="http://127.0.0.1/",
    )
    # The workers must not inherit, and so share, a connection.
    connections.close_all()
    stripe.default_http_client = None


parts = urlsplit(url)
stripe.api_base, stripe.enable_telemetry = api_base, False
settings.configure(
    SECRET_KEY="benchmark",
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF="djstripe.urls",
    INSTALLED_APPS=["django.contrib.contenttypes", "django.contrib.auth", "djstripe"],
    # It gives replies their Content-Length.
    MIDDLEWARE=["django.middleware.common.CommonMiddleware"],
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.postgresql",
            "NAME": parts.path[1:],
            "USER": parts.username or "",
            "OPTIONS": dict(parse_qsl(parts.query)),
            "CONN_MAX_AGE": None,
        }
    },
    # The same tables as its migrations make, in a fraction of the time.
    MIGRATION_MODULES=dict.fromkeys(("contenttypes", "auth", "djstripe")),
    LOGGING={
        "version": 1,
        "disable_existing_loggers": False,
        "handlers": {"stderr": {"class": "logging.StreamHandler", "level": "ERROR"}},
        "root": {"handlers": ["stderr"], "level": "ERROR"},
    },
    STRIPE_TEST_SECRET_KEY=api_key,
    STRIPE_API_HOST=api_base,
    DJSTRIPE_FOREIGN_KEY_TO_FIELD="id",
)
application = get_wsgi_application()
set_up()
Server().run()
