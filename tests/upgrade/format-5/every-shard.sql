SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA pgweave;
ALTER SCHEMA pgweave OWNER TO postgres;
CREATE TYPE pgweave.lot AS (
	part integer,
	span integer,
	rows bigint,
	bytes bigint,
	places tid[]
);
ALTER TYPE pgweave.lot OWNER TO postgres;
CREATE TYPE pgweave.row_trace AS (
	number integer,
	outcome text,
	shard integer,
	relation oid,
	place tid,
	arrival xid8
);
ALTER TYPE pgweave.row_trace OWNER TO postgres;
CREATE FUNCTION pgweave.admit_write() RETURNS trigger
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    copying text := coalesce(current_setting('pgweave.copying', true), '');
BEGIN
    IF (CASE TG_OP WHEN 'TRUNCATE' THEN copying <> 'all' OR pg_trigger_depth() > 1 ELSE copying NOT IN ('from', 'to') END) THEN
        RAISE feature_not_supported USING MESSAGE = format('reference table "%s" cannot be written on one shard alone', TG_TABLE_NAME),
            HINT = 'Write it through pgweave, with a statement of its own.';
    END IF;
    RETURN NULL;
END $$;
ALTER FUNCTION pgweave.admit_write() OWNER TO postgres;
CREATE FUNCTION pgweave.adopt_entries(secret point, id integer, owner name) RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    adopted bigint;
BEGIN
    PERFORM pgweave.authorize(secret), pgweave.expect_entries();
    WITH taken AS (DELETE FROM pgweave.entries WHERE logged AND index = id AND change <> 2 RETURNING *)
    INSERT INTO pgweave.entries (index, author, logged, change, rows) SELECT index, author, false, change, rows FROM taken WHERE author = owner;
    GET DIAGNOSTICS adopted = ROW_COUNT;
    RETURN adopted;
END $$;
ALTER FUNCTION pgweave.adopt_entries(secret point, id integer, owner name) OWNER TO postgres;
CREATE FUNCTION pgweave.advise(named regclass) RETURNS TABLE(rank integer, column_name text, distinct_values bigint, largest_share double precision, one_shard_share double precision, by_index_share double precision, colocated_joins text[], global_indexes text[], advice text, sql text)
    LANGUAGE plpgsql STABLE STRICT
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    candidates json := nullif(current_setting('pgweave.advice', true), '')::json->named::oid::text;
BEGIN
    IF candidates IS NULL THEN
        RAISE feature_not_supported USING MESSAGE = format('there is no advice on %s here', named),
            HINT = 'Ask through pgweave, in a SELECT of its own, about a table that the role can read.';
    END IF;
    RETURN QUERY SELECT * FROM json_to_recordset(candidates) AS rows (rank int, column_name text, distinct_values bigint, largest_share float8,
        one_shard_share float8, by_index_share float8, colocated_joins text[], global_indexes text[], advice text, sql text);
END $$;
ALTER FUNCTION pgweave.advise(named regclass) OWNER TO postgres;
CREATE FUNCTION pgweave.alter_distributed_table(table_name regclass, distribution_column text DEFAULT NULL::text, shard_count integer DEFAULT NULL::integer, colocate_with text DEFAULT NULL::text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF table_name IS NULL OR shard_count < 1 OR pg_catalog.num_nonnulls(distribution_column, shard_count, colocate_with) = 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'alter_distributed_table needs a table, and a column, a count of buckets or a table to colocate with';
    END IF;
    PERFORM pgweave.request(pg_catalog.jsonb_build_object(
        'call', 'alter', 'table', table_name::oid::bigint, 'column', distribution_column, 'buckets', shard_count,
        'apart', colocate_with IS NOT DISTINCT FROM 'none',
        'colocate_with', nullif(nullif(colocate_with, 'default'), 'none')::regclass::oid::bigint));
END $$;
ALTER FUNCTION pgweave.alter_distributed_table(table_name regclass, distribution_column text, shard_count integer, colocate_with text) OWNER TO postgres;
CREATE FUNCTION pgweave.apply_1(point, text[], text[]) RETURNS text[]
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $_$#variable_conflict use_column
DECLARE missing text[] := '{}'; BEGIN PERFORM pgweave.authorize($1); IF cardinality($2) > 0 THEN WITH sought AS MATERIALIZED (SELECT text, copies, ARRAY(SELECT ctid FROM "pgweave"."index_1" s WHERE s.c1 OPERATOR(pg_catalog.=) (e.entry).c1 AND s.* *= e.entry LIMIT copies FOR UPDATE SKIP LOCKED) AS places FROM (SELECT text, text::"pgweave"."index_1" AS entry, count(*) AS copies FROM unnest($2) text GROUP BY 1) e), gone AS (DELETE FROM "pgweave"."index_1" WHERE ctid = ANY (ARRAY(SELECT unnest(places) FROM sought))) SELECT ARRAY(SELECT text FROM sought, generate_series(1, copies - cardinality(places))) INTO missing; END IF; IF cardinality(missing) = 0 AND cardinality($3) > 0 THEN INSERT INTO "pgweave"."index_1" SELECT * FROM unnest($3::"pgweave"."index_1"[]); END IF; RETURN missing; END$_$;
ALTER FUNCTION pgweave.apply_1(point, text[], text[]) OWNER TO postgres;
CREATE FUNCTION pgweave.apply_as_727099264666465396(point, text, text, text[], text[], name[]) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$ BEGIN
                    PERFORM pgweave.authorize($1), pg_catalog.set_config('search_path', pgweave.trusted_path($6), true);
                    RETURN pgweave.apply_changes($2, $3, $4, $5);
                END $_$;
ALTER FUNCTION pgweave.apply_as_727099264666465396(point, text, text, text[], text[], name[]) OWNER TO app;
CREATE FUNCTION pgweave.apply_changes(find text, change text, olds text[], news text[]) RETURNS boolean
    LANGUAGE plpgsql
    SET jit TO 'off'
    AS $$
DECLARE
    places pg_catalog.tid[] := pg_catalog.array_fill(NULL::pg_catalog.tid, ARRAY[pg_catalog.cardinality(olds)]);
    missing int := pg_catalog.cardinality(pg_catalog.array_remove(olds, NULL));
    number int;
    place pg_catalog.tid;
BEGIN
    IF missing::boolean THEN
        FOR number, place IN EXECUTE find USING olds LOOP
            places[number] := place;
            missing := missing OPERATOR(pg_catalog.-) 1;
        END LOOP;
    END IF;
    IF missing::boolean THEN
        RETURN false;
    ELSIF pg_catalog.length(change)::boolean THEN
        PERFORM pgweave.change_in_order(change, places, news);
    END IF;
    RETURN true;
END $$;
ALTER FUNCTION pgweave.apply_changes(find text, change text, olds text[], news text[]) OWNER TO postgres;
CREATE FUNCTION pgweave.assert_applied() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $$
BEGIN
    IF EXISTS (SELECT FROM pgweave.entries WHERE ctid = NEW.ctid) THEN
        RAISE feature_not_supported USING MESSAGE = 'a table with a global index cannot be written on one shard alone',
            HINT = 'Write it through pgweave, with a statement of its own.', SCHEMA = 'pgweave', CONSTRAINT = 'entries_taken';
    END IF;
    RETURN NULL;
END $$;
ALTER FUNCTION pgweave.assert_applied() OWNER TO postgres;
CREATE FUNCTION pgweave.assert_generated(relation regclass, contents text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    own record;
    differs boolean;
BEGIN
    FOR own IN SELECT attname, pg_catalog.pg_get_expr(adbin, adrelid) AS expression, pg_catalog.format_type(atttypid, atttypmod) AS type
               FROM pg_catalog.pg_attribute JOIN pg_catalog.pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
               WHERE attrelid = relation AND attgenerated = 's' LOOP
        EXECUTE pg_catalog.format(
            'SELECT EXISTS (SELECT FROM %s WHERE pg_catalog.concat(ROW(%I)) <> pg_catalog.concat(ROW(CAST(%s AS %s))))',
            CASE WHEN contents IS NULL THEN pg_catalog.concat('ONLY ', relation) ELSE pgweave.rows_sql(relation) END,
            own.attname, own.expression, own.type) INTO differs USING contents;
        IF differs THEN
            RAISE feature_not_supported USING
                MESSAGE = pg_catalog.format('moving rows of table %s would change their values of generated column "%s"', relation, own.attname),
                DETAIL = 'Its expression no longer gives what is stored.',
                HINT = 'Compute them anew first, with an UPDATE that sets one of the columns in the expression to itself.';
        END IF;
    END LOOP;
END $$;
ALTER FUNCTION pgweave.assert_generated(relation regclass, contents text[]) OWNER TO postgres;
CREATE FUNCTION pgweave.assert_movable(relation regclass) RETURNS void
    LANGUAGE plpgsql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    own name := (SELECT min(tgname) FROM pg_trigger WHERE tgrelid = relation AND tgenabled IN ('A', 'R') AND tgtype & 12 > 0 AND tgname !~ '^ pgweave_');
BEGIN
    IF own IS NOT NULL THEN
        RAISE feature_not_supported USING MESSAGE = format('moving rows of table %s would fire its ALWAYS or REPLICA trigger "%s"', relation, own),
            HINT = 'Make it an ordinary trigger with ALTER TABLE ... ENABLE TRIGGER, for as long as rows move.';
    END IF;
END $$;
ALTER FUNCTION pgweave.assert_movable(relation regclass) OWNER TO postgres;
CREATE FUNCTION pgweave.assert_mover() RETURNS void
    LANGUAGE plpgsql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    IF NOT pg_has_role(coalesce(nullif(current_setting('role'), 'none'), session_user),
                       (SELECT datdba FROM pg_database WHERE datname = current_database()), 'USAGE') THEN
        RAISE insufficient_privilege USING MESSAGE = 'must be owner of the database to move its data', HINT = 'Connect as its owner.';
    END IF;
END $$;
ALTER FUNCTION pgweave.assert_mover() OWNER TO postgres;
CREATE FUNCTION pgweave.assert_owner(relation regclass) RETURNS void
    LANGUAGE plpgsql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    IF NOT pg_has_role((SELECT relowner FROM pg_class WHERE oid = relation), 'USAGE') THEN
        RAISE insufficient_privilege USING MESSAGE = format('must be owner of table %s', (SELECT relname FROM pg_class WHERE oid = relation));
    END IF;
END $$;
ALTER FUNCTION pgweave.assert_owner(relation regclass) OWNER TO postgres;
CREATE FUNCTION pgweave.assert_placeable(relation regclass, keys name[]) RETURNS void
    LANGUAGE plpgsql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_attribute WHERE attrelid = relation AND attname = ANY (keys) AND attgenerated = 'v') THEN
        RAISE feature_not_supported USING MESSAGE = format('cannot distribute table %s by a virtual generated column', relation),
            HINT = 'Make the column STORED.';
    END IF;
    IF EXISTS (SELECT FROM pg_partitioned_table WHERE partrelid = relation AND partstrat = 'h' AND (
        EXISTS (SELECT FROM pg_opclass WHERE oid = ANY (partclass::oid[]) AND opcintype = 'anyenum'::regtype)
        OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = relation AND attnum = ANY (partattrs::smallint[]) AND atttypid IN (
            SELECT holder FROM pg_type, pgweave.type_holders(oid, true) holder WHERE typtype = 'e')))) THEN
        RAISE feature_not_supported USING MESSAGE = format('cannot distribute table %s, which is partitioned by the hash of an enum', relation),
            DETAIL = 'An enum''s values are hashed by their OIDs, which differ between shards.',
            HINT = 'Partition it by LIST.';
    END IF;
END $$;
ALTER FUNCTION pgweave.assert_placeable(relation regclass, keys name[]) OWNER TO postgres;
CREATE FUNCTION pgweave.assert_taken() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $$
BEGIN
    IF EXISTS (SELECT FROM pgweave.strays WHERE ctid = NEW.ctid) THEN
        RAISE feature_not_supported USING MESSAGE = format('a row of %s belongs on another shard', NEW.relation::regclass),
            HINT = 'Change distribution keys with an UPDATE through pgweave, and leave pgweave.moving unset.';
    END IF;
    RETURN NULL;
END $$;
ALTER FUNCTION pgweave.assert_taken() OWNER TO postgres;
CREATE FUNCTION pgweave.assign(value anyelement, target anycompatible) RETURNS anycompatible
    LANGUAGE plpgsql STABLE
    AS $$BEGIN RETURN value; END$$;
ALTER FUNCTION pgweave.assign(value anyelement, target anycompatible) OWNER TO postgres;
CREATE FUNCTION pgweave.assign_element(list anyarray, subscript integer, element anycompatible) RETURNS anyarray
    LANGUAGE plpgsql STABLE
    AS $$BEGIN list[subscript] := element; RETURN list; END$$;
ALTER FUNCTION pgweave.assign_element(list anyarray, subscript integer, element anycompatible) OWNER TO postgres;
CREATE FUNCTION pgweave.authorize(secret point) RETURNS void
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    AS $$
BEGIN
    PERFORM FROM pgweave.proxies WHERE secret_hash OPERATOR(pg_catalog.=) pg_catalog.sha256(pg_catalog.point_send(secret));
    IF NOT FOUND THEN
        RAISE insufficient_privilege USING MESSAGE = 'this function is for pgweave''s own use';
    END IF;
END $$;
ALTER FUNCTION pgweave.authorize(secret point) OWNER TO postgres;
CREATE FUNCTION pgweave.await_call(number integer) RETURNS text
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    RAISE EXCEPTION USING ERRCODE = 'PW004', MESSAGE = number, SCHEMA = 'pgweave';
END $$;
ALTER FUNCTION pgweave.await_call(number integer) OWNER TO postgres;
CREATE FUNCTION pgweave.await_prepared(awaited text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    unseen_at timestamptz;
BEGIN
    FOR round IN 1..3000 LOOP
        IF NOT EXISTS (SELECT FROM pg_prepared_xact() WHERE gid = awaited) THEN
            RETURN;
        END IF;
        IF round = 1 AND NOT EXISTS (SELECT FROM pgweave.identity WHERE awaited LIKE format('pgweave:%s:%%:%s', cluster_id, shard_id)) THEN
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
ALTER FUNCTION pgweave.await_prepared(awaited text) OWNER TO postgres;
CREATE FUNCTION pgweave.become_pivot() RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET lock_timeout TO '5s'
    AS $$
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
ALTER FUNCTION pgweave.become_pivot() OWNER TO postgres;
CREATE FUNCTION pgweave.belongs(bigint, integer, integer, before bit varying, after bit varying) RETURNS boolean
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
BEGIN
    IF get_bit(before, $3) = get_bit(after, $3)
        OR current_setting('session_replication_role') = 'replica' AND current_setting('pgweave.relocating', true) = 'on' THEN
        RETURN get_bit(after, $3) = 1;
    END IF;
    RETURN (get_bit(after, $3) = 1) = EXISTS (SELECT FROM pgweave.switched WHERE (epoch, spread, part) = ($1, $2, $3));
END $_$;
ALTER FUNCTION pgweave.belongs(bigint, integer, integer, before bit varying, after bit varying) OWNER TO postgres;
CREATE FUNCTION pgweave.bound_text(bound jsonb) RETURNS text
    LANGUAGE sql IMMUTABLE STRICT
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
SELECT CASE WHEN (bound->>'after')::boolean THEN 'after ' ELSE '' END || '(' || string_agg(quote_literal(value), ', ' ORDER BY n) || ')'
FROM jsonb_array_elements_text(bound->'values') WITH ORDINALITY v (value, n)
$$;
ALTER FUNCTION pgweave.bound_text(bound jsonb) OWNER TO postgres;
CREATE FUNCTION pgweave.bucket_columns(named regclass) RETURNS TABLE(index oid, name text, definition text)
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
SELECT coalesce(i.indexrelid, (SELECT indexrelid FROM pg_index WHERE indrelid = named AND indisprimary)),
    format('pgweave_%s_shard_%s', array_to_string(key, '_'), buckets), format('mod(hash(%s), %s)', array_to_string(key, ', '), buckets)
FROM pgweave.placements() LEFT JOIN pg_index i ON i.indexrelid = relation_id, pgweave.bucket_count(spread) buckets
WHERE placement = 'hash' AND named IN (relation_id, i.indrelid)
$$;
ALTER FUNCTION pgweave.bucket_columns(named regclass) OWNER TO postgres;
CREATE FUNCTION pgweave.bucket_count(spread jsonb) RETURNS integer
    LANGUAGE sql IMMUTABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    RETURN (jsonb_array_length((spread -> 'owners'::text)) - COALESCE(jsonb_array_length((spread -> 'tenants'::text)), 0));
ALTER FUNCTION pgweave.bucket_count(spread jsonb) OWNER TO postgres;
CREATE FUNCTION pgweave.can_mute_event_triggers() RETURNS boolean
    LANGUAGE sql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
SELECT current_setting('session_replication_role') <> 'replica' AND has_parameter_privilege('session_replication_role', 'SET')
$$;
ALTER FUNCTION pgweave.can_mute_event_triggers() OWNER TO postgres;
CREATE FUNCTION pgweave.cancel_client(id integer, disconnect boolean DEFAULT false) RETURNS boolean
    LANGUAGE plpgsql STRICT
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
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
ALTER FUNCTION pgweave.cancel_client(id integer, disconnect boolean) OWNER TO postgres;
CREATE FUNCTION pgweave.cancel_move() RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    PERFORM pgweave.assert_mover();
    UPDATE pgweave.jobs SET is_cancelled = true WHERE ended IS NULL;
    RETURN FOUND;
END $$;
ALTER FUNCTION pgweave.cancel_move() OWNER TO postgres;
CREATE FUNCTION pgweave.capture_change() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET extra_float_digits TO '3'
    SET "DateStyle" TO 'iso'
    SET "IntervalStyle" TO 'postgres'
    SET "TimeZone" TO 'utc'
    SET bytea_output TO 'hex'
    AS $$
DECLARE
    old_place tid := CASE WHEN TG_OP <> 'INSERT' THEN OLD.ctid END;
    new_place tid := CASE WHEN TG_OP <> 'DELETE' THEN NEW.ctid END;
    is_serializable boolean := current_setting('transaction_isolation') = 'serializable';
    number bigint;
    queued tid;
BEGIN
    IF is_serializable THEN
        -- Unlike an index scan, ON CONFLICT finds the row without a predicate lock.
        INSERT INTO pgweave.change_order AS o VALUES (pg_current_xact_id(), TG_RELID, coalesce(old_place, new_place), old_place IS NULL, 0)
        ON CONFLICT (xid, relation, place, is_insert) DO UPDATE SET position = o.position RETURNING ctid INTO queued;
        DELETE FROM pgweave.change_order WHERE ctid = queued AND position > 0 RETURNING position INTO STRICT number;
    ELSE
        DELETE FROM pgweave.change_order
        WHERE (xid, relation, place, is_insert) = (pg_current_xact_id(), TG_RELID, coalesce(old_place, new_place), old_place IS NULL)
        RETURNING position INTO STRICT number;
    END IF;
    -- concat, because a cast to text could be a user's function.
    INSERT INTO pgweave.changes
    VALUES (pg_current_xact_id(), number, current_setting('pgweave.change')::bigint, TG_RELID,
            nullif(concat(OLD), ''), nullif(concat(NEW), ''), old_place, new_place)
    RETURNING ctid INTO queued;
    IF is_serializable THEN
        PERFORM pgweave.note_queued('pgweave.changes'::regclass, queued);
    END IF;
    RETURN NULL;
END $$;
ALTER FUNCTION pgweave.capture_change() OWNER TO postgres;
CREATE FUNCTION pgweave.catches(conditions text, code text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    EXECUTE pg_catalog.format('DO %L', pg_catalog.format('BEGIN RAISE SQLSTATE %L; EXCEPTION WHEN %s THEN END', code, conditions));
    RETURN true;
EXCEPTION WHEN OTHERS OR assert_failure THEN
    RETURN false;
END $$;
ALTER FUNCTION pgweave.catches(conditions text, code text) OWNER TO postgres;
CREATE FUNCTION pgweave.change_in_order(change text, places tid[], news text[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET xmloption TO 'content'
    AS $$
BEGIN
    EXECUTE change USING places, news;
END $$;
ALTER FUNCTION pgweave.change_in_order(change text, places tid[], news text[]) OWNER TO postgres;
CREATE FUNCTION pgweave.check_cluster() RETURNS TABLE(relation text, shard text, fault text, detail text, hint text)
    LANGUAGE plpgsql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    IF coalesce(current_setting('pgweave.cluster_faults', true), '') = '' THEN
        RAISE feature_not_supported USING MESSAGE = 'the cluster cannot be checked from inside a function or a view, or on one shard',
            HINT = 'Make the call in a SELECT of its own, through pgweave.';
    END IF;
    RETURN QUERY SELECT f->>'relation', f->>'shard', f->>'kind', f->>'problem', f->>'mend'
    FROM json_array_elements(current_setting('pgweave.cluster_faults')::json) f;
END $$;
ALTER FUNCTION pgweave.check_cluster() OWNER TO postgres;
CREATE FUNCTION pgweave.check_indexes() RETURNS TABLE(index text, relation text, fault text, shard text, entry text)
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    IF coalesce(pg_catalog.current_setting('pgweave.faults', true), '') = '' THEN
        RAISE feature_not_supported USING MESSAGE = 'indexes cannot be checked from inside a function or a view, or on one shard',
            HINT = 'Make the call in a SELECT of its own, through pgweave.';
    END IF;
    RETURN QUERY SELECT f->>0, f->>1, f->>2, f->>3, f->>4 FROM pg_catalog.json_array_elements(pg_catalog.current_setting('pgweave.faults')::json) f;
END $$;
ALTER FUNCTION pgweave.check_indexes() OWNER TO postgres;
CREATE FUNCTION pgweave.check_names(relation regclass) RETURNS text
    LANGUAGE sql STABLE
    RETURN (ARRAY(SELECT pg_constraint.conname FROM pg_constraint WHERE ((pg_constraint.contype = ANY (ARRAY['c'::"char", 'n'::"char"])) AND ((pg_constraint.conrelid = (check_names.relation)::oid) OR (pg_constraint.contypid <> (0)::oid)))))::text;
ALTER FUNCTION pgweave.check_names(relation regclass) OWNER TO postgres;
CREATE FUNCTION pgweave.column_names(relation oid, numbers smallint[]) RETURNS name[]
    LANGUAGE sql STABLE
    RETURN ARRAY(SELECT pg_attribute.attname FROM (unnest(column_names.numbers) WITH ORDINALITY n(number, place) JOIN pg_attribute ON (((pg_attribute.attrelid = column_names.relation) AND (pg_attribute.attnum = n.number)))) ORDER BY n.place);
ALTER FUNCTION pgweave.column_names(relation oid, numbers smallint[]) OWNER TO postgres;
CREATE FUNCTION pgweave.commit_durably() RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF pg_catalog.current_setting('synchronous_commit') OPERATOR(pg_catalog.<>) ALL ('{on,remote_apply}'::pg_catalog.text[]) THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    IF pg_catalog.current_setting('client_min_messages') OPERATOR(pg_catalog.=) 'error' THEN
        SET LOCAL client_min_messages = warning;
    END IF;
END $$;
ALTER FUNCTION pgweave.commit_durably() OWNER TO postgres;
CREATE FUNCTION pgweave.create_distributed_function(function_name regprocedure, distribution_arg_name text, colocate_with regclass) RETURNS void
    LANGUAGE plpgsql STRICT
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
DECLARE
    found_as pg_proc := (SELECT p FROM pg_proc p WHERE oid = function_name);
    place int := coalesce(substring(distribution_arg_name FROM '^\$(\d{1,3})$')::int, array_position(found_as.proargnames, distribution_arg_name));
BEGIN
    IF NOT pg_has_role(found_as.proowner, 'USAGE') THEN
        RAISE insufficient_privilege USING MESSAGE = format('must be owner of function %s', found_as.proname);
    ELSIF place IS NULL OR place NOT BETWEEN 1 AND found_as.pronargs THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%s has no argument %s', function_name, distribution_arg_name),
            HINT = 'Give its name, or its position as $1.';
    END IF;
    PERFORM pgweave.request(jsonb_build_object(
        'call', 'function', 'schema', (SELECT nspname FROM pg_namespace WHERE oid = found_as.pronamespace), 'name', found_as.proname,
        'argument', place - 1, 'argument_name', found_as.proargnames[place], 'colocate_with', colocate_with::oid::bigint));
END $_$;
ALTER FUNCTION pgweave.create_distributed_function(function_name regprocedure, distribution_arg_name text, colocate_with regclass) OWNER TO postgres;
CREATE FUNCTION pgweave.create_distributed_table(table_name regclass, distribution_column text, distribution_type text DEFAULT 'hash'::text, colocate_with text DEFAULT 'default'::text, shard_count integer DEFAULT NULL::integer) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF table_name IS NULL OR distribution_column IS NULL OR shard_count < 1 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'create_distributed_table needs a table, a column, and at least one bucket';
    ELSIF distribution_type IS DISTINCT FROM 'hash' THEN
        RAISE feature_not_supported USING MESSAGE = 'only hash distribution is supported', HINT = 'Leave out distribution_type.';
    END IF;
    PERFORM pgweave.request(pg_catalog.jsonb_build_object(
        'call', 'hash', 'table', table_name::oid::bigint, 'column', distribution_column, 
        'buckets', coalesce(shard_count, nullif(pg_catalog.current_setting('pgweave.bucket_count', true), '')::int),
        'apart', colocate_with IS NOT DISTINCT FROM 'none',
        'colocate_with', nullif(nullif(colocate_with, 'default'), 'none')::regclass::oid::bigint));
END $$;
ALTER FUNCTION pgweave.create_distributed_table(table_name regclass, distribution_column text, distribution_type text, colocate_with text, shard_count integer) OWNER TO postgres;
CREATE FUNCTION pgweave.create_reference_table(table_name regclass) RETURNS void
    LANGUAGE plpgsql STRICT
    AS $$
BEGIN
    PERFORM pgweave.request(pg_catalog.jsonb_build_object('call', 'reference', 'table', table_name::oid::bigint));
END $$;
ALTER FUNCTION pgweave.create_reference_table(table_name regclass) OWNER TO postgres;
CREATE FUNCTION pgweave.now() RETURNS timestamp with time zone
    LANGUAGE sql STABLE PARALLEL SAFE
    RETURN COALESCE((NULLIF(current_setting('pgweave.now'::text, true), ''::text))::timestamp with time zone, now());
ALTER FUNCTION pgweave.now() OWNER TO postgres;
CREATE FUNCTION pgweave."current_date"() RETURNS date
    LANGUAGE sql STABLE PARALLEL SAFE
    RETURN (pgweave.now())::date;
ALTER FUNCTION pgweave."current_date"() OWNER TO postgres;
CREATE FUNCTION pgweave."current_time"() RETURNS time with time zone
    LANGUAGE sql STABLE PARALLEL SAFE
    RETURN (pgweave.now())::time with time zone;
ALTER FUNCTION pgweave."current_time"() OWNER TO postgres;
CREATE FUNCTION pgweave."current_timestamp"() RETURNS timestamp with time zone
    LANGUAGE sql STABLE PARALLEL SAFE
    RETURN pgweave.now();
ALTER FUNCTION pgweave."current_timestamp"() OWNER TO postgres;
CREATE FUNCTION pgweave.currval(regclass) RETURNS bigint
    LANGUAGE plpgsql STRICT
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
DECLARE
    earlier bigint := nullif(current_setting('pgweave.sequences', true), '')::json->'values'->>$1::oid::text;
BEGIN
    RETURN currval($1);
EXCEPTION WHEN object_not_in_prerequisite_state THEN
    IF earlier IS NULL THEN RAISE; END IF;
    RETURN earlier;
END $_$;
ALTER FUNCTION pgweave.currval(regclass) OWNER TO postgres;
CREATE FUNCTION pgweave.decide(token point, prefix text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    IF current_setting('synchronous_commit') <> 'on' OR current_setting('client_min_messages') = 'error' THEN
        PERFORM pgweave.commit_durably();
    END IF;
    INSERT INTO pgweave.decisions VALUES (prefix || left(encode(sha256(point_send(token)), 'hex'), 32), true, clock_timestamp());
END $$;
ALTER FUNCTION pgweave.decide(token point, prefix text) OWNER TO postgres;
CREATE FUNCTION pgweave.delete_stray() RETURNS trigger
    LANGUAGE plpgsql
    AS $_$
DECLARE
    root regclass := coalesce(pg_catalog.pg_partition_root(TG_RELID), TG_RELID::regclass);
    deleted bigint := 0;
BEGIN
    IF coalesce(pg_catalog.current_setting('pgweave.stray', true), '') = '' THEN
        RETURN NULL;
    END IF;
    IF pg_catalog.has_table_privilege(root, 'DELETE') AND pg_catalog.has_table_privilege(root, 'SELECT') THEN
        EXECUTE pg_catalog.format('DELETE FROM %s WHERE tableoid = $1 AND ctid = $2', root) USING TG_RELID, NEW.ctid;
        GET DIAGNOSTICS deleted = ROW_COUNT;
    END IF;
    IF deleted <> 1 THEN
        RAISE feature_not_supported USING
            MESSAGE = pg_catalog.format('cannot move a row of table "%s" to the shard of its new key', TG_TABLE_NAME),
            HINT = 'The role needs the rights to select, delete and insert it, and no trigger or cascade may change it again.';
    END IF;
    RETURN NULL;
END $_$;
ALTER FUNCTION pgweave.delete_stray() OWNER TO postgres;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE UNLOGGED TABLE pgweave.departures (
    xid xid8 NOT NULL,
    root oid NOT NULL,
    relation oid NOT NULL,
    place tid,
    born xid,
    new_shard integer NOT NULL,
    new_relation oid,
    new_place tid,
    new_xid xid8
);
ALTER TABLE pgweave.departures OWNER TO postgres;
CREATE FUNCTION pgweave.departures_since(since pg_snapshot, target regclass) RETURNS TABLE(relation oid, place tid, is_traced boolean)
    LANGUAGE sql STABLE
    BEGIN ATOMIC
 SELECT departures.relation,
     departures.place,
     ((departures.place IS NOT NULL) AND (age(departures.born) > age((pg_snapshot_xmin(departures_since.since))::xid)))
    FROM pgweave.departures
   WHERE ((departures.root = (COALESCE(pg_partition_root(departures_since.target), departures_since.target))::oid) AND (departures.xid >= pg_snapshot_xmin(departures_since.since)) AND (NOT pg_visible_in_snapshot(departures.xid, departures_since.since)) AND (departures.xid IS DISTINCT FROM pg_current_xact_id_if_assigned()));
END;
ALTER FUNCTION pgweave.departures_since(since pg_snapshot, target regclass) OWNER TO postgres;
CREATE FUNCTION pgweave.distribute_by(distribution_column text) RETURNS void
    LANGUAGE plpgsql STRICT
    AS $$
BEGIN
    PERFORM pgweave.request(pg_catalog.jsonb_build_object(
        'call', 'family', 'column', distribution_column, 'schemas', pg_catalog.current_schemas(false)));
END $$;
ALTER FUNCTION pgweave.distribute_by(distribution_column text) OWNER TO postgres;
CREATE FUNCTION pgweave.drain(shard text) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    PERFORM pgweave.assert_mover(), pgweave.request(jsonb_build_object('move', 'drain', 'shard', coalesce(shard, '')));
END $$;
ALTER FUNCTION pgweave.drain(shard text) OWNER TO postgres;
CREATE FUNCTION pgweave.entries_1(regclass) RETURNS SETOF text
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET row_security TO 'off'
    SET jit TO 'off'
    SET extra_float_digits TO '3'
    SET "DateStyle" TO 'iso'
    SET "IntervalStyle" TO 'postgres'
    SET "TimeZone" TO 'utc'
    SET lc_monetary TO 'C'
    SET bytea_output TO 'hex'
    AS $_$#variable_conflict use_column
BEGIN RETURN QUERY EXECUTE 'SELECT concat(ROW("boat", "harbour")) FROM ' || $1::text || ' pgweave_row WHERE CASE WHEN ("boat") IS NOT NULL THEN true ELSE false END'; END$_$;
ALTER FUNCTION pgweave.entries_1(regclass) OWNER TO app;
CREATE FUNCTION pgweave.expect_entries() RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    SET CONSTRAINTS pgweave.entries_taken DEFERRED;
    RAISE INFO USING MESSAGE = 'entries', ERRCODE = 'PW002';
    RETURN pg_catalog.set_config('pgweave.noted', 'on', true) IS NOT NULL;
END $$;
ALTER FUNCTION pgweave.expect_entries() OWNER TO postgres;
CREATE FUNCTION pgweave.expect_eviction(tables regclass[]) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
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
ALTER FUNCTION pgweave.expect_eviction(tables regclass[]) OWNER TO postgres;
CREATE FUNCTION pgweave.fill_1(regclass, integer) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET row_security TO 'off'
    SET jit TO 'off'
    SET extra_float_digits TO '3'
    SET "DateStyle" TO 'iso'
    SET "IntervalStyle" TO 'postgres'
    SET "TimeZone" TO 'utc'
    SET lc_monetary TO 'C'
    SET bytea_output TO 'hex'
    AS $_$#variable_conflict use_column
BEGIN INSERT INTO pgweave.entries (index, logged, change, rows) SELECT 1, false, $2, rows FROM (SELECT pg_catalog.array_agg(entry) FROM (SELECT entry, pg_catalog.row_number() OVER () FROM pgweave.entries_1($1) found (entry)) numbered (entry, n) GROUP BY n OPERATOR(pg_catalog./) 1000 OFFSET 0) chunks (rows) WHERE (SELECT pgweave.expect_entries()); END$_$;
ALTER FUNCTION pgweave.fill_1(regclass, integer) OWNER TO app;
CREATE FUNCTION pgweave.find_by_key(find text, olds text[]) RETURNS TABLE(number bigint, place tid)
    LANGUAGE plpgsql
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_material TO 'off'
    AS $$
BEGIN
    RETURN QUERY EXECUTE find USING olds;
END $$;
ALTER FUNCTION pgweave.find_by_key(find text, olds text[]) OWNER TO postgres;
CREATE FUNCTION pgweave.fit_owner_functions() RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
DECLARE
    own record;
    signature text;
BEGIN
    FOR own IN
        SELECT coalesce(name, proname) AS name, owner, name IS NULL AS is_spare FROM (
            SELECT DISTINCT relowner, owner, ('apply_as_' || ('x' || left(encode(sha256(convert_to(owner, 'UTF8')), 'hex'), 15))::bit(60)::bigint)::name
            FROM pg_trigger JOIN pg_class c ON c.oid = tgrelid, pg_get_userbyid(relowner) owner WHERE tgname = 'pgweave_admit'
        ) wanted (id, owner, name) FULL JOIN (
            SELECT * FROM pg_proc WHERE pronamespace = 'pgweave'::regnamespace AND proname ~ '^apply_as_'
        ) present ON proname = name AND proowner = id WHERE name IS NULL OR proname IS NULL ORDER BY is_spare DESC
    LOOP
        signature := format('pgweave.%I(point, text, text, text[], text[], name[])', own.name);
        IF own.is_spare THEN
            EXECUTE 'DROP FUNCTION ' || signature;
        ELSE
            EXECUTE format('CREATE FUNCTION %1$s RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER
                SET search_path = pg_catalog, pg_temp AS $body$ BEGIN
                    PERFORM pgweave.authorize($1), pg_catalog.set_config(''search_path'', pgweave.trusted_path($6), true);
                    RETURN pgweave.apply_changes($2, $3, $4, $5);
                END $body$;
                GRANT EXECUTE ON FUNCTION %1$s TO PUBLIC', signature);
            PERFORM pgweave.hand_over(signature::regprocedure, own.owner);
        END IF;
    END LOOP;
END $_$;
ALTER FUNCTION pgweave.fit_owner_functions() OWNER TO postgres;
CREATE FUNCTION pgweave.fit_reference(target regclass, reference boolean) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
DECLARE
    is_home boolean := EXISTS (SELECT FROM pgweave.identity WHERE shard_id = 0);
    cascades boolean := EXISTS (SELECT FROM pg_constraint WHERE conrelid = target AND contype = 'f'
                                AND ARRAY[confupdtype, confdeltype] && '{c,n,d}');
    -- Triggers fire in name order. The leading space puts these before any user's trigger that writes again.
    capture text := 'AFTER %s ON %%s FOR EACH ROW WHEN (CASE WHEN current_setting(''pgweave.copying'', true) = ''from''
        THEN pgweave.number_change(%2$s.tableoid, %2$s.ctid, %3$s) END) EXECUTE FUNCTION pgweave.capture_change()';
    own record;
BEGIN
    FOR own IN
        SELECT coalesce(name, tgname) AS name, definition, tgenabled FROM (SELECT * FROM (VALUES
            ('pgweave_admit'::name, true, 'BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %s EXECUTE FUNCTION pgweave.admit_write()'),
            (' pgweave_capture_insert', is_home, format(capture, 'INSERT', 'NEW', 'true')),
            (' pgweave_capture_update', is_home, format(capture, 'UPDATE', 'OLD', 'false')),
            (' pgweave_capture_delete', is_home, format(capture, 'DELETE', 'OLD', 'false')),
            (' pgweave_cascade', cascades AND NOT is_home,
             'BEFORE UPDATE OR DELETE ON %s FOR EACH ROW WHEN (pg_trigger_depth() > 0) EXECUTE FUNCTION pgweave.skip_cascade()')
        ) each (name, is_wanted, definition) WHERE reference AND is_wanted) wanted
        FULL JOIN (SELECT * FROM pg_trigger WHERE tgrelid = target AND tgname ~ '^ ?pgweave_(admit|capture|cascade)') present ON tgname = name
    LOOP
        IF own.definition IS NULL THEN
            EXECUTE format('DROP TRIGGER %I ON %s', own.name, target);
            CONTINUE;
        ELSIF own.tgenabled IS NULL THEN
            EXECUTE format('CREATE TRIGGER %I %s', own.name, format(own.definition, target));
        END IF;
        -- The triggers must fire under any session_replication_role, so enable them again after a DISABLE TRIGGER ALL.
        IF own.tgenabled IS DISTINCT FROM 'A' THEN
            EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', target, own.name);
        END IF;
    END LOOP;
    -- A reference table's own triggers fire on the home shard only.
    FOR own IN SELECT tgname FROM pg_trigger WHERE reference AND NOT is_home AND tgrelid = target AND tgenabled <> 'D'
               AND NOT tgisinternal AND tgname !~ '^ ?pgweave_' LOOP
        EXECUTE format('ALTER TABLE %s DISABLE TRIGGER %I', target, own.tgname);
    END LOOP;
END $_$;
ALTER FUNCTION pgweave.fit_reference(target regclass, reference boolean) OWNER TO postgres;
CREATE FUNCTION pgweave.flush_wal() RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    INSERT INTO pgweave.decisions VALUES (pg_current_xact_id()::text, false, now());
    DELETE FROM pgweave.decisions WHERE gid = pg_current_xact_id()::text;
END $$;
ALTER FUNCTION pgweave.flush_wal() OWNER TO postgres;
CREATE FUNCTION pgweave.forget_stray() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    IF current_setting('pgweave.stray', true) = 'hushed' THEN
        PERFORM set_config('session_replication_role', 'origin', true);
    END IF;
    PERFORM set_config('pgweave.stray', '', true);
    RETURN NULL;
END $$;
ALTER FUNCTION pgweave.forget_stray() OWNER TO postgres;
CREATE FUNCTION pgweave.generated_465f0feca931ed77e02b853b() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$#variable_conflict use_column
DECLARE loose boolean; rekeyed boolean; BEGIN IF (current_setting('session_replication_role') = 'replica' AND current_setting('pgweave.relocating', true) IS NOT DISTINCT FROM 'on') THEN RETURN NULL; END IF; loose := NOT num_nulls(NEW."boat") > 0 AND NOT EXISTS (SELECT FROM "public"."boats" parent_1 WHERE parent_1."boat" OPERATOR(pg_catalog.=) NEW."boat" FOR KEY SHARE); rekeyed := TG_OP = 'UPDATE' AND record_image_ne(ROW(OLD."boat"), ROW(NEW."boat"));  IF rekeyed THEN PERFORM FROM "public"."sails" WHERE tableoid = TG_RELID AND ctid = NEW.ctid FOR UPDATE; END IF; IF rekeyed OR NOT loose THEN  IF rekeyed OR false AND TG_OP = 'INSERT' THEN  END IF; END IF; IF loose AND current_setting('pgweave.moving', true) IS NOT DISTINCT FROM 'on' OR num_nulls(NEW."boat") > 0 AND TG_ARGV[0] <> 'home' THEN IF NOT current_setting('pgweave.moving', true) IS NOT DISTINCT FROM 'on' THEN RAISE feature_not_supported USING MESSAGE = 'a trigger, function or cascade gave table "sails" a row that belongs on another shard', HINT = 'Write the row with a statement of its own.'; END IF; IF EXISTS (SELECT FROM "public"."sails" t WHERE t.tableoid = TG_RELID AND t.ctid = NEW.ctid) OR row_security_active('"public"."sails"') THEN PERFORM pgweave.expect_eviction( E'{"\\"public\\".\\"sails\\""}');  WITH part_0 AS (DELETE FROM "public"."sails" t WHERE t.tableoid = TG_RELID AND t.ctid = NEW.ctid RETURNING pgweave.to_text(t.*), coalesce(CASE TG_OP WHEN 'UPDATE' THEN OLD.ctid END, t.ctid), coalesce(CASE TG_OP WHEN 'UPDATE' THEN OLD.xmin END, t.xmin)) INSERT INTO pgweave.strays (relation, content, place, born) SELECT '"public"."sails"'::regclass, * FROM part_0; END IF; END IF; RETURN NULL; END$$;
ALTER FUNCTION pgweave.generated_465f0feca931ed77e02b853b() OWNER TO app;
CREATE FUNCTION pgweave.generated_465f0feca931ed77e02b853b_waifs(text[]) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$#variable_conflict use_column
BEGIN IF EXISTS (SELECT FROM "public"."sails" t WHERE (cardinality($1) = 0 OR t."boat" = ANY ($1::int4[])) AND num_nulls(t."boat") = 0 AND NOT EXISTS (SELECT FROM "public"."boats" parent_1 WHERE parent_1."boat" OPERATOR(pg_catalog.=) t."boat")) OR row_security_active('"public"."sails"') THEN PERFORM pgweave.expect_eviction( E'{"\\"public\\".\\"sails\\""}');  WITH part_0 AS (DELETE FROM "public"."sails" t WHERE (cardinality($1) = 0 OR t."boat" = ANY ($1::int4[])) AND num_nulls(t."boat") = 0 AND NOT EXISTS (SELECT FROM "public"."boats" parent_1 WHERE parent_1."boat" OPERATOR(pg_catalog.=) t."boat") RETURNING pgweave.to_text(t.*), t.ctid, t.xmin) INSERT INTO pgweave.strays (relation, content, place, born) SELECT '"public"."sails"'::regclass, * FROM part_0; END IF; END$_$;
ALTER FUNCTION pgweave.generated_465f0feca931ed77e02b853b_waifs(text[]) OWNER TO app;
CREATE FUNCTION pgweave.generated_4d884984456ea612ac7939b8() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET jit TO 'off'
    AS $$#variable_conflict use_column
BEGIN IF (current_setting('session_replication_role') = 'replica' AND current_setting('pgweave.relocating', true) IS NOT DISTINCT FROM 'on') THEN RETURN NULL; ELSIF TG_OP = 'INSERT' THEN INSERT INTO pgweave.entries (index, logged, change, rows) SELECT 1, false, 1, rows FROM (SELECT pg_catalog.array_agg(entry) FROM (SELECT entry, pg_catalog.row_number() OVER () FROM (SELECT concat(ROW("boat", "harbour")) FROM NEW_rows pgweave_row WHERE CASE WHEN ("boat") IS NOT NULL THEN true ELSE false END) found (entry)) numbered (entry, n) GROUP BY n OPERATOR(pg_catalog./) 1000 OFFSET 0) chunks (rows) WHERE CASE WHEN current_setting('pgweave.noted', true) = 'on' THEN true ELSE pgweave.expect_entries() END; ELSIF TG_OP = 'UPDATE' THEN IF record_image_ne(ROW(OLD."boat", OLD."harbour"), ROW(NEW."boat", NEW."harbour")) THEN INSERT INTO pgweave.entries (index, logged, change, rows) SELECT 1, false, * FROM (SELECT -1, ARRAY[entry] FROM (SELECT concat(ROW("boat", "harbour")) FROM (SELECT OLD.*) pgweave_row WHERE CASE WHEN ("boat") IS NOT NULL THEN true ELSE false END) found (entry) UNION ALL SELECT 1, ARRAY[entry] FROM (SELECT concat(ROW("boat", "harbour")) FROM (SELECT NEW.*) pgweave_row WHERE CASE WHEN ("boat") IS NOT NULL THEN true ELSE false END) found (entry)) sides WHERE CASE WHEN current_setting('pgweave.noted', true) = 'on' THEN true ELSE pgweave.expect_entries() END; END IF; ELSIF TG_OP = 'DELETE' THEN INSERT INTO pgweave.entries (index, logged, change, rows) SELECT 1, false, -1, rows FROM (SELECT pg_catalog.array_agg(entry) FROM (SELECT entry, pg_catalog.row_number() OVER () FROM (SELECT concat(ROW("boat", "harbour")) FROM OLD_rows pgweave_row WHERE CASE WHEN ("boat") IS NOT NULL THEN true ELSE false END) found (entry)) numbered (entry, n) GROUP BY n OPERATOR(pg_catalog./) 1000 OFFSET 0) chunks (rows) WHERE CASE WHEN current_setting('pgweave.noted', true) = 'on' THEN true ELSE pgweave.expect_entries() END; ELSE INSERT INTO pgweave.entries (index, logged, change, rows) SELECT 1, false, 0, rows FROM (SELECT pg_catalog.array_agg(entry) FROM (SELECT entry, pg_catalog.row_number() OVER () FROM (SELECT CASE WHEN pg_partition_root(TG_RELID) <> TG_RELID THEN 'part' ELSE 'whole' END) found (entry)) numbered (entry, n) GROUP BY n OPERATOR(pg_catalog./) 1000 OFFSET 0) chunks (rows) WHERE CASE WHEN current_setting('pgweave.noted', true) = 'on' THEN true ELSE pgweave.expect_entries() END; END IF; RETURN NULL; END$$;
ALTER FUNCTION pgweave.generated_4d884984456ea612ac7939b8() OWNER TO app;
CREATE FUNCTION pgweave.generated_b939b2e9728f9c83b3511226() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$#variable_conflict use_column
DECLARE loose boolean; rekeyed boolean; BEGIN IF (current_setting('session_replication_role') = 'replica' AND current_setting('pgweave.relocating', true) IS NOT DISTINCT FROM 'on') THEN RETURN NULL; END IF; loose := false; rekeyed := TG_OP = 'UPDATE' AND record_image_ne(ROW(OLD."harbour"), ROW(NEW."harbour"));  IF rekeyed THEN PERFORM FROM "public"."boats" WHERE tableoid = TG_RELID AND ctid = NEW.ctid FOR UPDATE; END IF; IF rekeyed OR NOT loose THEN  IF rekeyed OR false AND TG_OP = 'INSERT' THEN  END IF; END IF; IF current_setting('pgweave.stray', true) <> '' THEN IF EXISTS (SELECT FROM "public"."sails" t WHERE (t."boat") IN (SELECT t."boat" FROM "public"."boats" t WHERE t.tableoid = TG_RELID AND t.ctid = NEW.ctid)) OR row_security_active('"public"."sails"') THEN PERFORM pgweave.expect_eviction( E'{"\\"public\\".\\"sails\\""}');  WITH part_0 AS (DELETE FROM "public"."sails" t WHERE (t."boat") IN (SELECT t."boat" FROM "public"."boats" t WHERE t.tableoid = TG_RELID AND t.ctid = NEW.ctid) RETURNING pgweave.to_text(t.*), t.ctid, t.xmin) INSERT INTO pgweave.strays (relation, content, place, born) SELECT '"public"."sails"'::regclass, * FROM part_0; END IF; END IF; RETURN NULL; END$$;
ALTER FUNCTION pgweave.generated_b939b2e9728f9c83b3511226() OWNER TO app;
CREATE FUNCTION pgweave.hand_over(own regprocedure, owner name) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
DECLARE
    stopover text := 'pgweave_' || own::oid;
BEGIN
    IF (SELECT rolsuper FROM pg_roles WHERE rolname = current_user) THEN
        EXECUTE format('ALTER FUNCTION %s OWNER TO %I', own, owner);
    ELSIF (SELECT pg_get_userbyid(proowner) <> owner FROM pg_proc WHERE oid = own) THEN
        EXECUTE format('CREATE SCHEMA %1$I AUTHORIZATION %2$I; ALTER FUNCTION %3$s SET SCHEMA %1$I', stopover, owner, own);
        EXECUTE format('ALTER FUNCTION %3$s OWNER TO %2$I; ALTER FUNCTION %3$s SET SCHEMA pgweave; DROP SCHEMA %1$I', stopover, owner, own);
    END IF;
END $_$;
ALTER FUNCTION pgweave.hand_over(own regprocedure, owner name) OWNER TO postgres;
CREATE FUNCTION pgweave.haul(secret point, query text, first text, rest text[]) RETURNS SETOF record
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET extra_float_digits TO '3'
    SET "DateStyle" TO 'iso'
    SET "IntervalStyle" TO 'postgres'
    SET "TimeZone" TO 'utc'
    SET lc_monetary TO 'C'
    SET bytea_output TO 'hex'
    AS $$
BEGIN
    PERFORM pgweave.authorize(secret);
    RETURN QUERY EXECUTE query USING first, rest;
END $$;
ALTER FUNCTION pgweave.haul(secret point, query text, first text, rest text[]) OWNER TO postgres;
CREATE FUNCTION pgweave.have_rows_left(since pg_snapshot, tables oid[]) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET jit TO 'off'
    AS $$
BEGIN
    RETURN EXISTS (SELECT FROM unnest(tables) target, pgweave.departures_since(since, target));
END $$;
ALTER FUNCTION pgweave.have_rows_left(since pg_snapshot, tables oid[]) OWNER TO postgres;
CREATE FUNCTION pgweave.held_snapshot(hold refcursor) RETURNS pg_snapshot
    LANGUAGE plpgsql STRICT
    AS $$
DECLARE
    since pg_catalog.pg_snapshot;
BEGIN
    FETCH hold INTO since;
    RETURN since;
END $$;
ALTER FUNCTION pgweave.held_snapshot(hold refcursor) OWNER TO postgres;
CREATE FUNCTION pgweave.hold_gate() RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET lock_timeout TO '0'
    AS $$
BEGIN
    LOCK TABLE pgweave.gate IN ROW EXCLUSIVE MODE;
END $$;
ALTER FUNCTION pgweave.hold_gate() OWNER TO postgres;
CREATE FUNCTION pgweave.hold_rows(held text[]) RETURNS boolean
    LANGUAGE sql
    RETURN (set_config('pgweave.rows'::text, (held)::text, true) IS NULL);
ALTER FUNCTION pgweave.hold_rows(held text[]) OWNER TO postgres;
CREATE FUNCTION pgweave.is_key_taken(side regclass, entry text) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
DECLARE
    inserted int;
BEGIN
    EXECUTE format('INSERT INTO %1$s SELECT * FROM unnest(ARRAY[$1::%1$s]) ON CONFLICT DO NOTHING', side) USING entry;
    GET DIAGNOSTICS inserted = ROW_COUNT;
    RAISE SQLSTATE 'PW0UN';
EXCEPTION WHEN SQLSTATE 'PW0UN' THEN
    RETURN inserted = 0;
END $_$;
ALTER FUNCTION pgweave.is_key_taken(side regclass, entry text) OWNER TO postgres;
CREATE FUNCTION pgweave.is_own_version(born xid) RETURNS boolean
    LANGUAGE sql STRICT
    RETURN (SELECT (pg_xact_status(((((near.near + (((((is_own_version.born)::text)::bigint - near.near) + '2147483648'::bigint) & '4294967295'::bigint)) - '2147483648'::bigint))::text)::xid8) = 'in progress'::text) FROM CAST(((pg_snapshot_xmax(pg_current_snapshot()))::text)::bigint AS bigint) near(near));
ALTER FUNCTION pgweave.is_own_version(born xid) OWNER TO postgres;
CREATE FUNCTION pgweave.isolate_tenant(table_name regclass, key text, shard text) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
DECLARE
    placed record;
    given text[];
BEGIN
    PERFORM pgweave.assert_mover();
    SELECT p.placement, p.spread->'families' AS families INTO placed FROM pgweave.placements() p WHERE relation_id = table_name;
    IF table_name IS NULL OR key IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'isolate_tenant needs a table and a key';
    ELSIF NOT FOUND OR placed.placement NOT IN ('hash', 'range') THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format('%s has no distribution key of its own', table_name),
            HINT = 'Distribute it first, or name the table that it follows.';
    END IF;
    given := pgweave.key_values(table_name, key, jsonb_array_length(placed.families), placed.placement);
    FOR at IN 1..cardinality(given) LOOP
        EXECUTE format('SELECT pgweave.to_text($1::%s)', replace(placed.families->>(at - 1), 'integer', 'int8')) INTO key USING given[at];
        given[at] := key;
    END LOOP;
    PERFORM pgweave.request(jsonb_build_object('move', 'isolate', 'table', table_name::oid::bigint, 'key', given, 'shard', shard));
END $_$;
ALTER FUNCTION pgweave.isolate_tenant(table_name regclass, key text, shard text) OWNER TO postgres;
CREATE FUNCTION pgweave.key_values(named regclass, key text, width integer, placement text) RETURNS text[]
    LANGUAGE plpgsql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    given text[] := CASE WHEN width > 1 AND key LIKE '(%)' THEN ('{' || substr(key, 2, length(key) - 2) || '}')::text[] ELSE ARRAY[key] END;
BEGIN
    IF cardinality(given) NOT BETWEEN 1 AND width OR cardinality(given) < width AND placement = 'hash' THEN
        RAISE invalid_parameter_value USING MESSAGE = format('the key of %s has %s columns', named, width), HINT = 'Write it as (a,b).';
    END IF;
    RETURN given;
END $$;
ALTER FUNCTION pgweave.key_values(named regclass, key text, width integer, placement text) OWNER TO postgres;
CREATE FUNCTION pgweave.lastval() RETURNS bigint
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    earlier oid := nullif(current_setting('pgweave.sequences', true), '')::json->>'last';
BEGIN
    RETURN lastval();
EXCEPTION WHEN object_not_in_prerequisite_state THEN
    IF NOT EXISTS (SELECT FROM pg_sequence WHERE seqrelid = earlier) THEN RAISE; END IF;
    RETURN pgweave.currval(earlier);
END $$;
ALTER FUNCTION pgweave.lastval() OWNER TO postgres;
CREATE FUNCTION pgweave.leave_trail() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    INSERT INTO pgweave.trail (epoch, freight, places) VALUES (TG_ARGV[0]::bigint, TG_ARGV[1]::int,
        CASE TG_OP WHEN 'INSERT' THEN ARRAY[NEW.ctid] WHEN 'DELETE' THEN ARRAY[OLD.ctid] ELSE ARRAY[OLD.ctid, NEW.ctid] END);
    RETURN NULL;
END $$;
ALTER FUNCTION pgweave.leave_trail() OWNER TO postgres;
CREATE FUNCTION pgweave.lend_lock_rows(name name, target regclass) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
DECLARE
    signature text := format('pgweave.%I(regclass, tid[], text, text, pg_snapshot, xid8[])', name);
BEGIN
    EXECUTE format('CREATE FUNCTION %1$s RETURNS SETOF pgweave.row_trace LANGUAGE sql SECURITY DEFINER
        SET search_path = pg_catalog, "$user", public, pg_temp AS ''SELECT * FROM pgweave.lock_rows($1, $2, $3, $4, $5, $6)'';
        GRANT EXECUTE ON FUNCTION %1$s TO PUBLIC', signature);
    PERFORM pgweave.hand_over(signature::regprocedure, pg_get_userbyid(relowner)) FROM pg_class WHERE oid = target;
END $_$;
ALTER FUNCTION pgweave.lend_lock_rows(name name, target regclass) OWNER TO postgres;
CREATE FUNCTION pgweave."localtime"() RETURNS time without time zone
    LANGUAGE sql STABLE PARALLEL SAFE
    RETURN (pgweave.now())::time without time zone;
ALTER FUNCTION pgweave."localtime"() OWNER TO postgres;
CREATE FUNCTION pgweave."localtimestamp"() RETURNS timestamp without time zone
    LANGUAGE sql STABLE PARALLEL SAFE
    RETURN (pgweave.now())::timestamp without time zone;
ALTER FUNCTION pgweave."localtimestamp"() OWNER TO postgres;
CREATE FUNCTION pgweave.lock_gate() RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    AS $$
BEGIN
    IF pg_catalog.current_setting('synchronous_commit') OPERATOR(pg_catalog.<>) 'on'
        OR pg_catalog.current_setting('client_min_messages') OPERATOR(pg_catalog.=) 'error' THEN
        PERFORM pgweave.commit_durably();
    END IF;
    LOCK TABLE pgweave.gate IN ROW EXCLUSIVE MODE;
END $$;
ALTER FUNCTION pgweave.lock_gate() OWNER TO postgres;
CREATE FUNCTION pgweave.lock_rows(target regclass, places tid[], strength text, policy text, since pg_snapshot, arrivals xid8[]) RETURNS SETOF pgweave.row_trace
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $_$
DECLARE
    own record;
    missed int[];
    dead int[] := '{}';
    seen record;
    trace pgweave.row_trace;
    is_secured boolean := pg_catalog.row_security_active(target);
BEGIN
    SELECT pg_catalog.pg_has_role(relowner, 'USAGE') AS is_owner, relforcerowsecurity AS binds_owner,
        pg_catalog.has_schema_privilege(relnamespace, 'USAGE') AND pg_catalog.has_table_privilege(target, 'SELECT')
            AND pg_catalog.has_any_column_privilege(target, 'UPDATE') AS may_lock
    INTO STRICT own FROM pg_catalog.pg_class WHERE oid = target::oid;
    IF NOT own.may_lock AND NOT own.is_owner THEN
        RETURN NEXT (1, 'denied', NULL, NULL, NULL, NULL)::pgweave.row_trace;
        RETURN;
    END IF;
    IF pg_catalog.cardinality(arrivals) > 0 THEN
        -- The hold came too late to keep such a row's versions.
        IF EXISTS (SELECT FROM pg_catalog.unnest(arrivals) xid WHERE pg_catalog.pg_visible_in_snapshot(xid, since)) THEN
            RETURN NEXT (1, 'lost', NULL, NULL, NULL, NULL)::pgweave.row_trace;
            RETURN;
        END IF;
    END IF;
    -- After a wait, some minor releases return the row's newest version and others return none. Either is a miss.
    EXECUTE pg_catalog.format(
        'SELECT ARRAY(SELECT n FROM (SELECT pg_catalog.generate_series(1, pg_catalog.cardinality($1))) given (n)
         WHERE $1[given.n] IS DISTINCT FROM (SELECT t.ctid FROM ONLY %s t WHERE t.ctid = $1[given.n] %s %s) LIMIT $2)', target, strength, policy)
    INTO missed USING places, CASE WHEN policy = '' THEN 1 END;
    IF pg_catalog.cardinality(missed) = 0 THEN
        RETURN;
    ELSIF policy = '' AND NOT is_secured THEN
        missed := ARRAY(SELECT pg_catalog.generate_series(missed[1], pg_catalog.cardinality(places)));
    END IF;
    -- currtid2 looks later than the query's snapshot does. So a version is dead if neither finds one.
    FOR seen IN EXECUTE pg_catalog.format(
        'SELECT n, newest, newest <> $1[n] AS is_changed, (SELECT t.xmin FROM ONLY %s t WHERE t.ctid = given.newest) AS born FROM (
             SELECT n, CASE WHEN $3 THEN pg_catalog.currtid2(%1$L, $1[n]) ELSE $1[n] END FROM pg_catalog.unnest($2) n OFFSET 0) given (n, newest)', target)
        USING places, missed, since IS NOT NULL
    LOOP
        trace := (seen.n, NULL, NULL, target::oid, seen.newest, NULL);
        IF seen.is_changed THEN
            trace.outcome := CASE WHEN pgweave.is_own_version(seen.born) THEN 'gone' ELSE 'updated' END;
        ELSIF seen.born IS NULL THEN
            dead := pg_catalog.array_append(dead, seen.n);
        ELSIF policy = 'SKIP LOCKED' THEN
            trace.outcome := 'skipped';
        ELSIF is_secured THEN
            trace.outcome := CASE WHEN own.binds_owner THEN 'hidden' ELSE 'denied' END;
        END IF;
        IF trace.outcome IS NOT NULL THEN
            RETURN NEXT trace;
        END IF;
    END LOOP;
    FOR trace IN SELECT * FROM pgweave.trace_rows(since, target, places, dead) WHERE since IS NOT NULL
                 UNION ALL SELECT n, 'gone', NULL, NULL, NULL, NULL FROM pg_catalog.unnest(dead) n WHERE since IS NULL LOOP
        -- A row that row security hides looks dead too.
        IF is_secured AND trace.outcome <> 'moved' AND NOT own.binds_owner THEN
            trace.outcome := 'denied';
        ELSIF is_secured AND trace.outcome = 'gone' THEN
            trace.outcome := 'hidden';
        END IF;
        RETURN NEXT trace;
    END LOOP;
END $_$;
ALTER FUNCTION pgweave.lock_rows(target regclass, places tid[], strength text, policy text, since pg_snapshot, arrivals xid8[]) OWNER TO postgres;
CREATE TABLE pgweave.map (
    version bigint NOT NULL,
    placements text NOT NULL,
    snapshot text NOT NULL
);
ALTER TABLE pgweave.map OWNER TO postgres;
CREATE FUNCTION pgweave.map_version() RETURNS bigint
    LANGUAGE sql SECURITY DEFINER
    RETURN (SELECT map.version FROM pgweave.map);
ALTER FUNCTION pgweave.map_version() OWNER TO postgres;
CREATE FUNCTION pgweave.may_apply(relation regclass, rights text[]) RETURNS boolean
    LANGUAGE sql STABLE
    RETURN ((NOT row_security_active((relation)::oid)) AND (true = ALL (SELECT has_table_privilege((may_apply.relation)::oid, needed.needed) AS has_table_privilege FROM unnest(may_apply.rights) needed(needed))));
ALTER FUNCTION pgweave.may_apply(relation regclass, rights text[]) OWNER TO postgres;
CREATE FUNCTION pgweave.mirror_rights(side regclass, owner name, readers name[], secured boolean) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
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
END $_$;
ALTER FUNCTION pgweave.mirror_rights(side regclass, owner name, readers name[], secured boolean) OWNER TO postgres;
CREATE FUNCTION pgweave.mute_event_triggers() RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    PERFORM set_config('session_replication_role', 'replica', true)
    WHERE EXISTS (SELECT FROM pg_event_trigger WHERE evtenabled = 'O') AND pgweave.can_mute_event_triggers();
    RETURN FOUND;
END $$;
ALTER FUNCTION pgweave.mute_event_triggers() OWNER TO postgres;
CREATE FUNCTION pgweave.next_identity(relation regclass, name text) RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    caller name := coalesce(nullif(current_setting('role'), 'none'), session_user);
    owner regclass := relation;
BEGIN
    IF NOT has_any_column_privilege(caller, relation, 'INSERT') THEN
        RAISE insufficient_privilege USING MESSAGE = format('permission denied for table %s', (SELECT relname FROM pg_class WHERE oid = relation));
    END IF;
    RETURN nextval(coalesce(pg_get_serial_sequence(owner::text, name), pg_get_serial_sequence(pg_partition_root(owner)::text, name)));
END $$;
ALTER FUNCTION pgweave.next_identity(relation regclass, name text) OWNER TO postgres;
CREATE FUNCTION pgweave.note_queued(queue oid, place tid) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
    listed pg_catalog.text;
BEGIN
    IF current_setting('transaction_isolation') = 'serializable' THEN
        listed := current_setting('pgweave.queued_' || queue, true);
        PERFORM set_config('pgweave.queued_' || queue,
            CASE WHEN listed = 'many' OR octet_length(listed) > 50000 THEN 'many' ELSE concat(listed, ' ', place) END, true);
    END IF;
    RETURN true;
END $$;
ALTER FUNCTION pgweave.note_queued(queue oid, place tid) OWNER TO postgres;
CREATE FUNCTION pgweave.note_stray() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET extra_float_digits TO '3'
    SET "DateStyle" TO 'iso'
    SET "IntervalStyle" TO 'postgres'
    AS $$
DECLARE
    hush boolean;
BEGIN
    IF current_setting('pgweave.moving', true) IS DISTINCT FROM 'on' THEN
        RAISE feature_not_supported USING
            MESSAGE = format('a trigger, function or cascade gave table "%s" a row that belongs on another shard', TG_TABLE_NAME),
            HINT = 'Write rows that have another distribution key with a statement of their own.';
    END IF;
    IF EXISTS (SELECT FROM pg_trigger WHERE tgrelid IN (TG_RELID, pg_partition_root(TG_RELID))
               AND tgenabled IN ('A', 'R') AND tgtype & 12 > 0 AND tgfoid NOT IN (
            SELECT oid FROM pg_proc WHERE pronamespace = 'pgweave'::regnamespace)) THEN
        RAISE feature_not_supported USING
            MESSAGE = format('moving a row of table "%s" would fire its ALWAYS or REPLICA trigger', TG_TABLE_NAME),
            HINT = 'Delete the row and insert it with the new key, in one transaction.';
    END IF;
    SET CONSTRAINTS pgweave.strays_taken DEFERRED;
    -- concat, because a cast to text could be a user's function.
    INSERT INTO pgweave.strays (xid, relation, content, place, born)
    VALUES (pg_current_xact_id(), TG_RELID, concat(NEW), CASE WHEN TG_OP = 'UPDATE' THEN OLD.ctid ELSE NEW.ctid END,
            CASE WHEN TG_OP = 'UPDATE' THEN OLD.xmin ELSE NEW.xmin END);
    hush := current_setting('session_replication_role') <> 'replica' AND EXISTS (
        SELECT FROM pg_trigger WHERE NOT tgisinternal AND tgname !~ '^ pgweave_' AND (
            tgrelid IN (TG_RELID, pg_partition_root(TG_RELID)) AND tgtype & 8 > 0
            -- A cascade fires statement triggers even when it finds no row.
            OR tgtype & 1 = 0 AND tgtype & 24 > 0 AND tgrelid IN (
                SELECT conrelid FROM pg_constraint WHERE confrelid IN (TG_RELID, pg_partition_root(TG_RELID)) AND confdeltype IN ('c', 'n', 'd'))));
    IF hush THEN
        PERFORM set_config('session_replication_role', 'replica', true);
    END IF;
    PERFORM set_config('pgweave.stray', CASE WHEN hush THEN 'hushed' ELSE 'noted' END, true);
    RETURN NULL;
END $$;
ALTER FUNCTION pgweave.note_stray() OWNER TO postgres;
CREATE FUNCTION pgweave.number_change(relation oid, place tid, is_insert boolean) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    AS $$
BEGIN
    INSERT INTO pgweave.change_order VALUES (pg_catalog.pg_current_xact_id(), relation, place, is_insert, pg_catalog.set_config('pgweave.change',
        (pg_catalog.current_setting('pgweave.change')::bigint OPERATOR(pg_catalog.+) 1)::pg_catalog.text, true)::bigint);
    RETURN true;
END $$;
ALTER FUNCTION pgweave.number_change(relation oid, place tid, is_insert boolean) OWNER TO postgres;
CREATE FUNCTION pgweave.open_cursor() RETURNS void
    LANGUAGE plpgsql STABLE
    SET cursor_tuple_fraction TO '1'
    AS $$
DECLARE
    opened pg_catalog.refcursor := pg_catalog.current_setting('pgweave.cursor', true);
    query pg_catalog.text := pg_catalog.current_setting('pgweave.query', true);
BEGIN
    PERFORM pg_catalog.set_config('pgweave.snapshot', pg_catalog.pg_current_snapshot()::pg_catalog.text, true),
        pg_catalog.set_config('pgweave.query', '', true);
    IF query <> '' THEN
        OPEN opened NO SCROLL FOR EXECUTE query;
    END IF;
END $$;
ALTER FUNCTION pgweave.open_cursor() OWNER TO postgres;
CREATE FUNCTION pgweave.origin() RETURNS json
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    server bigint := 0;
BEGIN
    IF has_function_privilege('pg_control_system()', 'EXECUTE') THEN
        server := (SELECT hashint8(system_identifier) FROM pg_control_system());
    END IF;
    RETURN json_build_object('server', server, 'map', 'pgweave.map'::text::regclass::oid::bigint);
END $$;
ALTER FUNCTION pgweave.origin() OWNER TO postgres;
CREATE FUNCTION pgweave.pg_listening_channels() RETURNS SETOF text
    LANGUAGE sql STABLE
    AS $$ SELECT pg_catalog.json_array_elements_text(nullif(pg_catalog.current_setting('pgweave.channels', true), '')::json) $$;
ALTER FUNCTION pgweave.pg_listening_channels() OWNER TO postgres;
CREATE FUNCTION pgweave.placed_as(named regclass) RETURNS oid
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
SELECT coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = named AND named NOT IN (SELECT relation_id FROM pgweave.placements())), named)
$$;
ALTER FUNCTION pgweave.placed_as(named regclass) OWNER TO postgres;
CREATE FUNCTION pgweave.placements() RETURNS TABLE(relation_id oid, schema text, relation text, stored_as text, placement text, key text[], spread jsonb, entry jsonb)
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET jit TO 'off'
    AS $$
WITH RECURSIVE map AS MATERIALIZED (SELECT pgweave.stored_map() AS map),
listed AS (SELECT e, e->>'schema' AS schema, e->>'name' AS name FROM map, jsonb_array_elements(map->'tables') e),
tables AS (
    SELECT *, e->'group' AS id FROM listed WHERE e->>'placement' <> 'follower'
    UNION ALL SELECT l.*, t.id FROM listed l JOIN tables t ON (l.e->>'parent_schema', l.e->>'parent') = (t.schema, t.name)
), found AS (
    SELECT *, format('%I.%I', schema, name) AS stored_as FROM tables
    UNION ALL SELECT e, e->>'schema', e->>'name', e->'group', 'pgweave.index_' || (e->>'id') FROM map, jsonb_array_elements(map->'indexes') e
    WHERE e->>'group' IS NOT NULL
)
SELECT c.oid, schema, name, stored_as,
    CASE WHEN e->>'placement' <> 'hash' THEN e->>'placement' WHEN g ? 'order' THEN 'range' ELSE 'hash' END,
    CASE WHEN e ? 'placement' THEN ARRAY(SELECT jsonb_array_elements_text(e->'key'))
        ELSE ARRAY(SELECT pg_get_indexdef(c.oid, n, true) FROM pg_index, generate_series(1, indnkeyatts) n WHERE indexrelid = c.oid
            AND n <= coalesce((e->'declared'->>'columns')::int, CASE WHEN g ? 'order' THEN jsonb_array_length(g->'families') ELSE 5 END) ORDER BY n) END,
    g, e
FROM found JOIN pg_namespace s ON nspname = schema JOIN pg_class c ON relnamespace = s.oid AND relname = name
LEFT JOIN (SELECT g FROM map, jsonb_array_elements(map->'groups') g) groups ON g->'id' = id
$$;
ALTER FUNCTION pgweave.placements() OWNER TO postgres;
CREATE FUNCTION pgweave.queued_rows(queue regclass, after bigint) RETURNS tid[]
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_indexscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $_$
DECLARE
    setting text := 'pgweave.queued_' || queue::oid;
    listed text := current_setting(setting, true);
    places tid[];
BEGIN
    IF listed IS DISTINCT FROM 'many' THEN
        EXECUTE format('SELECT ARRAY(SELECT ctid FROM %s WHERE ctid = ANY ($1) AND xid = $2 AND position > $3 ORDER BY position)', queue)
        INTO places USING string_to_array(ltrim(listed), ' ')::tid[], pg_current_xact_id(), after;
        PERFORM set_config(setting, array_to_string(places, ' '), true);
    END IF;
    RETURN places;
END $_$;
ALTER FUNCTION pgweave.queued_rows(queue regclass, after bigint) OWNER TO postgres;
CREATE FUNCTION pgweave.read(secret point, query text, given text[]) RETURNS SETOF record
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET extra_float_digits TO '3'
    SET "DateStyle" TO 'iso'
    SET "IntervalStyle" TO 'postgres'
    SET "TimeZone" TO 'utc'
    SET lc_monetary TO 'C'
    SET bytea_output TO 'hex'
    AS $$
BEGIN
    PERFORM pgweave.authorize(secret);
    RETURN QUERY EXECUTE query USING given[1], given[2], given[3], given[4], given[5];
END $$;
ALTER FUNCTION pgweave.read(secret point, query text, given text[]) OWNER TO postgres;
CREATE FUNCTION pgweave.read_implicit() RETURNS json
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
WITH code AS (
    SELECT p.oid, nspname, proname FROM pg_proc p JOIN pg_namespace s ON s.oid = pronamespace JOIN pg_language l ON l.oid = prolang
    WHERE p.oid >= 16384 AND lanname NOT IN ('c', 'internal')
), calls (function, words, types, operand) AS (
    SELECT oprcode::oid, oprname::text || CASE oprname WHEN '=' THEN '{in,nullif,distinct,using}' WHEN '<>' THEN '{!=,in}'
            WHEN '~~' THEN '{like}' WHEN '~~*' THEN '{ilike}' WHEN '<=' THEN '{between}' WHEN '>=' THEN '{between}' ELSE '{}'::text[] END,
        '{}'::name[], greatest(oprleft, oprright)
    FROM pg_operator WHERE oid >= 16384 AND oprcode IN (SELECT oid FROM code)
    UNION ALL
    SELECT castfunc, CASE castcontext WHEN 'a' THEN '{insert,update,merge}' ELSE '{}'::text[] END,
        CASE WHEN castcontext = 'i' THEN '{}' WHEN casttarget >= 16384 THEN pgweave.type_carriers(casttarget, false) ELSE ARRAY[typname] END,
        CASE WHEN castsource >= 16384 THEN castsource ELSE casttarget END
    FROM pg_cast JOIN pg_type t ON t.oid = casttarget WHERE castfunc IN (SELECT oid FROM code)
    UNION ALL
    SELECT code.oid, '{}', pgweave.type_carriers(contypid, false), 0
    FROM pg_constraint c JOIN pg_depend ON classid = c.tableoid AND objid = c.oid
    LEFT JOIN pg_operator o ON refclassid = o.tableoid AND refobjid = o.oid
    JOIN code ON code.oid = CASE WHEN refclassid = 'pg_proc'::regclass THEN refobjid ELSE oprcode::oid END WHERE contypid >= 16384
)
SELECT json_build_object(
    'calls', (SELECT coalesce(json_agg(json_build_object('schema', nspname, 'function', proname, 'words', words, 'types', types,
        'operands', CASE WHEN operand >= 16384 THEN pgweave.type_carriers(operand, true) ELSE '{}' END)
        ORDER BY nspname, proname, words, types, operand), '[]') FROM calls JOIN code ON code.oid = function),
    'collated', ARRAY(
        SELECT unnest(pgweave.type_carriers(type, true)) FROM (
            SELECT oid FROM pg_type WHERE oid >= 16384 AND typtype = 'd' AND typcollation NOT IN (0, 100)
            UNION
            SELECT reltype FROM pg_attribute JOIN pg_class c ON c.oid = attrelid JOIN pgweave.user_schemas() s ON s.oid = relnamespace
            WHERE attrelid >= 16384 AND attcollation NOT IN (0, 100) AND reltype <> 0) collated (type)
        UNION
        SELECT proname FROM pg_proc WHERE 'name'::regtype::oid = ANY (prorettype || proallargtypes) AND proname <> 'name'
            AND pronamespace <> 'pgweave'::regnamespace ORDER BY 1),
    'outgrown', ARRAY(
        SELECT DISTINCT format_type(holder, -1) FROM pg_constraint, pgweave.type_holders(contypid, false) holder
        WHERE contypid >= 16384 AND (NOT convalidated OR conbin::text ~ 'SQLVALUEFUNCTION' OR EXISTS (
            SELECT FROM regexp_matches(conbin::text, 'funcid (\d+)', 'g') called JOIN pg_proc p ON p.oid = called[1]::oid
            WHERE provolatile <> 'i' OR p.oid IN (SELECT oid FROM code))) ORDER BY 1))
$$;
ALTER FUNCTION pgweave.read_implicit() OWNER TO postgres;
CREATE FUNCTION pgweave.read_oids() RETURNS json
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
    SELECT coalesce(json_object_agg(name, oid::bigint), '{}') FROM (
        SELECT format('relation %I.%I', s.name, relname), c.oid
        FROM pg_class c JOIN pgweave.user_schemas() s ON s.oid = relnamespace WHERE relkind NOT IN ('i', 'I')
        UNION ALL
        SELECT format('type %I.%I', s.name, typname), t.oid FROM pg_type t JOIN pgweave.user_schemas() s ON s.oid = typnamespace
    ) objects (name, oid)
$$;
ALTER FUNCTION pgweave.read_oids() OWNER TO postgres;
CREATE FUNCTION pgweave.read_sql_body(routine oid) RETURNS text
    LANGUAGE sql STABLE
    SET search_path TO ''
    RETURN pg_get_function_sqlbody(routine);
ALTER FUNCTION pgweave.read_sql_body(routine oid) OWNER TO postgres;
CREATE FUNCTION pgweave.read_routines(wanted name, schema name) RETURNS SETOF json
    LANGUAGE sql STABLE
    BEGIN ATOMIC
 SELECT json_build_object('name', p.proname, 'signature', (p.oid)::regprocedure, 'kind', p.prokind, 'language', l.lanname, 'source', COALESCE(pgweave.read_sql_body(p.oid), p.prosrc), 'settings', COALESCE(p.proconfig, '{}'::text[]), 'is_volatile', (p.provolatile = 'v'::"char"), 'is_strict', p.proisstrict, 'may_execute', has_function_privilege(p.oid, 'EXECUTE'::text), 'definer',
         CASE
             WHEN p.prosecdef THEN pg_get_userbyid(p.proowner)
             ELSE NULL::name
         END, 'may_become_definer', pg_has_role(SESSION_USER, p.proowner, 'MEMBER'::text), 'returns_set', p.proretset, 'returns', format_type(p.prorettype, '-1'::integer), 'parameters', ARRAY( SELECT json_build_object('name', COALESCE(a.name, ''::text), 'mode', COALESCE(a.mode, 'i'::"char"), 'kind', format_type(a.kind, '-1'::integer), 'default', pg_get_function_arg_default(p.oid, (a.number)::integer)) AS json_build_object
            FROM UNNEST(COALESCE(p.proallargtypes, (p.proargtypes)::oid[]), p.proargnames, p.proargmodes) WITH ORDINALITY a(kind, name, mode, number)
           ORDER BY a.number)) AS json_build_object
    FROM ((pg_proc p
      JOIN pg_language l ON ((l.oid = p.prolang)))
      JOIN pg_namespace s ON ((s.oid = p.pronamespace)))
   WHERE ((p.proname = read_routines.wanted) AND
         CASE
             WHEN (read_routines.schema = ''::name) THEN pg_function_is_visible(p.oid)
             ELSE (s.nspname = read_routines.schema)
         END);
END;
ALTER FUNCTION pgweave.read_routines(wanted name, schema name) OWNER TO postgres;
CREATE FUNCTION pgweave.read_schema() RETURNS json
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET jit TO 'off'
    SET quote_all_identifiers TO 'off'
    SET "DateStyle" TO 'iso'
    SET "IntervalStyle" TO 'postgres'
    SET extra_float_digits TO '3'
    SET "TimeZone" TO 'utc'
    AS $_$
WITH RECURSIVE domains (oid, base, typmod) AS (
    SELECT oid, typbasetype, typtypmod FROM pg_type WHERE typtype = 'd'
    UNION ALL
    SELECT d.oid, t.typbasetype, t.typtypmod FROM domains d JOIN pg_type t ON t.oid = d.base AND t.typtype = 'd'
), relations AS (
    SELECT c.*, s.name AS schema FROM pg_class c JOIN pgweave.user_schemas() s ON s.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'v', 'm', 'f', 'S')
), columns AS (
    SELECT attrelid AS relation, json_agg(json_build_object(
        'name', attname, 'number', attnum, 'sql_type', format_type(atttypid, atttypmod),
        'base_type', coalesce(d.base, atttypid)::bigint, 'base_typmod', coalesce(d.typmod, atttypmod),
        'is_domain', t.typtype = 'd',
        'collation', CASE WHEN attcollation NOT IN (0, 100) THEN attcollation::regcollation::text END,
        'deterministic', coalesce(collisdeterministic, true),
        'default', CASE WHEN attgenerated = '' THEN pg_get_expr(coalesce(adbin, t.typdefaultbin), 0) END,
        'identity', nullif(attidentity, ''), 'generated', attgenerated <> '',
        -- From Postgres 18, NOT NULL can be NOT VALID, over rows that hold NULL.
        'not_null', attnotnull AND (attrelid, attnum) NOT IN (
            SELECT conrelid, conkey[1] FROM pg_constraint WHERE contype = 'n' AND conrelid <> 0 AND NOT convalidated),
        'generation', CASE WHEN attgenerated <> '' THEN pg_get_expr(adbin, adrelid) END) ORDER BY attnum) AS list
    FROM pg_attribute a
    JOIN pg_type t ON t.oid = atttypid
    LEFT JOIN domains d ON d.oid = atttypid AND d.base NOT IN (SELECT oid FROM domains)
    LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
    LEFT JOIN pg_collation l ON l.oid = attcollation
    WHERE attrelid >= 16384 AND attnum > 0 AND NOT attisdropped GROUP BY 1
), uniques AS (
    SELECT indrelid AS relation, json_agg(json_build_object(
        'name', (SELECT relname FROM pg_class WHERE oid = indexrelid), 'primary', indisprimary,
        'all_columns', CASE WHEN indisprimary THEN pgweave.column_names(indrelid, (indkey::smallint[])[:indnkeyatts - 1]) END,
        'columns', pgweave.column_names(indrelid, CASE WHEN indisexclusion THEN ARRAY(
            SELECT number FROM pg_constraint, unnest(conkey, conexclop) k (number, op) JOIN pg_operator o ON o.oid = op
            WHERE conrelid = indrelid AND conindid = indexrelid AND contype <> 'f' AND oprname = '=' ORDER BY number
        ) ELSE ARRAY(
            SELECT indkey[n] FROM generate_series(0, indnkeyatts - 1) n
            WHERE NOT EXISTS (SELECT FROM pg_collation l WHERE l.oid = indcollation[n] AND NOT collisdeterministic) ORDER BY n
        ) END)) ORDER BY indexrelid) AS list
    FROM pg_index WHERE indrelid >= 16384 AND (indisunique OR indisexclusion) GROUP BY 1
), indexes AS (
    SELECT indrelid AS relation, json_agg(json_build_object(
        'oid', indexrelid::bigint, 'name', c.relname, 'unique', indisunique, 'nulls_equal', indnullsnotdistinct,
        'valid', indisvalid, 'inherited', c.relispartition, 'deferrable', NOT indimmediate,
        'deferred', NOT indimmediate AND EXISTS (SELECT FROM pg_constraint WHERE conrelid = indrelid AND conindid = indexrelid AND condeferred),
        'predicate', pg_get_expr(indpred, indrelid),
        'include', pgweave.column_names(indrelid, (indkey::smallint[])[indnkeyatts:]),
        'uses', pgweave.column_names(indrelid, ARRAY(
            SELECT unnest(indkey) UNION SELECT refobjsubid::smallint FROM pg_depend
            WHERE classid = c.tableoid AND objid = c.oid AND refclassid = c.tableoid AND refobjid = indrelid ORDER BY 1)),
        'keys', (SELECT json_agg(json_build_object(
                'column', own.attname, 'sql', pg_get_indexdef(indexrelid, n + 1, false), 'base_type', base.oid::bigint,
                'shown', pg_get_indexdef(indexrelid, n + 1, true),
                'collation', CASE WHEN indcollation[n] NOT IN (0, 100) THEN indcollation[n]::regcollation::text END,
                'descending', indoption[n] & 1 > 0, 'class', format('%s.%I', opcnamespace::regnamespace, opcname),
                'equals', (SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname)
                    FROM pg_amop JOIN pg_operator p ON p.oid = amopopr
                    WHERE (amopfamily, amoplefttype, amoprighttype, amopstrategy) = (opcfamily, opcintype, opcintype, 3)),
                'hashable', (opcdefault OR o.oid < 10000) AND coalesce(collisdeterministic, true) AND EXISTS (
                    SELECT FROM pg_opclass h JOIN pg_am m ON m.oid = h.opcmethod AND m.amname = 'hash'
                    JOIN pg_amproc ON amprocfamily = h.opcfamily AND amproclefttype = h.opcintype AND amprocnum = 2
                    WHERE h.opcdefault AND h.opcintype = CASE WHEN base.oid = 'varchar'::regtype THEN 'text'::regtype ELSE base.oid END)
            ) ORDER BY n)
            FROM generate_series(0, indnkeyatts - 1) n
            JOIN pg_attribute stored ON stored.attrelid = indexrelid AND stored.attnum = n + 1
            JOIN pg_opclass o ON o.oid = indclass[n]
            LEFT JOIN pg_attribute own ON own.attrelid = indrelid AND own.attnum = indkey[n]
            LEFT JOIN pg_collation l ON l.oid = indcollation[n]
            LEFT JOIN domains d ON d.oid = coalesce(own.atttypid, stored.atttypid) AND d.base NOT IN (SELECT oid FROM domains),
            coalesce(d.base, own.atttypid, stored.atttypid) base (oid))) ORDER BY indexrelid) AS list
    FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am a ON a.oid = c.relam AND a.amname = 'btree'
    WHERE indrelid IN (SELECT oid FROM relations) GROUP BY 1
), foreign_keys AS (
    SELECT conrelid AS relation, json_agg(json_build_object(
        'name', conname, 'columns', pgweave.column_names(conrelid, conkey), 'target', confrelid::bigint,
        'target_columns', pgweave.column_names(confrelid, confkey), 'on_update', confupdtype, 'on_delete', confdeltype,
        'match_full', confmatchtype = 'f',
        'deferrable', condeferrable, 'unchecked', NOT convalidated,
        'unenforced', (SELECT coalesce(bool_or(tgenabled NOT IN ('O', 'A')), true) FROM pg_trigger WHERE tgconstraint = pg_constraint.oid))
        ORDER BY oid) AS list
    -- From Postgres 18, a foreign key can be NOT ENFORCED. Such a key says nothing about the rows.
    FROM pg_constraint WHERE contype = 'f' AND to_jsonb(pg_constraint)->>'conenforced' IS DISTINCT FROM 'false' GROUP BY 1
), triggers AS (
    SELECT tgrelid AS relation, bool_or(tgdeferrable) AS can_defer,
        CASE WHEN count(*) FILTER (WHERE tgname ~ '^ pgweave_guard_.$' AND tgenabled = 'A') < 3 THEN 'none'
             WHEN bool_or(tgname = ' pgweave_guard_1' AND tgnargs > 0) THEN 'rows'
            WHEN bool_or(tgname = ' pgweave_guard_1' AND tgtype & 4 > 0) THEN 'moves' ELSE 'keys' END AS guard,
        json_object_agg(tgname, proname)
            FILTER (WHERE tgname ~ '^ pgweave_(index|guard_1_)' AND tgenabled = 'A' AND prosecdef) AS upkeep,
        json_agg(json_build_object(
            'name', tgname, 'function', proname, 'for_each_row', tgtype & 1 > 0, 'before', tgtype & 2 > 0,
            'events', tgtype, 'enabled', tgenabled IN ('O', 'A'), 'deferrable', tgdeferrable) ORDER BY t.oid)
        FILTER (WHERE NOT tgisinternal AND pronamespace <> 'pgweave'::regnamespace) AS list
    FROM pg_trigger t JOIN pg_proc p ON p.oid = tgfoid GROUP BY 1
), uses AS (
    SELECT relation, array_agg(DISTINCT refobjid::bigint) FILTER (WHERE policy AND refclassid = 'pg_class'::regclass AND refobjid <> relation) AS policy_relations,
        array_agg(DISTINCT proname) FILTER (WHERE policy AND proname IS NOT NULL) AS policy_functions,
        array_agg(DISTINCT proname) FILTER (WHERE NOT policy AND proname IS NOT NULL) AS check_functions
    FROM (SELECT polrelid, true, tableoid, oid FROM pg_policy
          UNION ALL SELECT conrelid, false, tableoid, oid FROM pg_constraint WHERE contype = 'c'
          UNION ALL SELECT typrelid, false, c.tableoid, c.oid FROM pg_constraint c, pgweave.type_holders(contypid, true) holder
              JOIN pg_type t ON t.oid = holder WHERE contypid >= 16384
          UNION ALL SELECT tgrelid, false, tableoid, oid FROM pg_trigger
              WHERE tgqual IS NOT NULL AND tgenabled IN ('O', 'A') AND tgname !~ '^ pgweave_'
         ) u (relation, policy, class, object)
    JOIN pg_depend ON classid = class AND objid = object
    LEFT JOIN pg_operator o ON refclassid = 'pg_operator'::regclass AND o.oid = refobjid
    LEFT JOIN pg_proc p ON p.oid = CASE WHEN refclassid = 'pg_proc'::regclass THEN refobjid ELSE oprcode::oid END GROUP BY 1
)
SELECT json_build_object(
    'relations', (SELECT coalesce(json_agg(json_build_object(
        'oid', r.oid::bigint, 'schema', schema, 'name', relname, 'kind', relkind, 'owner', pg_get_userbyid(relowner),
        'columns', coalesce(c.list, '[]'), 'uniques', coalesce(u.list, '[]'), 'foreign_keys', coalesce(f.list, '[]'),
        'triggers', coalesce(t.list, '[]'), 'guard', coalesce(guard, 'none'), 'deferrable', coalesce(can_defer, false),
        'indexes', coalesce(i.list, '[]'), 'upkeep', coalesce(upkeep, '{}'), 'forces_security', relforcerowsecurity,
        'partition_key', coalesce((SELECT pgweave.column_names(r.oid, partattrs) FROM pg_partitioned_table WHERE partrelid = r.oid), '{}'),
        'readers', ARRAY(SELECT DISTINCT CASE WHEN grantee <> 0 THEN pg_get_userbyid(grantee) END
            FROM aclexplode(coalesce(relacl, acldefault('r', relowner))) 
            WHERE privilege_type = 'SELECT' AND has_schema_privilege(grantee, relnamespace, 'USAGE') ORDER BY 1),
        'parent', CASE WHEN relispartition THEN (SELECT inhparent::bigint FROM pg_inherits WHERE inhrelid = r.oid) END,
        'inherits', NOT relispartition AND relkind <> 'p' AND r.oid IN (SELECT unnest(ARRAY[inhrelid, inhparent]) FROM pg_inherits),
        'has_rules', relhasrules AND EXISTS (SELECT FROM pg_rewrite WHERE ev_class = r.oid AND ev_type <> '1'),
        'row_security', relrowsecurity, 'unlogged', relpersistence = 'u',
        'policy_relations', coalesce(CASE WHEN relrowsecurity THEN policy_relations END, '{}'),
        'policy_functions', coalesce(CASE WHEN relrowsecurity THEN policy_functions END, '{}'),
        'check_functions', coalesce(check_functions, '{}'),
        'definition', CASE WHEN relkind IN ('v', 'm') THEN pgweave.view_query(r.oid) END,
        'security_invoker', EXISTS (SELECT FROM pg_options_to_table(reloptions)
            WHERE CASE WHEN option_name = 'security_invoker' THEN option_value::boolean END),
        'security_barrier', EXISTS (SELECT FROM pg_options_to_table(reloptions)
            WHERE CASE WHEN option_name = 'security_barrier' THEN option_value::boolean END)) ORDER BY r.oid), '[]')
        FROM relations r LEFT JOIN columns c ON c.relation = r.oid LEFT JOIN uniques u ON u.relation = r.oid
        LEFT JOIN foreign_keys f ON f.relation = r.oid LEFT JOIN triggers t ON t.relation = r.oid LEFT JOIN uses ON uses.relation = r.oid
        LEFT JOIN indexes i ON i.relation = r.oid),
    'implicit', pgweave.read_implicit(),
    'bytewise', (SELECT datlocprovider = 'c' AND datcollate IN ('C', 'POSIX') FROM pg_database WHERE datname = current_database()),
    'functions', (SELECT json_agg(json_build_object(
        'schema', schema, 'name', proname, 'volatile', volatile, 'aggregate', aggregate, 'takes_row', takes_row,
        'language', language, 'source', source)
        ORDER BY schema, proname, source, language, volatile, aggregate, takes_row) FROM (
        SELECT s.name AS schema, proname, provolatile = 'v' AS volatile, prokind = 'a' AS aggregate,
            pronargs - pronargdefaults < 2 AND proargtypes[0] IN (SELECT oid FROM pg_type WHERE typtype IN ('c', 'p')) IS TRUE AS takes_row,
            CASE WHEN prokind = 'a' THEN 'sql' ELSE lanname END AS language,
            CASE WHEN prokind = 'a' THEN (SELECT format('SELECT %s(), %s()', aggtransfn, aggfinalfn) FROM pg_aggregate WHERE aggfnoid = p.oid)
                 WHEN lanname IN ('sql', 'plpgsql') THEN concat('SELECT ' || pg_get_expr(proargdefaults, 0) || ';',
                     coalesce(pg_get_function_sqlbody(p.oid), prosrc)) ELSE '' END AS source
        FROM pg_proc p JOIN pgweave.user_schemas() s ON s.oid = pronamespace JOIN pg_language l ON l.oid = prolang
        UNION ALL
        SELECT DISTINCT 'pg_catalog'::name, proname, provolatile = 'v', prokind = 'a', false, 'internal'::name, ''
        FROM pg_proc WHERE pronamespace = 'pg_catalog'::regnamespace AND (provolatile = 'v' OR prokind = 'a')
            AND proname <> 'current_query') functions),
    'types', (SELECT json_agg(json_build_object(
        'oid', t.oid::bigint, 'name', format_type(t.oid, -1), 'kind', typtype,
        'is_array', typsubscript = 'array_subscript_handler'::regproc AND typstorage <> 'p',
        'inner', coalesce(nullif(typbasetype, 0), r.rngsubtype, m.rngsubtype)::bigint, 'array', nullif(typarray, 0)::bigint,
        'collatable', typcollation <> 0, 'has_binary', typsend::oid <> 0 AND typreceive::oid <> 0) ORDER BY t.oid)
        FROM pg_type t LEFT JOIN pg_range r ON r.rngtypid = t.oid LEFT JOIN pg_range m ON m.rngmultitypid = t.oid
        WHERE t.oid < 10000 OR typnamespace IN (SELECT oid FROM pgweave.user_schemas())))
$_$;
ALTER FUNCTION pgweave.read_schema() OWNER TO postgres;
CREATE FUNCTION pgweave.rebalance() RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    PERFORM pgweave.assert_mover(), pgweave.request('{"move": "rebalance"}');
END $$;
ALTER FUNCTION pgweave.rebalance() OWNER TO postgres;
CREATE FUNCTION pgweave.rebalance_plan() RETURNS TABLE(relations text[], source text, target text, parts integer, bytes bigint)
    LANGUAGE plpgsql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    IF coalesce(current_setting('pgweave.plan', true), '') = '' THEN
        RAISE feature_not_supported USING MESSAGE = 'a plan cannot be made from inside a function or a view, or on one shard',
            HINT = 'Make the call in a SELECT of its own, through pgweave.';
    END IF;
    RETURN QUERY SELECT * FROM json_to_recordset(current_setting('pgweave.plan')::json)
        AS legs (relations text[], source text, target text, parts int, bytes bigint);
END $$;
ALTER FUNCTION pgweave.rebalance_plan() OWNER TO postgres;
CREATE FUNCTION pgweave.record_departures(secret point, moves text[]) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    PERFORM pgweave.authorize(secret);
    INSERT INTO pgweave.departures
    SELECT pg_current_xact_id(), coalesce(pg_partition_root(relation), relation), relation, place, born, new_shard, new_relation, new_place, new_xid
    FROM unnest(moves::pgweave.departures[]);
END $$;
ALTER FUNCTION pgweave.record_departures(secret point, moves text[]) OWNER TO postgres;
CREATE FUNCTION pgweave.remove_by_key(secret point, side regclass, entries text[]) RETURNS text[]
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET "DateStyle" TO 'iso'
    SET "IntervalStyle" TO 'postgres'
    SET "TimeZone" TO 'utc'
    SET lc_monetary TO 'C'
    AS $_$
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
END $_$;
ALTER FUNCTION pgweave.remove_by_key(secret point, side regclass, entries text[]) OWNER TO postgres;
CREATE FUNCTION pgweave.request(request jsonb) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    IF coalesce(current_setting('pgweave.requests', true), '') = '' THEN
        RAISE feature_not_supported USING MESSAGE = 'a table cannot be placed or moved from inside a function or on one shard',
            HINT = 'Make the call in a SELECT of its own, through pgweave.';
    END IF;
    PERFORM set_config('pgweave.requests', (current_setting('pgweave.requests')::jsonb || request)::text, true);
END $$;
ALTER FUNCTION pgweave.request(request jsonb) OWNER TO postgres;
CREATE FUNCTION pgweave.reset_rights() RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    command text;
BEGIN
    -- Revoking a privilege on a table revokes it on the columns too, so a second round grants the column privileges
    -- again.
    FOR round IN 1..2 LOOP
        FOR command IN SELECT pgweave.rights_to_reset() LOOP
            EXECUTE command;
        END LOOP;
        EXIT WHEN NOT FOUND;
    END LOOP;
END $$;
ALTER FUNCTION pgweave.reset_rights() OWNER TO postgres;
CREATE FUNCTION pgweave.restore_defaults() RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    own record;
BEGIN
    FOR own IN SELECT DISTINCT adrelid::regclass AS relation, attname, pg_get_expr(adbin, 0) AS expression
               FROM pg_attrdef d JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum
               JOIN pg_depend ON classid = d.tableoid AND objid = d.oid AND refclassid = 'pg_proc'::regclass
               JOIN pg_proc p ON p.oid = refobjid AND pronamespace = 'pgweave'::regnamespace
               WHERE pg_has_role((SELECT relowner FROM pg_class WHERE oid = adrelid), 'USAGE') LOOP
        EXECUTE format('ALTER TABLE ONLY %s ALTER %I SET DEFAULT %s', own.relation, own.attname, regexp_replace(
            regexp_replace(own.expression, 'pgweave\."(\w+)"\(\)', '\1', 'g'), 'pgweave\.(now|\w+_timestamp)\(\)', '\1()', 'g'));
    END LOOP;
END $$;
ALTER FUNCTION pgweave.restore_defaults() OWNER TO postgres;
CREATE FUNCTION pgweave.rights_to_reset() RETURNS SETOF text
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET jit TO 'off'
    AS $_$
WITH relations AS (
    SELECT * FROM pg_class WHERE relnamespace = 'pgweave'::regnamespace AND relkind IN ('r', 'v', 'S')
), objects (object, columns, owner, acl, kind, public, is_side) AS (
    SELECT 'SCHEMA pgweave', '', nspowner, nspacl, 'n'::"char", '{USAGE}'::text[], false
    FROM pg_namespace WHERE nspname = 'pgweave'
  UNION ALL
    SELECT CASE relkind WHEN 'S' THEN 'SEQUENCE ' ELSE 'TABLE ' END || oid::regclass, '', relowner,
        relacl, CASE relkind WHEN 'S' THEN 's' ELSE 'r' END::"char",
        CASE WHEN relkind = 'v' THEN '{SELECT}' ELSE '{}' END::text[], relname ~ '^index_\d+$'
    FROM relations
  UNION ALL
    SELECT 'TABLE ' || r.oid::regclass, format('(%I)', attname), relowner, attacl, 'c',
        CASE WHEN relname = 'entries' AND attname IN ('index', 'logged', 'change', 'rows')
               OR relname = 'strays' AND attname IN ('relation', 'content', 'place', 'born') THEN '{INSERT}' ELSE '{}' END::text[], false
    FROM relations r JOIN pg_attribute ON attrelid = r.oid WHERE attnum > 0 AND NOT attisdropped
  UNION ALL
    -- A trigger fires without the right to execute its function.
    SELECT 'ROUTINE ' || oid::regprocedure, '', proowner, proacl, 'f',
        CASE WHEN prorettype = 'trigger'::regtype OR proname ~ '^(entries|fill)_\d+$'
               OR proname IN ('mirror_rights', 'sweep', 'reset_rights', 'fit_reference', 'fit_owner_functions', 'lend_lock_rows') THEN '{}' ELSE '{EXECUTE}' END::text[], false
    FROM pg_proc WHERE pronamespace = 'pgweave'::regnamespace
  UNION ALL
    SELECT 'TYPE ' || oid::regtype, '', typowner, typacl, 'T', '{USAGE}', false
    FROM pg_type WHERE typnamespace = 'pgweave'::regnamespace AND typcategory <> 'A' AND typrelid NOT IN (SELECT oid FROM relations)
), owned AS (
    SELECT *, nullif(coalesce(acl, acldefault(kind, owner)), '{}') AS held FROM objects WHERE pg_has_role(owner, 'USAGE')
)
SELECT format('REVOKE %s%s ON %s FROM %s CASCADE', privilege_type, columns, object, coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'))
FROM owned, aclexplode(held)
WHERE grantee <> owner AND NOT (grantee = 0 AND privilege_type = ANY (public)) AND NOT (is_side AND privilege_type = 'SELECT')
UNION ALL
SELECT format('GRANT %s%s ON %s TO PUBLIC', privilege, columns, object) FROM owned, unnest(public) privilege
WHERE NOT EXISTS (SELECT FROM aclexplode(held) WHERE grantee = 0 AND privilege_type = privilege)
UNION ALL
SELECT format('GRANT ALL ON %s TO %s', object, owner::regrole) FROM owned
WHERE EXISTS (SELECT privilege_type FROM aclexplode(nullif(acldefault(kind, owner), '{}')) WHERE grantee = owner
              EXCEPT SELECT privilege_type FROM aclexplode(held) WHERE grantee = owner)
$_$;
ALTER FUNCTION pgweave.rights_to_reset() OWNER TO postgres;
CREATE FUNCTION pgweave.shard_label() RETURNS text
    LANGUAGE plpgsql IMMUTABLE SECURITY DEFINER PARALLEL SAFE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    RETURN (SELECT lpad(shard_id::text, 5, '0') FROM pgweave.identity);
END $$;
ALTER FUNCTION pgweave.shard_label() OWNER TO postgres;
CREATE FUNCTION pgweave.row_id(relation oid, place tid) RETURNS text
    LANGUAGE sql STABLE PARALLEL SAFE
    RETURN concat_ws(' '::text, pgweave.shard_label(), relation, place);
ALTER FUNCTION pgweave.row_id(relation oid, place tid) OWNER TO postgres;
CREATE FUNCTION pgweave.row_text(value anyelement) RETURNS text
    LANGUAGE plpgsql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET extra_float_digits TO '3'
    SET "DateStyle" TO 'iso'
    SET "IntervalStyle" TO 'postgres'
    SET "TimeZone" TO 'utc'
    SET bytea_output TO 'hex'
    AS $$
BEGIN
    RETURN concat(value);
END $$;
ALTER FUNCTION pgweave.row_text(value anyelement) OWNER TO postgres;
CREATE FUNCTION pgweave.rows_sql(relation regclass) RETURNS text
    LANGUAGE sql STABLE
    RETURN format('(SELECT (c.row).* FROM (SELECT content::%s AS row FROM pg_catalog.unnest($1) content OFFSET 0) c) t'::text, (SELECT format('%s.%I'::text, (pg_class.relnamespace)::regnamespace, pg_class.relname) AS format FROM pg_class WHERE (pg_class.oid = (rows_sql.relation)::oid)));
ALTER FUNCTION pgweave.rows_sql(relation regclass) OWNER TO postgres;
CREATE FUNCTION pgweave.run(secret point, script text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    muted boolean;
BEGIN
    PERFORM pgweave.authorize(secret);
    muted := pgweave.mute_event_triggers();
    EXECUTE script;
    PERFORM pgweave.unmute_event_triggers(muted);
END $$;
ALTER FUNCTION pgweave.run(secret point, script text) OWNER TO postgres;
CREATE FUNCTION pgweave.seal(bigint) RETURNS text
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
SELECT concat(EXISTS (SELECT FROM pgweave.cargo WHERE (epoch, freight) = ($1, -1)), (
    SELECT string_agg(concat_ws(' ', t.xmin, tgenabled, pg_relation_filenode(tgrelid)), ',' ORDER BY t.oid) FROM pg_trigger t
    WHERE tgrelid IN (SELECT tgrelid FROM pg_trigger WHERE tgname = ' pgweave_move')
        AND (tgname = ' pgweave_move' OR tgenabled IN ('A', 'R') AND tgname !~ '^ pgweave_')))
$_$;
ALTER FUNCTION pgweave.seal(bigint) OWNER TO postgres;
CREATE FUNCTION pgweave.set_config(text, text, boolean) RETURNS text
    LANGUAGE plpgsql
    AS $_$
DECLARE
    value text := pg_catalog.set_config($1, $2, $3);
BEGIN
    PERFORM pg_catalog.set_config('pgweave.changed', pg_catalog.jsonb_set(
        coalesce(nullif(pg_catalog.current_setting('pgweave.changed', true), ''), '{}')::jsonb,
        ARRAY[pg_catalog.concat(CASE WHEN $3 THEN 'L' ELSE 'S' END, pg_catalog.lower($1))], 'null')::text, true);
    RETURN value;
END $_$;
ALTER FUNCTION pgweave.set_config(text, text, boolean) OWNER TO postgres;
CREATE FUNCTION pgweave.set_copying(secret point, copying boolean, skips_checks boolean) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    PERFORM pgweave.authorize(secret), set_config('pgweave.copying', CASE WHEN copying THEN 'to' ELSE '' END, true);
    IF copying AND skips_checks AND current_setting('session_replication_role') <> 'replica' THEN
        PERFORM set_config('session_replication_role', 'replica', true), set_config('pgweave.skips_checks', 'on', true);
    ELSIF NOT copying AND current_setting('pgweave.skips_checks', true) = 'on' THEN
        PERFORM set_config('session_replication_role', 'origin', true), set_config('pgweave.skips_checks', '', true);
    END IF;
END $$;
ALTER FUNCTION pgweave.set_copying(secret point, copying boolean, skips_checks boolean) OWNER TO postgres;
CREATE FUNCTION pgweave.set_guard(secret point, relation text, belongs text, keys text, replace boolean) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
DECLARE
    target regclass := relation;
    moving text := $sql$current_setting('pgweave.moving', true) = 'on'$sql$;
    -- A row that also changes partition arrives by INSERT.
    events text := CASE WHEN keys IN ('', '*') OR pg_partition_root(target) IS NOT NULL THEN 'INSERT OR UPDATE' ELSE 'UPDATE OF ' || keys END;
    own record;
    muted boolean;
BEGIN
    PERFORM pgweave.authorize(secret);
    IF NOT replace AND EXISTS (SELECT FROM pg_trigger WHERE tgrelid = target AND tgname = ' pgweave_guard_1' AND tgnargs > 0) THEN
        RETURN;
    END IF;
    muted := pgweave.mute_event_triggers();
    -- Triggers fire in name order. The leading space puts these before those of foreign keys.
    FOR own IN SELECT ' pgweave_guard_' || step AS name, condition, call FROM (VALUES
        (1, CASE WHEN keys <> '' THEN moving || ' AND ' ELSE '' END || 'NOT ' || belongs,
            CASE WHEN keys <> '' THEN 'note_stray()' ELSE 'note_stray(every_row)' END),
        (2, moving, 'delete_stray()'),
        (3, moving, 'forget_stray()')) steps (step, condition, call) LOOP
        IF belongs IS NULL THEN
            EXECUTE format('DROP TRIGGER IF EXISTS %I ON %s', own.name, target);
        ELSE
            EXECUTE format('CREATE OR REPLACE TRIGGER %1$I AFTER %3$s ON %2$s FOR EACH ROW WHEN (%4$s) EXECUTE FUNCTION pgweave.%5$s;
                ALTER TABLE %2$s ENABLE ALWAYS TRIGGER %1$I', own.name, target, events, own.condition, own.call);
        END IF;
    END LOOP;
    PERFORM pgweave.unmute_event_triggers(muted);
END $_$;
ALTER FUNCTION pgweave.set_guard(secret point, relation text, belongs text, keys text, replace boolean) OWNER TO postgres;
CREATE FUNCTION pgweave.set_moving(secret point, moving boolean) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    PERFORM pgweave.authorize(secret);
    PERFORM set_config('session_replication_role', CASE WHEN moving THEN 'replica' ELSE 'origin' END, true);
    PERFORM set_config('pgweave.copying', CASE WHEN moving THEN 'to' ELSE '' END, true);
END $$;
ALTER FUNCTION pgweave.set_moving(secret point, moving boolean) OWNER TO postgres;
CREATE FUNCTION pgweave.set_reference(secret point, relation text, reference boolean, firing name[]) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    target regclass := relation;
    own name;
    muted boolean := pgweave.mute_event_triggers();
BEGIN
    PERFORM pgweave.authorize(secret), pgweave.fit_reference(target, reference);
    FOR own IN SELECT tgname FROM pg_trigger WHERE NOT reference AND tgrelid = target AND tgenabled = 'D' AND tgname = ANY (firing) LOOP
        EXECUTE format('ALTER TABLE %s ENABLE TRIGGER %I', target, own);
    END LOOP;
    PERFORM pgweave.unmute_event_triggers(muted);
END $$;
ALTER FUNCTION pgweave.set_reference(secret point, relation text, reference boolean, firing name[]) OWNER TO postgres;
CREATE FUNCTION pgweave.shard_of(named regclass, key text) RETURNS text
    LANGUAGE plpgsql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    map jsonb := pgweave.stored_map();
    placed record;
    part int;
BEGIN
    SELECT p.placement, p.spread, jsonb_array_length(p.spread->'families') AS width INTO placed FROM pgweave.placements() p WHERE relation_id = pgweave.placed_as(named);
    IF NOT FOUND OR placed.placement = 'reference' THEN
        RETURN CASE WHEN named IS NOT NULL THEN map->'shards'->>0 END;
    ELSIF placed.placement NOT IN ('hash', 'range') THEN
        RAISE feature_not_supported USING MESSAGE = format('%s has no key of its own', named), HINT = 'Ask about the table that it follows.';
    END IF;
    EXECUTE 'SELECT ' || (map->'parts'->>(placed.spread->>'id')) INTO part USING pgweave.key_values(named, key, placed.width, placed.placement);
    RETURN map->'shards'->>(placed.spread->'owners'->>part)::int;
END $$;
ALTER FUNCTION pgweave.shard_of(named regclass, key text) OWNER TO postgres;
CREATE FUNCTION pgweave.show_columns(named regclass) RETURNS TABLE(column_name text, data_type text, is_nullable boolean, column_default text, generation_expression text, indices text[], is_hidden boolean)
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
(SELECT attname::text, format_type(atttypid, atttypmod), NOT attnotnull, CASE WHEN attgenerated = '' THEN pg_get_expr(adbin, adrelid) END,
    CASE WHEN attgenerated <> '' THEN pg_get_expr(adbin, adrelid) ELSE '' END,
    ARRAY(SELECT relname::text FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid = named AND attnum = ANY (indkey) ORDER BY 1), false
FROM pg_attribute LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
WHERE attrelid = named AND attnum > 0 AND NOT attisdropped ORDER BY attnum)
UNION ALL
(SELECT name, 'integer', false, NULL, definition, array_remove(array_agg(relname::text ORDER BY relname), NULL), true
FROM pgweave.bucket_columns(named) LEFT JOIN pg_class ON oid = index GROUP BY name, definition ORDER BY name)
$$;
ALTER FUNCTION pgweave.show_columns(named regclass) OWNER TO postgres;
CREATE FUNCTION pgweave.show_index(named regclass) RETURNS TABLE(table_name text, index_name text, non_unique boolean, seq_in_index bigint, column_name text, definition text, direction text, storing boolean, implicit boolean, visible boolean)
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
SELECT t.relname::text, c.relname::text, NOT coalesce((SELECT is_unique FROM pgweave.indexes WHERE index_id = c.oid), indisunique),
    row_number() OVER (PARTITION BY c.oid ORDER BY n), coalesce(name, definition), definition,
    CASE WHEN n > indnkeyatts THEN 'N/A' WHEN indoption[n - 1] & 1 > 0 THEN 'DESC' ELSE 'ASC' END, n > indnkeyatts, n = 0, true
FROM pg_index JOIN pg_class t ON t.oid = indrelid JOIN pg_class c ON c.oid = indexrelid, LATERAL (
    SELECT 0, name, definition FROM pgweave.bucket_columns(named) WHERE index = c.oid
    UNION ALL SELECT n, (SELECT attname::text FROM pg_attribute WHERE attrelid = t.oid AND attnum = indkey[n - 1]), pg_get_indexdef(c.oid, n, true)
    FROM generate_series(1, indnatts) n) k (n, name, definition)
WHERE indrelid = named ORDER BY 2, 4
$$;
ALTER FUNCTION pgweave.show_index(named regclass) OWNER TO postgres;
CREATE FUNCTION pgweave.sizes() RETURNS TABLE(stored_as text, shard integer, part integer, rows bigint, bytes bigint)
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
SELECT s->>0, (s->>1)::int, (s->>2)::int, (s->>3)::bigint, (s->>4)::bigint
FROM json_array_elements(nullif(current_setting('pgweave.sizes', true), '')::json) s
$$;
ALTER FUNCTION pgweave.sizes() OWNER TO postgres;
CREATE FUNCTION pgweave.skip_cascade() RETURNS trigger
    LANGUAGE plpgsql
    AS $$BEGIN RETURN NULL; END$$;
ALTER FUNCTION pgweave.skip_cascade() OWNER TO postgres;
CREATE FUNCTION pgweave.split_clause(named regclass) RETURNS text
    LANGUAGE sql STABLE STRICT
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
SELECT CASE WHEN placement = 'hash' THEN format('SPLIT INTO %s TABLETS', pgweave.bucket_count(spread)) WHEN placement = 'range' THEN coalesce((
    SELECT 'SPLIT AT VALUES (' || string_agg(pgweave.bound_text(bound), ', ' ORDER BY n) || ')'
    FROM jsonb_array_elements(spread->'order'->'bounds') WITH ORDINALITY b (bound, n) WHERE NOT (bound->>'after')::boolean), '') END
FROM pgweave.placements() WHERE relation_id = pgweave.placed_as(named)
$$;
ALTER FUNCTION pgweave.split_clause(named regclass) OWNER TO postgres;
CREATE FUNCTION pgweave.sqlstate_of(condition text) RETURNS text
    LANGUAGE plpgsql
    AS $$
BEGIN
    RAISE EXCEPTION USING ERRCODE = condition, MESSAGE = '';
EXCEPTION WHEN OTHERS OR assert_failure OR query_canceled THEN
    IF SQLERRM OPERATOR(pg_catalog.<>) '' THEN
        RAISE;
    END IF;
    RETURN SQLSTATE;
END $$;
ALTER FUNCTION pgweave.sqlstate_of(condition text) OWNER TO postgres;
CREATE FUNCTION pgweave.started() RETURNS boolean
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    IF pg_catalog.current_setting('pgweave.checks_snapshot', true) = 'on'
        AND pg_catalog.current_setting('pgweave.snapshot', true) <> pg_catalog.pg_current_snapshot()::pg_catalog.text THEN
        RAISE INFO USING MESSAGE = 'overtaken', ERRCODE = 'PW011';
        RETURN false;
    END IF;
    RAISE INFO USING MESSAGE = 'started', ERRCODE = 'PW001';
    RETURN true;
END $$;
ALTER FUNCTION pgweave.started() OWNER TO postgres;
CREATE FUNCTION pgweave.statement_timestamp() RETURNS timestamp with time zone
    LANGUAGE sql STABLE PARALLEL SAFE
    RETURN COALESCE((NULLIF(current_setting('pgweave.statement_time'::text, true), ''::text))::timestamp with time zone, statement_timestamp());
ALTER FUNCTION pgweave.statement_timestamp() OWNER TO postgres;
CREATE FUNCTION pgweave.store_map(secret point, new_version bigint, new_placements text, new_snapshot text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    PERFORM pgweave.authorize(secret);
    UPDATE pgweave.map SET version = new_version, placements = new_placements, snapshot = coalesce(nullif(new_snapshot, ''), snapshot);
    INSERT INTO pgweave.jobs (id, purpose) SELECT (job->>'id')::bigint, job->>'purpose'
    FROM pgweave.identity, json_extract_path(new_placements::json, 'job') job WHERE shard_id = 0 AND job IS NOT NULL ON CONFLICT DO NOTHING;
END $$;
ALTER FUNCTION pgweave.store_map(secret point, new_version bigint, new_placements text, new_snapshot text) OWNER TO postgres;
CREATE FUNCTION pgweave.store_rows(relation regclass, checks name[], contents text[]) RETURNS text
    LANGUAGE plpgsql
    AS $_$
DECLARE
    columns text := (SELECT pg_catalog.string_agg(pg_catalog.quote_ident(attname), ', ' ORDER BY attnum) FROM pg_catalog.pg_attribute
                     WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped AND attgenerated = '');
    places text;
    failed_check text;
    failed_column text;
    failed_schema text;
    failed_type text;
    failed record;
BEGIN
    BEGIN
        PERFORM pgweave.assert_generated(relation, contents);
        EXECUTE pg_catalog.format(
            'WITH stored AS (INSERT INTO %s %s OVERRIDING SYSTEM VALUE SELECT %s FROM %s RETURNING ctid) SELECT pg_catalog.array_agg(ctid)::text FROM stored',
            relation, '(' || columns || ')', columns, pgweave.rows_sql(relation)) INTO places USING contents;
        RETURN places;
    EXCEPTION WHEN check_violation OR not_null_violation THEN
        GET STACKED DIAGNOSTICS failed_check = CONSTRAINT_NAME, failed_column = COLUMN_NAME,
            failed_schema = SCHEMA_NAME, failed_type = PG_DATATYPE_NAME;
        WITH RECURSIVE domains (oid) AS (
            SELECT t.oid FROM pg_catalog.pg_type t JOIN pg_catalog.pg_namespace s ON s.oid = typnamespace
            WHERE nspname = failed_schema AND typname = failed_type
            UNION SELECT typbasetype FROM pg_catalog.pg_type JOIN domains USING (oid) WHERE typtype = 'd')
        SELECT conname, pg_catalog.pg_get_constraintdef(c.oid) AS definition, convalidated,
            pg_catalog.obj_description(c.oid, 'pg_constraint') AS comment,
            CASE WHEN contypid = 0 THEN 'TABLE' ELSE 'DOMAIN' END AS kind,
            CASE WHEN contypid = 0 THEN conrelid::pg_catalog.regclass::text ELSE contypid::pg_catalog.regtype::text END AS target
        INTO failed FROM pg_catalog.pg_constraint c
        LEFT JOIN pg_catalog.pg_attribute ON contype = 'n' AND NOT convalidated AND (attrelid, attnum) = (conrelid, conkey[1])
        WHERE (contype = 'c' AND conname = failed_check OR attname = failed_column) AND coninhcount = 0 AND conname = ANY (checks) AND CASE failed_type
            WHEN '' THEN conrelid = relation OR conrelid IN (SELECT relid FROM pg_catalog.pg_partition_ancestors(relation))
            ELSE contypid IN (TABLE domains) END;
        IF NOT FOUND THEN
            RAISE;
        END IF;
    END;
    EXECUTE pg_catalog.format('ALTER %s %s DROP CONSTRAINT %I', failed.kind, failed.target, failed.conname);
    places := pgweave.store_rows(relation, checks, contents);
    EXECUTE pg_catalog.format('ALTER %1$s %2$s ADD CONSTRAINT %3$I %4$s %5$s; COMMENT ON CONSTRAINT %3$I ON %6$s %2$s IS %7$L',
        failed.kind, failed.target, failed.conname, failed.definition, CASE WHEN failed.convalidated THEN 'NOT VALID' END,
        nullif(failed.kind, 'TABLE'), failed.comment);
    RETURN places;
END $_$;
ALTER FUNCTION pgweave.store_rows(relation regclass, checks name[], contents text[]) OWNER TO postgres;
CREATE FUNCTION pgweave.stored_map() RETURNS jsonb
    LANGUAGE sql STABLE SECURITY DEFINER
    RETURN (SELECT (map.placements)::jsonb AS placements FROM pgweave.map);
ALTER FUNCTION pgweave.stored_map() OWNER TO postgres;
CREATE FUNCTION pgweave.sweep(kept integer[]) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT format('DROP FUNCTION %s', oid::regprocedure) FROM pg_proc p WHERE pronamespace = 'pgweave'::regnamespace AND (
            proname ~ '^generated_' AND NOT EXISTS (
                SELECT FROM pg_trigger JOIN pg_proc f ON f.oid = tgfoid WHERE p.proname IN (f.proname, f.proname || '_waifs'))
            OR substring(proname FROM '^(?:apply|entries|fill)_(\d+)$')::int <> ALL (kept) AND proname ~ '_\d+$')
        UNION ALL
        SELECT format('DROP TABLE %s', oid::regclass) FROM pg_class
        WHERE relnamespace = 'pgweave'::regnamespace AND relname ~ '^index_\d+$' AND substring(relname FROM '^index_(\d+)$')::int <> ALL (kept)
    LOOP
        EXECUTE command;
    END LOOP;
    DELETE FROM pgweave.entries WHERE logged AND index <> ALL (kept);
    PERFORM pgweave.reset_rights();
END $_$;
ALTER FUNCTION pgweave.sweep(kept integer[]) OWNER TO postgres;
CREATE FUNCTION pgweave.take_changes(secret point, after bigint, most integer, most_bytes integer) RETURNS TABLE(number bigint, has_more boolean, relation oid, old text, new text, old_place tid, new_place tid, checked_after bigint)
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    queued tid[] := CASE WHEN current_setting('transaction_isolation') = 'serializable' THEN pgweave.queued_rows('pgweave.changes', after) END;
BEGIN
    PERFORM pgweave.authorize(secret), set_config('pgweave.copying', '', true);
    RETURN QUERY WITH listed AS MATERIALIZED (
        SELECT ctid, row_number() OVER earlier <= most AND sum(size) OVER earlier - size < most_bytes AS fits FROM (
            SELECT ctid, position, coalesce(octet_length(c.old), 0) + coalesce(octet_length(c.new), 0) AS size FROM pgweave.changes c
            WHERE ctid = ANY (coalesce(queued[:most + 1], ARRAY(
                SELECT ctid FROM pgweave.changes WHERE xid = pg_current_xact_id() AND position > after ORDER BY position LIMIT most + 1)))) next
        WINDOW earlier AS (ORDER BY position)
    ), taken AS (
        DELETE FROM pgweave.changes WHERE ctid = ANY (ARRAY(SELECT ctid FROM listed WHERE fits)) RETURNING *
    ) SELECT position, EXISTS (SELECT FROM listed WHERE NOT fits), t.relation, t.old, t.new, t.old_place, t.new_place, t.checked_after
    FROM taken t ORDER BY position;
END $$;
ALTER FUNCTION pgweave.take_changes(secret point, after bigint, most integer, most_bytes integer) OWNER TO postgres;
CREATE FUNCTION pgweave.take_entries(secret point, after bigint, most integer, is_first boolean) RETURNS TABLE(place bigint, index integer, author name, change integer, rows text[])
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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
ALTER FUNCTION pgweave.take_entries(secret point, after bigint, most integer, is_first boolean) OWNER TO postgres;
CREATE FUNCTION pgweave.take_sequences(secret point, names text[], tables oid[], keeps boolean, flushes boolean) RETURNS TABLE(sequence oid, value bigint, is_last boolean, is_kept boolean, logged numeric)
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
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
END $_$;
ALTER FUNCTION pgweave.take_sequences(secret point, names text[], tables oid[], keeps boolean, flushes boolean) OWNER TO postgres;
CREATE FUNCTION pgweave.take_strays(secret point, after bigint, most integer) RETURNS TABLE(relation oid, content text, number bigint, place tid, born xid)
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    listed tid[] := CASE WHEN current_setting('transaction_isolation') = 'serializable' THEN pgweave.queued_rows('pgweave.strays', after) END;
BEGIN
    PERFORM pgweave.authorize(secret), set_config('pgweave.moving', '', true);
    -- A row of any other author stays, and fails the commit.
    RETURN QUERY WITH taken AS (
        DELETE FROM pgweave.strays f WHERE ctid = ANY (coalesce(listed[:most], ARRAY(
                SELECT ctid FROM pgweave.strays WHERE xid = pg_current_xact_id() AND position > after ORDER BY position LIMIT most)))
            AND (author = current_user OR pg_has_role(author, (SELECT relowner FROM pg_class WHERE oid = f.relation), 'USAGE'))
        RETURNING *
    ) SELECT t.relation, t.content, t.position, t.place, t.born FROM taken t ORDER BY t.position;
END $$;
ALTER FUNCTION pgweave.take_strays(secret point, after bigint, most integer) OWNER TO postgres;
CREATE FUNCTION pgweave.throttle_moves(per_second text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    PERFORM pgweave.assert_mover();
    IF pg_size_bytes(per_second) < 1 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the rate of moves must be positive', HINT = 'Give a size such as ''20MB'', or NULL for no limit.';
    END IF;
    DELETE FROM pgweave.throttle;
    INSERT INTO pgweave.throttle SELECT pg_size_bytes(per_second) WHERE per_second IS NOT NULL;
END $$;
ALTER FUNCTION pgweave.throttle_moves(per_second text) OWNER TO postgres;
CREATE FUNCTION pgweave.to_constant(value anyelement) RETURNS text
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    RETURN pg_catalog.format('(CAST(%L AS %s))', pgweave.to_text(value), pg_catalog.format_type(pg_catalog.pg_typeof(value), -1));
END $$;
ALTER FUNCTION pgweave.to_constant(value anyelement) OWNER TO postgres;
CREATE FUNCTION pgweave.to_text(value anyelement) RETURNS text
    LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE
    SET extra_float_digits TO '3'
    SET "DateStyle" TO 'iso'
    SET "IntervalStyle" TO 'postgres'
    AS $$
BEGIN
    RETURN pg_catalog.concat(value);
END $$;
ALTER FUNCTION pgweave.to_text(value anyelement) OWNER TO postgres;
CREATE FUNCTION pgweave.trace_rows(since pg_snapshot, target regclass, places tid[], numbers integer[]) RETURNS SETOF pgweave.row_trace
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET jit TO 'off'
    AS $$
BEGIN
    RETURN QUERY SELECT n, CASE WHEN new_place IS NOT NULL THEN 'moved'
            WHEN xid IS NOT NULL OR pg_partition_root(target) IS NOT NULL
                OR EXISTS (SELECT FROM pgweave.departures_since(since, target) WHERE NOT is_traced) THEN 'lost'
            ELSE 'gone' END,
        new_shard, new_relation, new_place, new_xid
    FROM unnest(numbers) n LEFT JOIN LATERAL (
        SELECT * FROM pgweave.departures WHERE relation = target AND place = places[n]
            AND NOT pg_visible_in_snapshot(xid, since) AND xid IS DISTINCT FROM pg_current_xact_id_if_assigned() LIMIT 1) d ON true;
END $$;
ALTER FUNCTION pgweave.trace_rows(since pg_snapshot, target regclass, places tid[], numbers integer[]) OWNER TO postgres;
CREATE FUNCTION pgweave.transaction_timestamp() RETURNS timestamp with time zone
    LANGUAGE sql STABLE PARALLEL SAFE
    RETURN pgweave.now();
ALTER FUNCTION pgweave.transaction_timestamp() OWNER TO postgres;
CREATE FUNCTION pgweave.trodden(bigint, integer) RETURNS SETOF tid
    LANGUAGE sql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$SELECT unnest(places) FROM pgweave.trail WHERE (epoch, freight) = ($1, $2)$_$;
ALTER FUNCTION pgweave.trodden(bigint, integer) OWNER TO postgres;
CREATE FUNCTION pgweave.trusted_path(schemas name[]) RETURNS text
    LANGUAGE sql STABLE
    RETURN concat_ws(', '::text, 'pg_catalog', (SELECT string_agg(quote_ident((s.nspname)::text), ', '::text ORDER BY s.n) AS string_agg FROM ((unnest(trusted_path.schemas) WITH ORDINALITY s(nspname, n) JOIN pg_namespace USING (nspname)) JOIN pg_roles r ON ((r.oid = pg_namespace.nspowner))) WHERE ((s.nspname !~ '^pg_'::text) AND ((s.nspname = 'public'::name) OR r.rolsuper OR pg_has_role(pg_namespace.nspowner, 'USAGE'::text)))), 'pg_temp');
ALTER FUNCTION pgweave.trusted_path(schemas name[]) OWNER TO postgres;
CREATE FUNCTION pgweave.try_gate() RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    LOCK TABLE pgweave.gate IN SHARE MODE NOWAIT;
    RETURN true;
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END $$;
ALTER FUNCTION pgweave.try_gate() OWNER TO postgres;
CREATE FUNCTION pgweave.try_lock(class integer, object integer, milliseconds integer) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '0'
    AS $$
BEGIN
    PERFORM set_config('lock_timeout', milliseconds::text, true);
    PERFORM pg_advisory_xact_lock(class, object);
    RETURN true;
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END $$;
ALTER FUNCTION pgweave.try_lock(class integer, object integer, milliseconds integer) OWNER TO postgres;
CREATE FUNCTION pgweave.type_carriers(held oid, tables boolean) RETURNS name[]
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
WITH holders (oids) AS MATERIALIZED (SELECT ARRAY(SELECT pgweave.type_holders(held, tables)))
SELECT ARRAY(
    SELECT typname FROM pg_type WHERE oid = ANY (oids)
    UNION
    SELECT proname FROM pg_depend JOIN pg_proc p ON classid = p.tableoid AND objid = p.oid
    WHERE refclassid = 'pg_type'::regclass AND refobjid = ANY (oids) ORDER BY 1) FROM holders
$$;
ALTER FUNCTION pgweave.type_carriers(held oid, tables boolean) OWNER TO postgres;
CREATE FUNCTION pgweave.type_holders(held oid, tables boolean) RETURNS SETOF oid
    LANGUAGE sql STABLE ROWS 5
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
WITH RECURSIVE holders (oid) AS (
    SELECT held
    UNION
    SELECT holder.oid FROM holders h, LATERAL (
        SELECT CASE WHEN classid = refclassid THEN objid ELSE (
            SELECT reltype FROM pg_class c WHERE classid = c.tableoid AND c.oid = objid AND objsubid > 0 AND (tables OR relkind = 'c')) END
        FROM pg_depend WHERE refclassid = 'pg_type'::regclass AND refobjid = h.oid OFFSET 0) holder (oid)
    WHERE holder.oid <> 0)
TABLE holders
$$;
ALTER FUNCTION pgweave.type_holders(held oid, tables boolean) OWNER TO postgres;
CREATE FUNCTION pgweave.undistribute_table(table_name regclass) RETURNS void
    LANGUAGE plpgsql STRICT
    AS $$
BEGIN
    PERFORM pgweave.request(pg_catalog.jsonb_build_object('call', 'local', 'table', table_name::oid::bigint));
END $$;
ALTER FUNCTION pgweave.undistribute_table(table_name regclass) OWNER TO postgres;
CREATE FUNCTION pgweave.unmute_event_triggers(muted boolean) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    PERFORM set_config('session_replication_role', 'origin', true) WHERE muted;
END $$;
ALTER FUNCTION pgweave.unmute_event_triggers(muted boolean) OWNER TO postgres;
CREATE FUNCTION pgweave.user_schemas() RETURNS TABLE(oid oid, name name)
    LANGUAGE sql STABLE
    BEGIN ATOMIC
 SELECT pg_namespace.oid,
     pg_namespace.nspname
    FROM pg_namespace
   WHERE ((pg_namespace.nspname !~ '^pg_'::text) AND (pg_namespace.nspname <> ALL (ARRAY['information_schema'::name, 'pgweave'::name])));
END;
ALTER FUNCTION pgweave.user_schemas() OWNER TO postgres;
CREATE FUNCTION pgweave.view_query(relation oid) RETURNS text
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
SELECT CASE WHEN query ~ ' CYCLE ' THEN regexp_replace(regexp_replace(query,
    '( SET (?:\w+|"[^"]+") TO )' || mark || '(?= DEFAULT )', '\1\3 \2', 'g'), '( DEFAULT )' || mark || '(?= USING )', '\1\3 \2', 'g') ELSE query END
FROM rtrim(pg_get_viewdef(relation), ';') query,
    concat($re$('(?:[^']|'')*')::((?:[\w.]|"[^"]+")+(?: [a-z]+)*(?:\([\d,]+\))?)$re$) mark
$_$;
ALTER FUNCTION pgweave.view_query(relation oid) OWNER TO postgres;
CREATE UNLOGGED TABLE pgweave.backends (
    pid integer NOT NULL,
    started timestamp with time zone NOT NULL,
    proxy integer NOT NULL
);
ALTER TABLE pgweave.backends OWNER TO postgres;
CREATE UNLOGGED TABLE pgweave.cargo (
    epoch bigint NOT NULL,
    freight integer NOT NULL,
    part integer,
    span integer,
    rows bigint,
    bytes bigint,
    places tid[]
);
ALTER TABLE ONLY pgweave.cargo ALTER COLUMN places SET STORAGE EXTERNAL;
ALTER TABLE pgweave.cargo OWNER TO postgres;
CREATE UNLOGGED TABLE pgweave.change_order (
    xid xid8 NOT NULL,
    relation oid NOT NULL,
    place tid NOT NULL,
    is_insert boolean NOT NULL,
    "position" bigint NOT NULL
);
ALTER TABLE pgweave.change_order OWNER TO postgres;
CREATE UNLOGGED TABLE pgweave.changes (
    xid xid8 NOT NULL,
    "position" bigint NOT NULL,
    checked_after bigint NOT NULL,
    relation oid NOT NULL,
    old text,
    new text,
    old_place tid,
    new_place tid
);
ALTER TABLE pgweave.changes OWNER TO postgres;
CREATE VIEW pgweave.clients AS
 SELECT rows.id,
    rows.login,
    rows.address,
    rows.state,
    rows.statement,
    (rows.seconds * '00:00:01'::interval) AS running_for,
    rows.shards,
    rows.backends,
    rows.may_cancel
   FROM json_to_recordset((NULLIF(current_setting('pgweave.clients'::text, true), ''::text))::json) rows(id integer, login text, address text, state text, statement text, seconds double precision, shards text[], backends integer[], may_cancel boolean);
ALTER TABLE pgweave.clients OWNER TO postgres;
CREATE TABLE pgweave.decisions (
    gid text NOT NULL COLLATE pg_catalog."C",
    committed boolean NOT NULL,
    decided timestamp with time zone NOT NULL
);
ALTER TABLE pgweave.decisions OWNER TO postgres;
CREATE UNLOGGED TABLE pgweave.entries (
    xid xid8 DEFAULT pg_current_xact_id() NOT NULL,
    "position" bigint DEFAULT (set_config('pgweave.position'::text, (((COALESCE(NULLIF(current_setting('pgweave.position'::text, true), ''::text), '0'::text))::bigint + 1))::text, true))::bigint NOT NULL,
    author name DEFAULT CURRENT_USER NOT NULL,
    index integer NOT NULL,
    logged boolean NOT NULL,
    change integer NOT NULL,
    rows text[] NOT NULL
);
ALTER TABLE ONLY pgweave.entries ALTER COLUMN rows SET STORAGE EXTERNAL;
ALTER TABLE pgweave.entries OWNER TO postgres;
CREATE VIEW pgweave.gate AS
 SELECT;
ALTER TABLE pgweave.gate OWNER TO postgres;
CREATE TABLE pgweave.identity (
    cluster_id text NOT NULL,
    shard_id integer NOT NULL,
    shard_name text NOT NULL,
    format integer NOT NULL
);
ALTER TABLE ONLY pgweave.identity REPLICA IDENTITY FULL;
ALTER TABLE pgweave.identity OWNER TO postgres;
CREATE TABLE pgweave.index_1 (
    c1 integer,
    c2 integer
);
ALTER TABLE ONLY pgweave.index_1 REPLICA IDENTITY FULL;
ALTER TABLE pgweave.index_1 OWNER TO postgres;
CREATE VIEW pgweave.indexes AS
 SELECT p.relation AS index,
    (p.entry ->> 'table'::text) AS relation,
    p.schema,
    p.placement,
    p.key,
    (i.indisunique OR ((p.entry ->> 'spans_partitions'::text))::boolean) AS is_unique,
    ((p.entry ->> 'builder'::text) IS NULL) AS is_ready,
    jsonb_array_length((p.spread -> 'owners'::text)) AS parts,
    z.rows,
    z.bytes,
    p.stored_as AS side_table,
    p.relation_id AS index_id
   FROM ((pgweave.placements() p(relation_id, schema, relation, stored_as, placement, key, spread, entry)
     JOIN pg_index i ON ((i.indexrelid = p.relation_id)))
     LEFT JOIN ( SELECT sizes.stored_as,
            (sum(sizes.rows))::bigint AS sum,
            (sum(sizes.bytes))::bigint AS sum
           FROM pgweave.sizes() sizes(stored_as, shard, part, rows, bytes)
          WHERE (sizes.part IS NULL)
          GROUP BY sizes.stored_as) z(stored_as, rows, bytes) USING (stored_as));
ALTER TABLE pgweave.indexes OWNER TO postgres;
CREATE TABLE pgweave.installation (
    format integer NOT NULL,
    digest bytea NOT NULL
);
ALTER TABLE pgweave.installation OWNER TO postgres;
CREATE TABLE pgweave.jobs (
    id bigint NOT NULL,
    purpose text NOT NULL,
    phase text DEFAULT 'starting'::text NOT NULL,
    source text,
    target text,
    detail text,
    rows_moved bigint DEFAULT 0 NOT NULL,
    bytes_moved bigint DEFAULT 0 NOT NULL,
    rows_copied bigint DEFAULT 0 NOT NULL,
    bytes_copied bigint DEFAULT 0 NOT NULL,
    bytes_left bigint,
    longest_pause interval,
    is_cancelled boolean DEFAULT false NOT NULL,
    error text,
    started timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    ended timestamp with time zone
);
ALTER TABLE pgweave.jobs OWNER TO postgres;
CREATE UNLOGGED TABLE pgweave.landed (
    xid xid8 DEFAULT pg_current_xact_id() NOT NULL,
    freight integer NOT NULL,
    sources tid[] NOT NULL,
    places tid[] NOT NULL
);
ALTER TABLE ONLY pgweave.landed ALTER COLUMN sources SET STORAGE EXTERNAL;
ALTER TABLE ONLY pgweave.landed ALTER COLUMN places SET STORAGE EXTERNAL;
ALTER TABLE pgweave.landed OWNER TO postgres;
CREATE UNLOGGED TABLE pgweave.loads (
    proxy integer NOT NULL,
    samples text NOT NULL,
    seen timestamp with time zone NOT NULL
);
ALTER TABLE pgweave.loads OWNER TO postgres;
CREATE VIEW pgweave.moves AS
 SELECT jobs.id,
    jobs.purpose,
    jobs.phase,
    jobs.source,
    jobs.target,
    (jobs.rows_moved + jobs.rows_copied) AS rows_done,
    done.bytes_done,
    (jobs.bytes_moved + GREATEST(jobs.bytes_left, jobs.bytes_copied)) AS bytes_total,
        CASE
            WHEN (jobs.ended IS NULL) THEN date_trunc('second'::text, ((clock_timestamp() - jobs.started) * ((GREATEST((jobs.bytes_left - jobs.bytes_copied), (0)::bigint))::double precision / (NULLIF(done.bytes_done, 0))::double precision)))
            ELSE NULL::interval
        END AS time_left,
    jobs.longest_pause,
    jobs.started,
    jobs.ended,
    jobs.detail
   FROM pgweave.jobs,
    LATERAL ( SELECT (jobs.bytes_moved + jobs.bytes_copied) AS "?column?") done(bytes_done);
ALTER TABLE pgweave.moves OWNER TO postgres;
CREATE UNLOGGED TABLE pgweave.orphan_loads (
    index integer NOT NULL
);
ALTER TABLE pgweave.orphan_loads OWNER TO postgres;
CREATE UNLOGGED TABLE pgweave.pivots (
);
ALTER TABLE pgweave.pivots OWNER TO postgres;
CREATE TABLE pgweave.proxies (
    proxy integer NOT NULL,
    secret_hash bytea NOT NULL,
    settled bigint DEFAULT 0 NOT NULL
);
ALTER TABLE pgweave.proxies OWNER TO postgres;
CREATE VIEW pgweave.ranges AS
 SELECT p.relation,
    (( SELECT (pgweave.stored_map() -> 'shards'::text)) ->> o.shard) AS shard,
    p.schema,
    p.placement,
    o.part,
    pgweave.bound_text(s.start) AS start_key,
    pgweave.bound_text((b.bounds -> o.part)) AS end_key,
    COALESCE(own.rows, (whole.rows / o.beside)) AS rows,
    COALESCE(own.bytes, (whole.bytes / o.beside)) AS bytes,
    p.relation_id,
    COALESCE(((s.start ->> 'pinned'::text))::boolean, false) AS is_isolated
   FROM (((((pgweave.placements() p(relation_id, schema, relation, stored_as, placement, key, spread, entry)
     CROSS JOIN LATERAL ( SELECT ((p.spread -> 'order'::text) -> 'bounds'::text) AS "?column?",
            pgweave.bucket_count(p.spread) AS bucket_count
         OFFSET 0) b(bounds, buckets))
     CROSS JOIN LATERAL ( SELECT (owners.owner)::integer AS shard,
            ((owners.n)::integer - 1) AS part,
            count(*) OVER (PARTITION BY owners.owner) AS beside
           FROM jsonb_array_elements_text((p.spread -> 'owners'::text)) WITH ORDINALITY owners(owner, n)) o)
     CROSS JOIN LATERAL ( SELECT
                CASE
                    WHEN (o.part >= b.buckets) THEN ((p.spread -> 'tenants'::text) -> (o.part - b.buckets))
                    WHEN (o.part > 0) THEN (b.bounds -> (o.part - 1))
                    ELSE NULL::jsonb
                END AS "case") s(start))
     LEFT JOIN pgweave.sizes() own(stored_as, shard, part, rows, bytes) ON (((own.stored_as = p.stored_as) AND (own.shard = o.shard) AND (own.part = o.part))))
     LEFT JOIN pgweave.sizes() whole(stored_as, shard, part, rows, bytes) ON ((((whole.stored_as = p.stored_as) AND (whole.shard = o.shard)) AND (whole.part IS NULL))));
ALTER TABLE pgweave.ranges OWNER TO postgres;
CREATE VIEW pgweave.shards AS
 SELECT s.name AS shard,
    ((s.n)::integer - 1) AS id,
    (s.n = 1) AS is_home,
    (z.shard IS NOT NULL) AS is_up,
    z.rows,
    z.bytes,
    COALESCE(((pgweave.stored_map() -> 'drained'::text) @> to_jsonb((s.n - 1))), false) AS is_drained
   FROM (jsonb_array_elements_text((pgweave.stored_map() -> 'shards'::text)) WITH ORDINALITY s(name, n)
     LEFT JOIN ( SELECT sizes.shard,
            (sum(sizes.rows))::bigint AS sum,
            (sum(sizes.bytes))::bigint AS sum
           FROM pgweave.sizes() sizes(stored_as, shard, part, rows, bytes)
          WHERE (sizes.part IS NULL)
          GROUP BY sizes.shard) z(shard, rows, bytes) ON ((z.shard = (s.n - 1))))
  WHERE (s.name <> ''::text);
ALTER TABLE pgweave.shards OWNER TO postgres;
CREATE VIEW pgweave.statements AS
 SELECT rows.statement,
    rows.login,
    rows.calls,
    rows.total_ms,
    (rows.total_ms / (rows.calls)::double precision) AS mean_ms,
    rows.tier,
    rows.one_shard_calls,
    ((rows.shards_touched)::double precision / (rows.calls)::double precision) AS mean_shards
   FROM json_to_recordset((NULLIF(current_setting('pgweave.statements'::text, true), ''::text))::json) rows(statement text, login text, calls bigint, total_ms double precision, tier text, one_shard_calls bigint, shards_touched bigint);
ALTER TABLE pgweave.statements OWNER TO postgres;
CREATE UNLOGGED TABLE pgweave.strays (
    xid xid8 DEFAULT pg_current_xact_id() NOT NULL,
    "position" bigint DEFAULT (set_config('pgweave.position'::text, (((COALESCE(NULLIF(current_setting('pgweave.position'::text, true), ''::text), '0'::text))::bigint + 1))::text, true))::bigint NOT NULL,
    relation oid NOT NULL,
    content text NOT NULL,
    author name DEFAULT CURRENT_USER NOT NULL,
    place tid,
    born xid
);
ALTER TABLE pgweave.strays OWNER TO postgres;
CREATE TABLE pgweave.switched (
    epoch bigint NOT NULL,
    spread integer NOT NULL,
    part integer NOT NULL
);
ALTER TABLE pgweave.switched OWNER TO postgres;
CREATE VIEW pgweave.tables AS
 SELECT (c.relname)::text AS relation,
    (s.name)::text AS schema,
    COALESCE(p.placement, 'local'::text) AS placement,
    NULLIF(p.key, '{}'::text[]) AS key,
    ((p.spread ->> 'id'::text))::integer AS colocation,
    jsonb_array_length((p.spread -> 'owners'::text)) AS parts,
    (p.entry ->> 'parent'::text) AS parent,
    z.rows,
    z.bytes,
    c.oid AS relation_id
   FROM (((pg_class c
     JOIN pgweave.user_schemas() s(oid, name) ON ((s.oid = c.relnamespace)))
     LEFT JOIN pgweave.placements() p(relation_id, schema, relation, stored_as, placement, key, spread, entry) ON ((p.relation_id = c.oid)))
     LEFT JOIN ( SELECT sizes.stored_as,
            (sum(sizes.rows))::bigint AS sum,
            (sum(sizes.bytes))::bigint AS sum,
            max(sizes.rows) AS max
           FROM pgweave.sizes() sizes(stored_as, shard, part, rows, bytes)
          WHERE (sizes.part IS NULL)
          GROUP BY sizes.stored_as) total(stored_as, rows, bytes, most) ON ((total.stored_as = format('%I.%I'::text, s.name, c.relname)))),
    LATERAL ( SELECT
                CASE
                    WHEN (p.placement = 'reference'::text) THEN total.most
                    ELSE total.rows
                END AS rows,
            total.bytes) z(rows, bytes)
  WHERE (c.relkind = ANY (ARRAY['r'::"char", 'p'::"char"]));
ALTER TABLE pgweave.tables OWNER TO postgres;
CREATE TABLE pgweave.throttle (
    bytes_per_second bigint NOT NULL
);
ALTER TABLE ONLY pgweave.throttle REPLICA IDENTITY FULL;
ALTER TABLE pgweave.throttle OWNER TO postgres;
CREATE UNLOGGED TABLE pgweave.trail (
    epoch bigint NOT NULL,
    freight integer NOT NULL,
    "position" bigint NOT NULL,
    places tid[] NOT NULL
);
ALTER TABLE pgweave.trail OWNER TO postgres;
ALTER TABLE pgweave.trail ALTER COLUMN "position" ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME pgweave.trail_position_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE VIEW pgweave.transactions AS
 SELECT rows.gid,
    rows.shard,
    rows.decider,
    rows.owner,
    rows.prepared,
    (clock_timestamp() - rows.prepared) AS age,
    rows.reason
   FROM json_to_recordset((NULLIF(current_setting('pgweave.transactions'::text, true), ''::text))::json) rows(gid text, shard text, decider text, owner text, prepared timestamp with time zone, reason text);
ALTER TABLE pgweave.transactions OWNER TO postgres;
CREATE UNLOGGED TABLE pgweave.unseen (
    gid text NOT NULL COLLATE pg_catalog."C",
    as_of timestamp with time zone
);
ALTER TABLE pgweave.unseen OWNER TO postgres;
CREATE UNLOGGED TABLE pgweave.waits (
    proxy integer NOT NULL,
    waiters text NOT NULL,
    seen timestamp with time zone NOT NULL
);
ALTER TABLE pgweave.waits OWNER TO postgres;
CREATE TABLE public.boats (
    harbour integer NOT NULL,
    boat integer NOT NULL,
    colour text
);
ALTER TABLE public.boats OWNER TO app;
CREATE SEQUENCE public.boats_boat_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER TABLE public.boats_boat_seq OWNER TO app;
ALTER SEQUENCE public.boats_boat_seq OWNED BY public.boats.boat;
CREATE TABLE public.colours (
    colour text NOT NULL
);
ALTER TABLE public.colours OWNER TO app;
CREATE TABLE public.notes (
    note text
);
ALTER TABLE public.notes OWNER TO app;
CREATE TABLE public.sails (
    boat integer,
    area integer
);
ALTER TABLE public.sails OWNER TO app;
CREATE TABLE public.tides (
    hour integer NOT NULL,
    height integer
);
ALTER TABLE public.tides OWNER TO app;
ALTER TABLE ONLY public.boats ALTER COLUMN boat SET DEFAULT nextval('public.boats_boat_seq'::regclass);
GRANT USAGE ON SCHEMA pgweave TO PUBLIC;
REVOKE ALL ON FUNCTION pgweave.admit_write() FROM PUBLIC;
REVOKE ALL ON FUNCTION pgweave.assert_applied() FROM PUBLIC;
REVOKE ALL ON FUNCTION pgweave.assert_taken() FROM PUBLIC;
REVOKE ALL ON FUNCTION pgweave.capture_change() FROM PUBLIC;
REVOKE ALL ON FUNCTION pgweave.delete_stray() FROM PUBLIC;
REVOKE ALL ON FUNCTION pgweave.entries_1(regclass) FROM PUBLIC;
REVOKE ALL ON FUNCTION pgweave.fill_1(regclass, integer) FROM PUBLIC;
REVOKE ALL ON FUNCTION pgweave.fit_owner_functions() FROM PUBLIC;
REVOKE ALL ON FUNCTION pgweave.fit_reference(target regclass, reference boolean) FROM PUBLIC;
REVOKE ALL ON FUNCTION pgweave.forget_stray() FROM PUBLIC;
REVOKE ALL ON FUNCTION pgweave.generated_465f0feca931ed77e02b853b() FROM PUBLIC;
REVOKE ALL ON FUNCTION pgweave.generated_4d884984456ea612ac7939b8() FROM PUBLIC;
REVOKE ALL ON FUNCTION pgweave.generated_b939b2e9728f9c83b3511226() FROM PUBLIC;
REVOKE ALL ON FUNCTION pgweave.leave_trail() FROM PUBLIC;
REVOKE ALL ON FUNCTION pgweave.lend_lock_rows(name name, target regclass) FROM PUBLIC;
REVOKE ALL ON FUNCTION pgweave.mirror_rights(side regclass, owner name, readers name[], secured boolean) FROM PUBLIC;
REVOKE ALL ON FUNCTION pgweave.note_stray() FROM PUBLIC;
REVOKE ALL ON FUNCTION pgweave.reset_rights() FROM PUBLIC;
REVOKE ALL ON FUNCTION pgweave.skip_cascade() FROM PUBLIC;
REVOKE ALL ON FUNCTION pgweave.sweep(kept integer[]) FROM PUBLIC;
GRANT SELECT ON TABLE pgweave.clients TO PUBLIC;
GRANT INSERT(index) ON TABLE pgweave.entries TO PUBLIC;
GRANT INSERT(logged) ON TABLE pgweave.entries TO PUBLIC;
GRANT INSERT(change) ON TABLE pgweave.entries TO PUBLIC;
GRANT INSERT(rows) ON TABLE pgweave.entries TO PUBLIC;
GRANT SELECT ON TABLE pgweave.gate TO PUBLIC;
GRANT SELECT ON TABLE pgweave.index_1 TO app;
GRANT SELECT ON TABLE pgweave.indexes TO PUBLIC;
GRANT SELECT ON TABLE pgweave.moves TO PUBLIC;
GRANT SELECT ON TABLE pgweave.ranges TO PUBLIC;
GRANT SELECT ON TABLE pgweave.shards TO PUBLIC;
GRANT SELECT ON TABLE pgweave.statements TO PUBLIC;
GRANT INSERT(relation) ON TABLE pgweave.strays TO PUBLIC;
GRANT INSERT(content) ON TABLE pgweave.strays TO PUBLIC;
GRANT INSERT(place) ON TABLE pgweave.strays TO PUBLIC;
GRANT INSERT(born) ON TABLE pgweave.strays TO PUBLIC;
GRANT SELECT ON TABLE pgweave.tables TO PUBLIC;
GRANT SELECT ON TABLE pgweave.transactions TO PUBLIC;
SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
INSERT INTO pgweave.map VALUES (16, '{"edition":7,"functions":[],"groups":[{"default":false,"families":["integer"],"id":1,"order":{"bounds":[{"after":false,"given":true,"values":["10"]},{"after":false,"given":true,"values":["20"]}],"columns":[{"collation":null,"descending":false}]},"owners":[2,1,0],"targets":[2,1,0]},{"default":true,"families":["integer"],"id":2,"owners":[0,1,1,0,1,1,0,1,1,0,1,2],"targets":[0,1,2,0,1,1,0,1,2,0,2,2]},{"default":true,"families":["integer"],"id":3,"owners":[0,1,0,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,1,0,1,0,0,1,1,0,1,0,0,1,0,0,1,1,0,1,0,0,1,1,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,0,0,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1,2,1,2,2,1,1],"targets":[0,1,0,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,1,0,1,0,0,1,1,0,1,0,0,1,0,0,1,1,0,1,0,0,1,1,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,1,0,1,0,0,1,0,0,1,1,2,1,2,2,1,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2]}],"indexes":[{"builder":null,"declared":null,"group":3,"id":1,"name":"boats_pkey","schema":"public","spans_partitions":false,"table":"boats"}],"job":{"id":13,"purpose":"rebalance","runner":1791708376,"source":[1,16]},"last_index":1,"parts":{"1":"CASE WHEN CASE WHEN ($1[1]::pg_catalog.int8) OPERATOR(pg_catalog.=) (''20''::pg_catalog.int8) THEN true ELSE coalesce(($1[1]::pg_catalog.int8) OPERATOR(pg_catalog.>) (''20''::pg_catalog.int8), true) END THEN 2 ELSE CASE WHEN CASE WHEN ($1[1]::pg_catalog.int8) OPERATOR(pg_catalog.=) (''10''::pg_catalog.int8) THEN true ELSE coalesce(($1[1]::pg_catalog.int8) OPERATOR(pg_catalog.>) (''10''::pg_catalog.int8), true) END THEN 1 ELSE 0 END END","2":"COALESCE(pg_catalog.int4(pg_catalog.int8mod(pg_catalog.int8pl(pg_catalog.int8mod(pg_catalog.hashint8extended((($1[1]::pg_catalog.int8))::pg_catalog.int8, 8816678312871386365), 12), CASE WHEN pg_catalog.int8lt(pg_catalog.hashint8extended((($1[1]::pg_catalog.int8))::pg_catalog.int8, 8816678312871386365), -5305509591434766563) THEN 27 ELSE 23 END), 12)), 0)","3":"COALESCE(pg_catalog.int4(pg_catalog.int8mod(pg_catalog.int8pl(pg_catalog.int8mod(pg_catalog.hashint8extended((($1[1]::pg_catalog.int8))::pg_catalog.int8, 8816678312871386365), 960), CASE WHEN pg_catalog.int8lt(pg_catalog.hashint8extended((($1[1]::pg_catalog.int8))::pg_catalog.int8, 8816678312871386365), -5305509591434766563) THEN 2019 ELSE 1763 END), 960)), 0)"},"shards":["s0","s1","s2"],"tables":[{"chosen":true,"name":"colours","placement":"reference","schema":"public"},{"group":2,"key":["harbour"],"name":"boats","placement":"hash","schema":"public"},{"key":["boat"],"name":"sails","parent":"boats","parent_schema":"public","placement":"follower","references":["boat"],"schema":"public"},{"group":1,"key":["hour"],"name":"tides","placement":"hash","schema":"public"}]}', '{"schema":{"relations":[{"oid":17477,"schema":"public","name":"colours","kind":"r","owner":"app","columns":[{"name":"colour","number":1,"base_type":25,"base_typmod":-1,"is_domain":false,"sql_type":"text","collation":null,"deterministic":true,"default":null,"identity":null,"generated":false,"generation":null,"not_null":true}],"parent":null,"inherits":false,"uniques":[{"name":"colours_pkey","columns":["colour"],"primary":true,"all_columns":["colour"]}],"foreign_keys":[],"triggers":[],"guard":"none","deferrable":false,"has_rules":false,"row_security":false,"policy_relations":[],"policy_functions":[],"check_functions":[],"definition":null,"security_invoker":false,"security_barrier":false,"indexes":[{"oid":17482,"name":"colours_pkey","unique":true,"nulls_equal":false,"valid":true,"inherited":false,"deferrable":false,"deferred":false,"keys":[{"column":"colour","sql":"colour","shown":"colour","base_type":25,"collation":null,"descending":false,"class":"pg_catalog.text_ops","equals":"OPERATOR(pg_catalog.=)","hashable":true}],"include":[],"predicate":null,"uses":["colour"]}],"partition_key":[],"forces_security":false,"unlogged":false,"readers":["app"],"upkeep":{}},{"oid":17501,"schema":"public","name":"boats_boat_seq","kind":"S","owner":"app","columns":[{"name":"last_value","number":1,"base_type":20,"base_typmod":-1,"is_domain":false,"sql_type":"bigint","collation":null,"deterministic":true,"default":null,"identity":null,"generated":false,"generation":null,"not_null":true},{"name":"log_cnt","number":2,"base_type":20,"base_typmod":-1,"is_domain":false,"sql_type":"bigint","collation":null,"deterministic":true,"default":null,"identity":null,"generated":false,"generation":null,"not_null":true},{"name":"is_called","number":3,"base_type":16,"base_typmod":-1,"is_domain":false,"sql_type":"boolean","collation":null,"deterministic":true,"default":null,"identity":null,"generated":false,"generation":null,"not_null":true}],"parent":null,"inherits":false,"uniques":[],"foreign_keys":[],"triggers":[],"guard":"none","deferrable":false,"has_rules":false,"row_security":false,"policy_relations":[],"policy_functions":[],"check_functions":[],"definition":null,"security_invoker":false,"security_barrier":false,"indexes":[],"partition_key":[],"forces_security":false,"unlogged":false,"readers":["app"],"upkeep":{}},{"oid":17502,"schema":"public","name":"boats","kind":"r","owner":"app","columns":[{"name":"harbour","number":1,"base_type":23,"base_typmod":-1,"is_domain":false,"sql_type":"integer","collation":null,"deterministic":true,"default":null,"identity":null,"generated":false,"generation":null,"not_null":true},{"name":"boat","number":2,"base_type":23,"base_typmod":-1,"is_domain":false,"sql_type":"integer","collation":null,"deterministic":true,"default":"nextval(''public.boats_boat_seq''::regclass)","identity":null,"generated":false,"generation":null,"not_null":true},{"name":"colour","number":3,"base_type":25,"base_typmod":-1,"is_domain":false,"sql_type":"text","collation":null,"deterministic":true,"default":null,"identity":null,"generated":false,"generation":null,"not_null":false}],"parent":null,"inherits":false,"uniques":[{"name":"boats_pkey","columns":["boat"],"primary":true,"all_columns":["boat"]}],"foreign_keys":[{"name":"boats_colour_fkey","columns":["colour"],"target":17477,"target_columns":["colour"],"on_update":"a","on_delete":"a","match_full":false,"deferrable":false,"unchecked":false,"unenforced":false}],"triggers":[],"guard":"none","deferrable":false,"has_rules":false,"row_security":false,"policy_relations":[],"policy_functions":[],"check_functions":[],"definition":null,"security_invoker":false,"security_barrier":false,"indexes":[{"oid":17508,"name":"boats_pkey","unique":true,"nulls_equal":false,"valid":true,"inherited":false,"deferrable":false,"deferred":false,"keys":[{"column":"boat","sql":"boat","shown":"boat","base_type":23,"collation":null,"descending":false,"class":"pg_catalog.int4_ops","equals":"OPERATOR(pg_catalog.=)","hashable":true}],"include":[],"predicate":null,"uses":["boat"]}],"partition_key":[],"forces_security":false,"unlogged":false,"readers":["app"],"upkeep":{}},{"oid":17546,"schema":"public","name":"sails","kind":"r","owner":"app","columns":[{"name":"boat","number":1,"base_type":23,"base_typmod":-1,"is_domain":false,"sql_type":"integer","collation":null,"deterministic":true,"default":null,"identity":null,"generated":false,"generation":null,"not_null":false},{"name":"area","number":2,"base_type":23,"base_typmod":-1,"is_domain":false,"sql_type":"integer","collation":null,"deterministic":true,"default":null,"identity":null,"generated":false,"generation":null,"not_null":false}],"parent":null,"inherits":false,"uniques":[],"foreign_keys":[{"name":"sails_boat_fkey","columns":["boat"],"target":17502,"target_columns":["boat"],"on_update":"a","on_delete":"c","match_full":false,"deferrable":false,"unchecked":false,"unenforced":false}],"triggers":[],"guard":"none","deferrable":false,"has_rules":false,"row_security":false,"policy_relations":[],"policy_functions":[],"check_functions":[],"definition":null,"security_invoker":false,"security_barrier":false,"indexes":[],"partition_key":[],"forces_security":false,"unlogged":false,"readers":["app"],"upkeep":{}},{"oid":17573,"schema":"public","name":"tides","kind":"r","owner":"app","columns":[{"name":"hour","number":1,"base_type":23,"base_typmod":-1,"is_domain":false,"sql_type":"integer","collation":null,"deterministic":true,"default":null,"identity":null,"generated":false,"generation":null,"not_null":true},{"name":"height","number":2,"base_type":23,"base_typmod":-1,"is_domain":false,"sql_type":"integer","collation":null,"deterministic":true,"default":null,"identity":null,"generated":false,"generation":null,"not_null":false}],"parent":null,"inherits":false,"uniques":[{"name":"tides_pkey","columns":["hour"],"primary":true,"all_columns":["hour"]}],"foreign_keys":[],"triggers":[],"guard":"keys","deferrable":false,"has_rules":false,"row_security":false,"policy_relations":[],"policy_functions":[],"check_functions":[],"definition":null,"security_invoker":false,"security_barrier":false,"indexes":[{"oid":17576,"name":"tides_pkey","unique":true,"nulls_equal":false,"valid":true,"inherited":false,"deferrable":false,"deferred":false,"keys":[{"column":"hour","sql":"hour","shown":"hour","base_type":23,"collation":null,"descending":false,"class":"pg_catalog.int4_ops","equals":"OPERATOR(pg_catalog.=)","hashable":true}],"include":[],"predicate":null,"uses":["hour"]}],"partition_key":[],"forces_security":false,"unlogged":false,"readers":["app"],"upkeep":{}},{"oid":17600,"schema":"public","name":"notes","kind":"r","owner":"app","columns":[{"name":"note","number":1,"base_type":25,"base_typmod":-1,"is_domain":false,"sql_type":"text","collation":null,"deterministic":true,"default":null,"identity":null,"generated":false,"generation":null,"not_null":false}],"parent":null,"inherits":false,"uniques":[],"foreign_keys":[],"triggers":[],"guard":"none","deferrable":false,"has_rules":false,"row_security":false,"policy_relations":[],"policy_functions":[],"check_functions":[],"definition":null,"security_invoker":false,"security_barrier":false,"indexes":[],"partition_key":[],"forces_security":false,"unlogged":false,"readers":["app"],"upkeep":{}}],"functions":[{"schema":"pg_catalog","name":"RI_FKey_cascade_del","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"RI_FKey_cascade_upd","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"RI_FKey_check_ins","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"RI_FKey_check_upd","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"RI_FKey_noaction_del","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"RI_FKey_noaction_upd","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"RI_FKey_restrict_del","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"RI_FKey_restrict_upd","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"RI_FKey_setdefault_del","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"RI_FKey_setdefault_upd","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"RI_FKey_setnull_del","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"RI_FKey_setnull_upd","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"amvalidate","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"array_agg","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"avg","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"bernoulli","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"binary_upgrade_create_empty_extension","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"binary_upgrade_set_missing_value","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"binary_upgrade_set_next_array_pg_type_oid","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"binary_upgrade_set_next_heap_pg_class_oid","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"binary_upgrade_set_next_heap_relfilenode","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"binary_upgrade_set_next_index_pg_class_oid","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"binary_upgrade_set_next_index_relfilenode","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"binary_upgrade_set_next_multirange_array_pg_type_oid","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"binary_upgrade_set_next_multirange_pg_type_oid","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"binary_upgrade_set_next_pg_authid_oid","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"binary_upgrade_set_next_pg_enum_oid","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"binary_upgrade_set_next_pg_tablespace_oid","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"binary_upgrade_set_next_pg_type_oid","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"binary_upgrade_set_next_toast_pg_class_oid","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"binary_upgrade_set_next_toast_relfilenode","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"binary_upgrade_set_record_init_privs","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"bit_and","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"bit_or","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"bit_xor","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"bool_and","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"bool_or","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"brin_desummarize_range","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"brin_summarize_new_values","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"brin_summarize_range","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"brinhandler","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"bthandler","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"clock_timestamp","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"corr","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"count","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"covar_pop","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"covar_samp","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"cume_dist","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"currtid2","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"currval","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"cursor_to_xml","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"cursor_to_xmlschema","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"dense_rank","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"dsnowball_init","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"dsnowball_lexize","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"every","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"gen_random_uuid","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"gin_clean_pending_list","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"ginhandler","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"gisthandler","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"hashhandler","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"heap_tableam_handler","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"json_agg","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"json_object_agg","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"jsonb_agg","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"jsonb_object_agg","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"lastval","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"lo_close","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"lo_creat","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"lo_create","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"lo_export","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"lo_from_bytea","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"lo_get","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"lo_import","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"lo_lseek","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"lo_lseek64","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"lo_open","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"lo_put","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"lo_tell","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"lo_tell64","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"lo_truncate","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"lo_truncate64","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"lo_unlink","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"loread","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"lowrite","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"max","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"min","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"mode","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"nextval","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"percent_rank","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"percentile_cont","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"percentile_disc","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_advisory_lock","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_advisory_lock_shared","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_advisory_unlock","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_advisory_unlock_all","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_advisory_unlock_shared","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_advisory_xact_lock","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_advisory_xact_lock_shared","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_backup_start","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_backup_stop","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_blocking_pids","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_cancel_backend","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_collation_actual_version","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_control_checkpoint","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_control_init","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_control_recovery","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_control_system","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_copy_logical_replication_slot","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_copy_physical_replication_slot","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_create_logical_replication_slot","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_create_physical_replication_slot","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_create_restore_point","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_current_logfile","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_current_wal_flush_lsn","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_current_wal_insert_lsn","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_current_wal_lsn","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_database_collation_actual_version","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_database_size","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_drop_replication_slot","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_export_snapshot","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_extension_config_dump","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_get_backend_memory_contexts","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_get_multixact_members","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_get_shmem_allocations","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_get_wal_replay_pause_state","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_get_wal_resource_managers","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_hba_file_rules","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_ident_file_mappings","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_import_system_collations","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_indexes_size","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_is_in_recovery","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_is_wal_replay_paused","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_isolation_test_session_is_blocked","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_jit_available","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_last_committed_xact","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_last_wal_receive_lsn","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_last_wal_replay_lsn","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_last_xact_replay_timestamp","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_lock_status","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_log_backend_memory_contexts","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_logical_emit_message","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_logical_slot_get_binary_changes","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_logical_slot_get_changes","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_logical_slot_peek_binary_changes","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_logical_slot_peek_changes","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_ls_archive_statusdir","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_ls_dir","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_ls_logdir","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_ls_logicalmapdir","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_ls_logicalsnapdir","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_ls_replslotdir","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_ls_tmpdir","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_ls_waldir","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_nextoid","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_notification_queue_usage","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_notify","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_partition_ancestors","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_partition_tree","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_prepared_xact","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_promote","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_read_binary_file","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_read_file","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_read_file_old","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_relation_size","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_reload_conf","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_replication_origin_advance","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_replication_origin_create","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_replication_origin_drop","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_replication_origin_progress","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_replication_origin_session_is_setup","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_replication_origin_session_progress","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_replication_origin_session_reset","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_replication_origin_session_setup","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_replication_origin_xact_reset","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_replication_origin_xact_setup","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_replication_slot_advance","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_rotate_logfile","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_rotate_logfile_old","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_safe_snapshot_blocking_pids","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_sequence_last_value","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_show_all_file_settings","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_show_replication_origin_status","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_sleep","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_sleep_for","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_sleep_until","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_stat_clear_snapshot","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_stat_file","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_stat_force_next_flush","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_stat_get_recovery_prefetch","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_stat_get_xact_blocks_fetched","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_stat_get_xact_blocks_hit","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_stat_get_xact_function_calls","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_stat_get_xact_function_self_time","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_stat_get_xact_function_total_time","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_stat_get_xact_numscans","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_stat_get_xact_tuples_deleted","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_stat_get_xact_tuples_fetched","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_stat_get_xact_tuples_hot_updated","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_stat_get_xact_tuples_inserted","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_stat_get_xact_tuples_returned","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_stat_get_xact_tuples_updated","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_stat_have_stats","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_stat_reset","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_stat_reset_replication_slot","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_stat_reset_shared","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_stat_reset_single_function_counters","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_stat_reset_single_table_counters","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_stat_reset_slru","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_stat_reset_subscription_stats","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_stop_making_pinned_objects","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_switch_wal","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_table_size","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_tablespace_size","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_terminate_backend","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_total_relation_size","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_try_advisory_lock","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_try_advisory_lock_shared","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_try_advisory_xact_lock","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_try_advisory_xact_lock_shared","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_wal_replay_pause","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_wal_replay_resume","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_xact_commit_timestamp","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_xact_commit_timestamp_origin","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"pg_xact_status","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"plpgsql_call_handler","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"plpgsql_inline_handler","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"plpgsql_validator","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"query_to_xml","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"query_to_xml_and_xmlschema","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"query_to_xmlschema","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"random","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"range_agg","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"range_intersect_agg","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"rank","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"regr_avgx","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"regr_avgy","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"regr_count","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"regr_intercept","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"regr_r2","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"regr_slope","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"regr_sxx","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"regr_sxy","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"regr_syy","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"set_config","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"setseed","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"setval","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"spghandler","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"stddev","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"stddev_pop","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"stddev_samp","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"string_agg","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"sum","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"suppress_redundant_updates_trigger","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"system","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"timeofday","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"ts_rewrite","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"ts_stat","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"tsvector_update_trigger","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"tsvector_update_trigger_column","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"txid_status","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"unique_key_recheck","volatile":true,"aggregate":false,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"var_pop","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"var_samp","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"variance","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""},{"schema":"pg_catalog","name":"xmlagg","volatile":false,"aggregate":true,"takes_row":false,"language":"internal","source":""}],"types":[{"oid":16,"name":"boolean","kind":"b","is_array":false,"inner":null,"array":1000,"collatable":false,"has_binary":true},{"oid":17,"name":"bytea","kind":"b","is_array":false,"inner":null,"array":1001,"collatable":false,"has_binary":true},{"oid":18,"name":"\"char\"","kind":"b","is_array":false,"inner":null,"array":1002,"collatable":false,"has_binary":true},{"oid":19,"name":"name","kind":"b","is_array":false,"inner":null,"array":1003,"collatable":true,"has_binary":true},{"oid":20,"name":"bigint","kind":"b","is_array":false,"inner":null,"array":1016,"collatable":false,"has_binary":true},{"oid":21,"name":"smallint","kind":"b","is_array":false,"inner":null,"array":1005,"collatable":false,"has_binary":true},{"oid":22,"name":"int2vector","kind":"b","is_array":false,"inner":null,"array":1006,"collatable":false,"has_binary":true},{"oid":23,"name":"integer","kind":"b","is_array":false,"inner":null,"array":1007,"collatable":false,"has_binary":true},{"oid":24,"name":"regproc","kind":"b","is_array":false,"inner":null,"array":1008,"collatable":false,"has_binary":true},{"oid":25,"name":"text","kind":"b","is_array":false,"inner":null,"array":1009,"collatable":true,"has_binary":true},{"oid":26,"name":"oid","kind":"b","is_array":false,"inner":null,"array":1028,"collatable":false,"has_binary":true},{"oid":27,"name":"tid","kind":"b","is_array":false,"inner":null,"array":1010,"collatable":false,"has_binary":true},{"oid":28,"name":"xid","kind":"b","is_array":false,"inner":null,"array":1011,"collatable":false,"has_binary":true},{"oid":29,"name":"cid","kind":"b","is_array":false,"inner":null,"array":1012,"collatable":false,"has_binary":true},{"oid":30,"name":"oidvector","kind":"b","is_array":false,"inner":null,"array":1013,"collatable":false,"has_binary":true},{"oid":32,"name":"pg_ddl_command","kind":"p","is_array":false,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":71,"name":"pg_type","kind":"c","is_array":false,"inner":null,"array":210,"collatable":false,"has_binary":true},{"oid":75,"name":"pg_attribute","kind":"c","is_array":false,"inner":null,"array":270,"collatable":false,"has_binary":true},{"oid":81,"name":"pg_proc","kind":"c","is_array":false,"inner":null,"array":272,"collatable":false,"has_binary":true},{"oid":83,"name":"pg_class","kind":"c","is_array":false,"inner":null,"array":273,"collatable":false,"has_binary":true},{"oid":114,"name":"json","kind":"b","is_array":false,"inner":null,"array":199,"collatable":false,"has_binary":true},{"oid":142,"name":"xml","kind":"b","is_array":false,"inner":null,"array":143,"collatable":false,"has_binary":true},{"oid":143,"name":"xml[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":194,"name":"pg_node_tree","kind":"b","is_array":false,"inner":null,"array":null,"collatable":true,"has_binary":true},{"oid":199,"name":"json[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":210,"name":"pg_type[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":269,"name":"table_am_handler","kind":"p","is_array":false,"inner":null,"array":null,"collatable":false,"has_binary":false},{"oid":270,"name":"pg_attribute[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":271,"name":"xid8[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":272,"name":"pg_proc[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":273,"name":"pg_class[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":325,"name":"index_am_handler","kind":"p","is_array":false,"inner":null,"array":null,"collatable":false,"has_binary":false},{"oid":600,"name":"point","kind":"b","is_array":false,"inner":null,"array":1017,"collatable":false,"has_binary":true},{"oid":601,"name":"lseg","kind":"b","is_array":false,"inner":null,"array":1018,"collatable":false,"has_binary":true},{"oid":602,"name":"path","kind":"b","is_array":false,"inner":null,"array":1019,"collatable":false,"has_binary":true},{"oid":603,"name":"box","kind":"b","is_array":false,"inner":null,"array":1020,"collatable":false,"has_binary":true},{"oid":604,"name":"polygon","kind":"b","is_array":false,"inner":null,"array":1027,"collatable":false,"has_binary":true},{"oid":628,"name":"line","kind":"b","is_array":false,"inner":null,"array":629,"collatable":false,"has_binary":true},{"oid":629,"name":"line[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":650,"name":"cidr","kind":"b","is_array":false,"inner":null,"array":651,"collatable":false,"has_binary":true},{"oid":651,"name":"cidr[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":700,"name":"real","kind":"b","is_array":false,"inner":null,"array":1021,"collatable":false,"has_binary":true},{"oid":701,"name":"double precision","kind":"b","is_array":false,"inner":null,"array":1022,"collatable":false,"has_binary":true},{"oid":705,"name":"unknown","kind":"p","is_array":false,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":718,"name":"circle","kind":"b","is_array":false,"inner":null,"array":719,"collatable":false,"has_binary":true},{"oid":719,"name":"circle[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":774,"name":"macaddr8","kind":"b","is_array":false,"inner":null,"array":775,"collatable":false,"has_binary":true},{"oid":775,"name":"macaddr8[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":790,"name":"money","kind":"b","is_array":false,"inner":null,"array":791,"collatable":false,"has_binary":true},{"oid":791,"name":"money[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":829,"name":"macaddr","kind":"b","is_array":false,"inner":null,"array":1040,"collatable":false,"has_binary":true},{"oid":869,"name":"inet","kind":"b","is_array":false,"inner":null,"array":1041,"collatable":false,"has_binary":true},{"oid":1000,"name":"boolean[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":1001,"name":"bytea[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":1002,"name":"\"char\"[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":1003,"name":"name[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":true,"has_binary":true},{"oid":1005,"name":"smallint[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":1006,"name":"int2vector[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":1007,"name":"integer[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":1008,"name":"regproc[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":1009,"name":"text[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":true,"has_binary":true},{"oid":1010,"name":"tid[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":1011,"name":"xid[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":1012,"name":"cid[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":1013,"name":"oidvector[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":1014,"name":"bpchar[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":true,"has_binary":true},{"oid":1015,"name":"character varying[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":true,"has_binary":true},{"oid":1016,"name":"bigint[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":1017,"name":"point[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":1018,"name":"lseg[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":1019,"name":"path[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":1020,"name":"box[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":1021,"name":"real[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":1022,"name":"double precision[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":1027,"name":"polygon[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":1028,"name":"oid[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":1033,"name":"aclitem","kind":"b","is_array":false,"inner":null,"array":1034,"collatable":false,"has_binary":false},{"oid":1034,"name":"aclitem[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":1040,"name":"macaddr[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":1041,"name":"inet[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":1042,"name":"bpchar","kind":"b","is_array":false,"inner":null,"array":1014,"collatable":true,"has_binary":true},{"oid":1043,"name":"character varying","kind":"b","is_array":false,"inner":null,"array":1015,"collatable":true,"has_binary":true},{"oid":1082,"name":"date","kind":"b","is_array":false,"inner":null,"array":1182,"collatable":false,"has_binary":true},{"oid":1083,"name":"time without time zone","kind":"b","is_array":false,"inner":null,"array":1183,"collatable":false,"has_binary":true},{"oid":1114,"name":"timestamp without time zone","kind":"b","is_array":false,"inner":null,"array":1115,"collatable":false,"has_binary":true},{"oid":1115,"name":"timestamp without time zone[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":1182,"name":"date[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":1183,"name":"time without time zone[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":1184,"name":"timestamp with time zone","kind":"b","is_array":false,"inner":null,"array":1185,"collatable":false,"has_binary":true},{"oid":1185,"name":"timestamp with time zone[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":1186,"name":"interval","kind":"b","is_array":false,"inner":null,"array":1187,"collatable":false,"has_binary":true},{"oid":1187,"name":"interval[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":1231,"name":"numeric[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":1248,"name":"pg_database","kind":"c","is_array":false,"inner":null,"array":10052,"collatable":false,"has_binary":true},{"oid":1263,"name":"cstring[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":1266,"name":"time with time zone","kind":"b","is_array":false,"inner":null,"array":1270,"collatable":false,"has_binary":true},{"oid":1270,"name":"time with time zone[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":1560,"name":"\"bit\"","kind":"b","is_array":false,"inner":null,"array":1561,"collatable":false,"has_binary":true},{"oid":1561,"name":"\"bit\"[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":1562,"name":"bit varying","kind":"b","is_array":false,"inner":null,"array":1563,"collatable":false,"has_binary":true},{"oid":1563,"name":"bit varying[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":1700,"name":"numeric","kind":"b","is_array":false,"inner":null,"array":1231,"collatable":false,"has_binary":true},{"oid":1790,"name":"refcursor","kind":"b","is_array":false,"inner":null,"array":2201,"collatable":false,"has_binary":true},{"oid":2201,"name":"refcursor[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":2202,"name":"regprocedure","kind":"b","is_array":false,"inner":null,"array":2207,"collatable":false,"has_binary":true},{"oid":2203,"name":"regoper","kind":"b","is_array":false,"inner":null,"array":2208,"collatable":false,"has_binary":true},{"oid":2204,"name":"regoperator","kind":"b","is_array":false,"inner":null,"array":2209,"collatable":false,"has_binary":true},{"oid":2205,"name":"regclass","kind":"b","is_array":false,"inner":null,"array":2210,"collatable":false,"has_binary":true},{"oid":2206,"name":"regtype","kind":"b","is_array":false,"inner":null,"array":2211,"collatable":false,"has_binary":true},{"oid":2207,"name":"regprocedure[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":2208,"name":"regoper[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":2209,"name":"regoperator[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":2210,"name":"regclass[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":2211,"name":"regtype[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":2249,"name":"record","kind":"p","is_array":false,"inner":null,"array":2287,"collatable":false,"has_binary":true},{"oid":2275,"name":"cstring","kind":"p","is_array":false,"inner":null,"array":1263,"collatable":false,"has_binary":true},{"oid":2276,"name":"\"any\"","kind":"p","is_array":false,"inner":null,"array":null,"collatable":false,"has_binary":false},{"oid":2277,"name":"anyarray","kind":"p","is_array":false,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":2278,"name":"void","kind":"p","is_array":false,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":2279,"name":"trigger","kind":"p","is_array":false,"inner":null,"array":null,"collatable":false,"has_binary":false},{"oid":2280,"name":"language_handler","kind":"p","is_array":false,"inner":null,"array":null,"collatable":false,"has_binary":false},{"oid":2281,"name":"internal","kind":"p","is_array":false,"inner":null,"array":null,"collatable":false,"has_binary":false},{"oid":2283,"name":"anyelement","kind":"p","is_array":false,"inner":null,"array":null,"collatable":false,"has_binary":false},{"oid":2287,"name":"record[]","kind":"p","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":2776,"name":"anynonarray","kind":"p","is_array":false,"inner":null,"array":null,"collatable":false,"has_binary":false},{"oid":2842,"name":"pg_authid","kind":"c","is_array":false,"inner":null,"array":10057,"collatable":false,"has_binary":true},{"oid":2843,"name":"pg_auth_members","kind":"c","is_array":false,"inner":null,"array":10058,"collatable":false,"has_binary":true},{"oid":2949,"name":"txid_snapshot[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":2950,"name":"uuid","kind":"b","is_array":false,"inner":null,"array":2951,"collatable":false,"has_binary":true},{"oid":2951,"name":"uuid[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":2970,"name":"txid_snapshot","kind":"b","is_array":false,"inner":null,"array":2949,"collatable":false,"has_binary":true},{"oid":3115,"name":"fdw_handler","kind":"p","is_array":false,"inner":null,"array":null,"collatable":false,"has_binary":false},{"oid":3220,"name":"pg_lsn","kind":"b","is_array":false,"inner":null,"array":3221,"collatable":false,"has_binary":true},{"oid":3221,"name":"pg_lsn[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":3310,"name":"tsm_handler","kind":"p","is_array":false,"inner":null,"array":null,"collatable":false,"has_binary":false},{"oid":3361,"name":"pg_ndistinct","kind":"b","is_array":false,"inner":null,"array":null,"collatable":true,"has_binary":true},{"oid":3402,"name":"pg_dependencies","kind":"b","is_array":false,"inner":null,"array":null,"collatable":true,"has_binary":true},{"oid":3500,"name":"anyenum","kind":"p","is_array":false,"inner":null,"array":null,"collatable":false,"has_binary":false},{"oid":3614,"name":"tsvector","kind":"b","is_array":false,"inner":null,"array":3643,"collatable":false,"has_binary":true},{"oid":3615,"name":"tsquery","kind":"b","is_array":false,"inner":null,"array":3645,"collatable":false,"has_binary":true},{"oid":3642,"name":"gtsvector","kind":"b","is_array":false,"inner":null,"array":3644,"collatable":false,"has_binary":false},{"oid":3643,"name":"tsvector[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":3644,"name":"gtsvector[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":3645,"name":"tsquery[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":3734,"name":"regconfig","kind":"b","is_array":false,"inner":null,"array":3735,"collatable":false,"has_binary":true},{"oid":3735,"name":"regconfig[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":3769,"name":"regdictionary","kind":"b","is_array":false,"inner":null,"array":3770,"collatable":false,"has_binary":true},{"oid":3770,"name":"regdictionary[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":3802,"name":"jsonb","kind":"b","is_array":false,"inner":null,"array":3807,"collatable":false,"has_binary":true},{"oid":3807,"name":"jsonb[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":3831,"name":"anyrange","kind":"p","is_array":false,"inner":null,"array":null,"collatable":false,"has_binary":false},{"oid":3838,"name":"event_trigger","kind":"p","is_array":false,"inner":null,"array":null,"collatable":false,"has_binary":false},{"oid":3904,"name":"int4range","kind":"r","is_array":false,"inner":23,"array":3905,"collatable":false,"has_binary":true},{"oid":3905,"name":"int4range[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":3906,"name":"numrange","kind":"r","is_array":false,"inner":1700,"array":3907,"collatable":false,"has_binary":true},{"oid":3907,"name":"numrange[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":3908,"name":"tsrange","kind":"r","is_array":false,"inner":1114,"array":3909,"collatable":false,"has_binary":true},{"oid":3909,"name":"tsrange[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":3910,"name":"tstzrange","kind":"r","is_array":false,"inner":1184,"array":3911,"collatable":false,"has_binary":true},{"oid":3911,"name":"tstzrange[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":3912,"name":"daterange","kind":"r","is_array":false,"inner":1082,"array":3913,"collatable":false,"has_binary":true},{"oid":3913,"name":"daterange[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":3926,"name":"int8range","kind":"r","is_array":false,"inner":20,"array":3927,"collatable":false,"has_binary":true},{"oid":3927,"name":"int8range[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":4066,"name":"pg_shseclabel","kind":"c","is_array":false,"inner":null,"array":10093,"collatable":false,"has_binary":true},{"oid":4072,"name":"jsonpath","kind":"b","is_array":false,"inner":null,"array":4073,"collatable":false,"has_binary":true},{"oid":4073,"name":"jsonpath[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":4089,"name":"regnamespace","kind":"b","is_array":false,"inner":null,"array":4090,"collatable":false,"has_binary":true},{"oid":4090,"name":"regnamespace[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":4096,"name":"regrole","kind":"b","is_array":false,"inner":null,"array":4097,"collatable":false,"has_binary":true},{"oid":4097,"name":"regrole[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":4191,"name":"regcollation","kind":"b","is_array":false,"inner":null,"array":4192,"collatable":false,"has_binary":true},{"oid":4192,"name":"regcollation[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":4451,"name":"int4multirange","kind":"m","is_array":false,"inner":23,"array":6150,"collatable":false,"has_binary":true},{"oid":4532,"name":"nummultirange","kind":"m","is_array":false,"inner":1700,"array":6151,"collatable":false,"has_binary":true},{"oid":4533,"name":"tsmultirange","kind":"m","is_array":false,"inner":1114,"array":6152,"collatable":false,"has_binary":true},{"oid":4534,"name":"tstzmultirange","kind":"m","is_array":false,"inner":1184,"array":6153,"collatable":false,"has_binary":true},{"oid":4535,"name":"datemultirange","kind":"m","is_array":false,"inner":1082,"array":6155,"collatable":false,"has_binary":true},{"oid":4536,"name":"int8multirange","kind":"m","is_array":false,"inner":20,"array":6157,"collatable":false,"has_binary":true},{"oid":4537,"name":"anymultirange","kind":"p","is_array":false,"inner":null,"array":null,"collatable":false,"has_binary":false},{"oid":4538,"name":"anycompatiblemultirange","kind":"p","is_array":false,"inner":null,"array":null,"collatable":false,"has_binary":false},{"oid":4600,"name":"pg_brin_bloom_summary","kind":"b","is_array":false,"inner":null,"array":null,"collatable":true,"has_binary":true},{"oid":4601,"name":"pg_brin_minmax_multi_summary","kind":"b","is_array":false,"inner":null,"array":null,"collatable":true,"has_binary":true},{"oid":5017,"name":"pg_mcv_list","kind":"b","is_array":false,"inner":null,"array":null,"collatable":true,"has_binary":true},{"oid":5038,"name":"pg_snapshot","kind":"b","is_array":false,"inner":null,"array":5039,"collatable":false,"has_binary":true},{"oid":5039,"name":"pg_snapshot[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":5069,"name":"xid8","kind":"b","is_array":false,"inner":null,"array":271,"collatable":false,"has_binary":true},{"oid":5077,"name":"anycompatible","kind":"p","is_array":false,"inner":null,"array":null,"collatable":false,"has_binary":false},{"oid":5078,"name":"anycompatiblearray","kind":"p","is_array":false,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":5079,"name":"anycompatiblenonarray","kind":"p","is_array":false,"inner":null,"array":null,"collatable":false,"has_binary":false},{"oid":5080,"name":"anycompatiblerange","kind":"p","is_array":false,"inner":null,"array":null,"collatable":false,"has_binary":false},{"oid":6101,"name":"pg_subscription","kind":"c","is_array":false,"inner":null,"array":10112,"collatable":false,"has_binary":true},{"oid":6150,"name":"int4multirange[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":6151,"name":"nummultirange[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":6152,"name":"tsmultirange[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":6153,"name":"tstzmultirange[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":6155,"name":"datemultirange[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":6157,"name":"int8multirange[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":17478,"name":"public.colours[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":17479,"name":"public.colours","kind":"c","is_array":false,"inner":null,"array":17478,"collatable":false,"has_binary":true},{"oid":17503,"name":"public.boats[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":17504,"name":"public.boats","kind":"c","is_array":false,"inner":null,"array":17503,"collatable":false,"has_binary":true},{"oid":17547,"name":"public.sails[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":17548,"name":"public.sails","kind":"c","is_array":false,"inner":null,"array":17547,"collatable":false,"has_binary":true},{"oid":17574,"name":"public.tides[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":17575,"name":"public.tides","kind":"c","is_array":false,"inner":null,"array":17574,"collatable":false,"has_binary":true},{"oid":17601,"name":"public.notes[]","kind":"b","is_array":true,"inner":null,"array":null,"collatable":false,"has_binary":true},{"oid":17602,"name":"public.notes","kind":"c","is_array":false,"inner":null,"array":17601,"collatable":false,"has_binary":true}],"bytewise":true,"implicit":{"calls":[],"collated":["current_database","current_schema","current_user","getdatabaseencoding","getpgusername","nameconcatoid","namein","namerecv","pg_available_extension_versions","pg_available_extensions","pg_client_encoding","pg_copy_logical_replication_slot","pg_copy_physical_replication_slot","pg_create_logical_replication_slot","pg_create_physical_replication_slot","pg_encoding_to_char","pg_extension_update_paths","pg_get_replication_slots","pg_get_userbyid","pg_logical_slot_get_binary_changes","pg_logical_slot_get_changes","pg_logical_slot_peek_binary_changes","pg_logical_slot_peek_changes","pg_replication_slot_advance","session_user"],"outgrown":[]}},"oids":[{"relation public.boats":17502,"relation public.boats_boat_seq":17501,"relation public.colours":17477,"relation public.notes":17600,"relation public.sails":17546,"relation public.tides":17573,"type public._boats":17503,"type public._colours":17478,"type public._notes":17601,"type public._sails":17547,"type public._tides":17574,"type public.boats":17504,"type public.colours":17479,"type public.notes":17602,"type public.sails":17548,"type public.tides":17575},{"relation public.boats":17516,"relation public.boats_boat_seq":17515,"relation public.colours":17484,"relation public.notes":17605,"relation public.sails":17554,"relation public.tides":17578,"type public._boats":17517,"type public._colours":17485,"type public._notes":17606,"type public._sails":17555,"type public._tides":17579,"type public.boats":17518,"type public.colours":17486,"type public.notes":17607,"type public.sails":17556,"type public.tides":17580},{"relation public.boats":17523,"relation public.boats_boat_seq":17522,"relation public.colours":17489,"relation public.notes":17610,"relation public.sails":17562,"relation public.tides":17583,"type public._boats":17524,"type public._colours":17490,"type public._notes":17611,"type public._sails":17563,"type public._tides":17584,"type public.boats":17525,"type public.colours":17491,"type public.notes":17612,"type public.sails":17564,"type public.tides":17585}],"origins":{"0":{"server":-434327390,"map":16397},"1":{"server":-434327390,"map":16758},"2":{"server":-434327390,"map":17119}}}');
