"""The functions in the database, which make each write one round trip. A migration replaces all of them."""

CHANNEL = "regnexe"
GRACE_SECONDS = 10
"""A restart or a crash of the database drops every holder's lock. Those that live have this long to take it again."""
FROZEN_SECONDS = 15
"""A claim on a step that has not been renewed for so long can be taken over, though its process is still connected."""

# `_update` is an IndexUpdate as JSON, with its title in hex.
_APPLY_UPDATE = """
CREATE OR REPLACE FUNCTION regnexe.apply_update(_row regnexe.sessions, _update jsonb)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _new record;
BEGIN
    IF _update ?| ARRAY['title', 'status', 'doubts', 'resets'] THEN
        UPDATE regnexe.sessions SET
            title = coalesce(decode(_update ->> 'title', 'hex'), title),
            status = coalesce(_update ->> 'status', status),
            doubts = coalesce((_update ->> 'doubts')::integer, 0) + CASE WHEN _update ? 'resets' THEN 0 ELSE doubts END
        WHERE id = _row.id;
    END IF;
    IF _update ? 'resets' THEN
        DELETE FROM regnexe.approvals WHERE digest = _row.digest AND NOT decided;
    END IF;
    FOR _new IN SELECT * FROM jsonb_to_recordset(_update -> 'approvals')
        AS (id text, decided boolean, at float8, topic text, outlives_session boolean, entry text)
    LOOP
        DELETE FROM regnexe.approvals WHERE _new.decided AND digest = _row.digest AND NOT decided AND id = _new.id;
        INSERT INTO regnexe.approvals VALUES (
            _row.digest, _row.app_id, _row.user_id,
            _new.id, _new.decided, _new.at, _new.topic, _new.outlives_session, _new.entry
        ) ON CONFLICT (digest, decided, id, at) DO UPDATE SET orphaned = false;
    END LOOP;
    IF _update ? 'usage' THEN
        INSERT INTO regnexe.usage AS old
        SELECT _row.id, _row.app_id, _row.user_id, * FROM jsonb_to_recordset(_update -> 'usage')
            AS (day date, input_tokens bigint, output_tokens bigint, cached_tokens bigint, cost float8)
        ON CONFLICT (session, day) DO UPDATE SET
            input_tokens = old.input_tokens + excluded.input_tokens,
            output_tokens = old.output_tokens + excluded.output_tokens,
            cached_tokens = old.cached_tokens + excluded.cached_tokens,
            cost = old.cost + excluded.cost;
    END IF;
END $$;
"""

# It returns NULL if the claim was lost. `_again` says that an earlier attempt may have been committed.
_APPEND = f"""
CREATE OR REPLACE FUNCTION regnexe.append(
    _digest text, _app bytea, _user bytea, _session bytea, _position bigint, _records text[],
    _token text, _active boolean, _update jsonb, _snapshot text, _again boolean
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _row regnexe.sessions;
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
        INSERT INTO regnexe.sessions
        VALUES (DEFAULT, _digest, _app, _user, _session, _length, now(), _active, _update IS NULL)
        ON CONFLICT DO NOTHING RETURNING * INTO _row;
    ELSE
        UPDATE regnexe.sessions
        SET length = _length, updated_at = now(), active = _active, stale = stale OR _update IS NULL
        WHERE digest = _digest AND length = _position RETURNING * INTO _row;
    END IF;
    IF _row.id IS NULL THEN
        RETURN false;
    END IF;
    INSERT INTO regnexe.records
    SELECT _row.id, _position + number - 1, record FROM unnest(_records) WITH ORDINALITY AS given (record, number);
    IF _update <> '{{}}' THEN
        PERFORM regnexe.apply_update(_row, _update);
    END IF;
    IF _snapshot IS NOT NULL THEN
        INSERT INTO regnexe.snapshots VALUES (_row.id, _position, _snapshot)
        ON CONFLICT (session) DO UPDATE SET position = _position, snapshot = _snapshot;
    END IF;
    PERFORM pg_notify('{CHANNEL}', 'length ' || _digest || ' ' || _length);
    RETURN true;
END $$;
"""

_REBUILD = """
CREATE OR REPLACE FUNCTION regnexe.rebuild(_digest text, _length bigint, _update jsonb)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _row regnexe.sessions;
BEGIN
    UPDATE regnexe.sessions SET stale = false, title = '', status = NULL, doubts = 0
    WHERE digest = _digest AND length = coalesce(_length, length) RETURNING * INTO _row;
    IF _row.id IS NULL THEN
        RETURN false;
    END IF;
    DELETE FROM regnexe.usage WHERE session = _row.id;
    DELETE FROM regnexe.approvals WHERE digest = _digest AND NOT decided;
    PERFORM regnexe.apply_update(_row, _update);
    RETURN true;
END $$;
"""

# Saving and deleting lock each file's hash, so that a file cannot be removed just as another session begins to use it.
_FILES = """
CREATE OR REPLACE FUNCTION regnexe.save_file(
    _digest text, _app bytea, _user bytea, _session bytea, _hash text, _data bytea
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended(_hash, 1));
    INSERT INTO regnexe.files VALUES (_hash, _data) ON CONFLICT DO NOTHING;
    INSERT INTO regnexe.session_files VALUES (_digest, _app, _user, _session, _hash)
    ON CONFLICT (digest, hash) DO UPDATE SET saved_at = now();
END $$;

CREATE OR REPLACE FUNCTION regnexe.delete_session(_digest text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _hash text;
    _existed boolean;
BEGIN
    DELETE FROM regnexe.sessions WHERE digest = _digest;
    _existed := FOUND;
    DELETE FROM regnexe.approvals WHERE digest = _digest AND NOT outlives_session;
    UPDATE regnexe.approvals SET orphaned = true WHERE digest = _digest;
    FOR _hash IN SELECT hash FROM regnexe.session_files WHERE digest = _digest ORDER BY hash LOOP
        PERFORM pg_advisory_xact_lock(hashtextextended(_hash, 1));
        DELETE FROM regnexe.session_files WHERE digest = _digest AND hash = _hash;
        DELETE FROM regnexe.files WHERE hash = _hash
            AND NOT EXISTS (SELECT FROM regnexe.session_files WHERE hash = _hash);
    END LOOP;
    RETURN _existed;
END $$;
"""

# It returns 'taken', 'refused', or 'taken from frozen'. It takes the same lock as an append, so that no write of the
# former holder can follow a takeover.
_TAKE_CLAIM = f"""
CREATE OR REPLACE FUNCTION regnexe.take_claim(_digest text, _step bytea, _token text, _holder bigint)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    _rival regnexe.claims;
    _abandoned text[];
    _started timestamptz;
    _outcome text := 'taken';
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended(_digest, 0));
    FOR _rival IN SELECT * FROM regnexe.claims WHERE digest = _digest AND (_step = '' OR step IN (_step, '')) LOOP
        _started := greatest(pg_postmaster_start_time(), coalesce((SELECT since FROM regnexe.uptime), now()));
        IF _rival.token = _token THEN
            RETURN 'taken';
        ELSIF _rival.holder = _holder THEN
            RETURN 'refused';
        ELSIF _rival.taken_at < _started AND now() < _started + interval '{GRACE_SECONDS} seconds' THEN
            RETURN 'refused';
        ELSIF EXISTS (
            SELECT FROM pg_locks
            WHERE locktype = 'advisory' AND objsubid = 1 AND (classid::bigint << 32) | objid::bigint = _rival.holder
        ) THEN
            IF _rival.step = '' OR now() < _rival.renewed_at + interval '{FROZEN_SECONDS} seconds' THEN
                RETURN 'refused';
            END IF;
            _outcome := 'taken from frozen';
        END IF;
        _abandoned := _abandoned || _rival.token;
    END LOOP;
    DELETE FROM regnexe.claims WHERE token = ANY (_abandoned);
    INSERT INTO regnexe.claims VALUES (_token, _digest, _step, _holder);
    RETURN _outcome;
END $$;
"""

FUNCTIONS = _APPLY_UPDATE + _APPEND + _REBUILD + _FILES + _TAKE_CLAIM
