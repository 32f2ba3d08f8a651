-- How a SERIALIZABLE transaction finds its own rows in the queue tables (`entries`, `changes`, `strays` and
-- `trigger_events`).
--
-- An index scan takes a predicate lock on each index page that it reads, so every other transaction that queues a row
-- would be in read-write conflict with this one. Fetching one's own row by its ctid takes no predicate lock. So such a
-- transaction lists the ctids in a setting, which a rollback to a savepoint restores along with the rows. Past about
-- 5,000 rows in one statement, the setting becomes `many`, and the transaction scans the index after all.

-- Always true. A trigger's WHEN clause runs as its row is stored, so it can call this. The variable's type is qualified
-- because a session looks it up only once, perhaps under a client's search path.
CREATE OR REPLACE FUNCTION pgweave.note_queued(queue oid, place tid) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    listed pg_catalog.text;
BEGIN
    IF current_setting('transaction_isolation') = 'serializable' THEN
        listed := current_setting('pgweave.queued_' || queue, true);
        PERFORM set_config('pgweave.queued_' || queue,
            CASE WHEN listed = 'many' OR octet_length(listed) > 50000 THEN 'many' ELSE concat(listed, ' ', place) END, true);
    END IF;
    RETURN true;
END $$;

-- The transaction's rows past position `after`, in order, or NULL if there were too many to list. Drops the other ctids
-- from the list. A client can write the setting, so the rows are checked.
CREATE OR REPLACE FUNCTION pgweave.queued_rows(queue regclass, after bigint) RETURNS tid[] LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_indexscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    setting text := 'pgweave.queued_' || queue::oid;
    listed text := current_setting(setting, true);
    places tid[];
BEGIN
    IF listed IS DISTINCT FROM 'many' THEN
        EXECUTE format('SELECT ARRAY(SELECT ctid FROM %s WHERE ctid = ANY ($1) AND xid = $2 AND position > $3 ORDER BY position)', queue)
        INTO places USING string_to_array(ltrim(listed), ' ')::tid[], pg_current_xact_id(), after;
        PERFORM set_config(setting, array_to_string(places, ' '), true);
    END IF;
    RETURN places;
END $$;
