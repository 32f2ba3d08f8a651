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
            AND proname IN ('pg_get_expr', 'pg_get_viewdef', 'pg_get_ruledef', 'pg_get_constraintdef', 'pg_get_function_sqlbody')
    LOOP
        EXECUTE pg_catalog.format('CREATE OR REPLACE FUNCTION pgweave.%I(%s) RETURNS text LANGUAGE sql STABLE
            RETURN pgweave.unwrapped(pg_catalog.%1$I(%3$s))', own.proname, own.types, own.arguments);
    END LOOP;
    FOR own IN
        SELECT name, 'text' AS kind FROM pg_catalog.unnest('{definition, qual, with_check}'::text[]) name
        UNION ALL
        SELECT name, 'information_schema.character_data' FROM pg_catalog.unnest('{view_definition, column_default, check_clause}'::text[]) name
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

-- The transaction's time for stored code. pgweave wraps each now() and the like in a function of the same name, whose
-- argument is the shard's own reading: see ddl/shared_state.rs.
--
-- Any role can change the settings that carry the time, and code such as a policy relies on it. So a time that is over a
-- second from the shard's own counts only with a proxy's recent signature.

CREATE OR REPLACE FUNCTION pgweave.signed_time(setting text, own timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE PARALLEL SAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    statement_time text := current_setting('pgweave.statement_time', true);
    signed text := concat_ws(' ', current_setting('pgweave.now', true), statement_time, '');
BEGIN
    PERFORM FROM pgweave.proxies WHERE current_setting('pgweave.clock_signature', true)
        = encode(sha256(convert_to(signed || encode(secret_hash, 'hex'), 'UTF8')), 'hex');
    IF FOUND AND setting IN ('pgweave.now', 'pgweave.statement_time') AND now() < statement_time::timestamptz + interval '5 minutes' THEN
        RETURN current_setting(setting)::timestamptz;
    END IF;
    RETURN own;
END $$;

-- Written so that Postgres inlines it, and reads the time only once.
CREATE OR REPLACE FUNCTION pgweave.shared_time(setting text, own timestamptz) RETURNS timestamptz LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE WHEN coalesce(pg_catalog.current_setting(setting, true), '') = '' THEN own ELSE coalesce(
    nullif(nullif(least(greatest(pg_catalog.current_setting(setting, true)::timestamptz, own - interval '1 s'), own + interval '1 s'),
        own - interval '1 s'), own + interval '1 s'),
    pgweave.signed_time(setting, own)) END;

CREATE OR REPLACE FUNCTION pgweave.now(own timestamptz) RETURNS timestamptz LANGUAGE sql STABLE PARALLEL SAFE
RETURN pgweave.shared_time('pgweave.now', own);
CREATE OR REPLACE FUNCTION pgweave.statement_timestamp(own timestamptz) RETURNS timestamptz LANGUAGE sql STABLE PARALLEL SAFE
RETURN pgweave.shared_time('pgweave.statement_time', own);
CREATE OR REPLACE FUNCTION pgweave.transaction_timestamp(own timestamptz) RETURNS timestamptz LANGUAGE sql STABLE PARALLEL SAFE
RETURN pgweave.now(own);
CREATE OR REPLACE FUNCTION pgweave.current_timestamp(own timestamptz) RETURNS timestamptz LANGUAGE sql STABLE PARALLEL SAFE
RETURN pgweave.now(pg_catalog.now());
CREATE OR REPLACE FUNCTION pgweave.localtimestamp(own timestamp) RETURNS timestamp LANGUAGE sql STABLE PARALLEL SAFE
RETURN pgweave.now(pg_catalog.now())::timestamp;
CREATE OR REPLACE FUNCTION pgweave.current_date(own date) RETURNS date LANGUAGE sql STABLE PARALLEL SAFE
RETURN pgweave.now(pg_catalog.now())::date;
CREATE OR REPLACE FUNCTION pgweave.current_time(own timetz) RETURNS timetz LANGUAGE sql STABLE PARALLEL SAFE
RETURN pgweave.now(pg_catalog.now())::timetz;
CREATE OR REPLACE FUNCTION pgweave.localtime(own time) RETURNS time LANGUAGE sql STABLE PARALLEL SAFE
RETURN pgweave.now(pg_catalog.now())::time;

-- Whether a parsed expression reads the backend's clock or sequence values, and has not been wrapped.
CREATE OR REPLACE FUNCTION pgweave.reads_backend(tree pg_node_tree) RETURNS boolean LANGUAGE plpgsql STABLE STRICT
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- The OIDs of now, currval, lastval, transaction_timestamp and statement_timestamp.
    IF tree::text !~ 'SQLVALUEFUNCTION :op [0-8] |:funcid (1299|1575|2559|2647|2648) ' THEN
        RETURN false;
    END IF;
    RETURN NOT EXISTS (SELECT FROM regexp_matches(tree::text, ':funcid (\d+)', 'g') called JOIN pg_proc ON oid = called[1]::oid
        WHERE pronamespace = 'pgweave'::regnamespace AND proname ~ '^(now|\w+_timestamp|current_\w+|localtime\w*|currval|lastval)$');
END $$;

-- The code that is still to be wrapped. A function whose body is a string has its OID in `routine`. Any other code is
-- stored again by running `command` followed by the code. Only the defaults of the tables in `written` count, and only
-- new checks, since adding a check reads the whole table.
CREATE OR REPLACE FUNCTION pgweave.backend_readers(written text[])
RETURNS TABLE (routine oid, owner name, command text, code text) LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET jit = off SET quote_all_identifiers = off
SET DateStyle = ISO SET IntervalStyle = postgres SET extra_float_digits = 3 SET TimeZone = UTC AS $$
#variable_conflict use_column
BEGIN RETURN QUERY
WITH routines AS (
    SELECT p.* FROM pg_proc p JOIN pgweave.user_schemas() s ON s.oid = pronamespace
    JOIN pg_language l ON l.oid = prolang AND lanname IN ('sql', 'plpgsql') WHERE prokind IN ('f', 'p')
), relations AS (
    SELECT c.oid, relkind, reloptions, pg_get_userbyid(relowner) AS owner
    FROM pg_class c JOIN pgweave.user_schemas() s ON s.oid = relnamespace
)
SELECT oid, NULL::name, '', prosrc FROM routines
WHERE prosrc ~* '\m(now|\w+_timestamp|current_(date|time)|localtime\w*|currval|lastval)\M' AND strpos(prosrc, '/*pgweave[*/') = 0
UNION ALL
SELECT NULL, pg_get_userbyid(proowner), left(pg_get_functiondef(oid), -1 - length(pg_get_function_sqlbody(oid))), pg_get_function_sqlbody(oid)
FROM routines WHERE pgweave.reads_backend(prosqlbody)
UNION ALL
SELECT NULL, owner, concat('CREATE OR REPLACE VIEW ', r.oid::regclass, ' WITH (' || array_to_string(reloptions, ', ') || ')', ' AS '),
    pgweave.view_query(r.oid)
FROM relations r JOIN pg_rewrite ON ev_class = r.oid AND ev_type = '1' WHERE relkind = 'v' AND pgweave.reads_backend(ev_action)
UNION ALL
SELECT NULL, owner, format('ALTER POLICY %I ON %s %s ', polname, r.oid::regclass, clause), '(' || pg_get_expr(tree, r.oid) || ')'
FROM relations r JOIN pg_policy ON polrelid = r.oid, LATERAL (VALUES ('USING', polqual), ('WITH CHECK', polwithcheck)) e (clause, tree)
WHERE pgweave.reads_backend(tree)
UNION ALL
SELECT NULL, owner, format('ALTER TABLE ONLY %s ALTER %I SET DEFAULT ', r.oid::regclass, attname), pg_get_expr(adbin, r.oid)
FROM relations r JOIN pg_attrdef ON adrelid = r.oid JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
WHERE r.oid IN (SELECT to_regclass(name) FROM unnest(written) name) AND pgweave.reads_backend(adbin)
UNION ALL
SELECT NULL, owner, format('ALTER TABLE %s DROP CONSTRAINT %I, ADD CONSTRAINT %2$I ', r.oid::regclass, conname), pg_get_constraintdef(c.oid)
FROM relations r JOIN pg_constraint c ON conrelid = r.oid
WHERE contype = 'c' AND coninhcount = 0 AND age(c.xmin) <= 0 AND obj_description(c.oid, 'pg_constraint') IS NULL
    AND pgweave.reads_backend(conbin);
END $$;

-- Reading code can run a domain's check, so it is stored again with its owner's rights. Code that its owner could not
-- create today stays as it is.
CREATE OR REPLACE FUNCTION pgweave.store_code(owner name, command text) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET IntervalStyle = postgres SET client_min_messages = error AS $$
DECLARE
    runner text := format('pgweave.store_code_%s(text)', pg_backend_pid());
BEGIN
    EXECUTE format('CREATE FUNCTION %s RETURNS void LANGUAGE plpgsql SECURITY DEFINER AS %L', runner, 'BEGIN EXECUTE $1; END');
    PERFORM pgweave.hand_over(runner::regprocedure, owner);
    EXECUTE 'SELECT ' || replace(runner, '(text)', '($1)') USING command;
    EXECUTE 'DROP FUNCTION ' || runner;
EXCEPTION WHEN syntax_error_or_access_rule_violation OR integrity_constraint_violation OR object_in_use OR feature_not_supported THEN
END $$;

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
