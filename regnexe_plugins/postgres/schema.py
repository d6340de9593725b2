"""The tables, and the two functions that make an append and a claim one round trip each."""

from psycopg import AsyncConnection

FORMAT = 1
CHANNEL = "regnexe"
_CREATION_LOCK = 0x52474E58

# The parts of a key are bytes, since text holds neither NUL nor half a surrogate pair. They may be too long for an
# index, so rows are found by digests.
_TABLES = f"""
CREATE TABLE regnexe.format (version integer NOT NULL);
INSERT INTO regnexe.format VALUES ({FORMAT});

CREATE TABLE regnexe.sessions (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    digest text COLLATE "C" NOT NULL UNIQUE,
    app_id bytea NOT NULL,
    user_id bytea NOT NULL,
    session_id bytea NOT NULL,
    length integer NOT NULL,
    updated_at timestamptz NOT NULL,
    active boolean NOT NULL
);
CREATE INDEX ON regnexe.sessions (sha256(app_id), sha256(user_id), updated_at);
CREATE INDEX ON regnexe.sessions (updated_at);
CREATE INDEX ON regnexe.sessions (sha256(app_id)) WHERE active;

CREATE TABLE regnexe.records (
    session bigint REFERENCES regnexe.sessions ON DELETE CASCADE,
    position integer,
    record text NOT NULL,
    PRIMARY KEY (session, position)
);

CREATE TABLE regnexe.claims (
    token text COLLATE "C" PRIMARY KEY,
    digest text COLLATE "C" NOT NULL,
    step bytea NOT NULL,
    holder bigint NOT NULL,
    taken_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON regnexe.claims (digest);
"""

# NULL means that the claim was lost. `_again` says that an earlier attempt may have been committed.
_APPEND = f"""
CREATE FUNCTION regnexe.append(
    _digest text, _app bytea, _user bytea, _session bytea,
    _position bigint, _records text[], _token text, _active boolean, _again boolean
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _id bigint;
    _length bigint := _position + cardinality(_records);
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended(_digest, 0));
    IF _again AND _length > _position AND _records = ARRAY(
        SELECT record FROM regnexe.sessions JOIN regnexe.records ON session = id
        WHERE digest = _digest AND position >= _position AND position < _length ORDER BY position
    ) THEN
        RETURN true;
    ELSIF _token IS NOT NULL AND NOT EXISTS (SELECT FROM regnexe.claims WHERE token = _token) THEN
        RETURN NULL;
    ELSIF _length = _position THEN
        RETURN _position = coalesce((SELECT length FROM regnexe.sessions WHERE digest = _digest), 0);
    ELSIF _position = 0 THEN
        INSERT INTO regnexe.sessions VALUES (DEFAULT, _digest, _app, _user, _session, _length, now(), _active)
        ON CONFLICT DO NOTHING RETURNING id INTO _id;
    ELSE
        UPDATE regnexe.sessions SET length = _length, updated_at = now(), active = _active
        WHERE digest = _digest AND length = _position RETURNING id INTO _id;
    END IF;
    IF _id IS NULL THEN
        RETURN false;
    END IF;
    INSERT INTO regnexe.records
    SELECT _id, _position + number - 1, record FROM unnest(_records) WITH ORDINALITY AS given (record, number);
    PERFORM pg_notify('{CHANNEL}', 'length ' || _digest || ' ' || _length);
    RETURN true;
END $$;
"""

# It takes the same lock as an append, so no write of the former holder can follow a takeover.
# A restart drops every holder's lock: those that live have 10 seconds to take it again.
_CLAIM = """
CREATE FUNCTION regnexe.claim(_digest text, _step bytea, _token text, _holder bigint)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _rival regnexe.claims;
    _abandoned text[];
    _started timestamptz := pg_postmaster_start_time();
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended(_digest, 0));
    FOR _rival IN SELECT * FROM regnexe.claims WHERE digest = _digest AND (_step = '' OR step IN (_step, '')) LOOP
        IF _rival.token = _token THEN
            RETURN true;
        ELSIF _rival.holder = _holder OR (_rival.taken_at < _started AND now() < _started + interval '10 seconds') THEN
            RETURN false;
        ELSIF EXISTS (
            SELECT FROM pg_locks
            WHERE locktype = 'advisory' AND objsubid = 1 AND (classid::bigint << 32) | objid::bigint = _rival.holder
        ) THEN
            RETURN false;
        END IF;
        _abandoned := _abandoned || _rival.token;
    END LOOP;
    DELETE FROM regnexe.claims WHERE token = ANY (_abandoned);
    INSERT INTO regnexe.claims VALUES (_token, _digest, _step, _holder);
    RETURN true;
END $$;
"""


async def ensure_schema(connection: AsyncConnection) -> int:
    """Create what is missing, and return the format that the database has."""
    async with connection.transaction():
        await connection.execute("SELECT pg_advisory_xact_lock(%s)", [_CREATION_LOCK])
        # IF NOT EXISTS would demand the right to create, even of a role whose schema was made for it.
        if not await _value(connection, "SELECT count(*) FROM pg_namespace WHERE nspname = 'regnexe'"):
            await connection.execute("CREATE SCHEMA regnexe")
        tables = "SELECT count(*) FROM pg_tables WHERE schemaname = 'regnexe' AND tablename = 'format'"
        if not await _value(connection, tables):
            await connection.execute(_TABLES + _APPEND + _CLAIM)
        return await _value(connection, "SELECT coalesce(max(version), 0) FROM regnexe.format")


async def _value(connection: AsyncConnection, query: str) -> int:
    ((value,),) = await (await connection.execute(query)).fetchall()
    return int(value)
