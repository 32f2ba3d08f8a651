-- Migrates format 5 to format 6, under the same conditions as `tables_4.sql`.

-- What the running statement has left for the triggers that the proxy fires. See routine/trigger/triggers.sql. Any role
-- can insert a row with a `trigger`, whose code then runs with the rights of the row's `author`.
CREATE UNLOGGED TABLE pgweave.trigger_events (
    xid xid8 NOT NULL DEFAULT pg_catalog.pg_current_xact_id(),
    position bigint DEFAULT pg_catalog.set_config('pgweave.position',
        (coalesce(nullif(pg_catalog.current_setting('pgweave.position', true), ''), '0')::bigint + 1)::text, true)::bigint,
    author name NOT NULL DEFAULT current_user, depth int NOT NULL DEFAULT pg_catalog.pg_trigger_depth(),
    is_intercepted boolean NOT NULL DEFAULT false, is_transition boolean NOT NULL DEFAULT false,
    relation oid NOT NULL, trigger name, operation text NOT NULL, old text, new text, place tid,
    PRIMARY KEY (xid, position));

-- The row that the proxy is about to write, having fired its BEFORE triggers. With the operation `RULES`, a table whose
-- rules it has applied.
CREATE UNLOGGED TABLE pgweave.approved_rows (xid xid8 NOT NULL, relation oid NOT NULL, operation text NOT NULL, place tid, content text);

-- The rules that the proxy applies. See routine/rule/rules.sql.
CREATE TABLE pgweave.lifted_rules (relation regclass, name name, PRIMARY KEY (relation, name));

-- The secret name of the settings that hold the answers for a statement's stubs. See exec/replay/stubs.sql. Row security
-- hides it from `pg_read_all_data` too.
CREATE TABLE pgweave.answers_setting (name text PRIMARY KEY);
INSERT INTO pgweave.answers_setting SELECT 'pgweave.answers_' || replace(gen_random_uuid()::text, '-', '');
ALTER TABLE pgweave.answers_setting ENABLE ROW LEVEL SECURITY;

-- DDL stores only what it has changed: see stored_catalog.rs. `snapshot_id` is that of `snapshot` with all changes applied.
-- `author` names the proxy that stored this version, and its catalog in memory.
ALTER TABLE pgweave.map ADD snapshot_id bigint NOT NULL DEFAULT 0, ADD changed_bytes bigint NOT NULL DEFAULT 0, ADD author text,
    ADD edition bigint NOT NULL DEFAULT 0;
UPDATE pgweave.map SET edition = coalesce((placements::json->>'edition')::bigint, 0);
CREATE TABLE pgweave.map_changes (version bigint PRIMARY KEY, placements text, snapshot text);
DROP FUNCTION IF EXISTS pgweave.store_map, pgweave.rights_to_reset, pgweave.reset_rights;

-- The foreign keys that the proxy enforces, with the state that the user has given each. See integrity/foreign_keys.sql.
CREATE TABLE pgweave.lifted_keys (
    relation regclass, name name, id oid NOT NULL, is_whole boolean NOT NULL, is_valid boolean NOT NULL,
    checks_off boolean NOT NULL, actions_off boolean NOT NULL, PRIMARY KEY (relation, name));

-- These have gained an argument.
DROP FUNCTION IF EXISTS pgweave.isolate_tenant(regclass, text, text), pgweave.undistribute_table(regclass);
