-- Tells a database from one that was restored from its dump.

-- The JSON of `catalog::Origin`. It includes the system identifier, because a restore into a new server can give the
-- same OIDs to other objects.
CREATE OR REPLACE FUNCTION pgweave.origin() RETURNS json LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    server bigint := 0;
BEGIN
    IF has_function_privilege('pg_control_system()', 'EXECUTE') THEN
        server := (SELECT hashint8(system_identifier) FROM pg_control_system());
    END IF;
    RETURN json_build_object('server', server, 'map', 'pgweave.map'::text::regclass::oid::bigint);
END $$;
