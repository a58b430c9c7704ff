-- Who may call the API, and the replies kept for their retries.

CREATE TABLE api_keys (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name       text COLLATE "C" NOT NULL,
    scope      text        NOT NULL CHECK (scope IN ('full', 'usage')),
    -- SHA-256 is enough for 256 random bits, and the key itself is never stored.
    digest     bytea       NOT NULL UNIQUE CHECK (length(digest) = 32),
    -- The key's last characters, by which a person can recognise it.
    ending     text        NOT NULL,
    created_at timestamptz NOT NULL,
    revoked_at timestamptz
);
CREATE TRIGGER revoked_keys_stay_revoked BEFORE UPDATE ON api_keys FOR EACH ROW
    WHEN (OLD.revoked_at IS NOT NULL)
    EXECUTE FUNCTION refuse_change('a revoked key stays revoked; create another');
CREATE UNIQUE INDEX api_keys_live ON api_keys (name) WHERE revoked_at IS NULL;

-- A row commits before its request runs. One with no status is running, or was cut short.
CREATE TABLE idempotency_keys (
    -- Not the API key itself, so that a retry is still recognised after keys are rotated.
    scope       text COLLATE "C" NOT NULL,
    key         text COLLATE "C" NOT NULL,
    fingerprint bytea       NOT NULL,
    created_at  timestamptz NOT NULL,
    status      integer,
    media_type  text,
    body        bytea       CHECK ((status IS NULL) = (body IS NULL)),
    PRIMARY KEY (scope, key)
);
CREATE INDEX idempotency_keys_by_age ON idempotency_keys (created_at);
