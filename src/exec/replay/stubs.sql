-- The shards' side of `replay`: the stubs that stand for code which needs other shards, and the answers that they read.
--
-- The answers are in custom settings. Postgres lists no such setting, so only who knows the name can read or set one, and
-- only pgweave's login can learn the name. The setting of that very name holds eight characters that are new with each
-- supply, a letter for what a missing answer does, and the role that the answers are for.

-- It is immutable so that each plan looks the name up only once.
CREATE OR REPLACE FUNCTION pgweave.answers_setting() RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN (SELECT name FROM pgweave.answers_setting);
END $$;

-- A question without operands has an empty `key`. Its answer may be long, so it shares no setting with the others.
CREATE OR REPLACE FUNCTION pgweave.answer_bucket(key text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE WHEN key = '' THEN '_' ELSE '_' || (pg_catalog.hashtext(key COLLATE "C") & 255)::text END;

-- Each answer is JSON, or `e` and the number of an error. The key `*` has what a question gives while an answer is missing.
CREATE OR REPLACE FUNCTION pgweave.supply_answers(secret point, header text, questions text[], keys text[], answers text[])
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET debug_print_plan = off SET jit = off AS $$
BEGIN
    PERFORM pgweave.authorize(secret), set_config(pgweave.answers_setting(), header, true);
    PERFORM set_config(pgweave.answers_setting() || pgweave.answer_bucket(key),
        string_agg(chr(1) || left(header, 8) || question || to_json(key) || answer, ''), true)
    FROM unnest(questions, keys, answers) given (question, key, answer) GROUP BY pgweave.answer_bucket(key);
END $$;

CREATE OR REPLACE FUNCTION pgweave.forget_answers() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET debug_print_plan = off AS $$
BEGIN
    PERFORM set_config(pgweave.answers_setting(), '', true);
END $$;

-- The answer to a question for the operands in `key`. If it is missing, a notice asks the proxy, which will undo the
-- statement. An empty `asker` stands for any role. Every name is qualified, since a SET clause would be most of the time of a call.
CREATE OR REPLACE FUNCTION pgweave.lifted_value(question text, key text, asker name) RETURNS text
LANGUAGE plpgsql STABLE SECURITY DEFINER COST 10 AS $$
DECLARE
    header pg_catalog.text;
    entry pg_catalog.text;
    answer pg_catalog.text;
BEGIN
    IF pg_catalog.current_setting('debug_print_plan') OPERATOR(pg_catalog.<>) 'off' THEN
        RAISE feature_not_supported USING MESSAGE = 'code that reads other shards cannot run under debug_print_plan', HINT = 'Turn it off.';
    END IF;
    header := pg_catalog.current_setting(pgweave.answers_setting(), true);
    IF (pg_catalog.substr(header, 10) OPERATOR(pg_catalog.=) asker) IS NOT TRUE THEN
        IF (header OPERATOR(pg_catalog.<>) '') IS NOT TRUE THEN
            PERFORM pgweave.refuse_unanswered();
        ELSIF asker OPERATOR(pg_catalog.<>) '' THEN
            RAISE feature_not_supported USING MESSAGE = 'a policy, check or function that reads other shards was reached under another role',
                HINT = 'Call the SECURITY DEFINER function in a statement of its own.';
        END IF;
    END IF;
    entry := pg_catalog.concat(E'\x01', pg_catalog.left(header, 8), question, pg_catalog.to_json(key));
    answer := pg_catalog.split_part(pg_catalog.split_part(pg_catalog.current_setting(
        pgweave.answers_setting() OPERATOR(pg_catalog.||) pgweave.answer_bucket(key), true), entry, 2), E'\x01', 1);
    IF pg_catalog.starts_with(answer, '"') THEN
        RETURN answer::pg_catalog.json OPERATOR(pg_catalog.#>>) '{}';
    ELSIF answer OPERATOR(pg_catalog.=) 'null' THEN
        RETURN NULL;
    ELSIF pg_catalog.starts_with(answer, 'e') THEN
        RAISE USING ERRCODE = 'PW031', MESSAGE = pg_catalog.substr(answer, 2), SCHEMA = 'pgweave';
    ELSIF pg_catalog.substr(header, 9, 1) OPERATOR(pg_catalog.<>) 'a' THEN
        PERFORM pgweave.refuse_unanswered();
    END IF;
    RAISE INFO USING ERRCODE = 'PW030', MESSAGE = pg_catalog.concat(question, key);
    IF key OPERATOR(pg_catalog.=) '' THEN
        PERFORM pgweave.refuse_unanswered();
    END IF;
    -- The provisional value is stored as the answer, so that the question is asked only once.
    answer := coalesce(nullif(pg_catalog.split_part(pg_catalog.split_part(pg_catalog.current_setting(
        pgweave.answers_setting() OPERATOR(pg_catalog.||) pgweave.answer_bucket('*'), true),
        pg_catalog.concat(pg_catalog.left(entry, 9), question, '"*"'), 2), E'\x01', 1), ''), 'null');
    header := pg_catalog.current_setting(pgweave.answers_setting() OPERATOR(pg_catalog.||) pgweave.answer_bucket(key), true);
    header := pg_catalog.set_config(pgweave.answers_setting() OPERATOR(pg_catalog.||) pgweave.answer_bucket(key),
        pg_catalog.concat(CASE WHEN pg_catalog.starts_with(header, pg_catalog.left(entry, 9)) THEN header END, entry, answer), true);
    RETURN answer::pg_catalog.json OPERATOR(pg_catalog.#>>) '{}';
END $$;

CREATE OR REPLACE FUNCTION pgweave.refuse_unanswered() RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    RAISE feature_not_supported USING MESSAGE = 'a policy, check, default or function needs rows of other shards, which it cannot get here',
        HINT = 'Use the table in a SELECT, INSERT, UPDATE, DELETE, MERGE or COPY through pgweave.';
END $$;

-- The answer of a question that returns rows has an array for each column.
CREATE OR REPLACE FUNCTION pgweave.lifted_columns(answer text) RETURNS text[] LANGUAGE sql STABLE RETURN answer::text[];

-- Reads `value` as the type of `model`.
CREATE OR REPLACE FUNCTION pgweave.typed_like(model anyelement, value text) RETURNS anyelement LANGUAGE plpgsql STABLE AS $$
BEGIN
    model := value;
    RETURN model;
END $$;

-- Whether rows that have passed their checks are being stored again: by a move, or by a restore on the shard itself.
CREATE OR REPLACE FUNCTION pgweave.skips_lifted_checks() RETURNS boolean LANGUAGE plpgsql STABLE SECURITY DEFINER AS $$
BEGIN
    IF pg_catalog.current_setting('session_replication_role') OPERATOR(pg_catalog.=) 'replica'
        AND pg_catalog.current_setting('pgweave.copying', true) OPERATOR(pg_catalog.=) 'to' THEN
        RETURN true;
    ELSIF pg_catalog.current_setting('row_security') OPERATOR(pg_catalog.=) 'on' THEN
        RETURN false;
    END IF;
    RETURN pg_catalog.pg_has_role(session_user, current_user, 'MEMBER') AND NOT EXISTS (
        SELECT FROM pgweave.backends WHERE pid OPERATOR(pg_catalog.=) pg_catalog.pg_backend_pid()
        AND started OPERATOR(pg_catalog.=) (SELECT backend_start FROM pg_catalog.pg_stat_get_activity(pg_catalog.pg_backend_pid())));
END $$;

-- The role that a check's answers must be for. The copies of a reference table repeat a checked write as its owner.
CREATE OR REPLACE FUNCTION pgweave.checking_role() RETURNS name LANGUAGE sql STABLE
RETURN CASE WHEN pg_catalog.current_setting('pgweave.copying', true) = 'to' THEN '' ELSE current_user END;

-- What `replay` needs to know of the current role and search path: the JSON of `replay::RoleFacts`.
CREATE OR REPLACE FUNCTION pgweave.read_role_facts(schemas name[]) RETURNS json LANGUAGE sql STABLE
SET search_path = pg_catalog, pg_temp SET jit = off AS $$
WITH objects (class, oid, name, schema) AS NOT MATERIALIZED (
    SELECT tableoid, oid, proname, pronamespace FROM pg_proc UNION ALL SELECT tableoid, oid, oprname, oprnamespace FROM pg_operator
    UNION ALL SELECT tableoid, oid, typname, typnamespace FROM pg_type UNION ALL SELECT tableoid, oid, relname, relnamespace FROM pg_class
    UNION ALL SELECT tableoid, oid, collname, collnamespace FROM pg_collation)
SELECT json_build_object(
    'policies', ARRAY(
        SELECT json_build_array(nspname, relname, polname)
        FROM pg_policy JOIN pg_class c ON c.oid = polrelid JOIN pg_namespace s ON s.oid = relnamespace
        WHERE row_security_active(polrelid) AND EXISTS (SELECT FROM unnest(polroles) role WHERE role = 0 OR pg_has_role(role, 'USAGE'))),
    'shadowed', ARRAY(
        SELECT name FROM objects own JOIN pg_namespace s ON s.oid = schema
        WHERE own.oid >= 16384 AND nspname = ANY (schemas) AND nspname NOT IN ('pg_catalog', 'pgweave')
            AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = class AND objid = own.oid AND deptype = 'e')
        INTERSECT SELECT name FROM objects WHERE schema = 'pg_catalog'::regnamespace))
$$;

-- The built-in functions of these names, for a query that the proxy has made of the rows of the user's.
CREATE OR REPLACE FUNCTION pgweave.ts_stat(query text, OUT word text, OUT ndoc int, OUT nentry int) RETURNS SETOF record
LANGUAGE sql STRICT AS 'SELECT * FROM pg_catalog.ts_stat($1)';
CREATE OR REPLACE FUNCTION pgweave.ts_stat(query text, weights text, OUT word text, OUT ndoc int, OUT nentry int) RETURNS SETOF record
LANGUAGE sql STRICT AS 'SELECT * FROM pg_catalog.ts_stat($1, $2)';
CREATE OR REPLACE FUNCTION pgweave.query_to_xml(query text, nulls boolean, tableforest boolean, targetns text) RETURNS xml
LANGUAGE sql STRICT AS 'SELECT pg_catalog.query_to_xml($1, $2, $3, $4)';
