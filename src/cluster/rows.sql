-- Stores rows that move to another shard exactly as they were.
--
-- These functions run with the caller's privileges and search path, as the table's own expressions would.

-- A FROM item with the table's columns, over the rows whose text is in the array `$1`.
CREATE OR REPLACE FUNCTION pgweave.rows_sql(relation regclass) RETURNS text LANGUAGE sql STABLE
RETURN pg_catalog.format(
    '(SELECT (c.row).* FROM (SELECT content::%s AS row FROM pg_catalog.unnest($1) content OFFSET 0) c) t',
    (SELECT pg_catalog.format('%s.%I', relnamespace::pg_catalog.regnamespace, relname) FROM pg_catalog.pg_class WHERE oid = relation));

-- Fails if moving the rows would change a stored generated column. Postgres recomputes such a column on each insert,
-- and its functions may have changed since the row was written. If `contents` is NULL, checks the table's own rows.
CREATE OR REPLACE FUNCTION pgweave.assert_generated(relation regclass, contents text[]) RETURNS void LANGUAGE plpgsql AS $$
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

-- The names of the constraints that may be checked for a row of the table, as the text of an array.
CREATE OR REPLACE FUNCTION pgweave.check_names(relation regclass) RETURNS text LANGUAGE sql STABLE
RETURN ARRAY(SELECT conname FROM pg_catalog.pg_constraint WHERE contype IN ('c', 'n') AND (conrelid = relation OR contypid <> 0))::text;

-- Inserts the rows, and returns their ctids in order. Postgres never rechecks an old row, so a constraint that a row
-- now fails is dropped for the insert and added back as NOT VALID. That applies only to `checks`, the constraints that
-- the rows' old shard has too.
CREATE OR REPLACE FUNCTION pgweave.store_rows(relation regclass, checks name[], contents text[]) RETURNS text LANGUAGE plpgsql AS $$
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
END $$;

-- Refuses a table whose rows would get another key or another partition on a different shard.
CREATE OR REPLACE FUNCTION pgweave.assert_placeable(relation regclass, keys name[]) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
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
