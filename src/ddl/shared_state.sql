-- Finds the stored code that reads a backend's clock or sequence values, and stores it again: see shared_state.rs.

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
-- stored again by running `command`, the code and `rest`. Only the defaults of the tables in `written` count, and only
-- new checks, since adding a check reads all the rows.
CREATE OR REPLACE FUNCTION pgweave.backend_readers(written text[])
RETURNS TABLE (routine oid, owner name, command text, code text, rest text) LANGUAGE plpgsql STABLE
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
SELECT NULL::oid, pg_get_userbyid(proowner), head, arguments, substr(pg_get_functiondef(oid), length(head || arguments) + 1)
FROM routines, pg_get_function_arguments(oid) arguments,
    format('CREATE OR REPLACE %s %s.%I(', CASE prokind WHEN 'p' THEN 'PROCEDURE' ELSE 'FUNCTION' END, pronamespace::regnamespace, proname) head
WHERE pgweave.reads_backend(proargdefaults) AND pgweave.reads_backend(prosqlbody) IS NOT TRUE
UNION ALL
SELECT oid, NULL, '', prosrc, '' FROM routines
WHERE prosrc ~* '\m(now|\w+_timestamp|current_(date|time)|localtime\w*|currval|lastval)\M' AND strpos(prosrc, '/*pgweave[*/') = 0
UNION ALL
SELECT NULL, pg_get_userbyid(proowner), '', pg_get_functiondef(oid), '' FROM routines WHERE pgweave.reads_backend(prosqlbody)
UNION ALL
SELECT NULL, owner, concat('CREATE OR REPLACE VIEW ', r.oid::regclass, ' WITH (' || array_to_string(reloptions, ', ') || ')', ' AS '),
    pgweave.view_query(r.oid), ''
FROM relations r JOIN pg_rewrite ON ev_class = r.oid AND ev_type = '1' WHERE relkind = 'v' AND pgweave.reads_backend(ev_action)
UNION ALL
SELECT NULL, owner, format('ALTER POLICY %I ON %s %s (', polname, r.oid::regclass, clause), pg_get_expr(tree, r.oid), ')'
FROM relations r JOIN pg_policy ON polrelid = r.oid, LATERAL (VALUES ('USING', polqual), ('WITH CHECK', polwithcheck)) e (clause, tree)
WHERE pgweave.reads_backend(tree)
UNION ALL
-- Replacing a trigger enables it, on every partition.
SELECT NULL, owner, 'CREATE OR REPLACE', substr(pg_get_triggerdef(t.oid), length('CREATE') + 1), ''
FROM relations r JOIN pg_trigger t ON tgrelid = r.oid
WHERE tgenabled = 'O' AND tgconstraint = 0 AND tgparentid = 0 AND (relkind <> 'p' OR age(t.xmin) <= 0) AND tgname !~ '^ pgweave_'
    AND pgweave.reads_backend(tgqual)
UNION ALL
SELECT NULL, owner, format('ALTER TABLE ONLY %s ALTER %I SET DEFAULT ', r.oid::regclass, attname), pg_get_expr(adbin, r.oid), ''
FROM relations r JOIN pg_attrdef ON adrelid = r.oid JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
WHERE r.oid IN (SELECT to_regclass(name) FROM unnest(written) name) AND pgweave.reads_backend(adbin)
UNION ALL
SELECT NULL, pg_get_userbyid(typowner), format('ALTER DOMAIN %s SET DEFAULT ', t.oid::regtype), pg_get_expr(typdefaultbin, 0), ''
FROM pg_type t JOIN pgweave.user_schemas() s ON s.oid = typnamespace WHERE typtype = 'd' AND pgweave.reads_backend(typdefaultbin)
UNION ALL
SELECT NULL, coalesce(owner, pg_get_userbyid(typowner)), CASE contypid
        WHEN 0 THEN format('ALTER TABLE %s DROP CONSTRAINT %I, ADD CONSTRAINT %2$I ', r.oid::regclass, conname)
        ELSE format('ALTER DOMAIN %s DROP CONSTRAINT %I; ALTER DOMAIN %1$s ADD CONSTRAINT %2$I ', contypid::regtype, conname) END,
    pg_get_constraintdef(c.oid), ''
FROM pg_constraint c JOIN pgweave.user_schemas() s ON s.oid = connamespace
LEFT JOIN relations r ON r.oid = conrelid LEFT JOIN pg_type t ON t.oid = contypid
WHERE contype = 'c' AND coninhcount = 0 AND age(c.xmin) <= 0 AND obj_description(c.oid, 'pg_constraint') IS NULL
    AND pgweave.reads_backend(conbin);
END $$;

-- Reading code can run a domain's check, so it is stored again with its owner's rights. Code that its owner could not
-- create today stays as it is.
CREATE OR REPLACE FUNCTION pgweave.store_code(owner name, command text) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET IntervalStyle = postgres SET check_function_bodies = off SET client_min_messages = error AS $$
DECLARE
    runner text := format('pgweave.store_code_%s(text)', pg_backend_pid());
BEGIN
    EXECUTE format('CREATE FUNCTION %s RETURNS void LANGUAGE plpgsql SECURITY DEFINER AS %L', runner, 'BEGIN EXECUTE $1; END');
    PERFORM pgweave.hand_over(runner::regprocedure, owner);
    EXECUTE 'SELECT ' || replace(runner, '(text)', '($1)') USING command;
    EXECUTE 'DROP FUNCTION ' || runner;
EXCEPTION WHEN syntax_error_or_access_rule_violation OR integrity_constraint_violation OR object_in_use OR feature_not_supported THEN
END $$;
