-- Every privilege in the schema `pgweave`. Default privileges change an object's ACL when it is created, so the
-- privileges are reset from these lists afterwards, and again at each start. A GRANT or REVOKE elsewhere does not last.
-- The one exception is SELECT on an index table, which `pgweave.mirror_rights` sets.

-- The GRANT and REVOKE statements that would reset the privileges. Owners have all, and other roles only what PUBLIC
-- has. With `is_recent`, it looks only at the relations, functions and types that this transaction has written.
CREATE OR REPLACE FUNCTION pgweave.rights_to_reset(is_recent boolean DEFAULT false) RETURNS SETOF text LANGUAGE sql STABLE
SET search_path = pg_catalog, pg_temp SET jit = off AS $$
WITH relations AS (
    SELECT * FROM pg_class WHERE relnamespace = 'pgweave'::regnamespace AND relkind IN ('r', 'v', 'S') AND (NOT is_recent OR age(xmin) <= 0)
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
               OR relname = 'strays' AND attname IN ('relation', 'content', 'place', 'born')
               OR relname = 'trigger_events' AND attname IN ('relation', 'trigger', 'operation', 'is_transition', 'old', 'new') THEN '{INSERT}' ELSE '{}' END::text[], false
    FROM relations r JOIN pg_attribute ON attrelid = r.oid WHERE attnum > 0 AND NOT attisdropped
  UNION ALL
    -- A trigger fires without the right to execute its function.
    SELECT 'ROUTINE ' || oid::regprocedure, '', proowner, proacl, 'f',
        CASE WHEN prorettype = 'trigger'::regtype OR proname ~ '^(entries|fill)_\d+$'
               OR proname IN ('mirror_rights', 'sweep', 'reset_rights', 'fit_reference', 'fit_owner_functions', 'fit_definer_functions', 'lend_lock_rows') THEN '{}' ELSE '{EXECUTE}' END::text[], false
    FROM pg_proc WHERE pronamespace = 'pgweave'::regnamespace AND (NOT is_recent OR age(xmin) <= 0)
  UNION ALL
    SELECT 'TYPE ' || oid::regtype, '', typowner, typacl, 'T', '{USAGE}', false
    FROM pg_type WHERE typnamespace = 'pgweave'::regnamespace AND typcategory <> 'A' AND (NOT is_recent OR age(xmin) <= 0)
        AND (SELECT relkind IN ('r', 'v', 'S') FROM pg_class WHERE oid = typrelid) IS NOT TRUE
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
-- Default privileges can also withhold privileges from the owner.
SELECT format('GRANT ALL ON %s TO %s', object, owner::regrole) FROM owned
WHERE EXISTS (SELECT privilege_type FROM aclexplode(nullif(acldefault(kind, owner), '{}')) WHERE grantee = owner
              EXCEPT SELECT privilege_type FROM aclexplode(held) WHERE grantee = owner)
$$;

CREATE OR REPLACE FUNCTION pgweave.reset_rights(is_recent boolean DEFAULT false) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    command text;
BEGIN
    -- Revoking a privilege on a table revokes it on the columns too, so a second round grants the column privileges
    -- again.
    FOR round IN 1..2 LOOP
        FOR command IN SELECT pgweave.rights_to_reset(is_recent) LOOP
            EXECUTE command;
        END LOOP;
        EXIT WHEN NOT FOUND;
    END LOOP;
END $$;
