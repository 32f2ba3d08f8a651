-- Keeps users' event triggers from firing for pgweave's own DDL.

CREATE OR REPLACE FUNCTION pgweave.can_mute_event_triggers() RETURNS boolean LANGUAGE sql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
SELECT current_setting('session_replication_role') <> 'replica' AND has_parameter_privilege('session_replication_role', 'SET')
$$;

-- For functions that run as pgweave's login. The caller passes the result to `unmute_event_triggers` before it returns.
CREATE OR REPLACE FUNCTION pgweave.mute_event_triggers() RETURNS boolean LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM set_config('session_replication_role', 'replica', true)
    WHERE EXISTS (SELECT FROM pg_event_trigger WHERE evtenabled = 'O') AND pgweave.can_mute_event_triggers();
    RETURN FOUND;
END $$;

CREATE OR REPLACE FUNCTION pgweave.unmute_event_triggers(muted boolean) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM set_config('session_replication_role', 'origin', true) WHERE muted;
END $$;
