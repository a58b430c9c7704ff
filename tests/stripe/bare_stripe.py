"""A second stand-in for Stripe, which shares nothing with the simulator.

It has few endpoints and sparse objects, and keeps a calendar of its own, months behind our clock.
"""

import hashlib
import hmac
import itertools
import json
import re
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from tests.books import at

SECRET = "whsec_bare"


def month(number):
    return int(at(f"2026-{number:02}-01").timestamp())


def signed(event, now):
    body = json.dumps(event).encode()
    digest = hmac.new(SECRET.encode(), b"%d.%b" % (now, body), hashlib.sha256).hexdigest()
    return body, f"t={int(now)},v1={digest}"


class BareStripe:
    """One subscription of one seat, from 1 April 2026. Its events gather in `outbox`."""

    def __init__(self, is_old=False):
        self.is_old, self.month, self.now = is_old, 4, month(4)
        self.outbox, self.objects, self._ids = [], defaultdict(dict), itertools.count(1)
        self.lists, self.refusals = ["subscriptions", "invoices", "invoiceitems"], {}
        self.objects["customers"]["C"] = {"id": "C", "object": "customer"}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.stripe = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def subscribe(self):
        self._emit("customer.subscription.created", self._subscription())
        self.pay(self._draft("subscription_create", self.now))

    def renew(self):
        self.month += 1
        self.now = month(self.month)
        self._emit("customer.subscription.updated", self._subscription())
        return self._draft("subscription_cycle", month(self.month - 1))

    def pay(self, invoice):
        total = sum(line["amount"] for line in invoice["lines"]["data"])
        invoice |= {"status": "open", "total": total, "amount_due": total}
        self._emit("invoice.finalized", invoice)
        invoice |= {"status": "paid", "amount_paid": total}
        self._emit("invoice.paid", invoice)

    def usage(self):
        return [item["amount"] for item in self.objects["invoiceitems"].values()]

    def _emit(self, type, payload):
        event = {"id": f"E{next(self._ids)}", "type": type, "created": self.now, "livemode": False}
        self.outbox.append(json.loads(json.dumps(event | {"data": {"object": payload}})))

    def _keep(self, kind, **fields):
        fields = {"id": f"X{next(self._ids)}", "object": kind[:-1], "customer": "C"} | fields
        self.objects[kind][fields["id"]] = fields
        return fields

    def _subscription(self):
        item = {"quantity": 1, "price": {"id": "price_team", "currency": "eur"}}
        subscription = self._keep("subscriptions", id="S", status="active", created=month(4))
        subscription["items"] = {"data": [item]}
        subscription["metadata"] = {"onerater_subscription": "acme-team"}
        subscription["metadata"]["onerater_customer"] = "acme"
        dated = subscription if self.is_old else item
        dated |= {"current_period_start": self.now, "current_period_end": month(self.month + 1)}
        return subscription

    def _draft(self, reason, start):
        invoice = self._keep("invoices", status="draft", billing_reason=reason, currency="eur")
        invoice |= {"created": self.now, "period_start": start, "period_end": self.now}
        line = {"id": f"L{next(self._ids)}", "amount": 1000}
        line["period"] = {"start": self.now, "end": month(self.month + 1)}
        if self.is_old:
            invoice["subscription"] = "S"
            line |= {"type": "subscription", "price": {"id": "price_team"}}
        else:
            invoice["parent"] = {"subscription_details": {"subscription": "S"}}
            line["parent"] = {"type": "subscription_item_details"}
            line["pricing"] = {"price_details": {"price": "price_team"}}
        invoice["lines"] = {"data": [line], "has_more": False}
        self._emit("invoice.created", invoice)
        return invoice

    def answer(self, method, path, form):
        if status := self.refusals.get(path):
            return status, {"error": {"message": "Refused."}}
        match [method, *path.split("/")[2:]]:
            case ["GET", kind] if kind in self.lists:
                found = [o for o in self.objects[kind].values() if _matches(o, form)]
                return 200, {"data": found[::-1], "has_more": False}
            case ["GET", kind, id] if id in self.objects[kind]:
                return 200, self.objects[kind][id]
            case ["GET", "invoices", id, "lines"]:
                return 200, self.objects["invoices"][id]["lines"]
            case ["POST", "invoices", id, "add_lines"]:
                return self._add_lines(self.objects["invoices"][id], form)
        return 404, {"error": {"message": "Unrecognized request URL."}}

    def _add_lines(self, invoice, form):
        if invoice["status"] != "draft":
            return 400, {"error": {"message": "This invoice is no longer editable."}}
        lines = defaultdict(lambda: defaultdict(dict))
        for key, value in form.items():
            index, name, *inner = re.findall(r"\[(\w+)\]", key)
            value = int(value) if name in ("amount", "period") else value
            lines[index][name] = lines[index][name] | {inner[0]: value} if inner else value
        for line in lines.values():
            item = self._keep("invoiceitems", invoice=invoice["id"], date=self.now, **line)
            item["currency"], details = "eur", {"invoice_item": item["id"]}
            if not self.is_old:
                parent = {"type": "invoice_item_details", "invoice_item_details": details}
                details = {"parent": parent}
            invoice["lines"]["data"].append({"id": f"L{next(self._ids)}", **line, **details})
        return 200, invoice


def _matches(found, form):
    is_recent = found.get("created", found.get("date")) >= int(form.get("created[gte]", 0))
    return is_recent and ("invoice" not in form or found["invoice"] == form["invoice"])


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, _, query = self.path.partition("?")
        form = query or self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        status, reply = self.server.stripe.answer(self.command, path, dict(parse_qsl(form)))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_POST = do_GET

    def log_message(self, *details):
        pass
