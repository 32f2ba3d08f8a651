-- pgweave's functions on each shard. They hold no data, and a proxy replaces them at start-up if they differ. Clients'
-- roles can call them, so each SECURITY DEFINER function either asks for a proxy's secret or is harmless.

-- Fails unless `secret` is a running proxy's. The type is point so that no log can show it: see backend/credential.rs.
-- Every name is qualified, since setting the search path would be a measurable part of a short write.
CREATE OR REPLACE FUNCTION pgweave.authorize(secret point) RETURNS void
LANGUAGE plpgsql STABLE SECURITY DEFINER AS $$
BEGIN
    PERFORM FROM pgweave.proxies WHERE secret_hash OPERATOR(pg_catalog.=) pg_catalog.sha256(pg_catalog.point_send(secret));
    IF NOT FOUND THEN
        RAISE insufficient_privilege USING MESSAGE = 'this function is for pgweave''s own use';
    END IF;
END $$;

-- Changes the owner of one of pgweave's functions. Only a superuser can give a function to a role that may not create
-- one in its schema, so any other login passes the function through a schema that the new owner owns.
CREATE OR REPLACE FUNCTION pgweave.hand_over(own regprocedure, owner name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stopover text := 'pgweave_' || own::oid;
BEGIN
    IF (SELECT rolsuper FROM pg_roles WHERE rolname = current_user) THEN
        EXECUTE format('ALTER FUNCTION %s OWNER TO %I', own, owner);
    ELSIF (SELECT pg_get_userbyid(proowner) <> owner FROM pg_proc WHERE oid = own) THEN
        EXECUTE format('CREATE SCHEMA %1$I AUTHORIZATION %2$I; ALTER FUNCTION %3$s SET SCHEMA %1$I', stopover, owner, own);
        EXECUTE format('ALTER FUNCTION %3$s OWNER TO %2$I; ALTER FUNCTION %3$s SET SCHEMA pgweave; DROP SCHEMA %1$I', stopover, owner, own);
    END IF;
END $$;

-- Whether the current snapshot may show a commit that an earlier one does not. A rollback changes a snapshot too.
CREATE OR REPLACE FUNCTION pgweave.has_commits_since(since pg_snapshot) RETURNS boolean
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    first bigint := pg_snapshot_xmax(since)::text;
    last bigint := pg_snapshot_xmax(pg_current_snapshot())::text::bigint - 1;
BEGIN
    RETURN last - first > 1000 OR EXISTS (
        SELECT FROM (SELECT pg_snapshot_xip(since) UNION ALL SELECT generate_series(first, least(last, first + 1000))::text::xid8) later (xid)
        WHERE coalesce(pg_xact_status(xid), 'committed') = 'committed');
END $$;

-- Tells the proxy that the calling statement has taken its snapshot. INFO reaches a client whatever its settings. With
-- `pgweave.checks_snapshot`, returns false unless that snapshot shows what `pgweave.open_cursor` last saw.
CREATE OR REPLACE FUNCTION pgweave.started() RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF pg_catalog.current_setting('pgweave.checks_snapshot', true) = 'on'
        AND pg_catalog.current_setting('pgweave.snapshot', true) <> pg_catalog.pg_current_snapshot()::pg_catalog.text THEN
        IF pgweave.has_commits_since(nullif(pg_catalog.current_setting('pgweave.snapshot'), '')::pg_catalog.pg_snapshot) IS NOT FALSE THEN
            RAISE INFO USING MESSAGE = 'overtaken', ERRCODE = 'PW011';
            RETURN false;
        END IF;
    END IF;
    RAISE INFO USING MESSAGE = 'started', ERRCODE = 'PW001';
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION pgweave.raise_error(code text, message text, detail text, hint text, schema text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF schema OPERATOR(pg_catalog.<>) '' THEN
        RAISE USING ERRCODE = code, MESSAGE = message, DETAIL = detail, HINT = hint, SCHEMA = schema;
    ELSIF detail OPERATOR(pg_catalog.=) '' AND hint OPERATOR(pg_catalog.=) '' THEN
        RAISE USING ERRCODE = code, MESSAGE = message;
    ELSIF detail OPERATOR(pg_catalog.=) '' THEN
        RAISE USING ERRCODE = code, MESSAGE = message, HINT = hint;
    ELSIF hint OPERATOR(pg_catalog.=) '' THEN
        RAISE USING ERRCODE = code, MESSAGE = message, DETAIL = detail;
    END IF;
    RAISE USING ERRCODE = code, MESSAGE = message, DETAIL = detail, HINT = hint;
END $$;

-- Opens the cursor `pgweave.cursor` for the query in `pgweave.query`, if there is one. A stable function has the snapshot
-- of its caller, so a portal that calls this for each row lends its snapshot to later queries. An error would end that
-- portal, so it is put off until the cursor is read.
CREATE OR REPLACE FUNCTION pgweave.open_cursor() RETURNS void LANGUAGE plpgsql STABLE SET cursor_tuple_fraction = 1 AS $$
DECLARE
    opened pg_catalog.refcursor := pg_catalog.current_setting('pgweave.cursor', true);
    query pg_catalog.text := pg_catalog.current_setting('pgweave.query', true);
    detail pg_catalog.text;
    hint pg_catalog.text;
    schema pg_catalog.text;
BEGIN
    IF pg_catalog.current_setting('pgweave.lent_secret', true) OPERATOR(pg_catalog.<>) '' THEN
        EXECUTE pg_catalog.format('SELECT pgweave.open_as_%s()', pg_catalog.current_setting('pgweave.lent_to')::bigint);
        RETURN;
    END IF;
    PERFORM pg_catalog.set_config('pgweave.snapshot', pg_catalog.pg_current_snapshot()::pg_catalog.text, true),
        pg_catalog.set_config('pgweave.query', '', true);
    IF query OPERATOR(pg_catalog.<>) '' THEN
        BEGIN
            OPEN opened NO SCROLL FOR EXECUTE query;
        EXCEPTION WHEN OTHERS THEN
            GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, hint = PG_EXCEPTION_HINT, schema = SCHEMA_NAME;
            OPEN opened NO SCROLL FOR SELECT pgweave.raise_error(SQLSTATE, SQLERRM, detail, hint, schema);
            PERFORM pg_catalog.set_config('pgweave.failed_cursor', pg_catalog.concat(opened), true);
        END;
    END IF;
END $$;

-- Raises the error that `pgweave.open_cursor` has put off, if there is one.
CREATE OR REPLACE FUNCTION pgweave.check_cursor(opened refcursor) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF pg_catalog.current_setting('pgweave.failed_cursor', true) OPERATOR(pg_catalog.=) pg_catalog.concat(opened) THEN
        MOVE opened;
    END IF;
END $$;

-- Values -------------------------------------------------------------------------------------------------------------

-- Replacements for now() and its relatives, which give all shards of a transaction the same time. Each has the name of
-- the built-in that it replaces, so the result column keeps its name.
CREATE OR REPLACE FUNCTION pgweave.now() RETURNS timestamptz LANGUAGE sql STABLE PARALLEL SAFE
RETURN coalesce(nullif(pg_catalog.current_setting('pgweave.now', true), '')::timestamptz, pg_catalog.now());
CREATE OR REPLACE FUNCTION pgweave.transaction_timestamp() RETURNS timestamptz LANGUAGE sql STABLE PARALLEL SAFE RETURN pgweave.now();
CREATE OR REPLACE FUNCTION pgweave.current_timestamp() RETURNS timestamptz LANGUAGE sql STABLE PARALLEL SAFE RETURN pgweave.now();
CREATE OR REPLACE FUNCTION pgweave.localtimestamp() RETURNS timestamp LANGUAGE sql STABLE PARALLEL SAFE RETURN pgweave.now()::timestamp;
CREATE OR REPLACE FUNCTION pgweave.current_date() RETURNS date LANGUAGE sql STABLE PARALLEL SAFE RETURN pgweave.now()::date;
CREATE OR REPLACE FUNCTION pgweave.current_time() RETURNS timetz LANGUAGE sql STABLE PARALLEL SAFE RETURN pgweave.now()::timetz;
CREATE OR REPLACE FUNCTION pgweave.localtime() RETURNS time LANGUAGE sql STABLE PARALLEL SAFE RETURN pgweave.now()::time;
CREATE OR REPLACE FUNCTION pgweave.statement_timestamp() RETURNS timestamptz LANGUAGE sql STABLE PARALLEL SAFE
RETURN coalesce(nullif(pg_catalog.current_setting('pgweave.statement_time', true), '')::timestamptz, pg_catalog.statement_timestamp());

-- Rewrites the column defaults that call pgweave.now() or its relatives to call the built-ins again.
CREATE OR REPLACE FUNCTION pgweave.restore_defaults() RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own record;
BEGIN
    FOR own IN SELECT DISTINCT adrelid::regclass AS relation, attname, pg_get_expr(adbin, 0) AS expression
               FROM pg_attrdef d JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum
               JOIN pg_depend ON classid = d.tableoid AND objid = d.oid AND refclassid = 'pg_proc'::regclass
               JOIN pg_proc p ON p.oid = refobjid AND pronamespace = 'pgweave'::regnamespace AND pronargs = 0 AND proname <> 'lastval'
               WHERE pg_has_role((SELECT relowner FROM pg_class WHERE oid = adrelid), 'USAGE') LOOP
        EXECUTE format('ALTER TABLE ONLY %s ALTER %I SET DEFAULT %s', own.relation, own.attname, regexp_replace(
            regexp_replace(own.expression, 'pgweave\."(\w+)"\(\)', '\1', 'g'), 'pgweave\.(now|\w+_timestamp)\(\)', '\1()', 'g'));
    END LOOP;
END $$;

-- Text that any shard reads back as the same value, whatever the session's DateStyle and other output settings.
CREATE OR REPLACE FUNCTION pgweave.to_text(value anyelement) RETURNS text LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE
SET extra_float_digits = 3 SET DateStyle = ISO SET IntervalStyle = postgres AS $$
BEGIN
    RETURN pg_catalog.concat(value);
END $$;

-- SQL for a constant of the same type and value.
CREATE OR REPLACE FUNCTION pgweave.to_constant(value anyelement) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN pg_catalog.format('(CAST(%L AS %s))', pgweave.to_text(value), pg_catalog.format_type(pg_catalog.pg_typeof(value), -1));
END $$;

-- This shard's number, padded so that it sorts as text. It never changes, so each plan looks it up only once.
CREATE OR REPLACE FUNCTION pgweave.shard_label() RETURNS text LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT lpad(shard_id::text, 5, '0') FROM pgweave.identity);
END $$;

-- Names one version of a row in the whole cluster.
CREATE OR REPLACE FUNCTION pgweave.row_id(relation oid, place tid) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN pg_catalog.concat_ws(' ', pgweave.shard_label(), relation, place);

-- A ctid that no row of another shard has: the shard's number is in the part of the offset that a page cannot reach.
-- A value that already has a number stays as it is.
CREATE OR REPLACE FUNCTION pgweave.ctid(place tid) RETURNS tid LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE WHEN (place::text::point)[1] >= pg_catalog.current_setting('block_size')::int / 16 THEN place
    ELSE ('(' || (place::text::point)[0]::bigint::text || ',' || ((place::text::point)[1]::int
        + (pgweave.shard_label()::int + 1) * (pg_catalog.current_setting('block_size')::int / 16))::text || ')')::tid END;

-- Stores rows for the REFRESH MATERIALIZED VIEW that follows. Each element is one row, as the text of an array of its
-- values.
CREATE OR REPLACE FUNCTION pgweave.hold_rows(held text[]) RETURNS boolean LANGUAGE sql
RETURN pg_catalog.set_config('pgweave.rows', held::text, true) IS NULL;

-- nextval for an identity column. As in Postgres, the caller needs INSERT on the table and no privilege on the
-- sequence.
CREATE OR REPLACE FUNCTION pgweave.next_identity(relation regclass, name text) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    caller name := pgweave.calling_role();
    owner regclass := relation;
BEGIN
    IF NOT has_any_column_privilege(caller, relation, 'INSERT') THEN
        RAISE insufficient_privilege USING MESSAGE = format('permission denied for table %s', (SELECT relname FROM pg_class WHERE oid = relation));
    END IF;
    RETURN nextval(coalesce(pg_get_serial_sequence(owner::text, name), pg_get_serial_sequence(pg_partition_root(owner)::text, name)));
END $$;

-- Placement calls ----------------------------------------------------------------------------------------------------

-- create_distributed_table and the functions like it only record a request in the setting `pgweave.requests`. The proxy
-- reads the requests after the statement, and does the work.
CREATE OR REPLACE FUNCTION pgweave.request(request jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF coalesce(current_setting('pgweave.requests', true), '') = '' THEN
        RAISE feature_not_supported USING MESSAGE = 'a table cannot be placed or moved from inside a function or on one shard',
            HINT = 'Make the call in a SELECT of its own, through pgweave.';
    END IF;
    PERFORM set_config('pgweave.requests', (current_setting('pgweave.requests')::jsonb || request)::text, true);
END $$;

CREATE OR REPLACE FUNCTION pgweave.create_distributed_table(
    table_name regclass, distribution_column text, distribution_type text DEFAULT 'hash',
    colocate_with text DEFAULT 'default', shard_count int DEFAULT NULL) RETURNS void LANGUAGE plpgsql AS $$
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

CREATE OR REPLACE FUNCTION pgweave.create_reference_table(table_name regclass) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    PERFORM pgweave.request(pg_catalog.jsonb_build_object('call', 'reference', 'table', table_name::oid::bigint));
END $$;

CREATE OR REPLACE FUNCTION pgweave.alter_distributed_table(
    table_name regclass, distribution_column text DEFAULT NULL, shard_count int DEFAULT NULL, colocate_with text DEFAULT NULL) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF table_name IS NULL OR shard_count < 1 OR pg_catalog.num_nonnulls(distribution_column, shard_count, colocate_with) = 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'alter_distributed_table needs a table, and a column, a count of buckets or a table to colocate with';
    END IF;
    PERFORM pgweave.request(pg_catalog.jsonb_build_object(
        'call', 'alter', 'table', table_name::oid::bigint, 'column', distribution_column, 'buckets', shard_count,
        'apart', colocate_with IS NOT DISTINCT FROM 'none',
        'colocate_with', nullif(nullif(colocate_with, 'default'), 'none')::regclass::oid::bigint));
END $$;

CREATE OR REPLACE FUNCTION pgweave.undistribute_table(table_name regclass, cascade_via_foreign_keys boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgweave.request(jsonb_build_object('call', 'local', 'table', relation::bigint)) FROM (
        WITH RECURSIVE links AS (
            SELECT ARRAY[coalesce(pg_partition_root(conrelid), conrelid), coalesce(pg_partition_root(confrelid), confrelid)]::oid[] AS ends
            FROM pg_constraint WHERE contype = 'f' AND cascade_via_foreign_keys
        ), linked (relation) AS (SELECT table_name::oid UNION SELECT unnest(ends) FROM linked JOIN links ON relation = ANY (ends))
        TABLE linked) found;
END $$;

CREATE OR REPLACE FUNCTION pgweave.create_distributed_function(
    function_name regprocedure, distribution_arg_name text, colocate_with regclass) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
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
END $$;

CREATE OR REPLACE FUNCTION pgweave.assert_owner(relation regclass) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT pg_has_role((SELECT relowner FROM pg_class WHERE oid = relation), 'USAGE') THEN
        RAISE insufficient_privilege USING MESSAGE = format('must be owner of table %s', (SELECT relname FROM pg_class WHERE oid = relation));
    END IF;
END $$;

-- Turns triggers and cascades off or on again, so that rows that move between shards fire none.
CREATE OR REPLACE FUNCTION pgweave.set_moving(secret point, moving boolean) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgweave.authorize(secret);
    PERFORM set_config('session_replication_role', CASE WHEN moving THEN 'replica' ELSE 'origin' END, true);
    PERFORM set_config('pgweave.copying', CASE WHEN moving THEN 'to' ELSE '' END, true);
END $$;
