-- Guards: the triggers that keep each row of a distributed table on the shard of its key.
--
-- A row that belongs on another shard (a `stray`, in the stored names) is rejected, unless the proxy has set
-- `pgweave.moving`. Then the row is queued in `pgweave.strays` and deleted before any foreign key looks at it, and the
-- proxy stores it on the right shard. That takes three triggers, because the DELETE can run users' code and so must not
-- have pgweave's rights.

CREATE OR REPLACE FUNCTION pgweave.note_stray() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET extra_float_digits = 3 SET DateStyle = ISO SET IntervalStyle = postgres AS $$
DECLARE
    hush boolean;
BEGIN
    IF current_setting('pgweave.moving', true) IS DISTINCT FROM 'on' THEN
        RAISE feature_not_supported USING
            MESSAGE = format('a trigger, function or cascade gave table "%s" a row that belongs on another shard', TG_TABLE_NAME),
            HINT = 'Write rows that have another distribution key with a statement of their own.';
    END IF;
    IF EXISTS (SELECT FROM pg_trigger WHERE tgrelid IN (TG_RELID, pg_partition_root(TG_RELID))
               AND tgenabled IN ('A', 'R') AND tgtype & 12 > 0 AND tgfoid NOT IN (
            SELECT oid FROM pg_proc WHERE pronamespace = 'pgweave'::regnamespace)) THEN
        RAISE feature_not_supported USING
            MESSAGE = format('moving a row of table "%s" would fire its ALWAYS or REPLICA trigger', TG_TABLE_NAME),
            HINT = 'Delete the row and insert it with the new key, in one transaction.';
    END IF;
    SET CONSTRAINTS pgweave.strays_taken DEFERRED;
    -- concat, because a cast to text could be a user's function.
    INSERT INTO pgweave.strays (xid, relation, content, place, born)
    VALUES (pg_current_xact_id(), TG_RELID, concat(NEW), CASE WHEN TG_OP = 'UPDATE' THEN OLD.ctid ELSE NEW.ctid END,
            CASE WHEN TG_OP = 'UPDATE' THEN OLD.xmin ELSE NEW.xmin END);
    hush := current_setting('session_replication_role') <> 'replica' AND (EXISTS (
        -- A lifted foreign key may refer to the row, or to a child table's row that moves with it.
        SELECT FROM pg_trigger WHERE tgrelid = TG_RELID AND (
            tgname IN (' pgweave_key_delete', ' pgweave_key_leave') OR tgname = ' pgweave_guard_1_update' AND tgnargs > 1)
    ) OR EXISTS (
        SELECT FROM pg_trigger WHERE NOT tgisinternal AND tgname !~ '^ pgweave_(?!rules)' AND (
            tgrelid IN (TG_RELID, pg_partition_root(TG_RELID)) AND tgtype & 8 > 0
            -- A cascade fires statement triggers even when it finds no row.
            OR tgtype & 1 = 0 AND tgtype & 24 > 0 AND tgrelid IN (
                SELECT conrelid FROM pg_constraint WHERE confrelid IN (TG_RELID, pg_partition_root(TG_RELID)) AND confdeltype IN ('c', 'n', 'd')))));
    IF hush THEN
        PERFORM set_config('session_replication_role', 'replica', true);
    END IF;
    PERFORM set_config('pgweave.stray', CASE WHEN hush THEN 'hushed' ELSE 'noted' END, true);
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION pgweave.delete_stray() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    root regclass := coalesce(pg_catalog.pg_partition_root(TG_RELID), TG_RELID::regclass);
    deleted bigint := 0;
BEGIN
    IF coalesce(pg_catalog.current_setting('pgweave.stray', true), '') = '' THEN
        RETURN NULL;
    END IF;
    IF pg_catalog.has_table_privilege(root, 'DELETE') AND pg_catalog.has_table_privilege(root, 'SELECT') THEN
        EXECUTE pg_catalog.format('DELETE FROM %s WHERE tableoid = $1 AND ctid = $2', root) USING TG_RELID, NEW.ctid;
        GET DIAGNOSTICS deleted = ROW_COUNT;
    END IF;
    IF deleted <> 1 THEN
        RAISE feature_not_supported USING
            MESSAGE = pg_catalog.format('cannot move a row of table "%s" to the shard of its new key', TG_TABLE_NAME),
            HINT = 'The role needs the rights to select, delete and insert it, and no trigger or cascade may change it again.';
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION pgweave.forget_stray() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('pgweave.stray', true) = 'hushed' THEN
        PERFORM set_config('session_replication_role', 'origin', true);
    END IF;
    PERFORM set_config('pgweave.stray', '', true);
    RETURN NULL;
END $$;

-- Keeps a transaction from committing with a queued row that the proxy has not taken.
CREATE OR REPLACE FUNCTION pgweave.assert_taken() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    IF EXISTS (SELECT FROM pgweave.strays WHERE ctid = NEW.ctid) THEN
        RAISE feature_not_supported USING MESSAGE = format('a row of %s belongs on another shard', NEW.relation::regclass),
            HINT = 'Change distribution keys with an UPDATE through pgweave, and leave pgweave.moving unset.';
    END IF;
    RETURN NULL;
END $$;

DO $$ BEGIN
    IF NOT EXISTS (SELECT FROM pg_catalog.pg_trigger WHERE tgrelid = 'pgweave.strays'::regclass) THEN
        CREATE CONSTRAINT TRIGGER strays_taken AFTER INSERT ON pgweave.strays INITIALLY DEFERRED
        FOR EACH ROW WHEN (pgweave.note_queued(NEW.tableoid, NEW.ctid)) EXECUTE FUNCTION pgweave.assert_taken();
        ALTER TABLE pgweave.strays ENABLE ALWAYS TRIGGER strays_taken;
    END IF;
END $$;

-- Removes and returns queued rows. Those up to position `after` have been taken before.
CREATE OR REPLACE FUNCTION pgweave.take_strays(secret point, after bigint, most int)
RETURNS TABLE (relation oid, content text, number bigint, place tid, born xid)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    listed tid[] := CASE WHEN current_setting('transaction_isolation') = 'serializable' THEN pgweave.queued_rows('pgweave.strays', after) END;
BEGIN
    PERFORM pgweave.authorize(secret), set_config('pgweave.moving', '', true);
    -- A row of any other author stays, and fails the commit.
    RETURN QUERY WITH taken AS (
        DELETE FROM pgweave.strays f WHERE ctid = ANY (coalesce(listed[:most], ARRAY(
                SELECT ctid FROM pgweave.strays WHERE xid = pg_current_xact_id() AND position > after ORDER BY position LIMIT most)))
            AND (author = current_user OR pg_has_role(author, (SELECT relowner FROM pg_class WHERE oid = f.relation), 'USAGE'))
        RETURNING *
    ) SELECT t.relation, t.content, t.position, t.place, t.born FROM taken t ORDER BY t.position;
END $$;

-- `belongs` is the condition for rows that may stay, and NULL removes the guard. `keys` says what is checked: with a
-- list of columns, updates of those columns while `pgweave.moving` is on; with `*`, inserts too; if empty, every new
-- row at all times.
CREATE OR REPLACE FUNCTION pgweave.set_guard(secret point, relation text, belongs text, keys text, replace boolean)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target regclass := relation;
    moving text := $sql$current_setting('pgweave.moving', true) = 'on'$sql$;
    -- A row that also changes partition arrives by INSERT.
    events text := CASE WHEN keys IN ('', '*') OR pg_partition_root(target) IS NOT NULL THEN 'INSERT OR UPDATE' ELSE 'UPDATE OF ' || keys END;
    own record;
    muted boolean;
BEGIN
    PERFORM pgweave.authorize(secret);
    IF NOT replace AND EXISTS (SELECT FROM pg_trigger WHERE tgrelid = target AND tgname = ' pgweave_guard_1' AND tgnargs > 0) THEN
        RETURN;
    END IF;
    muted := pgweave.mute_event_triggers();
    -- Triggers fire in name order. The leading space puts these before those of foreign keys.
    FOR own IN SELECT ' pgweave_guard_' || step AS name, condition, call FROM (VALUES
        (1, CASE WHEN keys <> '' THEN moving || ' AND ' ELSE '' END || 'NOT ' || belongs,
            CASE WHEN keys <> '' THEN 'note_stray()' ELSE 'note_stray(every_row)' END),
        (2, moving, 'delete_stray()'),
        (3, moving, 'forget_stray()')) steps (step, condition, call) LOOP
        IF belongs IS NULL THEN
            EXECUTE format('DROP TRIGGER IF EXISTS %I ON %s', own.name, target);
        ELSE
            EXECUTE format('CREATE OR REPLACE TRIGGER %1$I AFTER %3$s ON %2$s FOR EACH ROW WHEN (%4$s) EXECUTE FUNCTION pgweave.%5$s;
                ALTER TABLE %2$s ENABLE ALWAYS TRIGGER %1$I', own.name, target, events, own.condition, own.call);
        END IF;
    END LOOP;
    PERFORM pgweave.unmute_event_triggers(muted);
END $$;
