import json
import logging

from onerater.core.logs import JsonFormatter
from onerater.core.settings import Settings


def test_a_log_line_is_json_without_secrets():
    secrets = "ork_hush sk_live_hush whsec_hush odd-hush smtp://me:hush@mail.example/"
    error = ValueError(secrets)
    record = logging.LogRecord("x", logging.ERROR, "", 0, "a\n%s", (secrets,), (None, error, None))
    record.fields = {"status": 500, "key": secrets}
    text = JsonFormatter(Settings(stripe_webhook_secrets=("odd-hush",))).format(record)
    assert "hush" not in text and "\n" not in text
    line = json.loads(text)
    assert (line["level"], line["status"]) == ("error", 500)
    assert "mail.example" in line["exception"]
