-- Reads pg_catalog into the JSON of `catalog::Schema` and `catalog::ShardOids`.
--
-- After DDL only what has changed is read. So each catalog row that is used here must count toward a stamp in
-- `read_changes.sql`, of the object that is read or of one that it depends on.

CREATE OR REPLACE FUNCTION pgweave.user_schemas() RETURNS TABLE (oid oid, name name) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT oid, nspname FROM pg_catalog.pg_namespace WHERE nspname !~ '^pg_' AND nspname NOT IN ('information_schema', 'pgweave');
END;

CREATE OR REPLACE FUNCTION pgweave.oids_of(relations oid[], types oid[]) RETURNS json LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET jit = off SET quote_all_identifiers = off SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
BEGIN RETURN (
    SELECT coalesce(json_object_agg(format('%s %I.%I', kind, s.name, o.name), o.oid::bigint), '{}') FROM (
        SELECT 'relation', relnamespace, relname, oid FROM pg_class WHERE oid = ANY (relations) AND relkind NOT IN ('i', 'I')
        UNION ALL SELECT 'type', typnamespace, typname, oid FROM pg_type WHERE oid = ANY (types) OFFSET 0
    ) o (kind, schema, name, oid), LATERAL (SELECT name FROM pgweave.user_schemas() WHERE oid = o.schema OFFSET 0) s);
END $$;

CREATE OR REPLACE FUNCTION pgweave.read_oids() RETURNS json LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
SELECT pgweave.oids_of(ARRAY(SELECT oid FROM pg_class WHERE oid >= 16384), ARRAY(SELECT oid FROM pg_type WHERE oid >= 16384))
$$;

-- The type that a domain is in the end based on. No row for any other type.
CREATE OR REPLACE FUNCTION pgweave.domain_base(kind oid) RETURNS TABLE (base oid, typmod int) LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH RECURSIVE bases (base, typmod, depth) AS (
        SELECT typbasetype, typtypmod, 1 FROM pg_catalog.pg_type WHERE kind >= 10000 AND oid = kind AND typtype = 'd'
        UNION ALL SELECT typbasetype, typtypmod, depth + 1 FROM bases JOIN pg_catalog.pg_type ON oid = base AND typtype = 'd')
    SELECT base, typmod FROM bases ORDER BY depth DESC LIMIT 1;
END;

CREATE OR REPLACE FUNCTION pgweave.column_names(relation oid, numbers smallint[]) RETURNS name[] LANGUAGE sql STABLE
RETURN ARRAY(SELECT attname FROM pg_catalog.unnest(numbers) WITH ORDINALITY n (number, place)
             JOIN pg_catalog.pg_attribute ON attrelid = relation AND attnum = number ORDER BY place);

-- The type `held`, and every type whose values can contain it. Tables' row types count only if `tables` is true.
CREATE OR REPLACE FUNCTION pgweave.type_holders(held oid, tables boolean) RETURNS SETOF oid LANGUAGE sql STABLE ROWS 5
SET search_path = pg_catalog, pg_temp AS $$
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

-- The names of the types, relations and functions through which a value of type `held` can enter a statement.
CREATE OR REPLACE FUNCTION pgweave.type_carriers(held oid, tables boolean) RETURNS name[] LANGUAGE sql STABLE
SET search_path = pg_catalog, pg_temp AS $$
WITH holders (oids) AS MATERIALIZED (SELECT ARRAY(SELECT pgweave.type_holders(held, tables)))
SELECT ARRAY(
    SELECT typname FROM pg_type WHERE oid = ANY (oids)
    UNION
    SELECT proname FROM pg_depend JOIN pg_proc p ON classid = p.tableoid AND objid = p.oid
    WHERE refclassid = 'pg_type'::regclass AND refobjid = ANY (oids) ORDER BY 1) FROM holders
$$;

-- The functions and collations that operators, casts and domains bring into a statement: the JSON of
-- `Schema::implicit`.
CREATE OR REPLACE FUNCTION pgweave.read_implicit() RETURNS json LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN RETURN (
WITH code AS (
    SELECT p.oid, nspname, proname FROM pg_proc p JOIN pg_namespace s ON s.oid = pronamespace JOIN pg_language l ON l.oid = prolang
    WHERE p.oid >= 16384 AND lanname NOT IN ('c', 'internal')
), calls (function, words, types, operand) AS (
    SELECT pgweave.called_instead(oprcode), oprname::text || CASE oprname WHEN '=' THEN '{in,nullif,distinct,using}' WHEN '<>' THEN '{!=,in}'
            WHEN '~~' THEN '{like}' WHEN '~~*' THEN '{ilike}' WHEN '<=' THEN '{between}' WHEN '>=' THEN '{between}' ELSE '{}'::text[] END,
        '{}'::name[], greatest(oprleft, oprright)
    FROM pg_operator WHERE oid >= 16384 AND oprcode IN (SELECT oid FROM code)
    UNION ALL
    SELECT pgweave.called_instead(castfunc), CASE castcontext WHEN 'a' THEN '{insert,update,merge}' ELSE '{}'::text[] END,
        CASE WHEN castcontext = 'i' THEN '{}' WHEN casttarget >= 16384 THEN pgweave.type_carriers(casttarget, false) ELSE ARRAY[typname] END,
        CASE WHEN castsource >= 16384 THEN castsource ELSE casttarget END
    FROM pg_cast JOIN pg_type t ON t.oid = casttarget WHERE castfunc IN (SELECT oid FROM code)
    UNION ALL
    SELECT code.oid, '{}', pgweave.type_carriers(contypid, false), 0
    FROM pg_constraint c JOIN pg_depend ON classid = c.tableoid AND objid = c.oid
    LEFT JOIN pg_operator o ON refclassid = o.tableoid AND refobjid = o.oid
    JOIN code ON code.oid = CASE WHEN refclassid = 'pg_proc'::regclass THEN refobjid ELSE oprcode::oid END
    WHERE contypid >= 16384 AND (NOT pgweave.is_lifted(conbin) OR code.oid = 'pgweave.lifted_value'::regproc)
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
            WHERE provolatile <> 'i' OR p.oid IN (SELECT oid FROM code))) ORDER BY 1)));
END $$;

-- A view's query as valid SQL. Postgres prints the mark values of a CYCLE clause with casts, which its own grammar
-- rejects there.
CREATE OR REPLACE FUNCTION pgweave.view_query(relation oid) RETURNS text LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
SELECT CASE WHEN query ~ ' CYCLE ' THEN regexp_replace(regexp_replace(query,
    '( SET (?:\w+|"[^"]+") TO )' || mark || '(?= DEFAULT )', '\1\3 \2', 'g'), '( DEFAULT )' || mark || '(?= USING )', '\1\3 \2', 'g') ELSE query END
FROM rtrim(pgweave.pg_get_viewdef(relation), ';') query,
    concat($re$('(?:[^']|'')*')::((?:[\w.]|"[^"]+")+(?: [a-z]+)*(?:\([\d,]+\))?)$re$) mark
$$;

CREATE OR REPLACE FUNCTION pgweave.trigger_arguments(packed bytea) RETURNS text[] LANGUAGE sql STABLE
SET search_path = pg_catalog, pg_temp AS $$
SELECT ARRAY(SELECT convert_from(decode(argument[1], 'hex'), getdatabaseencoding())
    FROM regexp_matches(encode(packed, 'hex'), '((?:[1-9a-f].|0[^0])*)00', 'g') argument)
$$;

-- pg_get_expr cannot print a condition that uses both OLD and NEW.
CREATE OR REPLACE FUNCTION pgweave.trigger_condition(own oid) RETURNS text LANGUAGE sql STABLE
SET search_path = pg_catalog, pg_temp AS $$
SELECT (regexp_match(pgweave.pg_get_triggerdef(own),
    $re$^(?:[^"']|"[^"]*")* FOR EACH \w+ WHEN (\((?:[^"']|"[^"]*"|'[^']*')*\)) EXECUTE FUNCTION $re$))[1]
$$;

-- Whether Postgres can hash the type's values, and gives them the same hash on every server. An enum hashes by OID.
CREATE OR REPLACE FUNCTION pgweave.hashes_alike(kind oid, is_nested boolean) RETURNS boolean LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t pg_type := (SELECT t FROM pg_type t WHERE oid = kind);
BEGIN
    IF t.typtype = 'd' THEN
        RETURN pgweave.hashes_alike(t.typbasetype, is_nested) AND t.typcollation NOT IN (SELECT oid FROM pg_collation WHERE NOT collisdeterministic);
    ELSIF t.typtype = 'c' THEN
        RETURN NOT is_nested AND (SELECT relkind = 'c' FROM pg_class WHERE oid = t.typrelid) AND NOT EXISTS (
            SELECT FROM pg_attribute LEFT JOIN pg_collation l ON l.oid = attcollation
            WHERE CASE WHEN attrelid = t.typrelid AND NOT attisdropped THEN collisdeterministic IS FALSE OR NOT pgweave.hashes_alike(atttypid, true) END
                AND attrelid = t.typrelid);
    ELSIF t.typcategory = 'A' AND t.typelem <> 0 THEN
        RETURN pgweave.hashes_alike(t.typelem, true);
    END IF;
    RETURN t.typtype IN ('r', 'm') AND kind < 10000 OR kind IN ('varchar'::regtype, 'cidr'::regtype) OR kind <> 'aclitem'::regtype AND EXISTS (
        SELECT FROM pg_opclass JOIN pg_am m ON m.oid = opcmethod AND amname = 'hash'
        JOIN pg_amproc ON amprocfamily = opcfamily AND amproclefttype = opcintype AND amprocnum = 2 WHERE opcdefault AND opcintype = kind);
END $$;

-- The JSON of `catalog::Hashing`, for a type that is not a domain.
CREATE OR REPLACE FUNCTION pgweave.hashing(kind oid) RETURNS text LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT CASE WHEN typtype = 'e' THEN 'label' WHEN typname = 'citext' AND proname = 'citextin' THEN 'citext'
        WHEN pgweave.hashes_alike(kind, false) THEN 'other' END FROM pg_type t JOIN pg_proc p ON p.oid = typinput WHERE t.oid = kind);
END $$;

-- The next three functions are parts of `read_objects`, and rely on its settings. Each connection plans them once, since
-- planning takes far longer than reading a few objects.
CREATE OR REPLACE FUNCTION pgweave.read_relations(wanted oid[]) RETURNS SETOF json LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off AS $$
BEGIN RETURN QUERY
WITH RECURSIVE relations AS MATERIALIZED (
    SELECT c.*, s.name AS schema FROM pg_class c, LATERAL (SELECT name FROM pgweave.user_schemas() WHERE oid = relnamespace OFFSET 0) s
    WHERE c.oid = ANY (wanted)
), held_types (relation, kind) AS (
    SELECT oid, reltype FROM relations
    UNION SELECT relation, held.* FROM held_types, LATERAL (
        SELECT refobjid FROM pg_depend WHERE classid = 'pg_type'::regclass AND objid = kind AND refclassid = classid
        UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = (SELECT typrelid FROM pg_type WHERE oid = kind) AND atttypid >= 16384) held
), columns AS MATERIALIZED (
    SELECT attrelid AS relation, json_agg(json_build_object(
        'name', attname, 'number', attnum, 'sql_type', format_type(atttypid, atttypmod),
        'base_type', coalesce(d.base, atttypid)::bigint, 'base_typmod', coalesce(d.typmod, atttypmod),
        'is_domain', t.typtype = 'd',
        'hashing', CASE WHEN coalesce(d.base, atttypid) <> ALL ('{bool,bytea,int2,int4,int8,text,bpchar,varchar,uuid,numeric,date,timestamp,timestamptz}'::regtype[])
            THEN pgweave.hashing(coalesce(d.base, atttypid)) END,
        'collation', CASE WHEN attcollation NOT IN (0, 100) THEN attcollation::regcollation::text END,
        'deterministic', coalesce(collisdeterministic, true),
        'default', CASE WHEN attgenerated = '' THEN pgweave.unwrapped(pgweave.stub_of(pg_get_expr(coalesce(adbin, t.typdefaultbin), 0))) END,
        'identity', nullif(attidentity, ''), 'generated', attgenerated <> '',
        -- From Postgres 18, NOT NULL can be NOT VALID, over rows that hold NULL.
        'not_null', attnotnull AND (attrelid, attnum) NOT IN (
            SELECT conrelid, conkey[1] FROM pg_constraint WHERE contype = 'n' AND conrelid = ANY (wanted) AND NOT convalidated),
        'generation', CASE WHEN attgenerated <> '' THEN pg_get_expr(adbin, adrelid) END) ORDER BY attnum) AS list
    FROM pg_attribute a
    JOIN pg_type t ON t.oid = atttypid
    LEFT JOIN pgweave.domain_base(atttypid) d ON true
    LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
    LEFT JOIN pg_collation l ON l.oid = attcollation
    WHERE attrelid = ANY (wanted) AND attnum > 0 AND NOT attisdropped GROUP BY 1
), uniques AS MATERIALIZED (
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
    FROM pg_index WHERE indrelid = ANY (wanted) AND (indisunique OR indisexclusion) GROUP BY 1
), indexes AS MATERIALIZED (
    SELECT indrelid AS relation, json_agg(json_build_object(
        'oid', indexrelid::bigint, 'name', c.relname, 'unique', indisunique AND NOT indisexclusion, 'nulls_equal', indnullsnotdistinct,
        'exclusion', CASE WHEN indisexclusion THEN a.amname END,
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
                    FROM pg_operator WHERE oid = coalesce(conexclop[n + 1], (SELECT amopopr FROM pg_amop
                        WHERE (amopfamily, amoplefttype, amoprighttype, amopstrategy) = (opcfamily, opcintype, opcintype, 3)))),
                'hashable', (opcdefault OR o.oid < 10000) AND coalesce(collisdeterministic, true) AND EXISTS (
                    SELECT FROM pg_opclass h JOIN pg_am m ON m.oid = h.opcmethod AND m.amname = 'hash'
                    JOIN pg_amproc ON amprocfamily = h.opcfamily AND amproclefttype = h.opcintype AND amprocnum = 2
                    WHERE h.opcdefault AND h.opcintype = CASE WHEN base.oid = 'varchar'::regtype THEN 'text'::regtype ELSE base.oid END
                        AND (NOT indisexclusion OR conexclop[n + 1] IN (SELECT amopopr FROM pg_amop WHERE amopfamily = h.opcfamily)))
            ) ORDER BY n)
            FROM generate_series(0, indnkeyatts - 1) n
            JOIN pg_attribute stored ON stored.attrelid = indexrelid AND stored.attnum = n + 1
            JOIN pg_opclass o ON o.oid = indclass[n]
            LEFT JOIN pg_attribute own ON own.attrelid = indrelid AND own.attnum = indkey[n]
            LEFT JOIN pg_collation l ON l.oid = indcollation[n]
            LEFT JOIN pgweave.domain_base(coalesce(own.atttypid, stored.atttypid)) d ON true,
            -- An operator class of GiST may store another type than its expression's.
            coalesce(d.base, own.atttypid, CASE WHEN indisexclusion AND opckeytype <> 0 THEN opcintype END, stored.atttypid) base (oid))) ORDER BY indexrelid) AS list
    FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am a ON a.oid = c.relam AND (a.amname = 'btree' OR indisexclusion)
    LEFT JOIN LATERAL (SELECT conexclop FROM pg_constraint WHERE indisexclusion AND conrelid = indrelid AND conindid = indexrelid AND contype <> 'f' OFFSET 0) x ON true
    WHERE indrelid = ANY (wanted) GROUP BY 1
), foreign_keys AS MATERIALIZED (
    SELECT conrelid AS relation, json_agg(pgweave.key_state(pg_constraint) || jsonb_build_object(
        'name', conname, 'columns', pgweave.column_names(conrelid, conkey), 'target', confrelid::bigint,
        'target_columns', pgweave.column_names(confrelid, confkey), 'on_update', confupdtype, 'on_delete', confdeltype,
        'match_full', confmatchtype = 'f', 'oid', oid::bigint, 'inherited', conparentid <> 0,
        'deferrable', condeferrable, 'initially_deferred', condeferred, 'has_period', to_jsonb(pg_constraint) @> '{"conperiod": true}',
        'cleared', CASE WHEN confdelsetcols IS NULL THEN '{}' ELSE pgweave.column_names(conrelid, confdelsetcols) END,
        'operators', ARRAY(SELECT (SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname) FROM pg_operator o WHERE o.oid = own)
            FROM unnest(conpfeqop) own))
        ORDER BY oid) AS list
    -- From Postgres 18, a foreign key can be NOT ENFORCED. Such a key says nothing about the rows.
    FROM pg_constraint WHERE conrelid = ANY (wanted) AND contype = 'f' AND to_jsonb(pg_constraint)->>'conenforced' IS DISTINCT FROM 'false' GROUP BY 1
), triggers AS MATERIALIZED (
    SELECT tgrelid AS relation, bool_or(tgdeferrable) AS can_defer,
        CASE WHEN count(*) FILTER (WHERE tgname ~ '^ pgweave_guard_.$' AND tgenabled = 'A') < 3 THEN 'none'
             WHEN bool_or(tgname = ' pgweave_guard_1' AND tgnargs > 0) THEN 'rows'
            WHEN bool_or(tgname = ' pgweave_guard_1' AND tgtype & 4 > 0) THEN 'moves' ELSE 'keys' END AS guard,
        json_object_agg(tgname, proname)
            FILTER (WHERE tgname ~ '^ pgweave_(index|guard_1_|key_)' AND tgenabled = 'A' AND prosecdef) AS upkeep,
        json_agg(json_build_object(
            'name', tgname, 'function', proname, 'for_each_row', tgtype & 1 > 0, 'before', tgtype & 2 > 0,
            'events', tgtype, 'enabled', tgenabled IN ('O', 'A'), 'deferrable', tgdeferrable,
            'function_schema', (SELECT nspname FROM pg_namespace WHERE oid = pronamespace),
            'arguments', CASE WHEN tgnargs > 0 THEN pgweave.trigger_arguments(tgargs) ELSE '{}' END,
            'condition', CASE WHEN tgqual IS NOT NULL THEN pgweave.trigger_condition(t.oid) END,
            'old_table', tgoldtable, 'new_table', tgnewtable, 'is_always', tgenabled = 'A',
            'columns', CASE WHEN cardinality(tgattr) > 0 THEN pgweave.column_names(tgrelid, tgattr) ELSE '{}' END,
            'is_lifted_on_move', CASE WHEN tgenabled = 'O' AND strpos(prosrc, 'pgweave.trigger_key(') > 0 THEN (
                SELECT strpos(prosrc, '"moving ' || pgweave.trigger_key(nspname, relname, tgname) || '"') > 0
                FROM pg_class c JOIN pg_namespace s ON s.oid = relnamespace WHERE c.oid = tgrelid) ELSE false END,
            'is_lifted', CASE WHEN tgenabled = 'O' AND strpos(prosrc, 'pgweave.trigger_key(') > 0 THEN (
                SELECT strpos(prosrc, '"' || pgweave.trigger_key(nspname, relname, tgname) || '"') > 0
                FROM pg_class c JOIN pg_namespace s ON s.oid = relnamespace WHERE c.oid = tgrelid) ELSE false END) ORDER BY t.oid)
        FILTER (WHERE NOT tgisinternal AND pronamespace <> 'pgweave'::regnamespace) AS list
    FROM pg_trigger t JOIN pg_proc p ON p.oid = tgfoid WHERE tgrelid = ANY (wanted) GROUP BY 1
), uses AS MATERIALIZED (
    SELECT relation, array_agg(DISTINCT refobjid::bigint) FILTER (WHERE policy AND refclassid = 'pg_class'::regclass AND refobjid <> relation) AS policy_relations,
        array_agg(DISTINCT proname) FILTER (WHERE policy AND proname IS NOT NULL) AS policy_functions,
        array_agg(DISTINCT proname) FILTER (WHERE NOT policy AND proname IS NOT NULL) AS check_functions
    FROM (SELECT polrelid, true, tableoid, oid, false FROM pg_policy WHERE polrelid = ANY (wanted)
          UNION ALL SELECT conrelid, false, tableoid, oid, pgweave.is_lifted(conbin) FROM pg_constraint WHERE conrelid = ANY (wanted) AND contype = 'c'
          UNION ALL SELECT relation, false, c.tableoid, c.oid, pgweave.is_lifted(conbin) FROM held_types JOIN pg_constraint c ON contypid = kind AND kind <> 0
          UNION ALL SELECT tgrelid, false, tableoid, oid, false FROM pg_trigger
              WHERE tgrelid = ANY (wanted) AND tgqual IS NOT NULL AND tgenabled IN ('O', 'A') AND tgname !~ '^ pgweave_' OFFSET 0
         ) u (relation, policy, class, object, is_lifted)
    JOIN LATERAL (SELECT * FROM pg_depend WHERE classid = class AND objid = object OFFSET 0) d
        ON (is_lifted IS NOT TRUE OR refclassid = 'pg_proc'::regclass AND refobjid = 'pgweave.lifted_value'::regproc)
    LEFT JOIN pg_operator o ON refclassid = 'pg_operator'::regclass AND o.oid = refobjid
    LEFT JOIN pg_proc p ON p.oid = CASE WHEN refclassid = 'pg_proc'::regclass THEN refobjid ELSE oprcode::oid END
        AND (pronamespace <> 'pgweave'::regnamespace OR proname = 'lifted_value') GROUP BY 1
)
SELECT json_build_object(
        'oid', r.oid::bigint, 'schema', schema, 'name', relname, 'kind', relkind, 'owner', pg_get_userbyid(relowner),
        'columns', coalesce(c.list, '[]'), 'uniques', coalesce(u.list, '[]'), 'foreign_keys', coalesce(f.list, '[]'),
        'triggers', coalesce(t.list, '[]'), 'guard', coalesce(guard, 'none'), 'deferrable', coalesce(can_defer, false),
        'indexes', coalesce(i.list, '[]'), 'upkeep', coalesce(upkeep, '{}'), 'forces_security', relforcerowsecurity,
        'partition_key', coalesce((SELECT pgweave.column_names(r.oid, partattrs) FROM pg_partitioned_table WHERE partrelid = r.oid), '{}'),
        'partition_bound', CASE WHEN relispartition AND EXISTS (SELECT FROM pg_index WHERE indrelid = r.oid AND (indisunique OR indisexclusion)
            AND NOT (SELECT relispartition FROM pg_class WHERE oid = indexrelid))
            THEN (SELECT bound FROM pg_get_partition_constraintdef(r.oid) bound WHERE strpos(bound, 'satisfies_hash_partition(') = 0) END,
        'readers', ARRAY(SELECT DISTINCT CASE WHEN grantee <> 0 THEN pg_get_userbyid(grantee) END
            FROM aclexplode(coalesce(relacl, acldefault('r', relowner))) 
            WHERE privilege_type = 'SELECT' AND has_schema_privilege(grantee, relnamespace, 'USAGE') ORDER BY 1),
        'parent', CASE WHEN relispartition THEN (SELECT inhparent::bigint FROM pg_inherits WHERE inhrelid = r.oid) END,
        'inherits', NOT relispartition AND relkind <> 'p' AND EXISTS (SELECT FROM pg_inherits WHERE inhrelid = r.oid OR inhparent = r.oid),
        'bases', ARRAY(SELECT inhparent::bigint FROM pg_inherits WHERE inhrelid = r.oid AND NOT relispartition ORDER BY inhseqno),
        'is_in_extension', EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = r.oid AND deptype = 'e'),
        'check_option', (SELECT lower(option_value) FROM pg_options_to_table(reloptions) WHERE option_name = 'check_option'),
        'has_rules', relhasrules AND EXISTS (SELECT FROM pg_rewrite WHERE ev_class = r.oid AND ev_type <> '1'),
        'rules', ARRAY(SELECT json_build_object('name', rulename, 'event', CASE ev_type WHEN '2' THEN 16 WHEN '3' THEN 4 ELSE 8 END,
            'is_instead', is_instead, 'is_always', ev_enabled IN ('A', 'R'), 'is_lifted', is_lifted, 'definition', pg_get_ruledef(w.oid))
            FROM pg_rewrite w, pgweave.is_lifted_rule(ev_class, rulename) is_lifted
            WHERE relhasrules AND ev_class = r.oid AND ev_type <> '1' AND (ev_enabled <> 'D' OR is_lifted) ORDER BY rulename),
        'row_security', relrowsecurity, 'unlogged', relpersistence = 'u',
        'policy_relations', coalesce(CASE WHEN relrowsecurity THEN policy_relations END, '{}'),
        'policy_functions', coalesce(CASE WHEN relrowsecurity THEN policy_functions END, '{}'),
        'check_functions', coalesce(check_functions, '{}'),
        'policies', ARRAY(SELECT json_build_object('name', polname, 'command', polcmd,
            'using', pgweave.pg_get_expr(polqual, polrelid), 'with_check', pgweave.pg_get_expr(polwithcheck, polrelid))
            FROM pg_policy WHERE polrelid = r.oid ORDER BY polname),
        'checks', ARRAY(SELECT json_build_object('name', conname, 'expression', pgweave.pg_get_expr(conbin, conrelid))
            FROM pg_constraint k WHERE conrelid = r.oid AND contype = 'c' AND (pgweave.reads_backend(conbin) OR EXISTS (
                SELECT FROM pg_depend WHERE classid = k.tableoid AND objid = k.oid
                    AND refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass))) ORDER BY conname),
        'definition', CASE WHEN relkind IN ('v', 'm') THEN pgweave.view_query(r.oid) END,
        'security_invoker', EXISTS (SELECT FROM pg_options_to_table(reloptions)
            WHERE CASE WHEN option_name = 'security_invoker' THEN option_value::boolean END),
        'security_barrier', EXISTS (SELECT FROM pg_options_to_table(reloptions)
            WHERE CASE WHEN option_name = 'security_barrier' THEN option_value::boolean END))
        FROM relations r LEFT JOIN columns c ON c.relation = r.oid LEFT JOIN uniques u ON u.relation = r.oid
        LEFT JOIN foreign_keys f ON f.relation = r.oid LEFT JOIN triggers t ON t.relation = r.oid LEFT JOIN uses ON uses.relation = r.oid
        LEFT JOIN indexes i ON i.relation = r.oid ORDER BY r.oid;
END $$;

-- The OID 0 stands for the built-in functions.
CREATE OR REPLACE FUNCTION pgweave.read_functions(wanted oid[]) RETURNS json LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off AS $$
BEGIN RETURN (SELECT coalesce(json_agg(json_build_object(
        'oid', own::bigint, 'schema', schema, 'name', proname, 'volatile', volatile, 'is_definer', prosecdef, 'aggregate', aggregate, 'takes_row', takes_row,
        'language', language, 'source', source, 'parameters', parameters, 'defaults', defaults, 'search_path', search_path,
        'immutable', immutable, 'is_procedure', is_procedure, 'returns_set', returns_set, 'is_lifted', is_lifted, 'extension', extension)
        ORDER BY schema, proname, source, language, volatile, aggregate, takes_row, own), '[]') FROM (
        SELECT s.name AS schema, proname, provolatile = 'v' AS volatile, prosecdef, prokind = 'a' AS aggregate,
            pronargs - pronargdefaults < 2 AND (SELECT typtype IN ('c', 'p') FROM pg_type WHERE oid = proargtypes[0]) IS TRUE AS takes_row,
            CASE WHEN prokind = 'a' THEN 'sql' ELSE lanname END AS language,
            CASE WHEN prokind = 'a' THEN (SELECT format('SELECT %s(), %s()',
                     pgweave.called_instead(aggtransfn)::regproc, pgweave.called_instead(aggfinalfn)::regproc) FROM pg_aggregate WHERE aggfnoid = p.oid)
                 WHEN lanname IN ('sql', 'plpgsql') THEN concat('SELECT ' || pgweave.pg_get_expr(proargdefaults, 0) || ';',
                     coalesce(pgweave.pg_get_function_sqlbody(p.oid), pgweave.prosrc(prosrc))) ELSE '' END AS source,
            (SELECT coalesce(jsonb_agg(jsonb_build_object('name', coalesce(proargnames[n], ''), 'mode', coalesce(proargmodes[n], 'i'),
                    'base_type', CASE WHEN d.typmod <> -1 THEN 0 ELSE coalesce(d.base, kind)::bigint END) ORDER BY n), '[]')
                FROM unnest(coalesce(proallargtypes, proargtypes::oid[])) WITH ORDINALITY a (kind, n)
                LEFT JOIN pgweave.domain_base(kind) d ON true
                WHERE lanname <> 'internal' AND (lanname <> 'c' OR provolatile <> 'i')) AS parameters,
            pronargdefaults AS defaults,
            (SELECT substr(setting, 13) FROM unnest(proconfig) setting WHERE setting ^@ 'search_path=') AS search_path,
            provolatile = 'i' AS immutable, prokind = 'p' AS is_procedure, proretset AS returns_set, pgweave.is_lifted_source(prosrc) AS is_lifted,
            (SELECT extname FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
                WHERE classid = p.tableoid AND objid = p.oid AND deptype = 'e') AS extension, p.oid AS own
        FROM (SELECT tableoid, * FROM pg_proc WHERE oid = ANY (wanted) OFFSET 0) p,
            LATERAL (SELECT name FROM pgweave.user_schemas() WHERE oid = pronamespace OFFSET 0) s,
            LATERAL (SELECT lanname FROM pg_language WHERE oid = prolang OFFSET 0) l
        UNION ALL
        SELECT DISTINCT 'pg_catalog'::name, proname, provolatile = 'v', false, prokind = 'a', false, 'internal'::name, '',
            '[]'::jsonb, 0, NULL, false, false, false, false, NULL::name, 0::oid
        FROM pg_proc WHERE 0 = ANY (wanted) AND oid > 0 AND pronamespace = 'pg_catalog'::regnamespace AND (provolatile = 'v' OR prokind = 'a')
            AND proname <> 'current_query') functions);
END $$;

CREATE OR REPLACE FUNCTION pgweave.read_types(wanted oid[]) RETURNS json LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off AS $$
BEGIN RETURN (SELECT coalesce(json_agg(json_build_object(
        'oid', t.oid::bigint, 'name', format_type(t.oid, -1), 'kind', typtype,
        'is_array', typsubscript = 'array_subscript_handler'::regproc AND typstorage <> 'p',
        'inner', coalesce(nullif(typbasetype, 0), r.rngsubtype, m.rngsubtype)::bigint, 'array', nullif(typarray, 0)::bigint,
        'labels', CASE WHEN typtype = 'e' THEN ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY pg_enum.oid) END,
        'fields', CASE WHEN typtype = 'c' AND (SELECT relkind FROM pg_class WHERE oid = typrelid) = 'c' THEN ARRAY(
            SELECT atttypid::bigint FROM pg_attribute WHERE attrelid = typrelid ORDER BY attnum) END,
        'collatable', typcollation <> 0, 'has_binary', typsend::oid <> 0 AND typreceive::oid <> 0) ORDER BY t.oid), '[]')
        FROM pg_type t LEFT JOIN pg_range r ON r.rngtypid = t.oid LEFT JOIN pg_range m ON m.rngmultitypid = t.oid
        WHERE t.oid = ANY (wanted) AND (t.oid < 10000 OR EXISTS (SELECT FROM pgweave.user_schemas() s WHERE s.oid = typnamespace OFFSET 0)));
END $$;

-- A schema of these objects alone. With `has_shared`, it also has the parts that belong to no one of them.
--
-- The output settings are fixed, because the defaults and view definitions read here run later under any client's
-- settings.
CREATE OR REPLACE FUNCTION pgweave.read_objects(relations oid[], functions oid[], types oid[], has_shared boolean) RETURNS json
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off SET quote_all_identifiers = off SET standard_conforming_strings = on
SET DateStyle = ISO SET IntervalStyle = postgres SET extra_float_digits = 3 SET TimeZone = UTC SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    -- `read_relations` joins by nested loops.
    at_once constant int := 20;
BEGIN
    relations := ARRAY(SELECT own FROM unnest(relations) own WHERE (SELECT relkind IN ('r', 'p', 'v', 'm', 'f', 'S')
        AND relnamespace <> 'pgweave'::regnamespace FROM pg_class WHERE oid = own) ORDER BY 1);
    RETURN json_build_object(
        'relations', ARRAY(SELECT pgweave.read_relations(relations[first : first + at_once - 1])
            FROM generate_series(1, cardinality(relations), at_once) first),
        'functions', CASE functions WHEN '{}' THEN '[]' ELSE pgweave.read_functions(functions) END, 'types', pgweave.read_types(types),
        'expressions', pgweave.read_expressions(CASE WHEN has_shared THEN relations || 0::oid ELSE relations END),
        'implicit', CASE WHEN has_shared THEN pgweave.read_implicit() ELSE '{"calls": [], "collated": [], "outgrown": []}' END,
        'bytewise', (SELECT datlocprovider = 'c' AND datcollate IN ('C', 'POSIX') FROM pg_database WHERE datname = current_database()));
END $$;

CREATE OR REPLACE FUNCTION pgweave.read_schema() RETURNS json LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
SELECT pgweave.read_objects(ARRAY(SELECT oid FROM pg_class WHERE oid >= 16384), ARRAY(SELECT oid FROM pg_proc WHERE oid >= 16384) || 0::oid,
    ARRAY(SELECT oid FROM pg_type), true)
$$;
