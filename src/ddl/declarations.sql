-- Declares the tables of a function that pgweave cannot read: see catalog/languages.rs.

CREATE OR REPLACE FUNCTION pgweave.declare_function(function_name text, reads regclass[] DEFAULT '{}', writes regclass[] DEFAULT '{}')
RETURNS void LANGUAGE plpgsql STRICT AS $$
DECLARE
    named pg_catalog.oid := CASE WHEN function_name LIKE '%)' THEN function_name::pg_catalog.regprocedure::pg_catalog.oid
        ELSE function_name::pg_catalog.regproc::pg_catalog.oid END;
BEGIN
    PERFORM pgweave.request(pg_catalog.jsonb_build_object('call', 'declare', 'schema', nspname, 'name', proname,
        'reads', pgweave.table_names(reads), 'writes', pgweave.table_names(writes)))
    FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_namespace s ON s.oid = pronamespace WHERE p.oid = named;
END $$;

CREATE OR REPLACE FUNCTION pgweave.table_names(tables regclass[]) RETURNS jsonb LANGUAGE sql STABLE
RETURN (SELECT coalesce(pg_catalog.jsonb_agg(pg_catalog.jsonb_build_array(nspname, relname) ORDER BY nspname, relname), '[]')
    FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace s ON s.oid = relnamespace WHERE c.oid = ANY (tables::oid[]));

-- The database's owner counts too, since on a managed service no client owns an extension's functions.
CREATE OR REPLACE FUNCTION pgweave.assert_may_declare(schema name, name name) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT pg_has_role('pg_database_owner', 'USAGE') AND EXISTS (SELECT FROM pg_proc JOIN pg_namespace s ON s.oid = pronamespace
            WHERE (nspname, proname) = (schema, name) AND NOT pg_has_role(proowner, 'USAGE')) THEN
        RAISE insufficient_privilege USING MESSAGE = format('must be owner of function %s, or of the database', name);
    END IF;
END $$;
