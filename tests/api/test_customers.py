from urllib.parse import quote

import pytest


def test_a_customer_is_created_changed_and_listed(api, books):
    assert api.post("/v1/customers", json={"id": "acme", "city": "Bonn"}).status_code == 201
    changed = api.patch("/v1/customers/acme", json={"name": "Acme"}).json()
    assert (changed["name"], changed["city"]) == ("Acme", "Bonn")
    assert api.get("/v1/customers").json() == {"items": [changed], "next": None}
    assert books.sql("SELECT actor FROM activity WHERE subject = 'customer:acme'")[0] == (
        "key:test",
    )


def test_any_id_can_be_addressed(api):
    for id in ["a/b", "a/prices", "a%2Fb", "100%", "a b", "株式会社", "a?b#c", "/", ".."]:
        api.post("/v1/customers", json={"id": id})
        path = "/v1/customers/" + quote(id, safe="").replace(".", "%2E")
        assert api.get(path).json()["id"] == id
        assert api.get(path + "/prices").json() == []


@pytest.mark.parametrize("number", ["0.123456789012", "123456789012345.123456789012"])
def test_a_json_number_keeps_every_digit(api, books, number):
    books.catalog()
    books.customer()
    reply = api.post(
        "/v1/customers/acme/prices", content=f'{{"plan":"team","seat_price":{number}}}'
    )
    assert reply.json()[0]["seat_price"] == number
