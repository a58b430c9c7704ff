import json

from tests.receivables.desk import ONE, TWO, invoice

CSV = f"Date,Amount,Text\n2026-04-01,100.00,{ONE}\n2026-04-01,40.00,May\n2026-04-01,-1.00,Fee\n"


def test_a_statement_is_mapped_imported_and_matched(api, books):
    books.catalog()
    invoice(books, "100"), invoice(books, "40")
    assert api.post("/v1/bank/statements", content=CSV).status_code == 422
    suggested = api.post("/v1/bank/csv-preview", content=CSV).json()["suggested"]
    mapping = json.dumps(suggested | {"account": "main", "currency": "EUR"})
    result = api.post("/v1/bank/statements", content=CSV, params={"mapping": mapping}).json()
    assert (result["added"], result["matched"]) == (3, 1)
    [suggestion] = api.get("/v1/bank/entries/2/suggestions").json()
    assert api.post("/v1/bank/entries/2/match", json=suggestion["match"]).json()["invoices"] == [
        TWO
    ]
    api.post("/v1/bank/entries/ignore", json={"entries": [3]})
    assert api.post("/v1/bank/entries/1/undo").json()["state"] == "unmatched"
    assert [each["id"] for each in api.get("/v1/bank/entries?waiting=true").json()["items"]] == [1]
    assert api.get("/v1/bank/entries/9").status_code == 404
    assert api.delete("/v1/bank/mappings/main").status_code == 204
    assert api.get("/v1/bank/mappings").json() == []


def test_an_invoice_is_credited_paid_and_reported(api, books):
    books.catalog(tax="19")
    invoice(books, "100")
    path = f"/v1/invoices/{ONE}"
    preview = api.post(f"{path}/credit-notes?preview=true", json={"amount": "10"})
    assert (preview.status_code, preview.json()["invoice_due_after"]) == (200, "107.10")
    assert api.post(f"{path}/credit-notes", json={"amount": "10"}).status_code == 201
    assert api.get(f"{path}/creditable").json()[0]["creditable"] == "90.00"
    assert api.post(f"{path}/dispute").json()["disputed_at"]
    assert api.delete(f"{path}/dispute").json()["disputed_at"] is None
    assert api.post(f"{path}/write-off").json()["status"] == "uncollectible"
    assert api.delete(f"{path}/write-off").json()["status"] == "open"
    for _ in range(2):
        body = {"amount": "110", "invoices": [ONE]}
        api.post("/v1/payments", json=body, headers={"Idempotency-Key": "once"})
    assert len(api.get("/v1/payments").json()["items"]) == 1
    api.put("/v1/payments/1/allocation", json={"customer": "acme"})
    assert api.post(f"{path}/apply-credit").json()["status"] == "paid"
    assert api.post("/v1/refunds", json={"customer": "acme"}).json()["amount"] == "-2.90"
    assert api.post("/v1/payments/2/undo").json() == api.get("/v1/payments/2").json()
    assert api.get("/v1/customers/acme/balances").json()[0]["credit"] == "2.90"
    assert api.get("/v1/ledger?limit=1").json()["items"][0]["kind"] == "refund"
    assert api.get("/v1/reports/ageing").json()["totals"][0]["total"] == "-2.90"
    assert api.get("/v1/reports/tax").json()["totals"][0]["tax"] == "17.10"
    assert api.get("/v1/reports/unbilled?as_of=2026-03-31").json()["rows"] == []
    assert "119.00,11.90,110.00" in api.get("/v1/reports/roll-forward?format=csv").text
