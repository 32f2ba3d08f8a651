-- Finds what has changed in pg_catalog since a proxy last read it, and reads only that: see catalog/reading.rs.

-- Names one version of one catalog row. The first form is the faster, but an age says nothing about the rows that initdb wrote.
CREATE OR REPLACE FUNCTION pgweave.row_stamp(catalog oid, writer bigint, place tid) RETURNS bigint LANGUAGE sql STABLE
RETURN pg_catalog.hashtidextended(place, (catalog::bigint << 32) + writer);

CREATE OR REPLACE FUNCTION pgweave.row_stamp(catalog oid, writer xid, place tid) RETURNS bigint LANGUAGE sql STABLE
RETURN pgweave.row_stamp(catalog, writer::text::bigint, place);

-- Every row that `read_schema` or `read_oids` relies on must count toward one of these stamps. A key is 8 times an OID, plus:
--   0  for a relation;
--   1  for those of its rows that `Schema::implicit` and the expressions of functions rely on too;
--   2  for a function;
--   3  for a type.
-- A negative key is for what any definition may show: a schema, a role, or (-1) all objects of the rarer kinds.
-- Only the home shard's definitions are read, so the other shards stamp only names.
--
-- `digests` has the XOR of the known stamps in each bucket. Returns the JSON of `catalog::Restamped`.
CREATE OR REPLACE FUNCTION pgweave.read_stamps(digests bigint[], is_home boolean) RETURNS json LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET jit = off SET plan_cache_mode = force_generic_plan SET enable_sort = off
SET max_parallel_workers_per_gather = 0 AS $$
DECLARE
    origin json := pgweave.origin();
    epoch bigint := age('3'::xid);
    width bigint := cardinality(digests);
BEGIN RETURN (
WITH rows (key, stamp) AS (
    SELECT oid::bigint * 8 + (relkind = 'v')::int, pgweave.row_stamp(tableoid, epoch - age(xmin), ctid) FROM pg_class
    WHERE oid >= 16384 AND relnamespace NOT IN ('pg_toast'::regnamespace, 'pgweave'::regnamespace) AND (is_home OR relkind <> 'i')
    UNION ALL SELECT oid::bigint * 8 + 3, pgweave.row_stamp(tableoid, epoch - age(xmin), ctid) FROM pg_type
    WHERE oid >= 16384 AND typnamespace <> 'pgweave'::regnamespace
    UNION ALL SELECT oid::bigint * -8, pgweave.row_stamp(tableoid, xmin, ctid) FROM pg_namespace
    UNION ALL SELECT -1, hashtextextended(origin::text || version(), 0)
    UNION ALL SELECT * FROM (
        SELECT attrelid::bigint * 8 + (atttypid >= 16384 OR attcollation NOT IN (0, 100))::int, pgweave.row_stamp(tableoid, epoch - age(xmin), ctid)
        FROM pg_attribute WHERE attnum > 0 AND attrelid >= 16384
        UNION ALL SELECT adrelid::bigint * 8, pgweave.row_stamp(tableoid, epoch - age(xmin), ctid) FROM pg_attrdef
        UNION ALL SELECT indrelid::bigint * 8, pgweave.row_stamp(tableoid, epoch - age(xmin), ctid) FROM pg_index WHERE indrelid >= 16384
        UNION ALL SELECT polrelid::bigint * 8, pgweave.row_stamp(tableoid, xmin, ctid) FROM pg_policy
        UNION ALL SELECT inhrelid::bigint * 8, pgweave.row_stamp(tableoid, xmin, ctid) FROM pg_inherits
        UNION ALL SELECT inhparent::bigint * 8, pgweave.row_stamp(tableoid, xmin, ctid) FROM pg_inherits
        UNION ALL SELECT tgrelid::bigint * 8, pgweave.row_stamp(tableoid, epoch - age(xmin), ctid) FROM pg_trigger
        -- A foreign key has triggers on the table that it refers to.
        UNION ALL SELECT tgconstrrelid::bigint * 8, pgweave.row_stamp(0, xmin, ctid) FROM pg_trigger WHERE tgenabled = 'D' OR tgenabled = 'R'
        UNION ALL SELECT CASE conrelid WHEN 0 THEN contypid::bigint * 8 + 3 ELSE conrelid::bigint * 8 END, pgweave.row_stamp(tableoid, xmin, ctid)
        FROM pg_constraint WHERE oid >= 16384
        UNION ALL SELECT ev_class::bigint * 8 + 1,
            pgweave.row_stamp(CASE WHEN ev_type <> '1' AND pgweave.is_lifted_rule(ev_class, rulename) THEN 0 ELSE tableoid END, xmin, ctid)
        FROM pg_rewrite WHERE ev_class >= 16384
        UNION ALL SELECT enumtypid::bigint * 8 + 3, pgweave.row_stamp(tableoid, xmin, ctid) FROM pg_enum
        -- Transaction 1 has written the built-in functions that were never altered.
        UNION ALL SELECT CASE WHEN pronamespace = 'pg_catalog'::regnamespace THEN -1 ELSE oid::bigint * 8 + 2 END,
            pgweave.row_stamp(tableoid, xmin, ctid) FROM pg_proc
        WHERE NOT xmin = 1 AND (pronamespace <> 'pgweave'::regnamespace OR prorettype = 'trigger'::regtype)
        UNION ALL SELECT aggfnoid::bigint * 8 + 2, pgweave.row_stamp(tableoid, xmin, ctid) FROM pg_aggregate WHERE aggfnoid >= 16384::oid
        UNION ALL SELECT oid::bigint * -8 - 2, hashtextextended(concat_ws(' ', rolname, rolsuper, rolinherit), 0) FROM pg_roles
        UNION ALL SELECT -1, datdba::bigint FROM pg_database WHERE datname = current_database()
        UNION ALL SELECT -1, pgweave.row_stamp(catalog, writer, place) FROM (
            SELECT tableoid, xmin, ctid FROM pg_auth_members
            UNION ALL SELECT tableoid, xmin, ctid FROM pg_extension
            UNION ALL SELECT tableoid, xmin, ctid FROM pg_depend WHERE refclassid = 'pg_extension'::regclass
            UNION ALL SELECT tableoid, xmin, ctid FROM pg_language
            UNION ALL SELECT tableoid, xmin, ctid FROM pg_collation WHERE oid >= 16384
            UNION ALL SELECT tableoid, xmin, ctid FROM pg_cast WHERE oid >= 16384
            UNION ALL SELECT tableoid, xmin, ctid FROM pg_operator WHERE oid >= 16384
            UNION ALL SELECT tableoid, xmin, ctid FROM pg_opclass WHERE oid >= 16384
            UNION ALL SELECT tableoid, xmin, ctid FROM pg_amop WHERE oid >= 16384
            UNION ALL SELECT tableoid, xmin, ctid FROM pg_amproc WHERE oid >= 16384
            UNION ALL SELECT tableoid, xmin, ctid FROM pg_ts_config
            UNION ALL SELECT tableoid, xmin, ctid FROM pg_ts_dict) rare (catalog, writer, place)
    ) definitions WHERE is_home
), stamps AS MATERIALIZED (
    SELECT key, hashint8extended(key, bit_xor(stamp)) AS stamp FROM rows GROUP BY 1
), differing AS MATERIALIZED (
    SELECT bucket FROM (SELECT abs(key) % width, stamp FROM stamps
        UNION ALL SELECT n - 1, digest FROM unnest(digests) WITH ORDINALITY known (digest, n)) sides (bucket, stamp)
    GROUP BY 1 HAVING bit_xor(stamp) <> 0
)
SELECT json_build_object('origin', origin, 'buckets', ARRAY(TABLE differing),
    'stamps', ARRAY(SELECT ARRAY[key, stamp] FROM stamps WHERE abs(key) % width = ANY (ARRAY(TABLE differing)))));
END $$;

-- The objects with these keys, and those whose definitions may show them. An index, a default, a policy and the like count as
-- their table or domain. Foreign keys are left out, since all tables may refer to one: see `renamed_targets`.
CREATE OR REPLACE FUNCTION pgweave.dependents(keys bigint[], OUT relations oid[], OUT functions oid[], OUT types oid[])
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off AS $$
DECLARE
    relation constant oid := 'pg_class'::regclass;
    routine constant oid := 'pg_proc'::regclass;
    kind constant oid := 'pg_type'::regclass;
BEGIN
    WITH RECURSIVE reached (class, object) AS (
        SELECT CASE key % 8 WHEN 2 THEN routine WHEN 3 THEN kind ELSE relation END, (key / 8)::oid FROM unnest(keys) key
        UNION
        SELECT next.* FROM reached, LATERAL (
            SELECT relation, indrelid FROM pg_index WHERE class = relation AND indexrelid = object
            UNION ALL SELECT kind, reltype FROM pg_class WHERE class = relation AND oid = object
            -- A foreign key and its copies on partitions share their state.
            UNION ALL SELECT relation, unnest(ARRAY(SELECT conrelid FROM pg_constraint WHERE conparentid = k.oid)
                    || (SELECT conrelid FROM pg_constraint WHERE oid = k.conparentid))
            FROM pg_constraint k WHERE class = relation AND conrelid = object AND contype = 'f'
            UNION ALL SELECT CASE WHEN classid = 'pg_constraint'::regclass AND (SELECT contypid <> 0 FROM pg_constraint WHERE oid = objid) THEN kind
                    WHEN classid IN (routine, kind, 'pg_operator'::regclass) THEN classid ELSE relation END,
                CASE WHEN classid IN (routine, kind, 'pg_operator'::regclass) THEN objid
                    WHEN classid = relation THEN CASE WHEN refclassid <> relation THEN objid ELSE (SELECT indrelid FROM pg_index WHERE indexrelid = objid) END
                    WHEN classid = 'pg_constraint'::regclass THEN (SELECT greatest(conrelid, contypid) FROM pg_constraint WHERE oid = objid AND contype <> 'f')
                    WHEN classid = 'pg_attrdef'::regclass THEN (SELECT adrelid FROM pg_attrdef WHERE oid = objid)
                    WHEN classid = 'pg_rewrite'::regclass THEN (SELECT ev_class FROM pg_rewrite WHERE oid = objid)
                    WHEN classid = 'pg_trigger'::regclass THEN (SELECT tgrelid FROM pg_trigger WHERE oid = objid)
                    WHEN classid = 'pg_policy'::regclass THEN (SELECT polrelid FROM pg_policy WHERE oid = objid) END
            FROM pg_depend WHERE refclassid = class AND refobjid = object OFFSET 0) next (class, object)
        WHERE next.object <> 0)
    SELECT ARRAY(SELECT object FROM reached WHERE class = relation), ARRAY(SELECT object FROM reached WHERE class = routine),
        ARRAY(SELECT object FROM reached WHERE class = kind) INTO relations, functions, types;
END $$;

-- The JSON of `catalog::Reread`, for the objects with these keys. NULL stands for all objects.
CREATE OR REPLACE FUNCTION pgweave.read_changes(keys bigint[], is_home boolean) RETURNS json LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    relations oid[];
    functions oid[];
    types oid[];
    has_shared boolean;
BEGIN
    IF keys IS NULL THEN
        RETURN json_build_object('oids', pgweave.read_oids(), 'schema', CASE WHEN is_home THEN pgweave.read_schema() END);
    END IF;
    IF is_home THEN
        SELECT * INTO relations, functions, types FROM pgweave.dependents(keys);
        has_shared := functions <> '{}' OR EXISTS (SELECT FROM unnest(keys) key WHERE key % 8 > 0)
            OR EXISTS (SELECT FROM unnest(types) own WHERE (SELECT typtype = 'd' FROM pg_type WHERE oid = own));
    ELSE
        SELECT ARRAY(SELECT key / 8 FROM unnest(keys) key WHERE key % 8 < 2), '{}', ARRAY(SELECT key / 8 FROM unnest(keys) key WHERE key % 8 = 3), false
        INTO relations, functions, types, has_shared;
    END IF;
    RETURN json_build_object(
        'scope', json_build_object('relations', relations::bigint[], 'functions', functions::bigint[], 'types', types::bigint[], 'has_shared', has_shared),
        'oids', pgweave.oids_of(relations, types),
        'schema', CASE WHEN is_home THEN pgweave.read_objects(relations, functions, types, has_shared) END);
END $$;
