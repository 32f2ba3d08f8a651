-- What format 2 adds to format 1.

-- Changes of global indexes' entries, which the running statement has made and its proxy has yet to apply.
-- `change` is 1 for new entries, -1 for old ones, and 0 for a TRUNCATE. Those that are `logged` wait for a build,
-- which leaves a 2 so as to notice a crash.
-- Anybody can add rows, and only those of the table's owner are believed.
CREATE UNLOGGED TABLE pgweave.entries (
    xid xid8 NOT NULL DEFAULT pg_catalog.pg_current_xact_id(), position bigint GENERATED ALWAYS AS IDENTITY (CACHE 100),
    author name NOT NULL DEFAULT current_user, index int NOT NULL, logged boolean NOT NULL, change int NOT NULL, rows text[] NOT NULL,
    PRIMARY KEY (xid, position));
ALTER TABLE pgweave.entries ALTER rows SET STORAGE EXTERNAL;
GRANT INSERT (index, logged, change, rows) ON pgweave.entries TO PUBLIC;

-- Followers are noted as strays by their owner.
ALTER TABLE pgweave.strays ADD author name NOT NULL DEFAULT current_user, ALTER xid SET DEFAULT pg_catalog.pg_current_xact_id();
GRANT INSERT (relation, content) ON pgweave.strays TO PUBLIC;

UPDATE pgweave.identity SET format = 2;
