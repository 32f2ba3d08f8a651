-- Migrates format 3 to format 4, in one transaction. No proxy is running, and none of pgweave's transactions is prepared.
-- It runs before the functions are replaced, so it drops those whose signatures change. Rights are in `rights.sql`.

-- Under a publication of all tables, Postgres refuses UPDATE and DELETE on a logged table that has no replica identity.
ALTER TABLE pgweave.map ADD PRIMARY KEY (version);
DO $$
DECLARE
    keyless regclass;
BEGIN
    FOR keyless IN SELECT oid FROM pg_class c WHERE relnamespace = 'pgweave'::regnamespace AND relkind = 'r' AND relpersistence = 'p'
                   AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary) LOOP
        EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', keyless);
    END LOOP;
END $$;

-- On the home shard. Each transaction that stores a follower's row without its parent writes the row of the parent's
-- index, so that a transaction with an older snapshot can tell.
CREATE UNLOGGED TABLE pgweave.orphan_loads (index int PRIMARY KEY);

-- One row, which is there before the shard has its identity. `digest` tells whether the functions are up to date.
CREATE TABLE pgweave.installation (format int PRIMARY KEY, digest bytea NOT NULL);
INSERT INTO pgweave.installation VALUES (4, '');

-- A proxy's secret is a point instead of text. The function that changes a side table is made once, with its index.
DO $$
DECLARE
    old record;
BEGIN
    FOR old IN SELECT oid::regprocedure AS name, proname ~ '^apply_\d+$' AS is_generated FROM pg_proc
               WHERE pronamespace = 'pgweave'::regnamespace AND (proargnames[1] = 'secret' OR proname ~ '^(decide|apply_\d+)$') LOOP
        IF old.is_generated THEN
            EXECUTE regexp_replace(pg_get_functiondef(old.name), '\(text,', '(point,');
        END IF;
        EXECUTE format('DROP FUNCTION %s', old.name);
    END LOOP;
END $$;

-- Only ever locked. `ANALYZE` passes over a view, and no client may lock one that it can only read.
DROP TABLE pgweave.gate;
CREATE VIEW pgweave.gate AS SELECT;

-- The proxy that each pooled backend serves.
CREATE UNLOGGED TABLE pgweave.backends (pid int PRIMARY KEY, started timestamptz NOT NULL, proxy int NOT NULL);

-- Rows that a running statement has changed in reference tables, and the order in which it changed them.
DROP FUNCTION IF EXISTS pgweave.await_writers;
DROP TABLE pgweave.changes;
CREATE UNLOGGED TABLE pgweave.changes (
    xid xid8, position bigint, checked_after bigint NOT NULL, relation oid NOT NULL, old text, new text, old_place tid, new_place tid,
    PRIMARY KEY (xid, position));
CREATE UNLOGGED TABLE pgweave.change_order (
    xid xid8, relation oid, place tid, is_insert boolean, position bigint NOT NULL, PRIMARY KEY (xid, relation, place, is_insert));

-- Positions are counted in a setting of the transaction. A sequence would take the place of the client's own in lastval().
DO $$
DECLARE
    queue text;
BEGIN
    FOREACH queue IN ARRAY '{entries,strays}'::text[] LOOP
        EXECUTE format('ALTER TABLE pgweave.%s ALTER position DROP IDENTITY', queue);
        EXECUTE format($sql$ALTER TABLE pgweave.%s ALTER position SET DEFAULT set_config('pgweave.position',
            (coalesce(nullif(current_setting('pgweave.position', true), ''), '0')::bigint + 1)::text, true)::bigint$sql$, queue);
    END LOOP;
END $$;
