-- The shards' side of lifted foreign keys, which the proxy enforces: see foreign_keys/mod.rs.
--
-- Such a key stays in `pg_constraint`, with Postgres's own checks disabled. It is `NOT VALID` there, so that a dump of one
-- shard restores, and a change of a column's type does not look for all parents on one shard. `pgweave.lifted_keys` has what
-- the user has set.

-- All NULL for a constraint that is not lifted.
CREATE OR REPLACE FUNCTION pgweave.lifted_key(id oid) RETURNS pgweave.lifted_keys
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own record;
    lifted pgweave.lifted_keys;
BEGIN
    SELECT oid, conrelid, conname, conparentid INTO own FROM pg_constraint WHERE oid = $1 AND contype = 'f';
    IF own.conparentid <> 0 THEN
        RETURN pgweave.lifted_key(own.conparentid);
    END IF;
    SELECT * INTO lifted FROM pgweave.lifted_keys l WHERE l.relation = own.conrelid AND (l.id = own.oid OR l.name = own.conname)
    ORDER BY l.id <> own.oid;
    RETURN lifted;
END $$;

-- Postgres's triggers for the key and for its copies on partitions.
CREATE OR REPLACE FUNCTION pgweave.key_triggers(id oid) RETURNS TABLE (relation regclass, name name, is_check boolean, is_on boolean)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY WITH RECURSIVE copies (copy) AS (SELECT id UNION ALL SELECT oid FROM pg_constraint, copies WHERE conparentid = copy)
    SELECT tgrelid::regclass, tgname, tgname ~ '^RI_ConstraintTrigger_c', tgenabled IN ('O', 'A')
    FROM pg_trigger WHERE tgconstraint = ANY (ARRAY(TABLE copies));
END $$;

-- The fields of `catalog::ForeignKey` that say who enforces the key.
CREATE OR REPLACE FUNCTION pgweave.key_state(own pg_catalog.pg_constraint) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lifted pgweave.lifted_keys := pgweave.lifted_key(own.oid);
    live record;
    checks_off boolean;
    actions_off boolean;
BEGIN
    SELECT count(*) = 0 AS is_bare, bool_or(is_check AND is_on) AS any_check, bool_or(NOT is_check AND is_on) AS any_action,
        bool_or(is_check AND NOT is_on) AS lacks_check, bool_or(NOT is_check AND NOT is_on) AS lacks_action
    INTO live FROM pgweave.key_triggers(own.oid);
    checks_off := live.is_bare OR CASE WHEN lifted.id IS NULL THEN live.lacks_check ELSE lifted.checks_off AND NOT live.any_check END;
    actions_off := live.is_bare OR CASE WHEN lifted.is_whole THEN lifted.actions_off AND NOT live.any_action ELSE live.lacks_action END;
    RETURN jsonb_build_object('checks_off', checks_off, 'actions_off', actions_off, 'unenforced', checks_off OR actions_off,
        'unchecked', NOT (own.convalidated OR lifted.is_valid IS TRUE),
        'lifting', CASE lifted.is_whole WHEN true THEN 'whole' WHEN false THEN 'checks' END,
        'is_unsettled', lifted.id IS NOT NULL AND (live.any_check OR lifted.is_whole AND live.any_action OR own.conparentid = 0 AND (
            (lifted.id, lifted.name) <> (own.oid, own.conname)
            OR own.convalidated AND (SELECT relkind = 'r' FROM pg_class WHERE oid = own.conrelid))) IS TRUE);
END $$;

-- Gives each listed key its state. `keys` is the JSON of `ddl::lift_keys::KeyState`. Returns false without a superuser,
-- who alone may disable Postgres's triggers.
CREATE OR REPLACE FUNCTION pgweave.lift_keys(secret point, keys jsonb) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own record;
    wrong record;
    muted boolean;
BEGIN
    PERFORM pgweave.authorize(secret);
    IF NOT pgweave.may_lift_keys() THEN
        RETURN false;
    END IF;
    muted := pgweave.mute_event_triggers();
    DELETE FROM pgweave.lifted_keys l WHERE NOT EXISTS (
        SELECT FROM pg_constraint WHERE conrelid = l.relation AND contype = 'f' AND conparentid = 0 AND (oid = l.id OR conname = l.name));
    FOR own IN
        SELECT given.*, k.oid, conrelid, relkind
        FROM jsonb_to_recordset(keys) given (relation text, name name, lifting text, is_valid boolean, checks_off boolean, actions_off boolean)
        JOIN pg_constraint k ON (conrelid, contypid, conname) = (relation::regclass::oid, 0, name) JOIN pg_class c ON c.oid = conrelid
    LOOP
        DELETE FROM pgweave.lifted_keys l WHERE l.relation = own.conrelid AND (l.id = own.oid OR l.name = own.name);
        INSERT INTO pgweave.lifted_keys SELECT own.conrelid, own.name, own.oid, own.lifting = 'whole', own.is_valid, own.checks_off, own.actions_off
        WHERE own.lifting IS NOT NULL;
        FOR wrong IN SELECT * FROM pgweave.key_triggers(own.oid) WHERE is_on = CASE WHEN is_check THEN own.checks_off OR own.lifting IS NOT NULL
            ELSE own.actions_off OR own.lifting IS NOT DISTINCT FROM 'whole' END
        LOOP
            EXECUTE format('ALTER TABLE ONLY %s %s TRIGGER %I', wrong.relation, CASE WHEN wrong.is_on THEN 'DISABLE' ELSE 'ENABLE' END, wrong.name);
        END LOOP;
        -- No command makes a key NOT VALID. Before Postgres 18, a partitioned table's key cannot be.
        UPDATE pg_constraint SET convalidated = own.is_valid AND (own.lifting IS NULL OR own.relkind = 'p') WHERE oid = own.oid;
    END LOOP;
    PERFORM pgweave.unmute_event_triggers(muted);
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION pgweave.may_lift_keys() RETURNS boolean LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN (SELECT rolsuper FROM pg_catalog.pg_roles WHERE rolname = current_user);

-- Whether a table is too large, or changes too often, to be copied to every shard just because rows refer to it.
CREATE OR REPLACE FUNCTION pgweave.is_heavy(relation oid) RETURNS boolean LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
RETURN pgweave.may_lift_keys() AND (
    SELECT greatest(reltuples, pg_catalog.pg_stat_get_live_tuples(oid)) >= 100000
        OR pg_catalog.pg_relation_size(oid) >= CASE WHEN reltuples < 0 THEN 3 ELSE 32 END * 1024 * 1024
        OR pg_catalog.pg_stat_get_tuples_updated(oid) + pg_catalog.pg_stat_get_tuples_deleted(oid) >= 100000
    FROM pg_catalog.pg_class WHERE oid = relation);

-- Deleting a row that only changes shard must not cascade. `pgweave.forget_stray` ends this.
CREATE OR REPLACE FUNCTION pgweave.hush_keys() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('session_replication_role') <> 'replica' THEN
        PERFORM set_config('session_replication_role', 'replica', true), set_config('pgweave.stray', 'hushed', true);
    END IF;
    RETURN NULL;
END $$;

-- The catalogs as the user has set them ------------------------------------------------------------------------------

CREATE OR REPLACE FUNCTION pgweave.tgenabled(state "char", id oid, trigger name) RETURNS "char" LANGUAGE sql STABLE
RETURN CASE WHEN state = 'D' AND (SELECT CASE WHEN trigger ~ '^RI_ConstraintTrigger_c' THEN NOT checks_off ELSE is_whole AND NOT actions_off END
    FROM pgweave.lifted_key(id)) THEN 'O'::"char" ELSE state END;

CREATE OR REPLACE FUNCTION pgweave.convalidated(state boolean, relation oid, key name) RETURNS boolean LANGUAGE sql STABLE
RETURN state OR (SELECT (pgweave.lifted_key(oid)).is_valid FROM pg_catalog.pg_constraint
    WHERE (conrelid, conname, contype) = (relation, key, 'f')) IS TRUE AND state IS NOT NULL;

CREATE OR REPLACE FUNCTION pgweave.pg_get_constraintdef(oid, boolean) RETURNS text LANGUAGE sql STABLE
RETURN (SELECT CASE WHEN definition NOT LIKE 'FOREIGN KEY % NOT VALID' THEN pgweave.unwrapped(definition)
    WHEN (pgweave.lifted_key($1)).is_valid THEN pg_catalog.left(definition, -10) ELSE definition END
    FROM pg_catalog.pg_get_constraintdef($1, $2) definition);

CREATE OR REPLACE FUNCTION pgweave.pg_get_constraintdef(oid) RETURNS text LANGUAGE sql STABLE RETURN pgweave.pg_get_constraintdef($1, false);
