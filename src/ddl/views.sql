-- Gives a materialized view the branch through which REFRESH gets its rows from the proxy: see views.rs.

-- Postgres cannot replace a materialized view's query. So the view is made again, and so is each materialized view that
-- reads it. Returns the commands for that: every shard runs `creation`, then the home shard runs `filling`, and then every
-- shard runs `completion`. The search path makes every name in them qualified.
CREATE OR REPLACE FUNCTION pgweave.view_rebuild(target regclass, OUT creation text, OUT filling text, OUT completion text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off
SET DateStyle = ISO SET IntervalStyle = postgres SET extra_float_digits = 3 SET TimeZone = UTC AS $$
DECLARE
    held constant text := $sql$nullif(pg_catalog.current_setting('pgweave.rows', true), '')$sql$;
    views oid[];
    own record;
    query text;
    olds text[];
    renames text;
BEGIN
    WITH RECURSIVE readers (oid, depth) AS (
        SELECT target::oid, 0
        UNION
        SELECT ev_class, depth + 1 FROM readers r JOIN pg_depend ON refclassid = 'pg_class'::regclass AND refobjid = r.oid
        JOIN pg_rewrite w ON classid = w.tableoid AND objid = w.oid AND ev_class <> r.oid
        JOIN pg_class c ON c.oid = ev_class AND relkind = 'm')
    SELECT ARRAY(SELECT oid FROM readers GROUP BY oid ORDER BY max(depth), oid) INTO views;
    -- Made again as the owner's, such a grant would outlive its grantor's right.
    IF EXISTS (SELECT FROM pg_class c, LATERAL (SELECT relacl UNION ALL SELECT attacl FROM pg_attribute WHERE attrelid = c.oid) acls (acl),
               aclexplode(acl) WHERE c.oid = ANY (views) AND grantor <> relowner) THEN
        RAISE feature_not_supported USING HINT = 'Revoke that grant, refresh the view once, and grant it again.',
            MESSAGE = format('cannot make materialized view %s read its distributed tables, since a role other than the owner has granted rights on it', target);
    END IF;

    FOR own IN SELECT c.*, c.oid::regclass AS name, format('%s.pgweave_old_%s', relnamespace::regnamespace, n) AS old, n, columns.*
        FROM unnest(views) WITH ORDINALITY v (oid, n) JOIN pg_class c USING (oid), LATERAL (
            SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum) AS names,
                string_agg(format('CAST((pgweave_held::pg_catalog.text[])[%s] AS %s)', attnum, format_type(atttypid, atttypmod)), ', ' ORDER BY attnum) AS casts,
                string_agg(format('pgweave.to_text(old.%I)', attname), ', ' ORDER BY attnum) AS texts
            FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0) columns
        ORDER BY n
    LOOP
        query := pgweave.view_query(own.oid);
        IF strpos(query, 'pgweave_held') = 0 THEN
            query := format('SELECT * FROM (%s) query %s WHERE %s IS NULL UNION ALL SELECT %s FROM pg_catalog.unnest(%3$s::pg_catalog.text[]) pgweave_held',
                query, '(' || own.names || ')', held, own.casts);
        END IF;
        olds := olds || own.old;
        renames := concat(renames, format('ALTER MATERIALIZED VIEW %s RENAME TO pgweave_old_%s;', own.name, own.n));
        creation := concat(creation, format('CREATE MATERIALIZED VIEW %s %s USING %I %s %s AS %s WITH NO DATA;', own.name, '(' || own.names || ')',
            (SELECT amname FROM pg_am WHERE oid = own.relam),
            (SELECT 'WITH (' || string_agg(format('%s%I = %L', prefix, option_name, option_value), ', ') || ')'
             FROM (VALUES ('', own.reloptions), ('toast.', (SELECT reloptions FROM pg_class WHERE oid = own.reltoastrelid))) o (prefix, options),
                pg_options_to_table(options)),
            (SELECT format('TABLESPACE %I', spcname) FROM pg_tablespace WHERE oid = own.reltablespace), query));
        -- REFRESH runs the view's code with its owner's rights.
        creation := creation || format('ALTER MATERIALIZED VIEW %s OWNER TO %s;', own.name, own.relowner::regrole);
        IF own.relispopulated THEN
            filling := concat(filling, format($sql$SELECT pgweave.hold_rows(ARRAY(SELECT ARRAY[%s]::pg_catalog.text[]::pg_catalog.text FROM %s old));
                REFRESH MATERIALIZED VIEW %s; SET LOCAL pgweave.rows = '';$sql$, own.texts, own.old, own.name));
        END IF;
    END LOOP;
    creation := renames || creation;

    SELECT string_agg(command || ';', '' ORDER BY step, command) INTO completion FROM (
        -- What reads the views is stored again, and then means the new ones.
        SELECT DISTINCT 1, CASE
            WHEN c.relkind = 'v' AND ev_type = '1' THEN concat('CREATE OR REPLACE VIEW ', c.oid::regclass,
                ' WITH (' || array_to_string(c.reloptions, ', ') || ')', ' AS ', pgweave.view_query(c.oid))
            WHEN ev_type <> '1' THEN 'CREATE OR REPLACE' || substr(pg_get_ruledef(w.oid), length('CREATE') + 1)
            WHEN classid = 'pg_proc'::regclass THEN pg_get_functiondef(objid)
            WHEN p.oid IS NOT NULL THEN concat(format('ALTER POLICY %I ON %s', polname, polrelid::regclass),
                ' USING (' || pg_get_expr(polqual, polrelid) || ')', ' WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')') END
        FROM pg_depend LEFT JOIN pg_rewrite w ON classid = w.tableoid AND objid = w.oid LEFT JOIN pg_class c ON c.oid = ev_class
        LEFT JOIN pg_policy p ON classid = p.tableoid AND objid = p.oid
        WHERE refclassid = 'pg_class'::regclass AND refobjid = ANY (views)
      UNION ALL
        SELECT 2, 'DROP MATERIALIZED VIEW ' || array_to_string(olds, ', ')
      UNION ALL
        -- Default privileges have applied to the new view.
        SELECT 3, format('REVOKE ALL ON %s FROM %s', c.oid::regclass, (
            SELECT string_agg(coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'), ', ') FROM (
                SELECT grantee FROM pg_default_acl, aclexplode(defaclacl) UNION SELECT relowner) holders))
        FROM pg_class c WHERE oid = ANY (views) AND (relacl IS NOT NULL OR EXISTS (SELECT FROM pg_default_acl))
      UNION ALL
        SELECT 4, format('GRANT %s %s ON %s TO %s %s', privilege_type, '(' || quote_ident(attname) || ')', c.oid::regclass,
            coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'), CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END)
        FROM pg_class c, LATERAL (
            SELECT NULL::name, coalesce(relacl, acldefault('r', relowner)) WHERE relacl IS NOT NULL OR EXISTS (SELECT FROM pg_default_acl)
            UNION ALL SELECT attname, attacl FROM pg_attribute WHERE attrelid = c.oid) acls (attname, acl), aclexplode(acl)
        WHERE c.oid = ANY (views)
      UNION ALL
        SELECT 5,
            pg_get_indexdef(indexrelid) || CASE WHEN indisclustered THEN format('; ALTER MATERIALIZED VIEW %s CLUSTER ON %I', indrelid::regclass, relname) ELSE '' END
                || coalesce((SELECT format('; ALTER INDEX %s SET TABLESPACE %I', indexrelid::regclass, spcname) FROM pg_tablespace WHERE oid = reltablespace), '')
                || coalesce('; COMMENT ON INDEX ' || indexrelid::regclass || ' IS ' || quote_literal(obj_description(indexrelid, 'pg_class')), '')
        FROM pg_index JOIN pg_class c ON c.oid = indexrelid WHERE indrelid = ANY (views) AND indisvalid
      UNION ALL
        SELECT 5, pg_get_statisticsobjdef(oid) FROM pg_statistic_ext WHERE stxrelid = ANY (views)
      UNION ALL
        SELECT 5, format('ALTER MATERIALIZED VIEW %s ALTER %I SET STATISTICS %s', attrelid::regclass, attname, attstattarget)
        FROM pg_attribute WHERE attrelid = ANY (views) AND attnum > 0 AND attstattarget >= 0
      UNION ALL
        SELECT 5, format('COMMENT ON %s %s%s IS %L', CASE objsubid WHEN 0 THEN 'MATERIALIZED VIEW' ELSE 'COLUMN' END, objoid::regclass,
            '.' || quote_ident(attname), description)
        FROM pg_description LEFT JOIN pg_attribute ON (attrelid, attnum) = (objoid, objsubid)
        WHERE classoid = 'pg_class'::regclass AND objoid = ANY (views)
    ) commands (step, command);
END $$;

-- Applies a view's CHECK OPTION, for a write that has gone to the view's table.
CREATE OR REPLACE FUNCTION pgweave.check_option(is_shown boolean, view text) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF is_shown IS NOT TRUE THEN
        RAISE with_check_option_violation USING MESSAGE = pg_catalog.format('new row violates check option for view "%s"', view);
    END IF;
    RETURN true;
END $$;
