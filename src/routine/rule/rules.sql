-- The shards' side of lifted rules, which the proxy applies. On a table such a rule is disabled, and listed in
-- `pgweave.lifted_rules`.

-- `pg_rewrite.ev_enabled` as the user has set it.
CREATE OR REPLACE FUNCTION pgweave.ev_enabled(state "char", relation oid, rule name) RETURNS "char"
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN CASE WHEN EXISTS (SELECT FROM pgweave.lifted_rules l WHERE (l.relation::oid, l.name) = ($2, $3)) THEN 'O'::"char" ELSE state END;

CREATE OR REPLACE FUNCTION pgweave.is_lifted_rule(relation oid, rule name) RETURNS boolean LANGUAGE sql STABLE
RETURN pgweave.ev_enabled('D', relation, rule) = 'O';

-- Keeps a cascade, or code that runs on one shard, from writing past the disabled rules. See `pgweave.approve_row`.
CREATE OR REPLACE FUNCTION pgweave.assert_rules_applied() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF pg_trigger_depth() > 1 OR NOT EXISTS (
            SELECT FROM pgweave.approved_rows WHERE (xid, relation, operation) = (pg_current_xact_id(), TG_RELID, 'RULES')) THEN
        RAISE feature_not_supported USING
            MESSAGE = format('table "%s" has a rule that needs several shards, so only a statement of its own can write it', TG_TABLE_NAME),
            HINT = 'Write it through pgweave, and not by a cascade, a view or a CTE.', SCHEMA = 'pgweave', CONSTRAINT = 'lifted';
    END IF;
    RETURN CASE WHEN TG_OP = 'DELETE' THEN OLD ELSE NEW END;
END $$;

CREATE OR REPLACE FUNCTION pgweave.end_rules(secret point, relation regclass) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgweave.authorize(secret);
    DELETE FROM pgweave.approved_rows WHERE ctid = (
        SELECT ctid FROM pgweave.approved_rows a WHERE (xid, a.relation, operation) = (pg_current_xact_id(), $2::oid, 'RULES') LIMIT 1);
END $$;

-- Lifts exactly the listed rules, given as the JSON of `ddl::lift_rules::LiftedRule`. Returns whether anything has changed.
CREATE OR REPLACE FUNCTION pgweave.lift_rules(secret point, rules jsonb) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own record;
    muted boolean;
    has_changed boolean := false;
BEGIN
    PERFORM pgweave.authorize(secret);
    muted := pgweave.mute_event_triggers();
    DELETE FROM pgweave.lifted_rules WHERE (relation::oid, name) NOT IN (SELECT ev_class, rulename FROM pg_rewrite);
    FOR own IN
        SELECT relation, name, given.name IS NOT NULL AS is_wanted, relkind <> 'v' AS is_table
        FROM (SELECT "table"::regclass AS relation, name FROM jsonb_to_recordset(rules) r ("table" text, name name)) given
        FULL JOIN pgweave.lifted_rules present USING (relation, name) JOIN pg_class c ON c.oid = relation
        WHERE given.name IS NULL OR present.name IS NULL
    LOOP
        has_changed := true;
        DELETE FROM pgweave.lifted_rules WHERE (relation, name) = (own.relation, own.name);
        INSERT INTO pgweave.lifted_rules SELECT own.relation, own.name WHERE own.is_wanted;
        -- Postgres accepts no write of a view whose rules are disabled, and pgweave itself writes no view.
        IF own.is_table THEN
            EXECUTE format('ALTER TABLE %s %s RULE %I', own.relation, CASE WHEN own.is_wanted THEN 'DISABLE' ELSE 'ENABLE' END, own.name);
        END IF;
    END LOOP;
    FOR own IN
        SELECT coalesce(ev_class, tgrelid)::regclass AS relation, events FROM (
            SELECT ev_class, string_agg(DISTINCT CASE ev_type WHEN '2' THEN 'UPDATE' WHEN '3' THEN 'INSERT' ELSE 'DELETE' END, ' OR ') AS events
            FROM pg_rewrite JOIN pgweave.lifted_rules ON (relation::oid, name) = (ev_class, rulename) WHERE ev_enabled = 'D' GROUP BY 1
        ) wanted FULL JOIN (SELECT * FROM pg_trigger WHERE tgname = ' pgweave_rules') present ON tgrelid = ev_class
        WHERE (tgargs = convert_to(events, 'UTF8') || '\x00'::bytea AND tgenabled = 'O') IS NOT TRUE
    LOOP
        EXECUTE CASE WHEN own.events IS NULL THEN format('DROP TRIGGER " pgweave_rules" ON %s', own.relation) ELSE format(
            'CREATE OR REPLACE TRIGGER " pgweave_rules" BEFORE %s ON %s FOR EACH ROW EXECUTE FUNCTION pgweave.assert_rules_applied(%1$L)',
            own.events, own.relation) END;
    END LOOP;
    PERFORM pgweave.unmute_event_triggers(muted);
    RETURN has_changed;
END $$;
