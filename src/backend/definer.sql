-- Runs statements with the rights of a SECURITY DEFINER function's owner, in a client's transaction: see definer.rs.
-- These functions run under the client's search path, so every name in them is qualified.

CREATE OR REPLACE FUNCTION pgweave.owner_number(owner name) RETURNS bigint LANGUAGE sql STABLE
RETURN ('x' || left(encode(sha256(convert_to(owner, 'UTF8')), 'hex'), 15))::bit(60)::bigint;

-- Ties a role's name to a proxy, a backend and a transaction.
CREATE OR REPLACE FUNCTION pgweave.sign_role(secret_hash bytea, role name) RETURNS text LANGUAGE sql STABLE
RETURN encode(sha256(secret_hash || int4send(pg_backend_pid()) || timestamptz_send(now()) || convert_to(role, 'UTF8')), 'hex') || role;

-- The role that has called one of pgweave's SECURITY DEFINER functions.
CREATE OR REPLACE FUNCTION pgweave.calling_role() RETURNS name LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    signed text := current_setting('pgweave.acting_as', true);
BEGIN
    IF signed <> '' AND EXISTS (SELECT FROM pgweave.proxies WHERE pgweave.sign_role(secret_hash, substr(signed, 65)::name) = signed) THEN
        RETURN substr(signed, 65);
    END IF;
    RETURN coalesce(nullif(current_setting('role'), 'none'), session_user);
END $$;

-- SQL for the constant of a type that has this text.
CREATE OR REPLACE FUNCTION pgweave.read_constant(value text, kind bigint) RETURNS text LANGUAGE sql STABLE
RETURN format('(CAST(%L AS %s))', value, format_type(kind::oid, -1));

CREATE OR REPLACE FUNCTION pgweave.run_command(command text) RETURNS SETOF void LANGUAGE plpgsql AS 'BEGIN EXECUTE command; END';

-- The body of `pgweave.run_as_N`. It has no rights of its own. Returns a letter for what it has done.
CREATE OR REPLACE FUNCTION pgweave.act_as_owner(signed text, owner name, action text, result refcursor, query text)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    opened pg_catalog.refcursor := pg_catalog.concat(result, '_open');
    changed bigint;
    letter pg_catalog.text := 'r';
BEGIN
    IF current_user OPERATOR(pg_catalog.<>) owner THEN
        RAISE feature_not_supported USING MESSAGE = 'pgweave''s function for this role has been altered', HINT = 'Restart a proxy.';
    END IF;
    PERFORM pg_catalog.set_config('pgweave.acting_as', signed, true);
    IF action OPERATOR(pg_catalog.=) 'open' THEN
        OPEN opened NO SCROLL FOR EXECUTE query;
        letter := 'o';
    ELSIF action OPERATOR(pg_catalog.=) 'spool' THEN
        -- A cursor for a utility command stores all of its rows when it is first moved.
        OPEN result NO SCROLL FOR EXECUTE pg_catalog.format('FETCH ALL FROM %I', opened);
        MOVE FORWARD 0 IN result;
        CLOSE opened;
    ELSIF action OPERATOR(pg_catalog.=) 'run' THEN
        EXECUTE query;
        GET DIAGNOSTICS changed = ROW_COUNT;
        OPEN result NO SCROLL FOR EXECUTE 'SELECT pg_catalog.generate_series(1, $1)' USING changed;
    ELSE
        BEGIN
            OPEN opened NO SCROLL FOR EXECUTE query;
        EXCEPTION WHEN invalid_cursor_definition THEN
            OPEN opened NO SCROLL FOR EXECUTE 'SELECT FROM pgweave.run_command($1)' USING query;
        END;
        letter := 'o';
    END IF;
    PERFORM pg_catalog.set_config('pgweave.acting_as', '', true);
    RETURN letter;
END $$;

-- The portal that lends a snapshot takes no parameter. So the secret is left in a setting, for the one call of
-- `pgweave.open_cursor` that follows at once. A client's code could have put another portal in that one's place.
CREATE OR REPLACE FUNCTION pgweave.lend_secret(secret point, owner name, portal text, source text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_cursors WHERE name = portal AND statement = source) THEN
        RAISE feature_not_supported USING MESSAGE = 'a function has closed one of pgweave''s cursors', HINT = 'Close cursors by their names.';
    END IF;
    PERFORM set_config('pgweave.lent_to', pgweave.owner_number(owner)::text, true),
        set_config('pgweave.lent_secret', encode(point_send(secret), 'hex'), true) IS NULL;
END $$;

CREATE OR REPLACE FUNCTION pgweave.take_lent_secret() RETURNS void LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM FROM pgweave.proxies WHERE secret_hash = sha256(decode(current_setting('pgweave.lent_secret', true), 'hex'));
    IF NOT FOUND THEN
        RAISE insufficient_privilege USING MESSAGE = 'this function is for pgweave''s own use';
    END IF;
    PERFORM set_config('pgweave.lent_secret', '', true);
END $$;

-- One of a client's names that could do more for a view's owner than for the client: a temporary type, or a function
-- that is not built in, or is neither immutable nor known to be harmless. `schemas` is the client's search path.
CREATE OR REPLACE FUNCTION pgweave.privileged_name(calls name[], words name[], schemas name[]) RETURNS name LANGUAGE sql STABLE
SET search_path = pg_catalog, pg_temp AS $$
SELECT typname FROM pg_type WHERE typnamespace = pg_my_temp_schema() AND typname = ANY (words)
UNION ALL
SELECT proname FROM pg_proc p JOIN pg_namespace s ON s.oid = pronamespace
WHERE proname = ANY (calls) AND nspname = ANY (schemas) AND NOT (p.oid < 16384 AND has_function_privilege(p.oid, 'EXECUTE') AND (
    provolatile = 'i' OR proname ~ '^(jsonb?_|to_(jsonb?|char|date|timestamp|number|tsvector|tsquery)$)' OR proname = ANY (
        '{now,clock_timestamp,statement_timestamp,transaction_timestamp,age,date,timestamp,timestamptz,timezone,date_trunc,date_part,'
        'extract,make_timestamptz,generate_series,concat,concat_ws,format,length,numeric,array_to_string,row_to_json,array_to_json,'
        'random,gen_random_uuid,current_setting}'::name[])))
LIMIT 1
$$;

-- Gives each owner of a SECURITY DEFINER function the two functions that lend its rights, and drops those of other
-- roles. So too for the owner of a view that has been granted, of a table whose intercepted rows a cascade may write,
-- and of the tables of a lifted foreign key. An owner whose role pgweave's login does not have goes without.
CREATE OR REPLACE FUNCTION pgweave.fit_definer_functions() RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own record;
    signature text;
BEGIN
    FOR own IN
        SELECT kind.*, owner, name, present.oid::regprocedure AS spare FROM (
            SELECT DISTINCT proowner, pg_get_userbyid(proowner) FROM pg_proc p JOIN pg_language l ON l.oid = prolang
            WHERE p.oid >= 16384 AND prosecdef AND lanname IN ('sql', 'plpgsql') AND pronamespace <> 'pgweave'::regnamespace
                AND pronamespace IN (SELECT oid FROM pgweave.user_schemas())
            UNION SELECT relowner, pg_get_userbyid(relowner) FROM pg_class c
            WHERE c.oid >= 16384 AND relkind = 'v' AND relnamespace IN (SELECT oid FROM pgweave.user_schemas())
                AND (relacl IS NOT NULL OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attacl IS NOT NULL))
            UNION SELECT relowner, pg_get_userbyid(relowner) FROM pg_trigger JOIN pg_class c ON c.oid = tgrelid
            WHERE tgname = ' pgweave_intercept_1' AND c.oid IN (SELECT conrelid FROM pg_constraint WHERE contype = 'f')
            UNION SELECT relowner, pg_get_userbyid(relowner) FROM pgweave.lifted_keys l
            JOIN pg_constraint ON (conrelid, conname) = (l.relation::oid, l.name) JOIN pg_class c ON c.oid IN (conrelid, confrelid)
        ) owners (id, owner) CROSS JOIN (VALUES
            ('run_as_', 'point, text, name, text, refcursor, text', 'text VOLATILE', 'BEGIN PERFORM pgweave.authorize($1); RETURN pg_catalog.concat($2, '
                'pgweave.act_as_owner(pgweave.sign_role(pg_catalog.sha256(pg_catalog.point_send($1)), $3), $3, $4, $5, $6)); END'),
            ('open_as_', '', 'void STABLE', 'BEGIN PERFORM pgweave.take_lent_secret(); PERFORM pgweave.open_cursor(); END')
        ) kind (prefix, parameters, returns, body) CROSS JOIN concat(prefix, pgweave.owner_number(owner)) name FULL JOIN (
            SELECT * FROM pg_proc WHERE pronamespace = 'pgweave'::regnamespace AND proname ~ '^(run|open)_as_\d+$'
        ) present ON proname = name::name AND proowner = id AND prosrc = body AND prosecdef AND proconfig IS NULL
        WHERE (name IS NULL OR proname IS NULL) AND pg_has_role(coalesce(id, proowner), 'USAGE') ORDER BY spare
    LOOP
        IF own.spare IS NOT NULL THEN
            EXECUTE 'DROP FUNCTION ' || own.spare;
        ELSE
            signature := format('pgweave.%I(%s)', own.name, own.parameters);
            EXECUTE format('CREATE FUNCTION %1$s RETURNS %2$s LANGUAGE plpgsql SECURITY DEFINER AS %3$L; GRANT EXECUTE ON FUNCTION %1$s TO PUBLIC',
                signature, own.returns, own.body);
            PERFORM pgweave.hand_over(signature::regprocedure, own.owner);
        END IF;
    END LOOP;
    IF FOUND THEN
        PERFORM pgweave.reset_rights(is_recent => true);
    END IF;
END $$;
