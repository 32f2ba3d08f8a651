-- The shard's side of two-phase commit, and of the gate that keeps readers from seeing half of such a commit.

-- Makes this transaction's PREPARE or COMMIT wait for the disk and the synchronous standbys, whatever the client has
-- set. Also lets the proxy receive the warning that Postgres sends if that wait is cancelled.
CREATE OR REPLACE FUNCTION pgweave.commit_durably() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF pg_catalog.current_setting('synchronous_commit') OPERATOR(pg_catalog.<>) ALL ('{on,remote_apply}'::pg_catalog.text[]) THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    IF pg_catalog.current_setting('client_min_messages') OPERATOR(pg_catalog.=) 'error' THEN
        SET LOCAL client_min_messages = warning;
    END IF;
END $$;

-- Locks the commit gate before PREPARE. Under Postgres's default settings it skips commit_durably(), since a second
-- PL/pgSQL call is a measurable part of a short commit. So does decide().
CREATE OR REPLACE FUNCTION pgweave.lock_gate() RETURNS void LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    IF pg_catalog.current_setting('synchronous_commit') OPERATOR(pg_catalog.<>) 'on'
        OR pg_catalog.current_setting('client_min_messages') OPERATOR(pg_catalog.=) 'error' THEN
        PERFORM pgweave.commit_durably();
    END IF;
    LOCK TABLE pgweave.gate IN ROW EXCLUSIVE MODE;
END $$;

-- Catches the error so that a busy gate does not fill the server's log.
CREATE OR REPLACE FUNCTION pgweave.try_gate() RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    LOCK TABLE pgweave.gate IN SHARE MODE NOWAIT;
    RETURN true;
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END $$;

-- Records the decision to commit, on the commit coordinator. The gid ends in the hash of `token`, so only the proxy
-- that made a gid can commit it.
CREATE OR REPLACE FUNCTION pgweave.decide(token point, prefix text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('synchronous_commit') <> 'on' OR current_setting('client_min_messages') = 'error' THEN
        PERFORM pgweave.commit_durably();
    END IF;
    INSERT INTO pgweave.decisions VALUES (prefix || left(encode(sha256(point_send(token)), 'hex'), 32), true, clock_timestamp());
END $$;

-- Writes to the WAL without leaving a row, so that this transaction's commit flushes all earlier WAL.
CREATE OR REPLACE FUNCTION pgweave.flush_wal() RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO pgweave.decisions VALUES (pg_current_xact_id()::text, false, now());
    DELETE FROM pgweave.decisions WHERE gid = pg_current_xact_id()::text;
END $$;

CREATE OR REPLACE VIEW pgweave.transactions AS
SELECT gid, shard, decider, owner, prepared, pg_catalog.clock_timestamp() - prepared AS age, reason
FROM pg_catalog.json_to_recordset(nullif(pg_catalog.current_setting('pgweave.transactions', true), '')::json)
    AS rows (gid text, shard text, decider text, owner text, prepared timestamptz, reason text);
