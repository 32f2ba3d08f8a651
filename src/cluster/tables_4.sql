-- Migrates format 3 to format 4, in one transaction. No proxy is running, and none of pgweave's transactions is
-- prepared. This script runs before the functions are replaced, so it drops those whose signatures change. Privileges
-- are in `rights.sql`.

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

-- On the home shard. A transaction that stores a child row whose parent is missing writes the row for the parent's
-- global index, so that a transaction with an older snapshot can detect that.
CREATE UNLOGGED TABLE pgweave.orphan_loads (index int PRIMARY KEY);

-- One row, which exists before the shard has its identity. `digest` tells whether the functions are up to date.
CREATE TABLE pgweave.installation (format int PRIMARY KEY, digest bytea NOT NULL);
INSERT INTO pgweave.installation VALUES (4, '');

-- A proxy's secret becomes a point instead of text. Most functions that take one are simply created again. The function
-- that writes an index table is generated only once, with its index, so it is converted here.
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

-- The gate becomes a view: `ANALYZE` skips views, and no client may lock a view that it can only read.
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

-- Positions are now counted in a transaction-local setting, since a sequence would change the client's lastval().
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
