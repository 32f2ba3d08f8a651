-- pgweave may add code of its own to a user's. In a function's body, a lifted trigger's stub stands between the comments
-- /*pgweave{*/ and /*}pgweave*/, and the wrapping of now() and the like between /*pgweave[*/ and /*]pgweave*/. Code that
-- Postgres stores parsed has the same wrapping, without comments, and may be lifted: see ddl/lifted_expressions.sql.
--
-- Queries of the system catalogs call the functions below in order to show the code as it was written. Most have the
-- name of what they stand for, so the result column keeps its name.

CREATE OR REPLACE FUNCTION pgweave.unwrapped_body(source text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN pg_catalog.strpos(source, '/*pgweave[*/') = 0 THEN source
    ELSE pg_catalog.regexp_replace(source, '/\*pgweave\[\*/.*?/\*\]pgweave\*/', '', 'g') END;

CREATE OR REPLACE FUNCTION pgweave.prosrc(source text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN pg_catalog.strpos(source, '/*pgweave') = 0 THEN source
    ELSE pg_catalog.regexp_replace(pgweave.unwrapped_body(source), '/\*pgweave\{\*/.*?/\*\}pgweave\*/', '', 'g') END;

CREATE OR REPLACE FUNCTION pgweave.unwrapped(code text) RETURNS text LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS $$
DECLARE
    -- The schema is left out if it is in the search path.
    wrapper pg_catalog.text := '(?<![\w."])(?:"?pgweave"?\.)?"?(?:now|(?:transaction|statement|current)_timestamp|current_date|current_time|localtime|localtimestamp)"?';
    precise pg_catalog.text := '\(((?:CURRENT_|LOCAL)TIME(?:STAMP)?\(\d\))\)';
    cast_back pg_catalog.text := '::time(?:stamp)?\(\d\) with(?:out)? time zone';
    plain pg_catalog.text := '\(((?:"?pg_catalog"?\.)?"?(?:now|(?:transaction|statement)_timestamp)"?\(\)|CURRENT_DATE|(?:CURRENT_|LOCAL)TIME(?:STAMP)?)\)';
BEGIN
    code := pgweave.as_written(code);
    IF code OPERATOR(pg_catalog.!~) 'now"?\(|_timestamp"?\(|CURRENT_|LOCALTIME|val"?\(' THEN
        RETURN code;
    END IF;
    code := pg_catalog.regexp_replace(code, pg_catalog.concat('\(', wrapper, precise, '\)', cast_back), '\1', 'g');
    code := pg_catalog.regexp_replace(code, pg_catalog.concat(wrapper, precise, cast_back), '\1', 'g');
    code := pg_catalog.regexp_replace(code, pg_catalog.concat(wrapper, plain), '\1', 'g');
    RETURN pg_catalog.regexp_replace(code, '"?pgweave"?\.(?="?(?:currval|lastval)"?\()', '', 'g');
END $$;

DO $$
DECLARE
    own record;
BEGIN
    FOR own IN
        SELECT proname, pg_catalog.oidvectortypes(proargtypes) AS types,
            (SELECT pg_catalog.string_agg('$' || n, ', ') FROM pg_catalog.generate_series(1, pronargs) n) AS arguments
        FROM pg_catalog.pg_proc WHERE pronamespace = 'pg_catalog'::regnamespace
            AND proname IN ('pg_get_expr', 'pg_get_viewdef', 'pg_get_ruledef', 'pg_get_triggerdef',
                'pg_get_function_sqlbody', 'pg_get_function_arguments', 'pg_get_function_arg_default')
    LOOP
        EXECUTE pg_catalog.format('CREATE OR REPLACE FUNCTION pgweave.%I(%s) RETURNS text LANGUAGE sql STABLE
            RETURN pgweave.unwrapped(pg_catalog.%1$I(%3$s))', own.proname, own.types, own.arguments);
    END LOOP;
    FOR own IN
        SELECT name, 'text' AS kind FROM pg_catalog.unnest('{definition, qual, with_check, typdefault}'::text[]) name
        UNION ALL
        SELECT name, 'information_schema.character_data'
        FROM pg_catalog.unnest('{view_definition, column_default, check_clause, domain_default, parameter_default, action_condition}'::text[]) name
    LOOP
        EXECUTE pg_catalog.format('CREATE OR REPLACE FUNCTION pgweave.%I(%s) RETURNS %2$s LANGUAGE sql IMMUTABLE PARALLEL SAFE
            RETURN pgweave.unwrapped($1)', own.name, own.kind);
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION pgweave.routine_definition(source information_schema.character_data)
RETURNS information_schema.character_data LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN pgweave.prosrc(source);

CREATE OR REPLACE FUNCTION pgweave.pg_get_functiondef(routine oid) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN pgweave.unwrapped(pgweave.prosrc(pg_catalog.pg_get_functiondef(routine)));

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
