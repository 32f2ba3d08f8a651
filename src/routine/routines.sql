-- What the proxy needs from a shard in order to run stored code itself. None of these has rights of its own.

-- A body in standard SQL was bound when it was created, so its names must not depend on the search path.
CREATE OR REPLACE FUNCTION pgweave.read_sql_body(routine oid) RETURNS text LANGUAGE sql STABLE SET search_path = ''
RETURN pg_get_function_sqlbody(routine);

-- Whether the client could SET ROLE to the role.
CREATE OR REPLACE FUNCTION pgweave.may_become(role name) RETURNS boolean LANGUAGE sql STABLE
RETURN pg_has_role(session_user, role, CASE WHEN current_setting('server_version_num')::int < 160000 THEN 'MEMBER' ELSE 'SET' END);

-- Whether this shard has the function through which the proxy can act as the role.
CREATE OR REPLACE FUNCTION pgweave.may_borrow(role name) RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM pg_proc WHERE pronamespace = 'pgweave'::regnamespace
    AND proname = ('run_as_' || pgweave.owner_number(role))::name AND pg_get_userbyid(proowner) = role);

-- The JSON of `routine::Routine` for each function or procedure that a name can mean.
CREATE OR REPLACE FUNCTION pgweave.read_routines(wanted name, schema name) RETURNS SETOF json LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT json_build_object(
        'name', proname, 'signature', p.oid::regprocedure, 'kind', prokind, 'language', lanname,
        'source', coalesce(pgweave.read_sql_body(p.oid), pgweave.prosrc(prosrc)), 'settings', coalesce(proconfig, '{}'),
        'is_volatile', provolatile = 'v', 'is_strict', proisstrict, 'may_execute', has_function_privilege(p.oid, 'EXECUTE'),
        'is_public', has_function_privilege('public', p.oid, 'EXECUTE'),
        'definer', CASE WHEN prosecdef THEN pg_get_userbyid(proowner) END,
        'may_become_definer', pgweave.may_become(pg_get_userbyid(proowner)),
        'may_borrow_definer', prosecdef AND pgweave.may_borrow(pg_get_userbyid(proowner)),
        'returns_set', proretset, 'returns', format_type(prorettype, -1),
        'parameters', ARRAY(
            SELECT json_build_object('name', coalesce(name, ''), 'mode', coalesce(mode, 'i'), 'kind', format_type(kind, -1),
                'default', pg_get_function_arg_default(p.oid, number::int))
            FROM unnest(coalesce(proallargtypes, proargtypes::oid[]), proargnames, proargmodes) WITH ORDINALITY a (kind, name, mode, number)
            ORDER BY number))
    FROM pg_proc p JOIN pg_language l ON l.oid = prolang JOIN pg_namespace s ON s.oid = pronamespace
    WHERE proname = wanted AND CASE WHEN schema = '' THEN pg_function_is_visible(p.oid) ELSE nspname = schema END;
END;

-- The JSON of `routine::ArgumentFit`: how an argument of type `given` suits a parameter of type `wanted`, or one of
-- its elements.
CREATE OR REPLACE FUNCTION pgweave.read_fit(given regtype, wanted regtype, is_element boolean) RETURNS json
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source pg_type := (SELECT t FROM pg_type t WHERE oid = given);
    target pg_type := (SELECT t FROM pg_type t WHERE oid = wanted);
    base pg_type;
    coerces boolean;
BEGIN
    IF is_element THEN
        target := (SELECT t FROM pg_type t WHERE oid = CASE wanted WHEN 'anyarray'::regtype THEN 'anyelement'::regtype
            WHEN 'anycompatiblearray'::regtype THEN 'anycompatible'::regtype ELSE coalesce(nullif(target.typelem, 0), wanted) END);
    END IF;
    base := target;
    WHILE source.typtype = 'd' OR base.typtype = 'd' LOOP
        source := coalesce((SELECT t FROM pg_type t WHERE oid = source.typbasetype), source);
        base := coalesce((SELECT t FROM pg_type t WHERE oid = base.typbasetype), base);
    END LOOP;
    coerces := CASE
        WHEN given = 'unknown'::regtype OR source.oid = base.oid THEN true
        WHEN base.typtype = 'p' THEN CASE
            WHEN base.typname ~ 'nonarray$' THEN source.typcategory <> 'A'
            WHEN base.typname ~ 'array$' THEN source.typcategory = 'A'
            WHEN base.typname ~ 'multirange$' THEN source.typtype = 'm'
            WHEN base.typname ~ 'range$' THEN source.typtype = 'r'
            WHEN base.typname = 'anyenum' THEN source.typtype = 'e'
            ELSE base.typname <> 'record' OR source.typtype = 'c' END
        WHEN source.typname = 'record' THEN base.typtype = 'c'
        WHEN source.typcategory = 'A' AND base.typcategory = 'A' THEN (pgweave.read_fit(source.typelem, base.typelem, false) ->> 'coerces')::boolean
        ELSE EXISTS (SELECT FROM pg_cast WHERE castsource = source.oid AND casttarget = base.oid AND castcontext = 'i') END;
    RETURN json_build_object(
        'is_untyped', given = 'unknown'::regtype, 'is_exact', given = target.oid, 'coerces', coerces, 'is_base', source.oid = target.oid,
        'is_favoured', source.oid = target.oid OR target.typispreferred AND target.typcategory = source.typcategory,
        'category', target.typcategory, 'is_preferred', target.typispreferred);
END $$;

-- Converts a value to the type of `target`, by the rules of PL/pgSQL's assignment.
CREATE OR REPLACE FUNCTION pgweave.assign(value anyelement, target anycompatible) RETURNS anycompatible
LANGUAGE plpgsql STABLE AS 'BEGIN RETURN value; END';

CREATE OR REPLACE FUNCTION pgweave.assign_element(list anyarray, subscript int, element anycompatible) RETURNS anyarray
LANGUAGE plpgsql STABLE AS 'BEGIN list[subscript] := element; RETURN list; END';

-- Stands for a call whose result the proxy does not have yet. The error asks the proxy to make the call.
CREATE OR REPLACE FUNCTION pgweave.await_call(number int) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RAISE EXCEPTION USING ERRCODE = 'PW004', MESSAGE = number, SCHEMA = 'pgweave';
END $$;

-- Whether an EXCEPTION clause with these conditions catches an error with this SQLSTATE.
CREATE OR REPLACE FUNCTION pgweave.catches(conditions text, code text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE pg_catalog.format('DO %L', pg_catalog.format('BEGIN RAISE SQLSTATE %L; EXCEPTION WHEN %s THEN END', code, conditions));
    RETURN true;
EXCEPTION WHEN OTHERS OR assert_failure THEN
    RETURN false;
END $$;

-- The SQLSTATE that a condition's name, or a SQLSTATE, stands for.
CREATE OR REPLACE FUNCTION pgweave.sqlstate_of(condition text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION USING ERRCODE = condition, MESSAGE = '';
EXCEPTION WHEN OTHERS OR assert_failure OR query_canceled THEN
    IF SQLERRM OPERATOR(pg_catalog.<>) '' THEN
        RAISE;
    END IF;
    RETURN SQLSTATE;
END $$;
