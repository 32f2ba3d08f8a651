-- Replacements for the built-in functions that would show a pooled backend's state, and the view `pgweave.clients`. The
-- proxy passes them the session's state in custom settings.

-- Sequences ----------------------------------------------------------------------------------------------------------

-- Returns `currval` of each sequence that has one, among those in `names` and the identity columns of `tables`, or
-- among all sequences if `names` is NULL. Then runs DISCARD SEQUENCES, unless that would waste cached values or `keeps`
-- says that the backend already has some. With `flushes`, `logged` is the last value that the sequence's latest WAL
-- record covers.
CREATE OR REPLACE FUNCTION pgweave.take_sequences(secret point, names text[], tables oid[], keeps boolean, flushes boolean)
RETURNS TABLE (sequence oid, value bigint, is_last boolean, is_kept boolean, logged numeric)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    named text;
    wanted oid[];
BEGIN
    PERFORM pgweave.authorize(secret);
    IF names IS NULL THEN
        wanted := ARRAY(SELECT seqrelid FROM pg_sequence);
    ELSIF tables <> '{}' THEN
        wanted := ARRAY(SELECT objid FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND classid = refclassid AND deptype = 'i'
            AND refobjid = ANY (tables || ARRAY(SELECT pg_partition_root(each)::oid FROM unnest(tables) each)));
    END IF;
    FOREACH named IN ARRAY coalesce(names, '{}') LOOP
        named := coalesce(replace(substring(named FROM '"((?:[^"]|"")*)"\s*$'), '""', '"'),
            lower(substring(named FROM '([^.\s]*)\s*$') COLLATE "C"));
        wanted := wanted || ARRAY(SELECT oid FROM pg_class WHERE relname = named::name AND relkind = 'S');
    END LOOP;
    is_kept := keeps;
    FOREACH sequence IN ARRAY coalesce(wanted, '{}') LOOP
        BEGIN
            value := currval(sequence);
            is_kept := is_kept OR (SELECT seqcache > 1 FROM pg_sequence WHERE seqrelid = sequence);
            is_last := false;
            CONTINUE WHEN value IS NULL;
            logged := NULL;
            IF flushes AND has_sequence_privilege(sequence, 'SELECT') THEN
                EXECUTE format('SELECT last_value + log_cnt * $1::numeric FROM %s', sequence::regclass) INTO logged
                USING (SELECT seqincrement FROM pg_sequence WHERE seqrelid = sequence);
            END IF;
            BEGIN
                is_last := value = lastval();
            EXCEPTION WHEN object_not_in_prerequisite_state THEN
            END;
            RETURN NEXT;
        EXCEPTION WHEN object_not_in_prerequisite_state OR wrong_object_type OR insufficient_privilege THEN
        END;
    END LOOP;
    IF NOT is_kept THEN
        DISCARD SEQUENCES;
    END IF;
END $$;

-- The backend's own currval comes first: any that it still has was drawn by this client, and is newer than the proxy's.
CREATE OR REPLACE FUNCTION pgweave.currval(regclass) RETURNS bigint LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    earlier bigint := nullif(current_setting('pgweave.sequences', true), '')::json->'values'->>$1::oid::text;
BEGIN
    RETURN currval($1);
EXCEPTION WHEN object_not_in_prerequisite_state THEN
    IF earlier IS NULL THEN RAISE; END IF;
    RETURN earlier;
END $$;

CREATE OR REPLACE FUNCTION pgweave.lastval() RETURNS bigint LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    earlier oid := nullif(current_setting('pgweave.sequences', true), '')::json->>'last';
BEGIN
    RETURN lastval();
EXCEPTION WHEN object_not_in_prerequisite_state THEN
    IF NOT EXISTS (SELECT FROM pg_sequence WHERE seqrelid = earlier) THEN RAISE; END IF;
    RETURN pgweave.currval(earlier);
END $$;

-- Settings and channels ----------------------------------------------------------------------------------------------

-- Replaces a set_config call whose name or scope is computed, and records both in `pgweave.changed` for the proxy.
CREATE OR REPLACE FUNCTION pgweave.set_config(text, text, boolean) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    value text := pg_catalog.set_config($1, $2, $3);
BEGIN
    PERFORM pg_catalog.set_config('pgweave.changed', pg_catalog.jsonb_set(
        coalesce(nullif(pg_catalog.current_setting('pgweave.changed', true), ''), '{}')::jsonb,
        ARRAY[pg_catalog.concat(CASE WHEN $3 THEN 'L' ELSE 'S' END, pg_catalog.lower($1))], 'null')::text, true);
    RETURN value;
END $$;

CREATE OR REPLACE FUNCTION pgweave.pg_listening_channels() RETURNS SETOF text LANGUAGE sql STABLE
AS $$ SELECT pg_catalog.json_array_elements_text(nullif(pg_catalog.current_setting('pgweave.channels', true), '')::json) $$;

-- Clients ------------------------------------------------------------------------------------------------------------

CREATE OR REPLACE VIEW pgweave.clients AS
SELECT id, login, address, state, statement, seconds * interval '1 second' AS running_for, shards, backends, may_cancel
FROM pg_catalog.json_to_recordset(nullif(pg_catalog.current_setting('pgweave.clients', true), '')::json)
    AS rows (id int, login text, address text, state text, statement text, seconds float8, shards text[], backends int[], may_cancel boolean);

-- Only sends a request to the proxy, which checks the privilege again.
CREATE OR REPLACE FUNCTION pgweave.cancel_client(id int, disconnect boolean DEFAULT false) RETURNS boolean
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    allowed boolean := (SELECT may_cancel FROM pgweave.clients c WHERE c.id = cancel_client.id);
BEGIN
    IF coalesce(current_setting('pgweave.clients', true), '') = '' THEN
        RAISE feature_not_supported USING MESSAGE = 'a client cannot be cancelled from inside a function or a view, or on one shard',
            HINT = 'Make the call in a SELECT of its own, through pgweave.';
    ELSIF NOT allowed THEN
        RAISE insufficient_privilege USING MESSAGE = 'permission denied to cancel another login''s client',
            HINT = 'Connect as the owner of the database, or as a member of pg_signal_backend.';
    ELSIF allowed THEN
        RAISE INFO USING MESSAGE = concat(id, ' ', disconnect), ERRCODE = 'PW003';
    END IF;
    RETURN allowed IS NOT NULL;
END $$;

-- Encodings ----------------------------------------------------------------------------------------------------------

-- Leaves out the inputs that are invalid, or that the target encoding lacks.
CREATE OR REPLACE FUNCTION pgweave.convert_each(inputs bytea[], source text, target text) RETURNS TABLE (input bytea, output bytea)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    FOREACH input IN ARRAY inputs LOOP
        BEGIN
            output := convert(input, source::name, target::name);
        EXCEPTION WHEN untranslatable_character OR character_not_in_repertoire THEN
            CONTINUE;
        END;
        RETURN NEXT;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION pgweave.pg_client_encoding() RETURNS name LANGUAGE sql STABLE
RETURN coalesce(nullif(pg_catalog.current_setting('pgweave.client_encoding', true), '')::name, pg_catalog.pg_client_encoding());

-- Prepared statements and cursors ------------------------------------------------------------------------------------

CREATE OR REPLACE FUNCTION pgweave.pg_prepared_statements() RETURNS SETOF pg_catalog.pg_prepared_statements
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
SELECT * FROM json_populate_recordset(NULL::pg_prepared_statements, nullif(current_setting('pgweave.prepared', true), '')::json)
$$;

CREATE OR REPLACE FUNCTION pgweave.pg_cursors() RETURNS SETOF pg_catalog.pg_cursors
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
SELECT * FROM json_populate_recordset(NULL::pg_cursors, nullif(current_setting('pgweave.cursors', true), '')::json)
$$;
