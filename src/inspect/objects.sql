-- One row for each user object. Definitions are pretty-printed, since a restore rearranges redundant parentheses. The
-- settings below are fixed because they change how definitions are printed.
SET LOCAL search_path = pg_catalog;
SET LOCAL TimeZone = 'UTC';
SET LOCAL DateStyle = 'ISO, MDY';
SET LOCAL IntervalStyle = 'postgres';
SET LOCAL extra_float_digits = 1;
SET LOCAL bytea_output = 'hex';
SET LOCAL quote_all_identifiers = off;
SET LOCAL standard_conforming_strings = on;
SET LOCAL jit = off;

WITH member AS (
    SELECT classid, objid FROM pg_depend WHERE deptype = 'e'
), namespace AS (
    SELECT *, 'schema ' || quote_ident(nspname) AS name
    FROM pg_namespace
    WHERE nspname !~ '^pg_' AND nspname NOT IN ('information_schema', 'pgweave')
      AND ('pg_namespace'::regclass, oid) NOT IN (TABLE member)
), relation AS (
    SELECT c.*, n.name AS parent,
           CASE relkind WHEN 'v' THEN 'view ' WHEN 'm' THEN 'materialized view ' WHEN 'S' THEN 'sequence '
                        WHEN 'f' THEN 'foreign table ' WHEN 'c' THEN 'type ' ELSE 'table ' END || c.oid::regclass AS name
    FROM pg_class c JOIN namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'v', 'm', 'S', 'f', 'c')
      AND ('pg_class'::regclass, c.oid) NOT IN (TABLE member) AND ('pg_type'::regclass, reltype) NOT IN (TABLE member)
), object (name, parent, owner, acl, properties) AS (
    SELECT name, NULL::text, nspowner, coalesce(nspacl, acldefault('n', nspowner)), '{}'::json FROM namespace
  UNION ALL
    SELECT 'extension ' || quote_ident(extname), NULL, NULL, NULL,
           json_build_object('version', extversion, 'schema', extnamespace::regnamespace::text)
    FROM pg_extension
  UNION ALL
    SELECT name, parent, relowner,
           coalesce(relacl, acldefault(CASE relkind WHEN 'S' THEN 's' ELSE 'r' END::"char", relowner)),
           json_build_object(
               'column order', (SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum) FROM pg_attribute
                                WHERE attrelid = r.oid AND attnum > 0 AND NOT attisdropped),
               'persistence', CASE relpersistence WHEN 'u' THEN 'unlogged' ELSE 'logged' END,
               'row security', CASE WHEN relrowsecurity THEN 'on' ELSE 'off' END
                               || CASE WHEN relforcerowsecurity THEN ', forced' ELSE '' END,
               'partition key', CASE relkind WHEN 'p' THEN pg_get_partkeydef(r.oid) END,
               'partition bound', pg_get_expr(relpartbound, r.oid),
               'parents', (SELECT string_agg(inhparent::regclass::text, ', ' ORDER BY inhseqno)
                           FROM pg_inherits WHERE inhrelid = r.oid),
               CASE WHEN current_setting('server_version_num')::int < 160000 THEN 'qualified query' ELSE 'query' END,
                   CASE WHEN relkind IN ('v', 'm') THEN pg_get_viewdef(r.oid, true) END,
               'options', (SELECT string_agg(o, ', ' ORDER BY o COLLATE "C") FROM unnest(reloptions) o WHERE relkind = 'v'),
               'definition', (SELECT format('AS %s START %s INCREMENT %s MINVALUE %s MAXVALUE %s CACHE %s%s',
                                            seqtypid::regtype, seqstart, seqincrement, seqmin, seqmax, seqcache,
                                            CASE WHEN seqcycle THEN ' CYCLE' END)
                              FROM pg_sequence WHERE seqrelid = r.oid))
    FROM relation r
  UNION ALL
    SELECT format('column %I of %s', attname, r.name), r.name, NULL, attacl,
           json_build_object(
               'type', format_type(atttypid, atttypmod),
               'collation', nullif(attcollation, 0)::regcollation::text,
               'nullability', CASE WHEN attnotnull THEN 'NOT NULL' ELSE 'NULL' END,
               'default', pg_get_expr(adbin, adrelid, true),
               'identity', CASE attidentity WHEN 'a' THEN 'ALWAYS' WHEN 'd' THEN 'BY DEFAULT' END,
               'generation', CASE attgenerated WHEN 's' THEN 'STORED' WHEN 'v' THEN 'VIRTUAL' END)
    FROM relation r JOIN pg_attribute ON attrelid = r.oid LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attnum > 0 AND NOT attisdropped AND relkind <> 'S'
  UNION ALL
    -- Left out: NOT NULL, which is a constraint only from Postgres 18, and partitions' copies of constraints, whose
    -- names are generated. NOT VALID is ignored, since a shard marks a check so when it receives rows that the check
    -- now rejects.
    SELECT format('constraint %I of %s', conname, r.name), r.name, NULL, NULL,
           json_build_object('definition', regexp_replace(pg_get_constraintdef(c.oid, true), '^(CHECK .*) NOT VALID$', '\1'))
    FROM relation r JOIN pg_constraint c ON conrelid = r.oid
    WHERE contype NOT IN ('n', 't') AND conparentid = 0
  UNION ALL
    SELECT 'index ' || indexrelid::regclass, r.name, NULL, NULL,
           json_build_object('definition', pg_get_indexdef(indexrelid, 0, true),
                             'state', CASE WHEN indisvalid THEN 'valid' ELSE 'invalid' END)
    FROM relation r JOIN pg_index ON indrelid = r.oid
    WHERE indexrelid NOT IN (SELECT conindid FROM pg_constraint WHERE contype IN ('p', 'u', 'x'))
  UNION ALL
    SELECT format('trigger %I of %s', tgname, r.name), r.name, NULL, NULL,
           json_build_object('definition', pg_get_triggerdef(t.oid, true))
    FROM relation r JOIN pg_trigger t ON tgrelid = r.oid
    WHERE NOT tgisinternal AND tgname !~ '^ ?pgweave_'
  UNION ALL
    SELECT format('rule %I of %s', rulename, r.name), r.name, NULL, NULL,
           json_build_object('definition', pg_get_ruledef(w.oid, true))
    FROM relation r JOIN pg_rewrite w ON ev_class = r.oid
    WHERE rulename <> '_RETURN'
  UNION ALL
    SELECT format('policy %I of %s', polname, r.name), r.name, NULL, NULL,
           json_build_object(
               'command', CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE'
                                      WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
               'kind', CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,
               'roles', (SELECT string_agg(role, ', ' ORDER BY role COLLATE "C")
                         FROM unnest(polroles) id, coalesce(nullif(id, 0)::regrole::text, 'PUBLIC') role),
               'USING', pg_get_expr(polqual, polrelid, true),
               'WITH CHECK', pg_get_expr(polwithcheck, polrelid, true))
    FROM relation r JOIN pg_policy ON polrelid = r.oid
  UNION ALL
    -- The functions that Postgres makes for a range type depend on it internally, and come with it.
    SELECT CASE prokind WHEN 'p' THEN 'procedure ' WHEN 'a' THEN 'aggregate ' ELSE 'function ' END || p.oid::regprocedure,
           n.name, proowner, coalesce(proacl, acldefault('f', proowner)),
           json_build_object('definition', CASE prokind
               WHEN 'a' THEN (SELECT concat_ws(', ', aggtransfn, aggtranstype::regtype, aggfinalfn, aggcombinefn, agginitval)
                              FROM pg_aggregate WHERE aggfnoid = p.oid)
               ELSE pg_get_functiondef(p.oid) END)
    FROM pg_proc p JOIN namespace n ON n.oid = pronamespace
    WHERE ('pg_proc'::regclass, p.oid) NOT IN (SELECT classid, objid FROM pg_depend WHERE deptype IN ('e', 'i'))
  UNION ALL
    SELECT 'type ' || t.oid::regtype, n.name, typowner, coalesce(typacl, acldefault('T', typowner)),
           json_build_object(
               'labels', (SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder)
                          FROM pg_enum WHERE enumtypid = t.oid),
               'base type', format_type(nullif(typbasetype, 0), typtypmod),
               'subtype', (SELECT rngsubtype::regtype::text FROM pg_range WHERE rngtypid = t.oid),
               'collation', nullif(typcollation, 0)::regcollation::text,
               'nullability', CASE WHEN typnotnull THEN 'NOT NULL' ELSE 'NULL' END,
               'default', pg_get_expr(typdefaultbin, 0, true),
               'constraints', (SELECT string_agg(format('%I %s', conname, regexp_replace(pg_get_constraintdef(c.oid, true), ' NOT VALID$', '')),
                                                 ', ' ORDER BY conname)
                               FROM pg_constraint c WHERE contypid = t.oid AND contype <> 'n'))
    FROM pg_type t JOIN namespace n ON n.oid = typnamespace
    WHERE (typtype IN ('e', 'd', 'r') OR typtype = 'b' AND typarray <> 0)
      AND ('pg_type'::regclass, t.oid) NOT IN (TABLE member)
  UNION ALL
    SELECT 'collation ' || c.oid::regcollation, n.name, collowner, NULL,
           json_build_object('provider', collprovider::text, 'determinism', collisdeterministic::text,
                             'locale', coalesce(j->>'colllocale', j->>'colliculocale', j->>'collcollate'),
                             'rules', j->>'collicurules')
    FROM pg_collation c JOIN namespace n ON n.oid = collnamespace, to_jsonb(c) j
    WHERE ('pg_collation'::regclass, c.oid) NOT IN (TABLE member)
  UNION ALL
    SELECT 'operator ' || o.oid::regoperator, n.name, oprowner, NULL, json_build_object('function', oprcode::text)
    FROM pg_operator o JOIN namespace n ON n.oid = oprnamespace
    WHERE ('pg_operator'::regclass, o.oid) NOT IN (TABLE member)
  UNION ALL
    SELECT format('default grant of role %s on %s%s', defaclrole::regrole,
                  CASE defaclobjtype WHEN 'r' THEN 'tables' WHEN 'S' THEN 'sequences' WHEN 'f' THEN 'functions'
                                     WHEN 'T' THEN 'types' WHEN 'n' THEN 'schemas' ELSE 'large objects' END,
                  ' in ' || n.name), n.name, NULL, defaclacl, '{}'
    FROM pg_default_acl LEFT JOIN namespace n ON n.oid = defaclnamespace
    WHERE defaclnamespace = 0 OR n.oid IS NOT NULL
)
-- The MAINTAIN privilege is ignored, since it exists only from Postgres 17.
SELECT object.name, object.parent, coalesce(itself.relname, above.relname) AS relation,
       properties::jsonb || jsonb_build_object('owner', owner::regrole::text) || coalesce(
           (SELECT jsonb_object_agg('grant to ' || role, privileges)
            FROM (SELECT coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC') AS role,
                         string_agg(DISTINCT privilege COLLATE "C", ', ' ORDER BY privilege COLLATE "C") AS privileges
                  FROM aclexplode(nullif(acl, '{}')),
                       concat(privilege_type, CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END) privilege
                  WHERE privilege_type <> 'MAINTAIN' AND grantee IS DISTINCT FROM owner
                  GROUP BY grantee) grants),
           '{}') AS properties
FROM object LEFT JOIN relation itself ON itself.name = object.name LEFT JOIN relation above ON above.name = object.parent
