-- What global indexes and child tables need on each shard, apart from the functions that are generated for each table.

-- Runs the proxy's SQL with the rights of pgweave's own login. That SQL must run no user's code, so it must not query a
-- user's table: even planning can run the functions in the table's indexes. Each notice would quote the whole script.
CREATE OR REPLACE FUNCTION pgweave.run(secret point, script text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET client_min_messages = error AS $$
DECLARE
    muted boolean;
BEGIN
    PERFORM pgweave.authorize(secret);
    muted := pgweave.mute_event_triggers();
    EXECUTE script;
    PERFORM pgweave.unmute_event_triggers(muted);
END $$;

CREATE OR REPLACE FUNCTION pgweave.read(secret point, query text, given text[]) RETURNS SETOF record
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET extra_float_digits = 3 SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC SET lc_monetary = 'C' SET bytea_output = hex AS $$
BEGIN
    PERFORM pgweave.authorize(secret);
    RETURN QUERY EXECUTE query USING given[1], given[2], given[3], given[4], given[5];
END $$;



-- Captured entries ----------------------------------------------------------------------------------------------------
-- Those of index 0 are the events of lifted foreign keys, which so reach the proxy in the same round trip.

-- Called before a statement captures its first entry, to tell the proxy. INFO reaches it whatever `client_min_messages`
-- says.
CREATE OR REPLACE FUNCTION pgweave.expect_entries() RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    SET CONSTRAINTS pgweave.entries_taken DEFERRED;
    RAISE INFO USING MESSAGE = 'entries', ERRCODE = 'PW002';
    RETURN pg_catalog.set_config('pgweave.noted', 'on', true) IS NOT NULL;
END $$;

-- Keeps a transaction from committing with a captured entry that the proxy has not taken.
CREATE OR REPLACE FUNCTION pgweave.assert_applied() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    IF EXISTS (SELECT FROM pgweave.entries WHERE ctid = NEW.ctid) THEN
        RAISE feature_not_supported USING MESSAGE = format('a table with %s cannot be written on one shard alone',
                CASE NEW.index WHEN 0 THEN 'a foreign key across shards' ELSE 'a global index' END),
            HINT = 'Write it through pgweave, with a statement of its own.', SCHEMA = 'pgweave',
            CONSTRAINT = CASE NEW.index WHEN 0 THEN 'key_events_taken' ELSE 'entries_taken' END;
    END IF;
    RETURN NULL;
END $$;

DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_catalog.pg_trigger WHERE tgrelid = 'pgweave.entries'::regclass) THEN
        CREATE CONSTRAINT TRIGGER entries_taken AFTER INSERT ON pgweave.entries INITIALLY DEFERRED
            FOR EACH ROW WHEN (NOT NEW.logged AND pgweave.note_queued(NEW.tableoid, NEW.ctid)) EXECUTE FUNCTION pgweave.assert_applied();
        ALTER TABLE pgweave.entries ENABLE ALWAYS TRIGGER entries_taken;
    END IF;
END $$;

-- Removes and returns captured entries. Those up to position `after` have been taken before. `change` is 1 for an added
-- entry, -1 for a removed one, and 0 for a TRUNCATE.
--
-- Triggers do not fire in the order of the changes. So the first call cancels equal entries against each other, and
-- puts TRUNCATEs first and added entries last. It also packs entries that were captured row by row into chunks.
CREATE OR REPLACE FUNCTION pgweave.take_entries(secret point, after bigint, most int, is_first boolean)
RETURNS TABLE (place bigint, index int, author name, change int, rows text[])
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
DECLARE
    own xid8 := pg_current_xact_id();
    listed tid[] := CASE WHEN current_setting('transaction_isolation') = 'serializable' THEN pgweave.queued_rows('pgweave.entries', after) END;
    packs boolean;
BEGIN
    PERFORM pgweave.authorize(secret), set_config('pgweave.noted', '', true);
    IF is_first AND listed IS NULL THEN
        SELECT min(change) < max(change) OR count(*) > most AND avg(pg_column_size(rows)) < 500
        INTO packs FROM pgweave.entries WHERE xid = own AND position > after AND NOT logged;
    ELSIF is_first THEN
        SELECT min(change) < max(change) OR count(*) > most AND avg(pg_column_size(rows)) < 500
        INTO packs FROM pgweave.entries WHERE ctid = ANY (listed) AND NOT logged;
    END IF;
    IF packs THEN
        SET CONSTRAINTS pgweave.entries_taken DEFERRED;
        WITH scanned AS (DELETE FROM pgweave.entries WHERE listed IS NULL AND xid = own AND position > after AND NOT logged RETURNING *),
        fetched AS (DELETE FROM pgweave.entries WHERE ctid = ANY (listed) AND NOT logged RETURNING *)
        INSERT INTO pgweave.entries (index, author, logged, change, rows)
        SELECT index, author, false, change, array_agg(entry) FROM (
            SELECT index, author, sign(total)::int AS change, entry, (row_number() OVER ()) / 1000 AS part
            FROM (SELECT index, author, entry, sum(change) AS total FROM (TABLE scanned UNION ALL TABLE fetched) taken, unnest(rows) entry
                  GROUP BY 1, 2, 3 HAVING sum(change) <> 0 OR bool_or(change = 0)) net, generate_series(1, greatest(abs(total), 1))
        ) parts GROUP BY index, author, change, part ORDER BY abs(change), change;
        listed := CASE WHEN listed IS NOT NULL THEN pgweave.queued_rows('pgweave.entries', after) END;
    END IF;
    RETURN QUERY WITH taken AS (
        DELETE FROM pgweave.entries WHERE NOT logged AND ctid = ANY (coalesce(listed[:most], ARRAY(
            SELECT ctid FROM pgweave.entries WHERE xid = own AND position > after AND NOT logged ORDER BY position LIMIT most)))
        RETURNING *
    ) SELECT position, index, author, change, rows FROM taken ORDER BY position;
END $$;

-- For a concurrent build: turns the logged entries that this transaction sees into its own captured entries, or with no
-- `owner`, discards them. The row with `change` 2 stays: it is the marker whose loss reveals a crash.
CREATE OR REPLACE FUNCTION pgweave.adopt_entries(secret point, id int, owner name) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    adopted bigint;
BEGIN
    PERFORM pgweave.authorize(secret), pgweave.expect_entries();
    WITH taken AS (DELETE FROM pgweave.entries WHERE logged AND index = id AND change <> 2 RETURNING *)
    INSERT INTO pgweave.entries (index, author, logged, change, rows) SELECT index, author, false, change, rows FROM taken WHERE author = owner;
    GET DIAGNOSTICS adopted = ROW_COUNT;
    RETURN adopted;
END $$;

-- Index tables --------------------------------------------------------------------------------------------------------

-- The next two functions serve SERIALIZABLE transactions. A scan of an index table would take a predicate lock on its
-- page, where one Postgres reads nothing. ON CONFLICT finds a unique key without that lock.

-- Whether a stored entry has the keys of `entry`. As an upsert does, it waits for a writer of those keys, and fails if
-- the snapshot cannot see their entry.
CREATE OR REPLACE FUNCTION pgweave.is_key_taken(side regclass, entry text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    inserted int;
BEGIN
    EXECUTE format('INSERT INTO %1$s SELECT * FROM unnest(ARRAY[$1::%1$s]) ON CONFLICT DO NOTHING', side) USING entry;
    GET DIAGNOSTICS inserted = ROW_COUNT;
    RAISE SQLSTATE 'PW0UN';
EXCEPTION WHEN SQLSTATE 'PW0UN' THEN
    RETURN inserted = 0;
END $$;

-- Removes the entries that a unique key can find, and returns the others.
CREATE OR REPLACE FUNCTION pgweave.remove_by_key(secret point, side regclass, entries text[]) RETURNS text[]
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC SET lc_monetary = 'C' AS $$
DECLARE
    keys text := (SELECT string_agg('c' || n, ', ') FROM pg_index, generate_series(1, indnkeyatts) n
                  WHERE indrelid = side AND indisunique AND indimmediate);
    others text[] := '{}';
    entry text;
    inserted tid;
    removed int;
BEGIN
    PERFORM pgweave.authorize(secret);
    IF keys IS NULL THEN
        RETURN entries;
    END IF;
    FOREACH entry IN ARRAY entries LOOP
        -- The condition only reports the ctid. An update could add an index tuple, and so conflict with the page's readers.
        EXECUTE format($sql$INSERT INTO %1$s AS s SELECT * FROM unnest(ARRAY[$1::%1$s]) ON CONFLICT (%2$s) DO UPDATE SET c1 = s.c1
            WHERE set_config('pgweave.found', s.ctid::text, true) IS NULL RETURNING ctid$sql$, side, keys) INTO inserted USING entry;
        EXECUTE format('DELETE FROM %1$s s WHERE ctid = $2 AND s.* *= $1::%1$s OR ctid = $3', side)
        USING entry, CASE WHEN inserted IS NULL THEN current_setting('pgweave.found')::tid END, inserted;
        GET DIAGNOSTICS removed = ROW_COUNT;
        IF removed = 0 OR inserted IS NOT NULL THEN
            others := others || entry;
        END IF;
    END LOOP;
    RETURN others;
END $$;

-- Lets those who may read a table read its index table, `side`. NULL in `readers` is PUBLIC. Row security cannot be
-- mirrored, so with `secured` only the table's owner may read.
CREATE OR REPLACE FUNCTION pgweave.mirror_rights(side regclass, owner name, readers name[], secured boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    reader name;
BEGIN
    FOR reader IN SELECT DISTINCT CASE WHEN grantee <> 0 THEN pg_get_userbyid(grantee) END
        FROM pg_class, aclexplode(relacl) WHERE oid = side AND grantee <> relowner
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s CASCADE', side, coalesce(quote_ident(reader), 'PUBLIC'));
    END LOOP;
    FOREACH reader IN ARRAY CASE WHEN secured THEN ARRAY[owner] ELSE readers END LOOP
        EXECUTE format('GRANT SELECT ON %s TO %s', side, coalesce(quote_ident(reader), 'PUBLIC'));
    END LOOP;
    IF secured OR (SELECT relrowsecurity FROM pg_class WHERE oid = side) THEN
        EXECUTE format('DROP POLICY IF EXISTS owner ON %1$s; ALTER TABLE %1$s %2$s ROW LEVEL SECURITY', side, CASE WHEN secured THEN 'ENABLE' ELSE 'DISABLE' END);
    END IF;
    IF secured THEN
        EXECUTE format('CREATE POLICY owner ON %s FOR SELECT TO %I USING (true)', side, owner);
    END IF;
END $$;

-- Drops the generated functions that no trigger uses, and every object of the indexes that are not in `kept`. Every
-- generated script ends with this call, so it also resets the rights on what the script has created.
CREATE OR REPLACE FUNCTION pgweave.sweep(kept int[]) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT format('DROP FUNCTION %s', oid::regprocedure) FROM pg_proc p WHERE pronamespace = 'pgweave'::regnamespace AND (
            proname ^@ 'generated_' AND replace(proname, '_waifs', '') NOT IN (
                SELECT f.proname::text FROM pg_proc f WHERE f.oid IN (SELECT tgfoid FROM pg_trigger))
            OR substring(proname FROM '^(?:apply|entries|fill)_(\d+)$')::int <> ALL (kept) AND proname ~ '^(apply|entries|fill)_\d+$')
        UNION ALL
        SELECT format('DROP TABLE %s', oid::regclass) FROM pg_class
        WHERE relnamespace = 'pgweave'::regnamespace AND relname ~ '^index_\d+$' AND substring(relname FROM '^index_(\d+)$')::int <> ALL (kept)
    LOOP
        EXECUTE command;
    END LOOP;
    DELETE FROM pgweave.entries WHERE logged AND index <> ALL (kept);
    PERFORM pgweave.reset_rights(is_recent => true);
END $$;

-- Child tables --------------------------------------------------------------------------------------------------------

-- Called before rows of these tables are deleted to move to another shard. No user's trigger may see that DELETE, and
-- no policy may hide rows from it.
CREATE OR REPLACE FUNCTION pgweave.expect_eviction(tables regclass[]) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    unfit regclass := (
        SELECT tgrelid FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
        WHERE coalesce(pg_partition_root(tgrelid), tgrelid) = ANY (tables) AND NOT tgisinternal AND pronamespace <> 'pgweave'::regnamespace
            AND CASE tgenabled WHEN 'D' THEN false WHEN 'O' THEN tgtype & 8 > 0 AND current_setting('session_replication_role') <> 'replica'
                ELSE tgtype & 12 > 0 END
        UNION ALL SELECT relation FROM unnest(tables) relation WHERE row_security_active(relation) LIMIT 1);
BEGIN
    IF unfit IS NOT NULL THEN
        RAISE feature_not_supported USING MESSAGE = format('cannot move rows of table %s past its triggers or its row security', unfit),
            HINT = 'Delete the rows and insert them again, in one transaction.';
    END IF;
    SET CONSTRAINTS pgweave.strays_taken DEFERRED;
END $$;

-- The proxy runs the check, and leaves the faults in a setting.
CREATE OR REPLACE FUNCTION pgweave.check_indexes() RETURNS TABLE (index text, relation text, fault text, shard text, entry text)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF coalesce(pg_catalog.current_setting('pgweave.faults', true), '') = '' THEN
        RAISE feature_not_supported USING MESSAGE = 'indexes cannot be checked from inside a function or a view, or on one shard',
            HINT = 'Make the call in a SELECT of its own, through pgweave.';
    END IF;
    RETURN QUERY SELECT f->>0, f->>1, f->>2, f->>3, f->>4 FROM pg_catalog.json_array_elements(pg_catalog.current_setting('pgweave.faults')::json) f;
END $$;
