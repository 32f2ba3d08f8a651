-- Code that runs on the shards as it is: which shard, and with which time and sequence values.
-- @slow
CREATE TABLE teams (id int PRIMARY KEY, tasks int DEFAULT 0, changed timestamptz, since date);
SELECT create_distributed_table('teams', 'id');
INSERT INTO teams SELECT generate_series(1, 12);
CREATE TABLE tasks (team int NOT NULL REFERENCES teams, id int UNIQUE, state text DEFAULT 'open', PRIMARY KEY (team, id));
SELECT create_distributed_table('tasks', 'team');
INSERT INTO tasks SELECT 1 + n % 12, n FROM generate_series(1, 48) n;
CREATE TABLE notes (team int, body text, at timestamptz DEFAULT now(), rounded timestamptz DEFAULT CURRENT_TIMESTAMP(2));
SELECT create_distributed_table('notes', 'team');
CREATE FUNCTION open_tasks(of_team bigint) RETURNS bigint LANGUAGE sql STABLE
    AS $$ SELECT count(*) FROM tasks WHERE team = of_team AND state = 'open' $$;
CREATE FUNCTION close_tasks(below int, of_team int) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    UPDATE tasks SET state = 'done' WHERE team = of_team AND id < below;
    INSERT INTO notes (team, body) VALUES (of_team, 'closed');
    RETURN open_tasks(of_team);
END $$;

-- @case a function that keeps to its argument's key runs on that key's shard
-- @shards 1 tasks
SELECT close_tasks(20, 2);
SELECT * FROM close_tasks(of_team => '3', below => 30);
SELECT id, open_tasks(id), open_tasks(4) FROM teams WHERE id = 4;

-- @params [40, 5]
-- @shards 1 tasks
SELECT close_tasks($1, $2);

SELECT close_tasks(40, NULL), open_tasks(NULL);
SELECT open_tasks(2), open_tasks(3), open_tasks(4), open_tasks(5), open_tasks(2 + 4);
SELECT open_tasks(3) FROM teams WHERE id = 4;
SELECT team, body FROM notes;
-- @placed notes team

-- @case a function that only seems to keep to one key sees every shard
CREATE FUNCTION next_team(of_team int) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    of_team := of_team + 1;
    RETURN (SELECT count(*) FROM tasks WHERE team = of_team);
END $$;
CREATE FUNCTION shadowed(team int) RETURNS bigint LANGUAGE sql AS 'SELECT count(*) FROM tasks WHERE tasks.team = team';
CREATE FUNCTION add_task(of_team int, n int) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO tasks VALUES (of_team, n);
    RETURN 'added';
EXCEPTION WHEN unique_violation THEN
    RETURN 'taken';
END $$;
SELECT next_team(1), shadowed(1);
SELECT next_team(2);
SELECT add_task(1, 1);
SELECT add_task(1, 2);
SELECT add_task(1, 100);

-- @case a procedure that keeps to one key commits on that key's shard
CREATE PROCEDURE note_days(of_team int, days int) LANGUAGE plpgsql AS $$
BEGIN
    FOR day IN 1..days LOOP
        INSERT INTO notes SELECT of_team, 'day ' || count(*) FROM notes WHERE team = of_team;
        COMMIT;
    END LOOP;
END $$;
CREATE PROCEDURE add_tasks(of_team int, first int) LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO tasks VALUES (of_team, first);
    COMMIT;
    INSERT INTO tasks VALUES (of_team, 1);
END $$;
-- @shards 1 note
CALL note_days(7, 3);

-- @error 23505
CALL add_tasks(7, 200);

SELECT body FROM notes WHERE team = 7;
SELECT team FROM tasks WHERE id = 200;

-- @case now() is the transaction's time in code on every shard
CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.changed := pg_catalog.NOW(); -- not now()
    NEW.since := current_date;
    INSERT INTO notes (team, body) VALUES (NEW.id, localtimestamp(3) || ' ' || 'now()');
    RETURN NEW;
END $$;
CREATE TRIGGER touch BEFORE UPDATE ON teams FOR EACH ROW EXECUTE FUNCTION touch();
CREATE VIEW fresh WITH (security_barrier) AS SELECT id, CURRENT_TIMESTAMP(4), localtime FROM teams WHERE changed = transaction_timestamp();
CREATE FUNCTION is_now(at timestamptz) RETURNS bool LANGUAGE sql STABLE RETURN at = CURRENT_TIMESTAMP;
CREATE TABLE leases (team int, until timestamptz CONSTRAINT current CHECK (until >= now()));
SELECT create_distributed_table('leases', 'team');
ALTER TABLE leases ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY running ON leases USING (until = now());
BEGIN;
UPDATE teams SET tasks = 1 WHERE id = 1;
SELECT pg_sleep(0.02);
UPDATE teams SET tasks = 1 WHERE id > 1;
SELECT count(*) FILTER (WHERE changed = now()), count(*) FILTER (WHERE is_now(changed)) FROM teams;
SELECT count(*), count(DISTINCT "current_timestamp"), count(DISTINCT "localtime") FROM fresh;
SELECT close_tasks(1, 2);
SELECT close_tasks(1, 3);
SELECT count(*), count(DISTINCT rounded), count(DISTINCT body) FROM notes WHERE at = now();
INSERT INTO leases SELECT n, now() FROM generate_series(1, 12) n;
SELECT count(*) FROM leases;
COMMIT;
UPDATE teams SET tasks = 2;
SELECT count(DISTINCT changed) FROM teams;

-- @case the catalogs show code that reads the clock as it was written
SELECT pg_get_functiondef('touch'::regproc), pg_get_functiondef('is_now'::regproc), pg_get_function_sqlbody('is_now'::regproc);
SELECT pg_get_viewdef('fresh'), pg_get_viewdef('fresh'::regclass, true), reloptions FROM pg_class WHERE relname = 'fresh';
SELECT definition FROM pg_views WHERE viewname = 'fresh';
SELECT pg_get_expr(adbin, adrelid), pg_get_expr(adbin, adrelid, true) FROM pg_attrdef WHERE adrelid = 'notes'::regclass;
SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conname = 'current';
SELECT * FROM pg_policies WHERE tablename = 'leases';
SELECT c.column_default FROM information_schema.columns c WHERE table_name = 'notes';
SELECT column_default FROM (SELECT * FROM information_schema.columns) c WHERE table_name = 'notes';

-- @case now() is the transaction's time in defaults, domains, conditions and cascades
CREATE DOMAIN moment AS timestamptz DEFAULT now() CHECK (VALUE >= now());
CREATE TABLE kinds (id int PRIMARY KEY);
CREATE TABLE parts (team int NOT NULL, kind int REFERENCES kinds ON UPDATE CASCADE, at timestamptz);
CREATE TABLE sightings (team int, at moment, given timestamptz);
SELECT create_reference_table('kinds'), create_distributed_table('parts', 'team'), create_distributed_table('sightings', 'team');
CREATE FUNCTION sight(of_team int, at timestamptz DEFAULT now()) RETURNS void LANGUAGE sql
    AS 'INSERT INTO sightings (team, given) VALUES (of_team, at)';
CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM sight(NEW.team); RETURN NULL; END';
CREATE TRIGGER added AFTER INSERT ON parts FOR EACH ROW WHEN (NEW.at = now()) EXECUTE FUNCTION see();
CREATE TRIGGER changed AFTER UPDATE ON parts FOR EACH ROW EXECUTE FUNCTION see();
INSERT INTO kinds VALUES (1);
INSERT INTO parts SELECT n, 1, now() FROM generate_series(1, 8) n;
UPDATE kinds SET id = 2;
SELECT count(*), count(DISTINCT at), count(*) FILTER (WHERE at = given) FROM sightings;
SELECT pg_get_functiondef('sight'::regproc), pg_get_function_arguments('sight'::regproc), typdefault FROM pg_type WHERE typname = 'moment';
SELECT pg_get_triggerdef(oid), action_condition FROM pg_trigger JOIN information_schema.triggers ON trigger_name = tgname WHERE tgname = 'added';

-- @case a trigger that keeps to its row's key sees both keys of a row that moves
DROP TRIGGER touch ON teams;
CREATE FUNCTION count_tasks() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE teams SET tasks = (SELECT count(*) FROM tasks WHERE team = teams.id) WHERE id IN (OLD.team, NEW.team);
    RETURN NULL;
END $$;
CREATE TRIGGER count AFTER INSERT OR UPDATE ON tasks FOR EACH ROW EXECUTE FUNCTION count_tasks();
-- @shards 1 teams
UPDATE tasks SET team = 6, state = 'late' WHERE team = 6;

UPDATE tasks SET team = 3 WHERE id < 9;
INSERT INTO tasks VALUES (9, 20), (10, 300) ON CONFLICT (id) DO UPDATE SET team = excluded.team + 2;
SELECT id, tasks FROM teams;

-- @case currval and lastval in code see an earlier transaction's values
CREATE SEQUENCE numbers;
CREATE FUNCTION last_number() RETURNS text LANGUAGE plpgsql AS $$ BEGIN RETURN currval('numbers') || ' ' || lastval(); END $$;
CREATE VIEW number AS SELECT currval('numbers');
-- @error 55000
SELECT last_number();

SELECT nextval('numbers');
SELECT last_number();
TABLE number;
SELECT pg_get_viewdef('number');
