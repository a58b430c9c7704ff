def test_a_file_is_posted_as_the_body(books, api):
    books.catalog()

    def post(what, text, **query):
        return api.post(f"/v1/imports/{what}", content=text, params=query)

    subscriptions = "id,customer,plan,seats,start\ns,acme,team,1,2026-04-01\nt,acme,team,,"
    previewed = post("subscriptions", subscriptions, preview=True).json()
    assert previewed["created"] == 1
    reply = post("subscriptions", subscriptions, confirm=previewed["confirmation"]).json()
    assert (reply["created"], reply["rejected"][0]["line"]) == (1, 3)
    usage = '{"id": 1, "customer": "acme", "meter": "envelopes", "time": "2026-04-01", "value": 1}'
    assert post("usage", usage).json()["accepted"] == 1
    assert post("invoices", "number,customer,currency,total\n1,acme,EUR,5").json()["created"] == 1
    assert post("invoices", b"\xff\xfe").status_code == 422
