-- `distribute_by`, its dry run and its rule. Like the other placement calls, these only record a request. The proxy quotes
-- `except`, which is a reserved word.

CREATE OR REPLACE FUNCTION pgweave.column_request(call text, distribution_column text, left_out regclass[]) RETURNS jsonb
LANGUAGE sql STABLE
RETURN pg_catalog.jsonb_build_object('call', call, 'column', distribution_column, 'schemas', pg_catalog.current_schemas(false),
    'except', coalesce(pg_catalog.array_remove(left_out::oid[]::bigint[], NULL), '{}'));

CREATE OR REPLACE FUNCTION pgweave.distribute_by(distribution_column text) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    PERFORM pgweave.distribute_by(distribution_column, "except" => NULL);
END $$;

CREATE OR REPLACE FUNCTION pgweave.distribute_by(distribution_column text, "except" regclass[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM pgweave.distribute_by(distribution_column, "except", false);
END $$;

-- A dry run's statement runs twice. The first time, `pgweave.previews` is `wanted`, and the proxy learns what to preview.
-- The second time, the setting has the rows.
CREATE OR REPLACE FUNCTION pgweave.distribute_by(distribution_column text, "except" regclass[], dry_run boolean)
RETURNS TABLE (relation text, schema text, placement text, key text[], reason text, rows_to_move bigint, crossing_keys text[], global_indexes text[])
LANGUAGE plpgsql AS $$
DECLARE
    request pg_catalog.jsonb := pgweave.column_request('family', distribution_column, "except");
    previews pg_catalog.text := pg_catalog.current_setting('pgweave.previews', true);
BEGIN
    IF distribution_column IS NULL OR dry_run IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'distribute_by needs a column, and dry_run cannot be NULL';
    ELSIF NOT dry_run THEN
        PERFORM pgweave.request(request);
    ELSIF previews = 'wanted' THEN
        PERFORM pgweave.request(pg_catalog.jsonb_build_object('preview', request, 'label', request::text));
    ELSIF nullif(previews, '')::pg_catalog.jsonb ? request::text THEN
        RETURN QUERY SELECT * FROM pg_catalog.jsonb_to_recordset(previews::pg_catalog.jsonb->request::text) AS planned (
            relation text, schema text, placement text, key text[], reason text, rows_to_move bigint, crossing_keys text[], global_indexes text[]);
    ELSE
        RAISE feature_not_supported USING MESSAGE = 'a dry run cannot be made from inside a function or a view, or on one shard',
            HINT = 'Make the call in a SELECT of its own, through pgweave.';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgweave.distribute_by(distribution_column text, dry_run boolean)
RETURNS TABLE (relation text, schema text, placement text, key text[], reason text, rows_to_move bigint, crossing_keys text[], global_indexes text[])
LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY SELECT * FROM pgweave.distribute_by(distribution_column, NULL, dry_run);
END $$;

CREATE OR REPLACE FUNCTION pgweave.stop_distributing_by(distribution_column text) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    PERFORM pgweave.request(pgweave.column_request('stop', distribution_column, NULL));
END $$;

CREATE OR REPLACE VIEW pgweave.column_rules AS
SELECT "column" AS distribution_column, schemas, owners,
    ARRAY(SELECT pg_catalog.format('%I.%I', name->>0, name->>1) FROM pg_catalog.jsonb_array_elements("except") name) AS left_out
FROM pg_catalog.jsonb_to_recordset(pgweave.stored_map()->'column_rules') AS rule ("column" text, schemas text[], owners text[], "except" jsonb);

-- How many rows `t` of the first of `tables` meet the condition, which may read the others. A large table is sampled. If the
-- caller cannot see all rows, the answer is `share` of the planner's estimate.
CREATE OR REPLACE FUNCTION pgweave.estimate_rows(tables regclass[], condition text, share float8) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    most_read constant float8 := 8 << 20;
    bytes float8;
    estimate float8;
BEGIN
    SELECT sum(pg_relation_size(oid)), sum(greatest(reltuples, 0)) INTO bytes, estimate FROM pg_class
    WHERE oid = ANY (tables[1]::oid || ARRAY(SELECT relid::oid FROM pg_partition_tree(tables[1]))) AND relkind = 'r';
    IF coalesce(bytes, 0) = 0 THEN
        RETURN 0;
    ELSIF EXISTS (SELECT FROM unnest(tables) own WHERE row_security_active(own) OR NOT has_table_privilege(own, 'SELECT')) THEN
        RETURN estimate * share;
    END IF;
    EXECUTE format('SELECT count(*) FROM %s %s t TABLESAMPLE SYSTEM ($1) WHERE %s',
        CASE WHEN pg_partition_root(tables[1]) IS NULL THEN 'ONLY' END, tables[1], condition)
    INTO estimate USING least(100, 100 * most_read / bytes);
    RETURN estimate * greatest(1, bytes / most_read);
END $$;
