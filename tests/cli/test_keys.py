from tests.frames import bearer, eventually


def test_a_created_key_works_at_once_and_until_it_is_revoked(cli, api):
    [key] = cli("keys", "create", "shop").out.splitlines()
    assert api.get("/v1/customers", headers=bearer(key)).status_code == 200
    assert "already" in cli("keys", "create", "shop", code=1).err
    cli("keys", "revoke", "shop")
    eventually(lambda: api.get("/v1/customers", headers=bearer(key)).status_code == 401)
    assert cli("keys", "list", "--json").json[-1]["revoked_at"] == "2026-04-01T00:00:00Z"
    assert key not in cli("keys", "list").out


def test_a_real_server_takes_the_key(cli, serve):
    key = cli("keys", "create", "shop").out.strip()
    server = serve()
    with server.client(key) as client:
        assert client.post("/v1/events", json=[]).json()["accepted"] == 0
    server.terminate()
    assert server.wait() == 0
    assert [line for line in server.log() if line["level"] != "info"] == []
