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

-- Locks the commit gate before a COMMIT on one shard, if other proxies may be taking snapshots.
CREATE OR REPLACE FUNCTION pgweave.hold_gate() RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET lock_timeout = 0 AS $$
BEGIN
    LOCK TABLE pgweave.gate IN ROW EXCLUSIVE MODE;
END $$;

-- Locks the commit gate for a SERIALIZABLE writer of several shards, and gives the writer a read-write conflict in. See
-- txn/serializable.rs. Such writers commit one at a time on each shard, so that all shards see them in one order.
CREATE OR REPLACE FUNCTION pgweave.become_pivot() RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off SET lock_timeout = '5s' AS $$
DECLARE
    place tid;
BEGIN
    BEGIN
        PERFORM pg_advisory_xact_lock(1885828981, 6);
    EXCEPTION WHEN lock_not_available THEN
        RAISE serialization_failure USING MESSAGE = 'could not serialize access, since an earlier commit has not ended',
            HINT = 'Run the transaction again. The view pgweave.transactions lists the commits that are in doubt.';
    END;
    PERFORM pgweave.lock_gate();
    INSERT INTO pgweave.pivots DEFAULT VALUES RETURNING ctid INTO place;
    -- The first row stays, so that a scan for one row need not read the dead ones.
    DELETE FROM pgweave.pivots WHERE ctid = place AND place <> '(0,1)';
END $$;

-- Waits until a prepared transaction has ended here, since a reader may already have seen it on another shard. Recovery
-- writes to `pgweave.unseen` if that takes long. Polling holds no lock that a later PREPARE would queue behind.
CREATE OR REPLACE FUNCTION pgweave.await_prepared(awaited text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    unseen_at timestamptz;
BEGIN
    FOR round IN 1..3000 LOOP
        IF NOT EXISTS (SELECT FROM pg_prepared_xact() WHERE gid = awaited) THEN
            RETURN;
        END IF;
        -- Another database on this server may be a copy of this shard.
        IF round = 1 AND NOT EXISTS (SELECT FROM pgweave.identity, pg_prepared_xacts
                WHERE awaited LIKE format('pgweave:%s:%%:%s', cluster_id, shard_id) AND (gid, database) = (awaited, current_database())) THEN
            RETURN;
        END IF;
        SELECT as_of INTO unseen_at FROM pgweave.unseen WHERE gid = awaited;
        IF unseen_at >= statement_timestamp() THEN
            RETURN;
        END IF;
        EXIT WHEN FOUND AND unseen_at IS NULL;
        PERFORM pg_sleep(CASE WHEN round < 20 THEN 0.0001 ELSE 0.01 END);
    END LOOP;
    RAISE cannot_connect_now USING
        MESSAGE = format('shard "%s" has a transaction whose outcome is not yet known', (SELECT shard_name FROM pgweave.identity)),
        DETAIL = 'The statement could miss writes that other readers have seen.',
        HINT = 'The view pgweave.transactions says what it is waiting for.';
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
