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

-- One row, which is there before the shard has its identity. `digest` tells whether the functions are up to date.
CREATE TABLE pgweave.installation (format int PRIMARY KEY, digest bytea NOT NULL);
INSERT INTO pgweave.installation VALUES (4, '');
