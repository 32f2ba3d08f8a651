-- The shard's side of a write to a reference table. The proxy's side is in reference/.
--
-- `pgweave.copying` is `from` while the home shard runs the write, `to` while another shard repeats its changes, and
-- `all` while a TRUNCATE runs on every shard.

CREATE OR REPLACE FUNCTION pgweave.admit_write() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    copying text := coalesce(current_setting('pgweave.copying', true), '');
BEGIN
    IF (CASE TG_OP WHEN 'TRUNCATE' THEN copying <> 'all' OR pg_trigger_depth() > 1 ELSE copying NOT IN ('from', 'to') END) THEN
        RAISE feature_not_supported USING MESSAGE = format('reference table "%s" cannot be written on one shard alone', TG_TABLE_NAME),
            HINT = 'Write it through pgweave, with a statement of its own.';
    END IF;
    RETURN NULL;
END $$;

-- The home shard ------------------------------------------------------------------------------------------------------

-- Numbers each change. Their order decides whether a unique index accepts them, but AFTER triggers fire in another
-- order once statements nest. A trigger's WHEN clause runs as its row changes, so it calls this. Any role can call this
-- function, so the rows themselves are captured by the trigger. The proxy starts the count in `pgweave.change`.
CREATE OR REPLACE FUNCTION pgweave.number_change(relation oid, place tid, is_insert boolean) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    INSERT INTO pgweave.change_order VALUES (pg_catalog.pg_current_xact_id(), relation, place, is_insert, pg_catalog.set_config('pgweave.change',
        (pg_catalog.current_setting('pgweave.change')::bigint OPERATOR(pg_catalog.+) 1)::pg_catalog.text, true)::bigint);
    RETURN true;
END $$;

-- This trigger fires when the row's foreign keys are checked, so changes numbered above `checked_after` came too late
-- to satisfy them. The settings give each value one text form, as in `pgweave.row_text`.
CREATE OR REPLACE FUNCTION pgweave.capture_change() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET enable_seqscan = off SET jit = off
SET search_path = pg_catalog, pg_temp SET extra_float_digits = 3 SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC
SET bytea_output = hex AS $$
DECLARE
    old_place tid := CASE WHEN TG_OP <> 'INSERT' THEN OLD.ctid END;
    new_place tid := CASE WHEN TG_OP <> 'DELETE' THEN NEW.ctid END;
    is_serializable boolean := current_setting('transaction_isolation') = 'serializable';
    number bigint;
    queued tid;
BEGIN
    IF is_serializable THEN
        -- Unlike an index scan, ON CONFLICT finds the row without a predicate lock.
        INSERT INTO pgweave.change_order AS o VALUES (pg_current_xact_id(), TG_RELID, coalesce(old_place, new_place), old_place IS NULL, 0)
        ON CONFLICT (xid, relation, place, is_insert) DO UPDATE SET position = o.position RETURNING ctid INTO queued;
        DELETE FROM pgweave.change_order WHERE ctid = queued AND position > 0 RETURNING position INTO STRICT number;
    ELSE
        DELETE FROM pgweave.change_order
        WHERE (xid, relation, place, is_insert) = (pg_current_xact_id(), TG_RELID, coalesce(old_place, new_place), old_place IS NULL)
        RETURNING position INTO STRICT number;
    END IF;
    -- concat, because a cast to text could be a user's function.
    INSERT INTO pgweave.changes
    VALUES (pg_current_xact_id(), number, current_setting('pgweave.change')::bigint, TG_RELID,
            nullif(concat(OLD), ''), nullif(concat(NEW), ''), old_place, new_place)
    RETURNING ctid INTO queued;
    IF is_serializable THEN
        PERFORM pgweave.note_queued('pgweave.changes'::regclass, queued);
    END IF;
    RETURN NULL;
END $$;

-- Removes and returns captured changes. It starts after position `after`, so that a long transaction does not scan the
-- dead rows of earlier calls again and again.
CREATE OR REPLACE FUNCTION pgweave.take_changes(secret point, after bigint, most int, most_bytes int)
RETURNS TABLE (number bigint, has_more boolean, relation oid, old text, new text, old_place tid, new_place tid, checked_after bigint)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    queued tid[] := CASE WHEN current_setting('transaction_isolation') = 'serializable' THEN pgweave.queued_rows('pgweave.changes', after) END;
BEGIN
    PERFORM pgweave.authorize(secret), set_config('pgweave.copying', '', true);
    RETURN QUERY WITH listed AS MATERIALIZED (
        SELECT ctid, row_number() OVER earlier <= most AND sum(size) OVER earlier - size < most_bytes AS fits FROM (
            SELECT ctid, position, coalesce(octet_length(c.old), 0) + coalesce(octet_length(c.new), 0) AS size FROM pgweave.changes c
            WHERE ctid = ANY (coalesce(queued[:most + 1], ARRAY(
                SELECT ctid FROM pgweave.changes WHERE xid = pg_current_xact_id() AND position > after ORDER BY position LIMIT most + 1)))) next
        WINDOW earlier AS (ORDER BY position)
    ), taken AS (
        DELETE FROM pgweave.changes WHERE ctid = ANY (ARRAY(SELECT ctid FROM listed WHERE fits)) RETURNING *
    ) SELECT position, EXISTS (SELECT FROM listed WHERE NOT fits), t.relation, t.old, t.new, t.old_place, t.new_place, t.checked_after
    FROM taken t ORDER BY position;
END $$;

-- The other shards ----------------------------------------------------------------------------------------------------

-- With `skips_checks`, no foreign key acts until the copying ends.
CREATE OR REPLACE FUNCTION pgweave.set_copying(secret point, copying boolean, skips_checks boolean) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgweave.authorize(secret), set_config('pgweave.copying', CASE WHEN copying THEN 'to' ELSE '' END, true);
    IF copying AND skips_checks AND current_setting('session_replication_role') <> 'replica' THEN
        PERFORM set_config('session_replication_role', 'replica', true), set_config('pgweave.skips_checks', 'on', true);
    ELSIF NOT copying AND current_setting('pgweave.skips_checks', true) = 'on' THEN
        PERFORM set_config('session_replication_role', 'origin', true), set_config('pgweave.skips_checks', '', true);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgweave.row_text(value anyelement) RETURNS text LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET extra_float_digits = 3 SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC
SET bytea_output = hex AS $$
BEGIN
    RETURN concat(value);
END $$;

-- The settings force a nested loop, which changes the rows in the order of the list.
CREATE OR REPLACE FUNCTION pgweave.change_in_order(change text, places tid[], news text[]) RETURNS void LANGUAGE plpgsql
SET enable_hashjoin = off SET enable_mergejoin = off SET enable_seqscan = off SET jit = off SET xmloption = content AS $$
BEGIN
    EXECUTE change USING places, news;
END $$;

-- Runs a `find` query that has a unique key. A scan of the whole copy would put a SERIALIZABLE transaction in conflict
-- with every other writer of the table.
CREATE OR REPLACE FUNCTION pgweave.find_by_key(find text, olds text[]) RETURNS TABLE (number bigint, place tid) LANGUAGE plpgsql
SET enable_hashjoin = off SET enable_mergejoin = off SET enable_seqscan = off SET enable_material = off AS $$
BEGIN
    RETURN QUERY EXECUTE find USING olds;
END $$;

-- The query `find` locks the row for each of `olds` that is not NULL. If one is missing, this returns false and changes
-- nothing.
CREATE OR REPLACE FUNCTION pgweave.apply_changes(find text, change text, olds text[], news text[]) RETURNS boolean
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    places pg_catalog.tid[] := pg_catalog.array_fill(NULL::pg_catalog.tid, ARRAY[pg_catalog.cardinality(olds)]);
    missing int := pg_catalog.cardinality(pg_catalog.array_remove(olds, NULL));
    number int;
    place pg_catalog.tid;
BEGIN
    IF missing::boolean THEN
        FOR number, place IN EXECUTE find USING olds LOOP
            places[number] := place;
            missing := missing OPERATOR(pg_catalog.-) 1;
        END LOOP;
    END IF;
    IF missing::boolean THEN
        RETURN false;
    ELSIF pg_catalog.length(change)::boolean THEN
        PERFORM pgweave.change_in_order(change, places, news);
    END IF;
    RETURN true;
END $$;

-- Whether the current role has the rights to repeat a change itself.
CREATE OR REPLACE FUNCTION pgweave.may_apply(relation regclass, rights text[]) RETURNS boolean LANGUAGE sql STABLE
RETURN NOT pg_catalog.row_security_active(relation)
    AND true = ALL (SELECT pg_catalog.has_table_privilege(relation, needed) FROM pg_catalog.unnest(rights) needed);

-- The part of a client's search path that is safe to use with the current role's rights, for the table's own
-- expressions.
CREATE OR REPLACE FUNCTION pgweave.trusted_path(schemas name[]) RETURNS text LANGUAGE sql STABLE
RETURN pg_catalog.concat_ws(', ', 'pg_catalog', (
    SELECT pg_catalog.string_agg(pg_catalog.quote_ident(nspname), ', ' ORDER BY n) FROM pg_catalog.unnest(schemas) WITH ORDINALITY s (nspname, n)
    JOIN pg_catalog.pg_namespace USING (nspname) JOIN pg_catalog.pg_roles r ON r.oid = nspowner
    WHERE nspname !~ '^pg_' AND (nspname = 'public' OR rolsuper OR pg_catalog.pg_has_role(nspowner, 'USAGE'))), 'pg_temp');

-- Suppresses a cascade between reference tables on a copy. The home shard has already run it, with its triggers, and
-- the copies get the resulting changes.
CREATE OR REPLACE FUNCTION pgweave.skip_cascade() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';

-- Triggers ------------------------------------------------------------------------------------------------------------

-- Installs or removes a reference table's triggers. Changes only what differs, so that unrelated DDL does not lock the
-- table.
CREATE OR REPLACE FUNCTION pgweave.fit_reference(target regclass, reference boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_home boolean := EXISTS (SELECT FROM pgweave.identity WHERE shard_id = 0);
    -- A partitioned table's row triggers are its partitions' own.
    has_rows boolean := (SELECT relkind = 'r' FROM pg_class WHERE oid = target);
    cascades boolean := has_rows AND EXISTS (SELECT FROM pg_constraint WHERE conrelid = target AND contype = 'f'
                                AND ARRAY[confupdtype, confdeltype] && '{c,n,d}');
    -- Triggers fire in name order. The leading space puts these before any user's trigger that writes again.
    capture text := 'AFTER %s ON %%s FOR EACH ROW WHEN (CASE WHEN current_setting(''pgweave.copying'', true) = ''from''
        THEN pgweave.number_change(%2$s.tableoid, %2$s.ctid, %3$s) END) EXECUTE FUNCTION pgweave.capture_change()';
    own record;
BEGIN
    FOR own IN
        SELECT coalesce(name, tgname) AS name, definition, tgenabled FROM (SELECT * FROM (VALUES
            ('pgweave_admit'::name, true, 'BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %s EXECUTE FUNCTION pgweave.admit_write()'),
            (' pgweave_capture_insert', is_home AND has_rows, format(capture, 'INSERT', 'NEW', 'true')),
            (' pgweave_capture_update', is_home AND has_rows, format(capture, 'UPDATE', 'OLD', 'false')),
            (' pgweave_capture_delete', is_home AND has_rows, format(capture, 'DELETE', 'OLD', 'false')),
            (' pgweave_cascade', cascades AND NOT is_home,
             'BEFORE UPDATE OR DELETE ON %s FOR EACH ROW WHEN (pg_trigger_depth() > 0) EXECUTE FUNCTION pgweave.skip_cascade()')
        ) each (name, is_wanted, definition) WHERE reference AND is_wanted) wanted
        FULL JOIN (SELECT * FROM pg_trigger WHERE tgrelid = target AND tgname ~ '^ ?pgweave_(admit|capture|cascade)') present ON tgname = name
    LOOP
        IF own.definition IS NULL THEN
            EXECUTE format('DROP TRIGGER %I ON %s', own.name, target);
            CONTINUE;
        ELSIF own.tgenabled IS NULL THEN
            EXECUTE format('CREATE TRIGGER %I %s', own.name, format(own.definition, target));
        END IF;
        -- The triggers must fire under any session_replication_role, so enable them again after a DISABLE TRIGGER ALL.
        IF own.tgenabled IS DISTINCT FROM 'A' THEN
            EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', target, own.name);
        END IF;
    END LOOP;
    -- A reference table's own triggers fire on the home shard only.
    FOR own IN SELECT tgname FROM pg_trigger WHERE reference AND NOT is_home AND tgrelid = target AND tgenabled <> 'D'
               AND NOT tgisinternal AND tgname !~ '^ ?pgweave_' LOOP
        EXECUTE format('ALTER TABLE %s DISABLE TRIGGER %I', target, own.tgname);
    END LOOP;
END $$;

-- `firing` names the table's own triggers that are enabled on the home shard.
CREATE OR REPLACE FUNCTION pgweave.set_reference(secret point, relation text, reference boolean, firing name[]) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target regclass := relation;
    own name;
    muted boolean := pgweave.mute_event_triggers();
BEGIN
    PERFORM pgweave.authorize(secret), pgweave.fit_reference(target, reference);
    FOR own IN SELECT tgname FROM pg_trigger WHERE NOT reference AND tgrelid = target AND tgenabled = 'D' AND tgname = ANY (firing) LOOP
        EXECUTE format('ALTER TABLE %s ENABLE TRIGGER %I', target, own);
    END LOOP;
    PERFORM pgweave.unmute_event_triggers(muted);
END $$;

-- Gives each owner of a reference table a function that applies changes with that role's rights, and drops unused ones.
-- The function's name is a hash of the role's name, since OIDs differ between shards.
CREATE OR REPLACE FUNCTION pgweave.fit_owner_functions() RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own record;
    signature text;
BEGIN
    FOR own IN
        SELECT coalesce(name, proname) AS name, owner, name IS NULL AS is_spare FROM (
            SELECT DISTINCT relowner, owner, ('apply_as_' || ('x' || left(encode(sha256(convert_to(owner, 'UTF8')), 'hex'), 15))::bit(60)::bigint)::name
            FROM pg_trigger JOIN pg_class c ON c.oid = tgrelid, pg_get_userbyid(relowner) owner WHERE tgname = 'pgweave_admit'
        ) wanted (id, owner, name) FULL JOIN (
            SELECT * FROM pg_proc WHERE pronamespace = 'pgweave'::regnamespace AND proname ~ '^apply_as_'
        ) present ON proname = name AND proowner = id WHERE name IS NULL OR proname IS NULL ORDER BY is_spare DESC
    LOOP
        signature := format('pgweave.%I(point, text, text, text[], text[], name[])', own.name);
        IF own.is_spare THEN
            EXECUTE 'DROP FUNCTION ' || signature;
        ELSE
            EXECUTE format('CREATE FUNCTION %1$s RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER
                SET search_path = pg_catalog, pg_temp AS $body$ BEGIN
                    PERFORM pgweave.authorize($1), pg_catalog.set_config(''search_path'', pgweave.trusted_path($6), true);
                    RETURN pgweave.apply_changes($2, $3, $4, $5);
                END $body$;
                GRANT EXECUTE ON FUNCTION %1$s TO PUBLIC', signature);
            PERFORM pgweave.hand_over(signature::regprocedure, own.owner);
        END IF;
    END LOOP;
    IF FOUND THEN
        PERFORM pgweave.reset_rights(is_recent => true);
    END IF;
END $$;
