-- The shards' side of lifted triggers, which the proxy fires. The proxy sets `pgweave.firing` during each write that it
-- will fire triggers for.

-- Names a trigger in the lists of the stub that pgweave puts in front of a trigger function's body.
CREATE OR REPLACE FUNCTION pgweave.trigger_key(schema name, relation name, trigger name) RETURNS text LANGUAGE sql STABLE
RETURN pg_catalog.encode(pg_catalog.convert_to(schema, 'UTF8') || '\x00'::bytea || pg_catalog.convert_to(relation, 'UTF8') || '\x00'::bytea
    || pg_catalog.convert_to(trigger, 'UTF8'), 'hex');

-- Called before an event is queued. The first call tells the proxy, by an INFO that `client_min_messages` cannot hide.
CREATE OR REPLACE FUNCTION pgweave.expect_trigger_events(relation oid) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('pgweave.firing', true) IS DISTINCT FROM 'on' THEN
        RAISE feature_not_supported USING
            MESSAGE = format('table "%s" has a trigger that needs several shards, so code that runs on one shard cannot write it',
                (SELECT relname FROM pg_class WHERE oid = relation)),
            HINT = 'Write it through pgweave, with a statement of its own or from a function in SQL or PL/pgSQL.',
            SCHEMA = 'pgweave', CONSTRAINT = 'lifted';
    END IF;
    SET CONSTRAINTS pgweave.trigger_events_taken DEFERRED;
    RAISE INFO USING MESSAGE = 'trigger events', ERRCODE = 'PW021';
    PERFORM set_config('pgweave.expects_events', 'on', true);
END $$;

-- The stub calls this in place of an AFTER trigger's or a statement trigger's own code. It has the stub's rights, so
-- the event's author is the role that the code would have run as.
CREATE OR REPLACE FUNCTION pgweave.queue_trigger(relation oid, trigger name, operation text, old_row anyelement, new_row anyelement)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    -- Under the usual settings, a row's text reads back as it is. That spares the time of SET clauses.
    is_plain boolean := pg_catalog.concat(pg_catalog.current_setting('DateStyle'), pg_catalog.current_setting('IntervalStyle'))
        OPERATOR(pg_catalog.~~) 'ISO,____postgres' AND pg_catalog.current_setting('extra_float_digits')::int OPERATOR(pg_catalog.>) 0;
BEGIN
    IF (pg_catalog.current_setting('pgweave.expects_events', true) OPERATOR(pg_catalog.=) 'on') IS NOT TRUE THEN
        PERFORM pgweave.expect_trigger_events(relation);
    END IF;
    -- concat, because a cast to text could be a user's function. It gives an empty string for no row.
    IF is_plain THEN
        INSERT INTO pgweave.trigger_events (relation, trigger, operation, old, new)
        VALUES (relation, trigger, operation, pg_catalog.concat(old_row), pg_catalog.concat(new_row));
    ELSE
        INSERT INTO pgweave.trigger_events (relation, trigger, operation, old, new)
        VALUES (relation, trigger, operation, pgweave.to_text(old_row), pgweave.to_text(new_row));
    END IF;
END $$;

-- The statement by which the stub queues the rows of a trigger's transition tables. Only the trigger's own function can
-- read those. A row trigger queues them at its first row.
CREATE OR REPLACE FUNCTION pgweave.transition_sql(relation oid, trigger name, operation text, level text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    queued text := coalesce(current_setting('pgweave.transitions', true), '');
    own text := format(' %s%s%I ', relation, operation, trigger);
BEGIN
    IF level = 'ROW' AND strpos(queued, own) > 0 THEN
        RETURN '';
    END IF;
    PERFORM set_config('pgweave.transitions', queued || own, true) WHERE level = 'ROW';
    RETURN string_agg(format(
        'INSERT INTO pgweave.trigger_events (relation, trigger, operation, is_transition, %I) SELECT %s, %L, %L, true, pgweave.to_text(r.*) FROM %I r',
        side, relation, trigger, operation, name), ';')
    FROM pg_trigger, LATERAL (VALUES ('old', tgoldtable), ('new', tgnewtable)) sides (side, name)
    WHERE tgrelid = relation AND tgname = trigger AND name IS NOT NULL;
END $$;

-- The first BEFORE ROW trigger of a table that has lifted ones. It queues the row and skips the write, unless the proxy
-- has approved the row. Its WHEN clause has put the writing role in `pgweave.writer`.
CREATE OR REPLACE FUNCTION pgweave.intercept_row() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET extra_float_digits = 3 SET DateStyle = ISO SET IntervalStyle = postgres AS $$
DECLARE
    old_place tid := CASE WHEN TG_OP <> 'INSERT' THEN OLD.ctid END;
    approval tid := nullif(current_setting('pgweave.approval', true), '');
    approved text;
BEGIN
    IF approval IS NOT NULL THEN
        DELETE FROM pgweave.approved_rows
        WHERE ctid = approval AND (xid, relation, operation) = (pg_current_xact_id(), TG_RELID, TG_OP) AND place IS NOT DISTINCT FROM old_place
        RETURNING content INTO approved;
        IF FOUND THEN
            PERFORM set_config('pgweave.approved', approved, true);
            RETURN CASE WHEN TG_OP = 'DELETE' THEN OLD ELSE NEW END;
        END IF;
    END IF;
    IF current_setting('pgweave.expects_events', true) IS DISTINCT FROM 'on' THEN
        PERFORM pgweave.expect_trigger_events(TG_RELID);
    END IF;
    INSERT INTO pgweave.trigger_events (author, depth, is_intercepted, relation, operation, old, new, place)
    VALUES (current_setting('pgweave.writer'), pg_trigger_depth() + (current_setting('pgweave.cascading', true) IS NOT DISTINCT FROM 'on')::int,
        true, TG_RELID, TG_OP, concat(OLD), concat(NEW), old_place);
    RETURN NULL;
END $$;

-- Fires next, and replaces the row by the approved one. Reading a row runs its domains' checks, so this must not have
-- pgweave's rights. Those checks, and a `regclass` in the row, need the client's search path.
CREATE OR REPLACE FUNCTION pgweave.restore_row() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP OPERATOR(pg_catalog.=) 'DELETE' THEN
        RETURN OLD;
    END IF;
    RETURN pg_catalog.record_in(pg_catalog.textout(pg_catalog.current_setting('pgweave.approved')), pg_catalog.pg_typeof(NEW), -1);
END $$;

-- Lets one write of a row pass `intercept_row`.
CREATE OR REPLACE FUNCTION pgweave.approve_row(secret point, relation regclass, operation text, place tid, content text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    approval tid;
BEGIN
    PERFORM pgweave.authorize(secret);
    INSERT INTO pgweave.approved_rows VALUES (pg_current_xact_id(), relation, operation, place, content) RETURNING ctid INTO approval;
    PERFORM set_config('pgweave.approval', approval::text, true);
END $$;

-- Returns whether the last approval was still unused.
CREATE OR REPLACE FUNCTION pgweave.withdraw_approval(secret point) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    PERFORM pgweave.authorize(secret);
    DELETE FROM pgweave.approved_rows WHERE ctid = nullif(current_setting('pgweave.approval', true), '')::tid AND xid = pg_current_xact_id();
    RETURN FOUND;
END $$;

-- Keeps a transaction from committing with an event that the proxy has not taken.
CREATE OR REPLACE FUNCTION pgweave.assert_fired() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET enable_seqscan = off AS $$
BEGIN
    IF EXISTS (SELECT FROM pgweave.trigger_events WHERE ctid OPERATOR(pg_catalog.=) NEW.ctid) THEN
        RAISE feature_not_supported USING MESSAGE = 'a table whose trigger needs several shards cannot be written on one shard alone',
            HINT = 'Write it through pgweave, and leave pgweave.firing unset.';
    END IF;
    RETURN NULL;
END $$;

DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_catalog.pg_trigger WHERE tgrelid = 'pgweave.trigger_events'::regclass) THEN
        CREATE CONSTRAINT TRIGGER trigger_events_taken AFTER INSERT ON pgweave.trigger_events INITIALLY DEFERRED FOR EACH ROW
            WHEN (pgweave.note_queued(NEW.tableoid, NEW.ctid)) EXECUTE FUNCTION pgweave.assert_fired();
        ALTER TABLE pgweave.trigger_events ENABLE ALWAYS TRIGGER trigger_events_taken;
    END IF;
END $$;

-- Removes and returns queued events. Those up to position `after` have been taken before.
CREATE OR REPLACE FUNCTION pgweave.take_trigger_events(secret point, after bigint, most int) RETURNS SETOF pgweave.trigger_events
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    listed tid[] := CASE WHEN current_setting('transaction_isolation') = 'serializable' THEN pgweave.queued_rows('pgweave.trigger_events', after) END;
BEGIN
    PERFORM pgweave.authorize(secret), set_config('pgweave.expects_events', '', true), set_config('pgweave.transitions', '', true);
    RETURN QUERY WITH taken AS (
        DELETE FROM pgweave.trigger_events WHERE ctid = ANY (coalesce(listed[:most], ARRAY(
            SELECT ctid FROM pgweave.trigger_events WHERE xid = pg_current_xact_id() AND position > after ORDER BY position LIMIT most)))
        RETURNING *
    ) SELECT * FROM taken ORDER BY position;
END $$;

-- Installation ---------------------------------------------------------------------------------------------------------

-- Gives exactly the listed functions a stub, and exactly the listed tables the triggers that intercept their rows. The
-- arguments are the JSON of `ddl::lift::StubbedFunction` and `InterceptedTable`. Returns whether anything has changed.
CREATE OR REPLACE FUNCTION pgweave.lift_triggers(secret point, functions jsonb, tables jsonb) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET check_function_bodies = off AS $$
DECLARE
    own record;
    muted boolean;
    has_changed boolean := false;
BEGIN
    PERFORM pgweave.authorize(secret);
    muted := pgweave.mute_event_triggers();
    FOR own IN
        SELECT p.oid, coalesce(source, pgweave.prosrc(prosrc)) AS source FROM pg_proc p LEFT JOIN (
            SELECT to_regprocedure(name || '()')::oid AS oid, source FROM jsonb_to_recordset(functions) given (name text, source text)) wanted USING (oid)
        WHERE p.oid >= 16384 AND prorettype = 'trigger'::regtype AND pgweave.unwrapped_body(prosrc) <> coalesce(source, pgweave.prosrc(prosrc))
    LOOP
        has_changed := pgweave.set_source(own.oid, own.source) OR has_changed;
    END LOOP;
    FOR own IN
        SELECT coalesce(relation, tgrelid) AS relation, coalesce(wanted.name, tgname) AS name, events, clauses FROM (
            SELECT given.name::regclass::oid AS relation, steps.*, events FROM jsonb_to_recordset(tables) given (name text, events text), (VALUES
                (' pgweave_intercept_1'::name, 'WHEN (set_config(''pgweave.writer'', current_user, true) IS NOT NULL) EXECUTE FUNCTION pgweave.intercept_row'),
                (' pgweave_intercept_2', 'EXECUTE FUNCTION pgweave.restore_row')) steps (name, clauses)
        ) wanted FULL JOIN (SELECT * FROM pg_trigger WHERE tgname ~ '^ pgweave_intercept') present ON (tgrelid, tgname) = (relation, name)
        WHERE (tgargs = convert_to(events, getdatabaseencoding()) || '\x00'::bytea AND tgenabled = 'O') IS NOT TRUE
    LOOP
        has_changed := true;
        EXECUTE CASE WHEN own.events IS NULL THEN format('DROP TRIGGER %I ON %s', own.name, own.relation::regclass)
            ELSE format('CREATE OR REPLACE TRIGGER %I BEFORE %s ON %s FOR EACH ROW %s(%2$L)', own.name, own.events, own.relation::regclass, own.clauses) END;
    END LOOP;
    PERFORM pgweave.unmute_event_triggers(muted);
    RETURN has_changed;
END $$;
