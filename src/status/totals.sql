-- Sizes and statistics of the whole cluster. The proxy has each shard measure the placed tables, adds the figures up
-- (totals.rs), and leaves them in settings. A figure that is not there is the home shard's own.

-- The figures of these tables, and of their indexes and TOAST relations. `owner` counts the tables from 0, and `part`
-- names a relation of its owner alike on every shard.
CREATE OR REPLACE FUNCTION pgweave.measure(kind text, schemas text[], names text[], is_home boolean)
RETURNS TABLE (owner int, part text, relation oid, figures jsonb) LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET jit = off SET TimeZone = UTC AS $$
DECLARE
    statistics text := $q$
        SELECT relid, to_jsonb(t) - '{relid, schemaname, relname}'::text[] FROM %1$s_all_tables t
        UNION ALL SELECT indexrelid, to_jsonb(i) - '{relid, indexrelid, schemaname, relname, indexrelname}'::text[] FROM %1$s_all_indexes i$q$;
BEGIN
    -- A client's own pg_stat_clear_snapshot() reaches only the home shard.
    IF NOT is_home THEN
        PERFORM pg_stat_clear_snapshot();
    END IF;
    RETURN QUERY EXECUTE format($q$
        WITH owners AS (
            SELECT n::int - 1 AS owner, c.oid, reltoastrelid FROM unnest($1, $2) WITH ORDINALITY u (schema, name, n)
            JOIN pg_namespace s ON nspname = schema::name JOIN pg_class c ON relnamespace = s.oid AND relname = name::name
        ), parts (owner, part, relation) AS MATERIALIZED (
            SELECT owner, 'table', oid FROM owners
            UNION ALL SELECT owner, 'toast', reltoastrelid FROM owners WHERE reltoastrelid <> 0
            UNION ALL SELECT owner, 'toast index', indexrelid FROM owners JOIN pg_index ON indrelid = reltoastrelid
            UNION ALL SELECT owner, 'index ' || relname, indexrelid FROM owners o JOIN pg_index ON indrelid = o.oid JOIN pg_class c ON c.oid = indexrelid)
        SELECT owner, part, relation, figures FROM parts JOIN LATERAL (%s) measured (oid, figures) ON measured.oid = relation$q$,
        CASE kind
        WHEN 'size_totals' THEN $q$
            SELECT relation, jsonb_build_object('main fork', pg_relation_size(relation), 'fsm fork', pg_relation_size(relation, 'fsm'),
                'vm fork', pg_relation_size(relation, 'vm'), 'pg_table_size', pg_table_size(relation),
                'pg_indexes_size', pg_indexes_size(relation), 'pg_total_relation_size', pg_total_relation_size(relation))$q$
        -- Autovacuum may have analyzed a table on only some shards.
        WHEN 'estimate_totals' THEN format($q$
            SELECT oid, jsonb_build_object('analyzed_count', (reltuples >= 0)::int, 'relpages', nullif(relpages, -1),
                'reltuples', CASE WHEN reltuples < 0 THEN pg_stat_get_live_tuples(oid) ELSE reltuples::float8::int8 END,
                'relallvisible', relallvisible, 'relallfrozen', %s) FROM pg_class$q$,
            CASE WHEN current_setting('server_version_num')::int >= 180000 THEN 'relallfrozen' ELSE '0' END)
        WHEN 'counter_totals' THEN format(statistics, 'pg_stat')
        WHEN 'block_totals' THEN format(statistics, 'pg_statio')
        END)
    USING schemas, names;
END $$;

-- A call copies the setting that it reads, so the relations are spread over several. Each has a line: its OID and JSON.
CREATE OR REPLACE FUNCTION pgweave.totals(kind text, relation oid) RETURNS jsonb LANGUAGE sql STABLE
RETURN nullif(pg_catalog.split_part(pg_catalog.split_part(
    pg_catalog.current_setting('pgweave.' || kind || '_' || (relation::int8 % 32)::text, true),
    E'\n' || relation::text || ' ', 2), E'\n', 1), '')::jsonb;

CREATE OR REPLACE FUNCTION pgweave.pg_relation_size(regclass, text DEFAULT 'main') RETURNS bigint LANGUAGE sql
RETURN coalesce((pgweave.totals('size_totals', $1::oid)->>($2 || ' fork'))::bigint, pg_catalog.pg_relation_size($1, $2));

-- Each of these has the name of what it stands for, so the result column keeps its name.
DO $$
DECLARE
    own record;
BEGIN
    FOR own IN SELECT pg_catalog.unnest('{estimate_totals, counter_totals, block_totals}'::text[]) AS name LOOP
        EXECUTE pg_catalog.format('CREATE OR REPLACE FUNCTION pgweave.%s(oid) RETURNS jsonb LANGUAGE sql STABLE
            RETURN pgweave.totals(%1$L, $1)', own.name);
    END LOOP;
    FOR own IN SELECT pg_catalog.unnest('{pg_table_size, pg_indexes_size, pg_total_relation_size}'::text[]) AS name LOOP
        EXECUTE pg_catalog.format('CREATE OR REPLACE FUNCTION pgweave.%s(regclass) RETURNS bigint LANGUAGE sql
            RETURN coalesce((pgweave.totals(''size_totals'', $1::oid)->>%1$L)::bigint, pg_catalog.%1$s($1))', own.name);
    END LOOP;
    FOR own IN SELECT * FROM (VALUES ('name', 'datname'), ('oid', 'oid')) v (kind, key) LOOP
        EXECUTE pg_catalog.format('CREATE OR REPLACE FUNCTION pgweave.pg_database_size(%s) RETURNS bigint LANGUAGE sql AS %L', own.kind,
            pg_catalog.format('SELECT pg_catalog.pg_database_size($1) OPERATOR(pg_catalog.+) coalesce((
                SELECT nullif(pg_catalog.current_setting(''pgweave.database_totals'', true), '''')::bigint FROM pg_catalog.pg_database
                WHERE %s OPERATOR(pg_catalog.=) $1 AND datname OPERATOR(pg_catalog.=) pg_catalog.current_database()), 0)', own.key));
    END LOOP;
    FOR own IN SELECT * FROM (VALUES ('reltuples', 'real'), ('relpages', 'int'), ('relallvisible', 'int'), ('relallfrozen', 'int')) v (name, kind) LOOP
        EXECUTE pg_catalog.format('CREATE OR REPLACE FUNCTION pgweave.%s(%s, oid) RETURNS %2$s LANGUAGE sql STABLE
            RETURN coalesce((pgweave.estimate_totals($2)->>%1$L)::%2$s, $1)', own.name, own.kind);
    END LOOP;
    FOR own IN
        SELECT * FROM (VALUES ('live_tuples', 'n_live_tup'), ('dead_tuples', 'n_dead_tup'), ('tuples_inserted', 'n_tup_ins'),
            ('tuples_updated', 'n_tup_upd'), ('tuples_deleted', 'n_tup_del'), ('tuples_hot_updated', 'n_tup_hot_upd'),
            ('mod_since_analyze', 'n_mod_since_analyze')) v (name, figure)
    LOOP
        EXECUTE pg_catalog.format('CREATE OR REPLACE FUNCTION pgweave.pg_stat_get_%s(oid) RETURNS bigint LANGUAGE sql STABLE
            RETURN coalesce((pgweave.counter_totals($1)->>%L)::bigint, pg_catalog.pg_stat_get_%1$s($1))', own.name, own.figure);
    END LOOP;
END $$;

-- Stands in for the check of a view whose definition has taken its place in a query.
CREATE OR REPLACE FUNCTION pgweave.check_readable(view regclass) RETURNS boolean LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT has_any_column_privilege(view, 'SELECT') THEN
        RAISE insufficient_privilege USING MESSAGE = 'permission denied for view ' || (SELECT relname FROM pg_class WHERE oid = view);
    END IF;
    IF EXISTS (SELECT FROM pg_attribute WHERE attrelid = view AND attnum > 0 AND NOT has_column_privilege(view, attnum, 'SELECT')) THEN
        RAISE feature_not_supported USING MESSAGE = format('cannot add up the statistics in view %s for a role that may read only some of its columns', view),
            HINT = 'Grant SELECT on a view that has only those columns.';
    END IF;
    RETURN true;
END $$;
