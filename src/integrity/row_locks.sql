-- The shard's side of following a row through its updates and its moves. See row_locks.rs and departures.rs.

-- Each element of `moves` is the text of a row of `pgweave.departures`, whose first two columns are filled in here.
CREATE OR REPLACE FUNCTION pgweave.record_departures(secret point, moves text[]) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgweave.authorize(secret);
    INSERT INTO pgweave.departures
    SELECT pg_current_xact_id(), coalesce(pg_partition_root(relation), relation), relation, place, born, new_shard, new_relation, new_place, new_xid
    FROM unnest(moves::pgweave.departures[]);
END $$;

-- The rows that other transactions have moved out of a table and its partitions, unseen by the snapshot. `is_traced`
-- is false if the snapshot may have seen an earlier version of the row than the one that left.
CREATE OR REPLACE FUNCTION pgweave.departures_since(since pg_snapshot, target regclass)
RETURNS TABLE (relation oid, place tid, is_traced boolean) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT relation, place, place IS NOT NULL AND pg_catalog.age(born) > pg_catalog.age(pg_catalog.pg_snapshot_xmin(since)::xid)
    FROM pgweave.departures WHERE root = coalesce(pg_catalog.pg_partition_root(target), target) AND xid >= pg_catalog.pg_snapshot_xmin(since)
        AND NOT pg_catalog.pg_visible_in_snapshot(xid, since) AND xid IS DISTINCT FROM pg_catalog.pg_current_xact_id_if_assigned();
END;

-- The snapshot of a version hold. A FETCH runs the cursor's query with the current role's rights, and a client can
-- declare any cursor. So no SECURITY DEFINER function may call this.
CREATE OR REPLACE FUNCTION pgweave.held_snapshot(hold refcursor) RETURNS pg_snapshot LANGUAGE plpgsql STRICT AS $$
DECLARE
    since pg_catalog.pg_snapshot;
BEGIN
    FETCH hold INTO since;
    RETURN since;
END $$;

CREATE OR REPLACE FUNCTION pgweave.have_rows_left(since pg_snapshot, tables oid[]) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    RETURN EXISTS (SELECT FROM unnest(tables) target, pgweave.departures_since(since, target));
END $$;

-- What became of row versions that have no live successor in their table. SQL cannot read the end of a dead chain of
-- updates. So the trail is `lost` if the row may have been updated before it moved, or may have changed partition.
CREATE OR REPLACE FUNCTION pgweave.trace_rows(since pg_snapshot, target regclass, places tid[], numbers int[])
RETURNS SETOF pgweave.row_trace LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    RETURN QUERY SELECT n, CASE WHEN new_place IS NOT NULL THEN 'moved'
            WHEN xid IS NOT NULL OR pg_partition_root(target) IS NOT NULL
                OR EXISTS (SELECT FROM pgweave.departures_since(since, target) WHERE NOT is_traced) THEN 'lost'
            ELSE 'gone' END,
        new_shard, new_relation, new_place, new_xid
    FROM unnest(numbers) n LEFT JOIN LATERAL (
        SELECT * FROM pgweave.departures WHERE relation = target AND place = places[n]
            AND NOT pg_visible_in_snapshot(xid, since) AND xid IS DISTINCT FROM pg_current_xact_id_if_assigned() LIMIT 1) d ON true;
END $$;

-- Whether the current transaction wrote a recent row version that it can see.
CREATE OR REPLACE FUNCTION pgweave.is_own_version(born xid) RETURNS boolean LANGUAGE sql STRICT
RETURN (SELECT pg_catalog.pg_xact_status((near + ((born::text::bigint - near + 2147483648) & 4294967295) - 2147483648)::text::xid8) = 'in progress'
        FROM CAST(pg_catalog.pg_snapshot_xmax(pg_catalog.pg_current_snapshot())::text AS bigint) near);

-- Locks row versions in order, with the caller's rights, and returns a trace for each that it could not lock. If
-- `policy` lets it wait, it stops at the first of those, and also traces the later versions that are out of date.
--
-- `since` is the hold's snapshot, and NULL above READ COMMITTED. `arrivals` are the transactions that moved some of the
-- rows here. Each operator has an exact match in pg_catalog, so that none of a user's runs with the owner's rights.
CREATE OR REPLACE FUNCTION pgweave.lock_rows(target regclass, places tid[], strength text, policy text, since pg_snapshot, arrivals xid8[])
RETURNS SETOF pgweave.row_trace LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    own record;
    missed int[];
    dead int[] := '{}';
    seen record;
    trace pgweave.row_trace;
    is_secured boolean := pg_catalog.row_security_active(target);
BEGIN
    SELECT pg_catalog.pg_has_role(relowner, 'USAGE') AS is_owner, relforcerowsecurity AS binds_owner,
        pg_catalog.has_schema_privilege(relnamespace, 'USAGE') AND pg_catalog.has_table_privilege(target, 'SELECT')
            AND pg_catalog.has_any_column_privilege(target, 'UPDATE') AS may_lock
    INTO STRICT own FROM pg_catalog.pg_class WHERE oid = target::oid;
    IF NOT own.may_lock AND NOT own.is_owner THEN
        RETURN NEXT (1, 'denied', NULL, NULL, NULL, NULL)::pgweave.row_trace;
        RETURN;
    END IF;
    IF pg_catalog.cardinality(arrivals) > 0 THEN
        -- The hold came too late to keep such a row's versions.
        IF EXISTS (SELECT FROM pg_catalog.unnest(arrivals) xid WHERE pg_catalog.pg_visible_in_snapshot(xid, since)) THEN
            RETURN NEXT (1, 'lost', NULL, NULL, NULL, NULL)::pgweave.row_trace;
            RETURN;
        END IF;
    END IF;
    -- After a wait, some minor releases return the row's newest version and others return none. Either is a miss.
    EXECUTE pg_catalog.format(
        'SELECT ARRAY(SELECT n FROM (SELECT pg_catalog.generate_series(1, pg_catalog.cardinality($1))) given (n)
         WHERE $1[given.n] IS DISTINCT FROM (SELECT t.ctid FROM ONLY %s t WHERE t.ctid = $1[given.n] %s %s) LIMIT $2)', target, strength, policy)
    INTO missed USING places, CASE WHEN policy = '' THEN 1 END;
    IF pg_catalog.cardinality(missed) = 0 THEN
        RETURN;
    ELSIF policy = '' AND NOT is_secured THEN
        missed := ARRAY(SELECT pg_catalog.generate_series(missed[1], pg_catalog.cardinality(places)));
    END IF;
    -- currtid2 looks later than the query's snapshot does. So a version is dead if neither finds one.
    FOR seen IN EXECUTE pg_catalog.format(
        'SELECT n, newest, newest <> $1[n] AS is_changed, (SELECT t.xmin FROM ONLY %s t WHERE t.ctid = given.newest) AS born FROM (
             SELECT n, CASE WHEN $3 THEN pg_catalog.currtid2(%1$L, $1[n]) ELSE $1[n] END FROM pg_catalog.unnest($2) n OFFSET 0) given (n, newest)', target)
        USING places, missed, since IS NOT NULL
    LOOP
        trace := (seen.n, NULL, NULL, target::oid, seen.newest, NULL);
        IF seen.is_changed THEN
            trace.outcome := CASE WHEN pgweave.is_own_version(seen.born) THEN 'gone' ELSE 'updated' END;
        ELSIF seen.born IS NULL THEN
            dead := pg_catalog.array_append(dead, seen.n);
        ELSIF policy = 'SKIP LOCKED' THEN
            trace.outcome := 'skipped';
        ELSIF is_secured THEN
            trace.outcome := CASE WHEN own.binds_owner THEN 'hidden' ELSE 'denied' END;
        END IF;
        IF trace.outcome IS NOT NULL THEN
            RETURN NEXT trace;
        END IF;
    END LOOP;
    FOR trace IN SELECT * FROM pgweave.trace_rows(since, target, places, dead) WHERE since IS NOT NULL
                 UNION ALL SELECT n, 'gone', NULL, NULL, NULL, NULL FROM pg_catalog.unnest(dead) n WHERE since IS NULL LOOP
        -- A row that row security hides looks dead too.
        IF is_secured AND trace.outcome <> 'moved' AND NOT own.binds_owner THEN
            trace.outcome := 'denied';
        ELSIF is_secured AND trace.outcome = 'gone' THEN
            trace.outcome := 'hidden';
        END IF;
        RETURN NEXT trace;
    END LOOP;
END $$;

-- Creates `pgweave.<name>`, which is `pgweave.lock_rows` with the rights of the table's owner. The caller drops it
-- again before any other statement. pgweave's own login must not query the table, since planning can run its code.
CREATE OR REPLACE FUNCTION pgweave.lend_lock_rows(name name, target regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    signature text := format('pgweave.%I(regclass, tid[], text, text, pg_snapshot, xid8[])', name);
BEGIN
    EXECUTE format('CREATE FUNCTION %1$s RETURNS SETOF pgweave.row_trace LANGUAGE sql SECURITY DEFINER
        SET search_path = pg_catalog, "$user", public, pg_temp AS ''SELECT * FROM pgweave.lock_rows($1, $2, $3, $4, $5, $6)'';
        GRANT EXECUTE ON FUNCTION %1$s TO PUBLIC', signature);
    PERFORM pgweave.hand_over(signature::regprocedure, pg_get_userbyid(relowner)) FROM pg_class WHERE oid = target;
END $$;
