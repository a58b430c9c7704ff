import psycopg
import pytest

from onerater.access.keys import Caller, NewKey, create_key, digest_of, live_keys, revoke_key


def test_only_a_hash_of_a_key_is_stored(engine, books):
    key = create_key(engine, NewKey(name="shop", scope="usage"))
    stored = books.sql("SELECT k::text FROM api_keys k UNION ALL SELECT a::text FROM activity a")
    assert key[4:-4] not in str(stored)
    assert live_keys(engine) == {digest_of(key.encode()): Caller("shop", "usage")}


def test_a_revoked_key_stays_revoked_and_frees_its_name(engine, books):
    create_key(engine, NewKey(name="shop"))
    revoke_key(engine, "shop")
    with pytest.raises(psycopg.IntegrityError, match="stays revoked"):
        books.sql("UPDATE api_keys SET revoked_at = NULL")
    successor = create_key(engine, NewKey(name="shop"))
    assert list(live_keys(engine)) == [digest_of(successor.encode())]
