-- A lifted expression is stored as a call of `pgweave.lifted`. The planner inlines the call, which leaves only the stub.
-- What the user wrote stays in the catalog, where Postgres keeps its dependencies and follows renames.
CREATE OR REPLACE FUNCTION pgweave.lifted(written anyelement, pgweave_stub anycompatible, pgweave_questions text)
RETURNS anycompatible LANGUAGE sql STABLE AS 'SELECT $2';

-- A condition is written as COALESCE(pgweave.unused(), condition), so that the planner does not even simplify it.
CREATE OR REPLACE FUNCTION pgweave.unused() RETURNS boolean LANGUAGE sql IMMUTABLE RETURN false;

-- An expression or a constraint's definition, as Postgres would print it had it not been lifted.
CREATE OR REPLACE FUNCTION pgweave.as_written(printed text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN pg_catalog.strpos(printed COLLATE "C", 'pgweave_questions') = 0 THEN printed ELSE pg_catalog.regexp_replace(printed,
    '(?:"?pgweave"?\.)?"?lifted"?\("?written"? =>(?: COALESCE\((?:"?pgweave"?\.)?"?unused"?\(\), ?(.*)\)| ?(.*)), "?pgweave_stub"? =>.*'
    ', "?pgweave_questions"? => ''[0-9a-f]*''::[a-z_."]+\)', '\1\2') END;

-- What a shard evaluates for an expression.
CREATE OR REPLACE FUNCTION pgweave.stub_of(printed text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE WHEN pg_catalog.starts_with(printed, 'pgweave.lifted(') THEN pg_catalog.regexp_replace(printed,
    '^pgweave\.lifted\(written =>.*, pgweave_stub =>(.*), pgweave_questions => ''[0-9a-f]*''::text\)$', '\1') ELSE printed END;

-- A lifted expression still depends on the functions that the user wrote, but does not run them.
CREATE OR REPLACE FUNCTION pgweave.is_lifted(expression pg_node_tree) RETURNS boolean LANGUAGE sql STABLE
RETURN pg_catalog.starts_with(expression::text, '{FUNCEXPR :funcid ' || 'pgweave.lifted'::regproc::oid::text || ' ');

CREATE OR REPLACE FUNCTION pgweave.is_lifted_source(source text) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN pg_catalog.starts_with(source, '/*pgweave{*/ /*') AND pg_catalog.strpos(source, 'pgweave.lifted_value(') > 0;

-- The function whose effects a statement gets by calling `routine` without naming it.
CREATE OR REPLACE FUNCTION pgweave.called_instead(routine oid) RETURNS oid LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE WHEN (SELECT pgweave.is_lifted_source(prosrc) FROM pg_proc WHERE oid = routine) THEN 'pgweave.lifted_value'::regproc::oid ELSE routine END;
END $$;

-- The JSON of a lifted expression's questions. NULL for any other expression.
CREATE OR REPLACE FUNCTION pgweave.questions_of(printed text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN pg_catalog.convert_from(pg_catalog.decode(pg_catalog.substring(printed, ', pgweave_questions => ''([0-9a-f]*)''::text\)$'), 'hex'), 'UTF8');

-- Every expression of these tables that may have to be lifted. The OID 0 stands for all domains and functions. `holder`
-- is the table or the domain, as SQL. `install` is a format for the expression.
CREATE OR REPLACE FUNCTION pgweave.stored_expressions(relations oid[])
RETURNS TABLE (site text, relation oid, holder text, name name, command "char", base_type oid, printed text, owner oid, install text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off SET jit = off
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET standard_conforming_strings = on
SET DateStyle = ISO SET IntervalStyle = postgres SET extra_float_digits = 3 SET TimeZone = UTC AS $$
#variable_conflict use_column
BEGIN RETURN QUERY
WITH schemas AS NOT MATERIALIZED (
    SELECT oid, nspname AS name FROM pg_namespace WHERE nspname !~ '^pg_' AND nspname NOT IN ('information_schema', 'pgweave')
), tables AS NOT MATERIALIZED (
    SELECT oid, relowner FROM pg_class WHERE relkind IN ('r', 'p') AND EXISTS (SELECT FROM schemas s WHERE s.oid = relnamespace OFFSET 0)
), with_code AS NOT MATERIALIZED (
    SELECT classid, objid FROM pg_depend WHERE refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass)
)
SELECT site, polrelid, polrelid::regclass::text, polname, polcmd, NULL::oid, pg_get_expr(tree, polrelid), relowner,
    replace(format('ALTER POLICY %I ON %s ', polname, polrelid::regclass), '%', '%%') || clause || ' (%s)'
FROM pg_policy JOIN tables t ON t.oid = polrelid,
    LATERAL (VALUES ('using', 'USING', polqual), ('with_check', 'WITH CHECK', polwithcheck)) e (site, clause, tree)
WHERE polrelid = ANY (relations) AND tree IS NOT NULL
UNION ALL
SELECT CASE contypid WHEN 0 THEN 'check' ELSE 'domain' END, conrelid, holder, conname, NULL, typbasetype, pg_get_expr(conbin, conrelid),
    coalesce(relowner, typowner),
    replace(format('ALTER %1$s %2$s DROP CONSTRAINT %3$I; ALTER %1$s %2$s ADD CONSTRAINT %3$I', noun, holder, conname), '%', '%%')
    || ' CHECK (%s)' || CASE WHEN connoinherit THEN ' NO INHERIT' ELSE '' END || CASE WHEN convalidated THEN '' ELSE ' NOT VALID' END
    || replace(format('; COMMENT ON CONSTRAINT %I ON %s %s IS %L', conname, nullif(noun, 'TABLE'), holder, obj_description(c.oid, 'pg_constraint')), '%', '%%')
FROM pg_constraint c LEFT JOIN tables t ON t.oid = conrelid LEFT JOIN pg_type d ON d.oid = contypid AND typnamespace IN (SELECT oid FROM schemas),
    LATERAL (SELECT CASE contypid WHEN 0 THEN 'TABLE' ELSE 'DOMAIN' END, coalesce(t.oid::regclass::text, d.oid::regtype::text)) h (noun, holder)
WHERE conrelid = ANY (relations) AND EXISTS (SELECT FROM with_code WHERE classid = c.tableoid AND objid = c.oid OFFSET 0)
    AND contype = 'c' AND coninhcount = 0 AND holder IS NOT NULL AND to_jsonb(c)->>'conenforced' IS DISTINCT FROM 'false'
UNION ALL
SELECT 'default', adrelid, adrelid::regclass::text, attname, NULL, NULL, pg_get_expr(adbin, 0), relowner,
    replace(format('ALTER TABLE ONLY %s ALTER %I', adrelid::regclass, attname), '%', '%%') || ' SET DEFAULT %s'
FROM pg_attrdef d JOIN tables t ON t.oid = adrelid
JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum AND attgenerated = ''
WHERE adrelid = ANY (relations) AND EXISTS (SELECT FROM with_code WHERE classid = d.tableoid AND objid = d.oid OFFSET 0)
UNION ALL
SELECT 'function', 0, p.oid::regprocedure::text, proname, CASE WHEN prosecdef THEN 's'::"char" END, prorettype,
    coalesce('pgweave.lifted(written => ' || call || ', pgweave_stub => NULL, pgweave_questions => '''
        || substring(prosrc FROM '^/\*pgweave\{\*/ /\*([0-9a-f]+)\*/') || '''::text)', call),
    proowner, format('SELECT pgweave.set_stub(%s, %%L)', p.oid)
FROM pg_proc p JOIN pg_language l ON l.oid = prolang JOIN schemas s ON s.oid = pronamespace,
    format('%I.%I(%s)', s.name, proname, (SELECT string_agg(format('CAST($%s AS %s)', n, format_type(kind, -1)), ', ' ORDER BY n)
        FROM unnest(proargtypes) WITH ORDINALITY a (kind, n))) call
WHERE 0 = ANY (relations) AND p.oid IN (SELECT oprcode::oid FROM pg_operator WHERE oid >= 16384 UNION SELECT castfunc FROM pg_cast WHERE oid >= 16384
        UNION SELECT unnest(ARRAY[aggtransfn, aggfinalfn]::oid[]) FROM pg_aggregate WHERE aggfnoid::oid >= 16384
        -- The proxy cannot write out a view for a role that relies on the owner's privileges.
        UNION SELECT refobjid FROM pg_depend JOIN pg_rewrite w ON classid = w.tableoid AND objid = w.oid JOIN pg_class v ON v.oid = ev_class
        WHERE refclassid = 'pg_proc'::regclass AND relkind = 'v' AND relnamespace IN (SELECT oid FROM schemas)
            AND EXISTS (SELECT FROM aclexplode(relacl) WHERE grantee <> relowner) AND NOT EXISTS (
                SELECT FROM pg_options_to_table(reloptions) WHERE CASE option_name WHEN 'security_invoker' THEN option_value::boolean END)
        UNION SELECT oid FROM pg_proc WHERE oid >= 16384 AND pgweave.is_lifted_source(prosrc))
    AND lanname IN ('sql', 'plpgsql') AND prosqlbody IS NULL AND provolatile <> 'i' AND NOT proretset AND proargmodes IS NULL
    AND NOT EXISTS (SELECT FROM pg_type WHERE oid = ANY (prorettype || proargtypes::oid[]) AND typtype = 'p');
END $$;

-- Gives a function the stub of `lifted` as its body, or else its own body again. Beside a stub, that body is only a string.
CREATE OR REPLACE FUNCTION pgweave.set_stub(routine oid, lifted text) RETURNS boolean LANGUAGE sql
SET search_path = pg_catalog, pg_temp AS $$
SELECT pgweave.set_source(routine, CASE WHEN questions IS NULL THEN source ELSE format(
    '/*pgweave{*/ /*%s*/ ' || CASE lanname WHEN 'sql' THEN 'SELECT %s WHERE' ELSE 'BEGIN RETURN %s; PERFORM' END
    || ' $pgweave_own$/*}pgweave*/%s/*pgweave{*/$pgweave_own$ IS NOT NULL' || CASE lanname WHEN 'sql' THEN '' ELSE '; END' END
    || '/*}pgweave*/', encode(convert_to(questions, 'UTF8'), 'hex'), pgweave.stub_of(lifted), source) END)
FROM pg_proc p JOIN pg_language l ON l.oid = prolang, pgweave.prosrc(prosrc) source, pgweave.questions_of(lifted) questions
WHERE p.oid = routine
$$;

-- The JSON of `Schema::expressions`.
CREATE OR REPLACE FUNCTION pgweave.read_expressions(relations oid[]) RETURNS json LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN RETURN (SELECT coalesce(json_agg(json_build_object(
    'site', site, 'relation', relation::bigint, 'holder', holder, 'name', name, 'command', command, 'base_type', base_type::bigint,
    'written', pgweave.unwrapped(printed), 'questions', pgweave.questions_of(printed)) ORDER BY holder, name, site), '[]')
FROM pgweave.stored_expressions(relations));
END $$;

-- Runs a script with the rights of `owner`. Even to parse a user's expression can run that user's code.
CREATE OR REPLACE FUNCTION pgweave.run_as_role(secret point, owner oid, script text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    runner text := 'pgweave.generated_' || replace(gen_random_uuid()::text, '-', '') || '()';
BEGIN
    PERFORM pgweave.authorize(secret);
    EXECUTE format('CREATE FUNCTION %s RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS %L',
        runner, format('BEGIN EXECUTE %L; END', script));
    PERFORM pgweave.hand_over(runner::regprocedure, pg_get_userbyid(owner));
    EXECUTE format('SELECT %s; DROP FUNCTION %1$s', runner);
END $$;

-- Gives each expression in `wanted` the first of its forms that Postgres accepts, and restores the other expressions of the
-- `holders`, among which an empty name stands for all domains and functions. An expression for which no form can be installed
-- stays as written. Returns whether anything has changed, and the questions that each lifted expression now has.
CREATE OR REPLACE FUNCTION pgweave.lift_expressions(secret point, holders text[], wanted json, OUT has_changed boolean, OUT state text)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off SET client_min_messages = warning
SET DateStyle = ISO SET IntervalStyle = postgres SET transform_null_equals = off SET xmloption = content AS $$
DECLARE
    relations oid[] := ARRAY(SELECT CASE own WHEN '' THEN 0 ELSE to_regclass(nullif(own, ''))::oid END FROM unnest(holders) own);
    each record;
    form json;
    is_done boolean;
    replication_role text := current_setting('session_replication_role');
    copying text := coalesce(current_setting('pgweave.copying', true), '');
BEGIN
    PERFORM pgweave.authorize(secret);
    has_changed := false;
    FOR each IN
        SELECT e.*, pgweave.unwrapped(printed) AS written, installed, coalesce(forms, '[]') AS forms
        FROM pgweave.stored_expressions(relations) e LEFT JOIN json_to_recordset(wanted) w (site text, holder text, name name, forms json)
            USING (site, holder, name), pgweave.questions_of(printed) installed
        WHERE (installed IS NOT NULL OR forms IS NOT NULL)
            AND NOT EXISTS (SELECT FROM json_array_elements(forms) f WHERE f->>'questions' = installed) ORDER BY holder, name, site
    LOOP
        -- Rows are not checked again, and no event trigger fires.
        PERFORM pgweave.set_moving(secret, true);
        is_done := false;
        FOR form IN SELECT json_array_elements(each.forms) LOOP
            BEGIN
                PERFORM pgweave.run_as_role(secret, each.owner, format(each.install, format(
                    'pgweave.lifted(written => %s, pgweave_stub => %s, pgweave_questions => %L::text)',
                    format(CASE WHEN each.site IN ('default', 'function') THEN '%s' ELSE 'COALESCE(pgweave.unused(), %s)' END, each.written),
                    form->>'stub', encode(convert_to(form->>'questions', 'UTF8'), 'hex'))));
                is_done := true;
                EXIT;
            EXCEPTION WHEN syntax_error_or_access_rule_violation OR feature_not_supported THEN
            END;
        END LOOP;
        IF NOT is_done AND each.installed IS NOT NULL THEN
            PERFORM pgweave.run_as_role(secret, each.owner, format(each.install, each.written));
        END IF;
        has_changed := has_changed OR is_done OR each.installed IS NOT NULL;
        PERFORM set_config('session_replication_role', replication_role, true), set_config('pgweave.copying', copying, true);
    END LOOP;
    state := (SELECT coalesce(string_agg(pgweave.questions_of(printed), '' ORDER BY holder COLLATE "C", name, site), '')
        FROM pgweave.stored_expressions(relations));
END $$;
