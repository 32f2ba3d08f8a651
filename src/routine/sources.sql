-- pgweave may add code of its own to the body of a user's function, between the comments /*pgweave{*/ and /*}pgweave*/.
-- Queries of the system catalogs call the next three functions in order to show the body without it. Each has the name
-- of what it stands for, so the result column keeps its name.

CREATE OR REPLACE FUNCTION pgweave.prosrc(source text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN pg_catalog.strpos(source, '/*pgweave{*/') = 0 THEN source
    ELSE pg_catalog.regexp_replace(source, '/\*pgweave\{\*/.*?/\*\}pgweave\*/', '', 'g') END;

CREATE OR REPLACE FUNCTION pgweave.routine_definition(source information_schema.character_data)
RETURNS information_schema.character_data LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN pgweave.prosrc(source);

CREATE OR REPLACE FUNCTION pgweave.pg_get_functiondef(routine oid) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN pgweave.prosrc(pg_catalog.pg_get_functiondef(routine));

-- Replaces a function's body. Returns false if the current role may not.
CREATE OR REPLACE FUNCTION pgweave.set_source(routine oid, source text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET check_function_bodies = off AS $$
DECLARE
    definition text := pg_get_functiondef(routine);
    -- The definition ends with the body between two dollar quotes, and a newline.
    quote text := substring(definition FROM '(\$[a-z]+\$)\n$');
    body_length int := (SELECT length(prosrc) FROM pg_proc WHERE oid = routine);
BEGIN
    EXECUTE left(definition, -(body_length + 2 * length(quote) + 1)) || quote_literal(source);
    RETURN true;
EXCEPTION WHEN insufficient_privilege THEN
    RETURN false;
END $$;
