-- The views and functions that show placements and status. They read the stored map. What only the proxy knows, such as
-- the shards' sizes, it leaves in a setting. `part` is a shard range, and the placement `follower` is a child table.

CREATE OR REPLACE FUNCTION pgweave.stored_map() RETURNS jsonb LANGUAGE sql STABLE SECURITY DEFINER
RETURN (SELECT placements::jsonb FROM pgweave.map);

-- Each placed table and global index. `stored_as` is the table that holds its rows, and `spread` is its colocation
-- group in the map.
CREATE OR REPLACE FUNCTION pgweave.placements()
RETURNS TABLE (relation_id oid, schema text, relation text, stored_as text, placement text, key text[], spread jsonb, entry jsonb)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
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

CREATE OR REPLACE FUNCTION pgweave.bucket_count(spread jsonb) RETURNS int LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp
RETURN jsonb_array_length(spread->'owners') - coalesce(jsonb_array_length(spread->'tenants'), 0);

-- A row with a `part` is the size of one key range. A row without is the size of the whole table on that shard.
CREATE OR REPLACE FUNCTION pgweave.sizes() RETURNS TABLE (stored_as text, shard int, part int, rows bigint, bytes bigint)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
SELECT s->>0, (s->>1)::int, (s->>2)::int, (s->>3)::bigint, (s->>4)::bigint
FROM json_array_elements(nullif(current_setting('pgweave.sizes', true), '')::json) s
$$;

CREATE OR REPLACE FUNCTION pgweave.bound_text(bound jsonb) RETURNS text LANGUAGE sql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
SELECT CASE WHEN (bound->>'after')::boolean THEN 'after ' ELSE '' END || '(' || string_agg(quote_literal(value), ', ' ORDER BY n) || ')'
FROM jsonb_array_elements_text(bound->'values') WITH ORDINALITY v (value, n)
$$;

CREATE OR REPLACE VIEW pgweave.ranges AS
SELECT p.relation, (SELECT pgweave.stored_map()->'shards')->>o.shard AS shard, p.schema, p.placement, o.part,
    pgweave.bound_text(start) AS start_key, pgweave.bound_text(bounds->o.part) AS end_key,
    coalesce(own.rows, whole.rows / o.beside) AS rows, coalesce(own.bytes, whole.bytes / o.beside) AS bytes, p.relation_id,
    coalesce((start->>'pinned')::boolean, false) AS is_isolated
FROM pgweave.placements() p CROSS JOIN LATERAL (SELECT p.spread->'order'->'bounds', pgweave.bucket_count(p.spread) OFFSET 0) b (bounds, buckets)
CROSS JOIN LATERAL (
    SELECT owner::int AS shard, n::int - 1 AS part, count(*) OVER (PARTITION BY owner) AS beside
    FROM jsonb_array_elements_text(p.spread->'owners') WITH ORDINALITY owners (owner, n)) o
CROSS JOIN LATERAL (SELECT CASE WHEN o.part >= buckets THEN p.spread->'tenants'->(o.part - buckets) WHEN o.part > 0 THEN bounds->(o.part - 1) END) s (start)
LEFT JOIN pgweave.sizes() own ON (own.stored_as, own.shard, own.part) = (p.stored_as, o.shard, o.part)
LEFT JOIN pgweave.sizes() whole ON (whole.stored_as, whole.shard) = (p.stored_as, o.shard) AND whole.part IS NULL;

CREATE OR REPLACE VIEW pgweave.tables AS
SELECT c.relname::text AS relation, s.name::text AS schema, coalesce(p.placement, 'local') AS placement, nullif(p.key, '{}') AS key,
    (p.spread->>'id')::int AS colocation, jsonb_array_length(p.spread->'owners') AS parts, p.entry->>'parent' AS parent,
    z.rows, z.bytes, c.oid AS relation_id
FROM pg_class c JOIN pgweave.user_schemas() s ON s.oid = c.relnamespace LEFT JOIN pgweave.placements() p ON p.relation_id = c.oid
LEFT JOIN (SELECT stored_as, sum(rows)::bigint, sum(bytes)::bigint, max(rows) FROM pgweave.sizes() WHERE part IS NULL GROUP BY 1)
    total (stored_as, rows, bytes, most) ON total.stored_as = format('%I.%I', s.name, c.relname),
LATERAL (SELECT CASE WHEN p.placement = 'reference' THEN total.most ELSE total.rows END, total.bytes) z (rows, bytes)
WHERE c.relkind IN ('r', 'p');

CREATE OR REPLACE VIEW pgweave.indexes AS
SELECT p.relation AS index, p.entry->>'table' AS relation, p.schema, p.placement, p.key,
    i.indisunique OR (p.entry->>'spans_partitions')::boolean AS is_unique, p.entry->>'builder' IS NULL AS is_ready,
    jsonb_array_length(p.spread->'owners') AS parts, z.rows, z.bytes, p.stored_as AS side_table, p.relation_id AS index_id
FROM pgweave.placements() p JOIN pg_index i ON i.indexrelid = p.relation_id
LEFT JOIN (SELECT stored_as, sum(rows)::bigint, sum(bytes)::bigint FROM pgweave.sizes() WHERE part IS NULL GROUP BY 1) z (stored_as, rows, bytes)
    USING (stored_as);

CREATE OR REPLACE VIEW pgweave.shards AS
SELECT s.name AS shard, s.n::int - 1 AS id, s.n = 1 AS is_home, z.shard IS NOT NULL AS is_up, z.rows, z.bytes,
    coalesce(pgweave.stored_map()->'drained' @> to_jsonb(s.n - 1), false) AS is_drained
FROM jsonb_array_elements_text(pgweave.stored_map()->'shards') WITH ORDINALITY s (name, n)
LEFT JOIN (SELECT shard, sum(rows)::bigint, sum(bytes)::bigint FROM pgweave.sizes() WHERE part IS NULL GROUP BY 1) z (shard, rows, bytes)
    ON z.shard = s.n - 1
WHERE s.name <> '';

-- The relation whose placement applies: a local index is placed with its table.
CREATE OR REPLACE FUNCTION pgweave.placed_as(named regclass) RETURNS oid LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
SELECT coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = named AND named NOT IN (SELECT relation_id FROM pgweave.placements())), named)
$$;

CREATE OR REPLACE FUNCTION pgweave.split_clause(named regclass) RETURNS text LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
SELECT CASE WHEN placement = 'hash' THEN format('SPLIT INTO %s TABLETS', pgweave.bucket_count(spread)) WHEN placement = 'range' THEN coalesce((
    SELECT 'SPLIT AT VALUES (' || string_agg(pgweave.bound_text(bound), ', ' ORDER BY n) || ')'
    FROM jsonb_array_elements(spread->'order'->'bounds') WITH ORDINALITY b (bound, n) WHERE NOT (bound->>'after')::boolean), '') END
FROM pgweave.placements() WHERE relation_id = pgweave.placed_as(named)
$$;

-- YugabyteDB's two functions. A bucket or a range counts as a tablet.
CREATE OR REPLACE FUNCTION pgweave.yb_table_properties(table_oid oid, OUT num_tablets bigint, OUT num_hash_key_columns bigint,
    OUT is_colocated boolean, OUT tablegroup_oid oid, OUT colocation_id oid)
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
SELECT coalesce(jsonb_array_length(spread->'owners'), 1)::bigint, CASE WHEN placement = 'hash' THEN cardinality(key) ELSE 0 END::bigint,
    false, NULL::oid, NULL::oid
FROM pg_class c LEFT JOIN pgweave.placements() ON relation_id = (SELECT pgweave.placed_as(table_oid)) WHERE c.oid = table_oid
$$;

CREATE OR REPLACE FUNCTION pgweave.yb_get_range_split_clause(table_oid oid) RETURNS text
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
SELECT coalesce('SPLIT AT VALUES (' || string_agg(point, ', ' ORDER BY n) || ')', '')
FROM pgweave.placements(), jsonb_array_elements(spread->'order'->'bounds') WITH ORDINALITY b (bound, n), LATERAL (
    SELECT '(' || string_agg(CASE WHEN value IS NULL THEN 'MINVALUE' WHEN family IN ('integer', 'numeric') AND value ~ '^-?\d' THEN value
        ELSE quote_literal(value) END, ', ' ORDER BY place) || ')'
    FROM ROWS FROM (jsonb_array_elements_text(spread->'families'), jsonb_array_elements_text(bound->'values'))
        WITH ORDINALITY v (family, value, place)) p (point)
WHERE relation_id = (SELECT pgweave.placed_as(table_oid)) AND NOT (bound->>'after')::boolean
$$;

-- A key of several columns is written as a row: `(a,b)`.
CREATE OR REPLACE FUNCTION pgweave.key_values(named regclass, key text, width int, placement text) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    given text[] := CASE WHEN width > 1 AND key LIKE '(%)' THEN ('{' || substr(key, 2, length(key) - 2) || '}')::text[] ELSE ARRAY[key] END;
BEGIN
    IF cardinality(given) NOT BETWEEN 1 AND width OR cardinality(given) < width AND placement = 'hash' THEN
        RAISE invalid_parameter_value USING MESSAGE = format('the key of %s has %s columns', named, width), HINT = 'Write it as (a,b).';
    END IF;
    RETURN given;
END $$;

CREATE OR REPLACE FUNCTION pgweave.shard_of(named regclass, key text) RETURNS text LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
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
    EXECUTE 'SELECT ' || coalesce(map->'parts'->>(
        SELECT nspname || '.' || relname FROM pg_class c JOIN pg_namespace s ON s.oid = relnamespace WHERE c.oid = pgweave.placed_as(named)),
        map->'parts'->>(placed.spread->>'id')) INTO part USING pgweave.key_values(named, key, placed.width, placed.placement);
    RETURN map->'shards'->>(placed.spread->'owners'->>part)::int;
END $$;

-- The bucket of a hashed table and of each of its hashed global indexes, shown as a hidden column, as CockroachDB does.
CREATE OR REPLACE FUNCTION pgweave.bucket_columns(named regclass) RETURNS TABLE (index oid, name text, definition text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
SELECT coalesce(i.indexrelid, (SELECT indexrelid FROM pg_index WHERE indrelid = named AND indisprimary)),
    format('pgweave_%s_shard_%s', array_to_string(key, '_'), buckets), format('mod(hash(%s), %s)', array_to_string(key, ', '), buckets)
FROM pgweave.placements() LEFT JOIN pg_index i ON i.indexrelid = relation_id, pgweave.bucket_count(spread) buckets
WHERE placement = 'hash' AND named IN (relation_id, i.indrelid)
$$;

-- As in CockroachDB, the primary key stores the table's other columns, and any other index has the primary key's as implicit.
CREATE OR REPLACE FUNCTION pgweave.show_index(named regclass)
RETURNS TABLE (table_name text, index_name text, non_unique boolean, seq_in_index bigint, column_name text, definition text,
    direction text, storing boolean, implicit boolean, visible boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
WITH placed AS MATERIALIZED (SELECT * FROM pgweave.placements()),
indexes AS (SELECT * FROM pg_index WHERE indrelid = named),
columns AS (SELECT attnum, attname::text FROM pg_attribute WHERE attrelid = named AND attnum > 0 AND NOT attisdropped),
own (index, is_primary, n, name, definition, direction, storing, implicit) AS MATERIALIZED (
    SELECT indexrelid, indisprimary, 0, name, definition, 'ASC', false, true FROM indexes JOIN pgweave.bucket_columns(named) ON index = indexrelid
    UNION ALL
    SELECT indexrelid, indisprimary, n, coalesce(attname, definition), definition,
        -- The shards' primary key is always ascending.
        CASE WHEN n > indnkeyatts THEN 'N/A' WHEN indoption[n - 1] & 1 > 0 OR indisprimary AND EXISTS (SELECT FROM placed WHERE relation_id = named
            AND key[n] = attname AND (spread->'order'->'columns'->(n - 1)->>'descending')::boolean) THEN 'DESC' ELSE 'ASC' END,
        n > indnkeyatts, false
    FROM indexes CROSS JOIN generate_series(1, indnatts) n LEFT JOIN columns ON attnum = indkey[n - 1], pg_get_indexdef(indexrelid, n, true) definition
), added (index, n, name, definition, direction, storing, implicit) AS (
    SELECT indexrelid, attnum::int, attname, quote_ident(attname), 'N/A', true, false FROM indexes, columns WHERE indisprimary
    UNION ALL SELECT indexrelid, n, name, definition, direction, false, true FROM indexes, own WHERE NOT indisprimary AND is_primary AND NOT storing
), listed AS (
    SELECT false AS is_added, index, n, name, definition, direction, storing, implicit FROM own
    UNION ALL SELECT true, * FROM added WHERE (index, name) NOT IN (SELECT index, name FROM own)
)
SELECT t.relname::text, c.relname::text,
    NOT indisunique AND NOT EXISTS (SELECT FROM placed WHERE relation_id = index AND (entry->>'spans_partitions')::boolean),
    row_number() OVER (PARTITION BY index ORDER BY is_added, n), name, definition, direction, storing, implicit, true
FROM listed JOIN indexes ON indexrelid = index JOIN pg_class t ON t.oid = indrelid JOIN pg_class c ON c.oid = index ORDER BY 2, 4
$$;

CREATE OR REPLACE FUNCTION pgweave.show_columns(named regclass)
RETURNS TABLE (column_name text, data_type text, is_nullable boolean, column_default text, generation_expression text, indices text[], is_hidden boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
WITH indexed AS MATERIALIZED (SELECT DISTINCT column_name AS name, index_name FROM pgweave.show_index(named))
(SELECT attname::text, format_type(atttypid, atttypmod), NOT attnotnull, CASE WHEN attgenerated = '' THEN pgweave.pg_get_expr(adbin, adrelid) END,
    CASE WHEN attgenerated <> '' THEN pg_get_expr(adbin, adrelid) ELSE '' END,
    ARRAY(SELECT index_name FROM indexed WHERE name = attname::text ORDER BY 1), false
FROM pg_attribute LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
WHERE attrelid = named AND attnum > 0 AND NOT attisdropped ORDER BY attnum)
UNION ALL
(SELECT name, 'integer', false, NULL, definition, ARRAY(SELECT index_name FROM indexed WHERE indexed.name = b.name ORDER BY 1), true
FROM pgweave.bucket_columns(named) b GROUP BY name, definition ORDER BY name)
$$;

-- The proxy leaves the rows of `pgweave.statements` and `pgweave.advise` in settings.
CREATE OR REPLACE VIEW pgweave.statements AS
SELECT statement, login, calls, total_ms, total_ms / calls AS mean_ms, tier, one_shard_calls, shards_touched::float8 / calls AS mean_shards
FROM pg_catalog.json_to_recordset(nullif(pg_catalog.current_setting('pgweave.statements', true), '')::json)
    AS rows (statement text, login text, calls bigint, total_ms float8, tier text, one_shard_calls bigint, shards_touched bigint);

CREATE OR REPLACE FUNCTION pgweave.advise(named regclass)
RETURNS TABLE (rank int, column_name text, distinct_values bigint, largest_share float8, one_shard_share float8, by_index_share float8,
    colocated_joins text[], global_indexes text[], advice text, sql text)
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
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

-- The proxy runs the check, and leaves the faults in a setting.
CREATE OR REPLACE FUNCTION pgweave.check_cluster() RETURNS TABLE (relation text, shard text, fault text, detail text, hint text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF coalesce(current_setting('pgweave.cluster_faults', true), '') = '' THEN
        RAISE feature_not_supported USING MESSAGE = 'the cluster cannot be checked from inside a function or a view, or on one shard',
            HINT = 'Make the call in a SELECT of its own, through pgweave.';
    END IF;
    RETURN QUERY SELECT f->>'relation', f->>'shard', f->>'kind', f->>'problem', f->>'mend'
    FROM json_array_elements(current_setting('pgweave.cluster_faults')::json) f;
END $$;
