-- The functions that users call to move data, and those that a move uses on each shard.
--
-- The stored names map to the code as follows: `cargo` is the move set, `trail` the change log, `freight` a table
-- copier's id, `places` are ctids, `part` is a shard range, `landed` maps source ctids to target ctids, and `switched`
-- lists the shard ranges that have been cut over.

-- For users -----------------------------------------------------------------------------------------------------------

CREATE OR REPLACE FUNCTION pgweave.assert_mover() RETURNS void LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT pg_has_role(coalesce(nullif(current_setting('role'), 'none'), session_user),
                       (SELECT datdba FROM pg_database WHERE datname = current_database()), 'USAGE') THEN
        RAISE insufficient_privilege USING MESSAGE = 'must be owner of the database to move its data', HINT = 'Connect as its owner.';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgweave.rebalance() RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgweave.assert_mover(), pgweave.request('{"move": "rebalance"}');
END $$;

CREATE OR REPLACE FUNCTION pgweave.drain(shard text) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgweave.assert_mover(), pgweave.request(jsonb_build_object('move', 'drain', 'shard', coalesce(shard, '')));
END $$;

-- The key is parsed here, because its meaning can depend on the session's settings, such as TimeZone.
CREATE OR REPLACE FUNCTION pgweave.isolate_tenant(table_name regclass, key text, shard text, exclusive boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    placed record;
    given text[];
BEGIN
    PERFORM pgweave.assert_mover();
    SELECT p.placement, p.spread->'families' AS families INTO placed FROM pgweave.placements() p WHERE relation_id = table_name;
    IF table_name IS NULL OR key IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'isolate_tenant needs a table and a key';
    ELSIF exclusive AND shard IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'isolate_tenant needs a shard to make exclusive';
    ELSIF NOT FOUND OR placed.placement NOT IN ('hash', 'range') THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format('%s has no distribution key of its own', table_name),
            HINT = 'Distribute it first, or name the table that it follows.';
    ELSIF placed.families ?| '{boolean,bytea,char,enum,citext,other}' THEN
        RAISE feature_not_supported USING MESSAGE = format('cannot isolate a tenant of %s, whose key is known only by its hash', table_name),
            HINT = 'Distribute it by a column of an integer type, text, uuid, numeric or a date or timestamp.';
    END IF;
    given := pgweave.key_values(table_name, key, jsonb_array_length(placed.families), placed.placement);
    FOR at IN 1..cardinality(given) LOOP
        EXECUTE format('SELECT pgweave.to_text($1::%s)', replace(placed.families->>(at - 1), 'integer', 'int8')) INTO key USING given[at];
        given[at] := key;
    END LOOP;
    PERFORM pgweave.request(jsonb_build_object('move', 'isolate', 'table', table_name::oid::bigint, 'key', given, 'shard', shard,
        'exclusive', exclusive IS TRUE));
END $$;

-- The proxy computes the plan, and leaves it in a setting.
CREATE OR REPLACE FUNCTION pgweave.rebalance_plan() RETURNS TABLE (relations text[], source text, target text, parts int, bytes bigint)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF coalesce(current_setting('pgweave.plan', true), '') = '' THEN
        RAISE feature_not_supported USING MESSAGE = 'a plan cannot be made from inside a function or a view, or on one shard',
            HINT = 'Make the call in a SELECT of its own, through pgweave.';
    END IF;
    RETURN QUERY SELECT * FROM json_to_recordset(current_setting('pgweave.plan')::json)
        AS legs (relations text[], source text, target text, parts int, bytes bigint);
END $$;

CREATE OR REPLACE FUNCTION pgweave.cancel_move() RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgweave.assert_mover();
    UPDATE pgweave.jobs SET is_cancelled = true WHERE ended IS NULL;
    RETURN FOUND;
END $$;

CREATE OR REPLACE FUNCTION pgweave.throttle_moves(per_second text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgweave.assert_mover();
    IF pg_size_bytes(per_second) < 1 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the rate of moves must be positive', HINT = 'Give a size such as ''20MB'', or NULL for no limit.';
    END IF;
    DELETE FROM pgweave.throttle;
    INSERT INTO pgweave.throttle SELECT pg_size_bytes(per_second) WHERE per_second IS NOT NULL;
END $$;

-- Leaves out the column `error`, whose detail can show a key. Only the move's caller gets that.
CREATE OR REPLACE VIEW pgweave.moves AS
SELECT id, purpose, phase, source, target, rows_moved + rows_copied AS rows_done, bytes_done,
    bytes_moved + greatest(bytes_left, bytes_copied) AS bytes_total,
    CASE WHEN ended IS NULL THEN pg_catalog.date_trunc('second', (pg_catalog.clock_timestamp() - started)
        * (greatest(bytes_left - bytes_copied, 0)::float8 / nullif(bytes_done, 0))) END AS time_left,
    longest_pause, started, ended, detail
FROM pgweave.jobs, LATERAL (SELECT bytes_moved + bytes_copied) done (bytes_done);

-- For the proxy -------------------------------------------------------------------------------------------------------

-- Runs the proxy's SQL with the rights of pgweave's own login, like `pgweave.run`. run_as_owner.rs creates a similar
-- function for each table owner, for one transaction.
CREATE OR REPLACE FUNCTION pgweave.haul(secret point, query text, first text, rest text[]) RETURNS SETOF record
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off
SET extra_float_digits = 3 SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC SET lc_monetary = 'C' SET bytea_output = hex AS $$
BEGIN
    PERFORM pgweave.authorize(secret);
    RETURN QUERY EXECUTE query USING first, rest;
END $$;

-- A guard's condition during a move. The arguments are the epoch, the colocation group and the row's shard range.
-- `before` and `after` have a 1 for each shard range that this shard owns before and after the move.
CREATE OR REPLACE FUNCTION pgweave.belongs(bigint, int, int, before varbit, after varbit) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF get_bit(before, $3) = get_bit(after, $3)
        OR current_setting('session_replication_role') = 'replica' AND current_setting('pgweave.relocating', true) = 'on' THEN
        RETURN get_bit(after, $3) = 1;
    END IF;
    RETURN (get_bit(after, $3) = 1) = EXISTS (SELECT FROM pgweave.switched WHERE (epoch, spread, part) = ($1, $2, $3));
END $$;

CREATE OR REPLACE FUNCTION pgweave.leave_trail() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO pgweave.trail (epoch, freight, places) VALUES (TG_ARGV[0]::bigint, TG_ARGV[1]::int,
        CASE TG_OP WHEN 'INSERT' THEN ARRAY[NEW.ctid] WHEN 'DELETE' THEN ARRAY[OLD.ctid] ELSE ARRAY[OLD.ctid, NEW.ctid] END);
    RETURN NULL;
END $$;

-- The ctids in the change log that the calling query's snapshot sees, and that the move has not processed yet.
CREATE OR REPLACE FUNCTION pgweave.trodden(bigint, int) RETURNS SETOF tid LANGUAGE sql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS 'SELECT unnest(places) FROM pgweave.trail WHERE (epoch, freight) = ($1, $2)';

-- A fingerprint that changes if a ctid may now mean another row (the table was rewritten), or if a write may be missing
-- from the change log (a crash, or an altered trigger).
CREATE OR REPLACE FUNCTION pgweave.seal(bigint) RETURNS text LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
SELECT concat(EXISTS (SELECT FROM pgweave.cargo WHERE (epoch, freight) = ($1, -1)), (
    SELECT string_agg(concat_ws(' ', t.xmin, tgenabled, pg_relation_filenode(tgrelid)), ',' ORDER BY t.oid) FROM pg_trigger t
    WHERE tgrelid IN (SELECT tgrelid FROM pg_trigger WHERE tgname = ' pgweave_move')
        AND (tgname = ' pgweave_move' OR tgenabled IN ('A', 'R') AND tgname !~ '^ pgweave_')))
$$;

CREATE OR REPLACE FUNCTION pgweave.assert_movable(relation regclass) RETURNS void LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own name := (SELECT min(tgname) FROM pg_trigger WHERE tgrelid = relation AND tgenabled IN ('A', 'R') AND tgtype & 12 > 0 AND tgname !~ '^ pgweave_');
BEGIN
    IF own IS NOT NULL THEN
        RAISE feature_not_supported USING MESSAGE = format('moving rows of table %s would fire its ALWAYS or REPLICA trigger "%s"', relation, own),
            HINT = 'Make it an ordinary trigger with ALTER TABLE ... ENABLE TRIGGER, for as long as rows move.';
    END IF;
END $$;

-- Catches the timeout, so that the transaction keeps the rows that it has copied.
CREATE OR REPLACE FUNCTION pgweave.try_lock(class int, object int, milliseconds int) RETURNS boolean LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET lock_timeout = 0 AS $$
BEGIN
    PERFORM set_config('lock_timeout', milliseconds::text, true);
    PERFORM pg_advisory_xact_lock(class, object);
    RETURN true;
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END $$;
