-- Triggers that need several shards, which the proxy fires.
-- @slow

CREATE TABLE journal (id serial PRIMARY KEY, line text);
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO journal (line) VALUES (concat_ws(' ', TG_NAME, TG_WHEN, TG_LEVEL, TG_OP, TG_TABLE_NAME, TG_RELID::regclass,
    TG_NARGS, TG_ARGV[0], pg_trigger_depth(), OLD, NEW));
  IF TG_LEVEL = 'STATEMENT' THEN
    RETURN NULL;
  END IF;
  RETURN coalesce(NEW, OLD);
END -- with no semicolon
$$;

-- @case dynamic DDL reaches every shard while no table is distributed
CREATE FUNCTION make(name text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE format('CREATE TABLE %I (k int)', name); END $$;
CREATE FUNCTION make_wanted() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM make(NEW.name); RETURN NULL; END';
CREATE TABLE wanted (name text);
CREATE TRIGGER made AFTER INSERT ON wanted FOR EACH ROW EXECUTE FUNCTION make_wanted();
SELECT make('by_call');
INSERT INTO wanted VALUES ('by_trigger');
SELECT create_distributed_table('by_call', 'k'), create_distributed_table('by_trigger', 'k');
INSERT INTO by_call SELECT generate_series(1, 9);
INSERT INTO by_trigger SELECT generate_series(1, 9);

-- @case an audit trigger, through every kind of write
CREATE TABLE pets (owner int, id int, name text, born date DEFAULT '2020-01-02', PRIMARY KEY (owner, id));
SELECT create_distributed_table('pets', 'owner');
CREATE TRIGGER late AFTER INSERT OR UPDATE OR DELETE ON pets FOR EACH ROW EXECUTE FUNCTION note('it''s');
INSERT INTO pets VALUES (1, 1, 'a "b", \c');
INSERT INTO pets SELECT n, n, 'pet' FROM generate_series(2, 9) n RETURNING id;
COPY pets (owner, id) FROM STDIN;
10	10
11	11
\.
UPDATE pets SET name = 'old' WHERE id > 6;
UPDATE pets SET owner = owner + 20 WHERE id < 5;
INSERT INTO pets VALUES (5, 5, 'again'), (50, 50, 'new') ON CONFLICT (owner, id) DO UPDATE SET name = excluded.name;
MERGE INTO pets USING (VALUES (6), (60)) s (n) ON owner = n WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (n, n);
WITH gone AS (DELETE FROM pets WHERE id = 7 RETURNING *) SELECT name FROM gone;
BEGIN;
DELETE FROM pets WHERE id = 8;
SAVEPOINT s;
DELETE FROM pets;
ROLLBACK TO s;
DELETE FROM pets WHERE id = 9;
COMMIT;
SELECT line FROM journal;
SELECT * FROM pets;

-- @case rows of one INSERT fire their triggers in order
TRUNCATE journal;
CREATE TABLE queue (owner int, place int);
SELECT create_distributed_table('queue', 'owner');
CREATE TRIGGER late AFTER INSERT ON queue FOR EACH ROW EXECUTE FUNCTION note();
INSERT INTO queue SELECT n * 7 % 11, n FROM generate_series(1, 12) n;
CREATE TRIGGER early BEFORE INSERT ON queue FOR EACH ROW EXECUTE FUNCTION note();
INSERT INTO queue VALUES (5, 1), (1, 2), (2, 3), (5, 4), (3, 5), (NULL, 6);
COPY queue FROM STDIN;
3	1
1	2
2	3
3	4
\.
SELECT line FROM journal ORDER BY id;

-- @case the code is shown as it was written, and follows DDL
TRUNCATE journal;
CREATE TABLE shown (owner int, n int);
SELECT create_distributed_table('shown', 'owner');
CREATE TRIGGER early BEFORE UPDATE OF n ON shown FOR EACH ROW WHEN (OLD.n < NEW.n) EXECUTE FUNCTION note();
SELECT pg_get_functiondef('note'::regproc);
SELECT p.prosrc, length(prosrc) FROM pg_proc p WHERE proname = 'note';
SELECT routine_definition FROM information_schema.routines WHERE routine_name = 'note';
SELECT tgname, tgenabled, pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = 'shown'::regclass;
INSERT INTO shown VALUES (1, 1), (2, 1), (3, 5);
ALTER TABLE shown RENAME TO renamed;
ALTER TRIGGER early ON renamed RENAME TO earlier;
UPDATE renamed SET n = 2;
ALTER TABLE renamed DISABLE TRIGGER USER;
UPDATE renamed SET n = 3;
ALTER TABLE renamed ENABLE TRIGGER ALL;
UPDATE renamed SET n = 4 WHERE owner = 2;
UPDATE renamed SET owner = owner;
DROP TRIGGER earlier ON renamed;
UPDATE renamed SET n = 9;
ALTER TABLE renamed ALTER n TYPE bigint;
SELECT line FROM journal;
SELECT * FROM renamed;

-- @case a BEFORE trigger changes, skips and sees earlier rows
CREATE TABLE tickets (owner int, id bigint GENERATED ALWAYS AS IDENTITY, number int, title varchar(9), edits int DEFAULT 0,
  twice int GENERATED ALWAYS AS (2 * number) STORED, PRIMARY KEY (owner, id));
SELECT create_distributed_table('tickets', 'owner');
CREATE FUNCTION tidy() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.title := trim(NEW.title); RETURN NEW; END';
CREATE FUNCTION number_ticket() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  IF NEW.title = 'skip' THEN
    RETURN NULL;
  ELSIF TG_OP = 'UPDATE' THEN
    NEW.edits := 1 + OLD.edits + (SELECT count(*) FROM tickets WHERE title = 'none');
  ELSE
    NEW.number := (SELECT coalesce(max(number), 0) + 1 FROM tickets);
  END IF;
  RETURN NEW;
END $$;
CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.title := upper(NEW.title); RETURN NEW; END';
CREATE TRIGGER a BEFORE INSERT OR UPDATE ON tickets FOR EACH ROW EXECUTE FUNCTION tidy();
CREATE TRIGGER b BEFORE INSERT OR UPDATE ON tickets FOR EACH ROW EXECUTE FUNCTION number_ticket();
CREATE TRIGGER c BEFORE INSERT OR UPDATE ON tickets FOR EACH ROW EXECUTE FUNCTION shout();
CREATE TRIGGER d AFTER UPDATE OF edits ON tickets FOR EACH ROW EXECUTE FUNCTION note();
TRUNCATE journal;
-- @ordered
INSERT INTO tickets (owner, title) VALUES (3, ' one '), (1, ' skip'), (2, 'two'), (3, 'three') RETURNING *;

-- @params [4, "four", "!"]
INSERT INTO tickets AS t (owner, title) VALUES ($1, $2) RETURNING t.number, title || $3;

UPDATE tickets SET title = CASE number WHEN 2 THEN 'skip' ELSE title || 's' END RETURNING number, title, edits;
UPDATE tickets t SET title = s.title FROM (VALUES (3, 'joined'), (3, 'joined')) s (owner, title) WHERE s.owner = t.owner;
UPDATE tickets SET owner = 7, edits = 0 WHERE number = 1 RETURNING *;
WITH given AS (SELECT 8 AS owner), added AS (INSERT INTO tickets (owner, title) SELECT owner, 'cte' FROM given RETURNING *)
SELECT json_agg(added)::text FROM added;
COPY tickets (owner, title) FROM STDIN;
5	skip
6	six
\.
SELECT * FROM tickets;
SELECT line FROM journal;

-- @refused
UPDATE tickets t SET title = 'x' FROM (VALUES (3)) s (owner) WHERE s.owner = t.owner RETURNING s.*;

-- @case a BEFORE trigger under ON CONFLICT and MERGE
TRUNCATE journal;
CREATE TABLE tallies (owner int PRIMARY KEY, code text UNIQUE, n int);
SELECT create_distributed_table('tallies', 'owner');
CREATE TRIGGER early BEFORE INSERT OR UPDATE OR DELETE ON tallies FOR EACH ROW EXECUTE FUNCTION note();
INSERT INTO tallies SELECT n, 'c' || n, 0 FROM generate_series(1, 6) n;
-- @ordered
INSERT INTO tallies AS t VALUES (2, 'x', 5), (9, 'c9', 1), (3, 'y', 7) ON CONFLICT (owner) DO UPDATE SET n = t.n + excluded.n RETURNING *;

INSERT INTO tallies VALUES (20, 'c1', 1), (21, 'c21', 1) ON CONFLICT (code) DO UPDATE SET n = 100 RETURNING *;
INSERT INTO tallies VALUES (22, 'c2', 1), (4, 'c23', 1), (24, 'c24', 1) ON CONFLICT DO NOTHING RETURNING *;
MERGE INTO tallies USING (VALUES (4), (5), (30)) s (k) ON owner = k WHEN MATCHED AND k = 4 THEN DELETE
  WHEN MATCHED THEN UPDATE SET n = -1 WHEN NOT MATCHED THEN INSERT VALUES (k, 'c30', 0);
DELETE FROM tallies WHERE code = 'c6' RETURNING *;
SELECT * FROM tallies;
SELECT line FROM journal;

-- @error 21000
INSERT INTO tallies VALUES (40, 'p', 1), (40, 'q', 2) ON CONFLICT (owner) DO UPDATE SET n = 1;

-- @error 23505
INSERT INTO tallies VALUES (41, 'c3', 1);

-- @case a BEFORE trigger that changes its own row
CREATE TABLE loops (owner int PRIMARY KEY, n int);
SELECT create_distributed_table('loops', 'owner');
INSERT INTO loops VALUES (1, 0), (2, 0);
CREATE FUNCTION touch_all() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN UPDATE loops SET n = 1; RETURN OLD; END';
CREATE TRIGGER early BEFORE DELETE ON loops FOR EACH ROW EXECUTE FUNCTION touch_all();

-- @error 27000
DELETE FROM loops WHERE owner = 1;

-- @case triggers that cascades fire
TRUNCATE journal;
CREATE TABLE kinds (id int PRIMARY KEY);
CREATE TABLE shops (id int PRIMARY KEY);
CREATE TABLE shelves (shop int REFERENCES shops ON DELETE CASCADE, id int PRIMARY KEY,
  kind int REFERENCES kinds ON DELETE SET NULL ON UPDATE CASCADE);
CREATE TABLE jars (shelf int REFERENCES shelves ON DELETE CASCADE, label text);
SELECT create_reference_table('kinds'), create_distributed_table('shops', 'id');
INSERT INTO kinds VALUES (1), (2);
INSERT INTO shops SELECT generate_series(1, 6);
INSERT INTO shelves SELECT n, 10 * n, 1 + n % 2 FROM generate_series(1, 6) n;
INSERT INTO jars SELECT 10 * n, 'jam' FROM generate_series(1, 6) n;
CREATE TRIGGER early BEFORE UPDATE OR DELETE ON shelves FOR EACH ROW EXECUTE FUNCTION note();
CREATE TRIGGER once AFTER DELETE ON shelves EXECUTE FUNCTION note();
CREATE TRIGGER early BEFORE INSERT OR UPDATE OR DELETE ON jars FOR EACH ROW EXECUTE FUNCTION note();
CREATE TRIGGER late AFTER DELETE ON jars FOR EACH ROW EXECUTE FUNCTION note();
DELETE FROM shops WHERE id < 4;
UPDATE kinds SET id = 3 WHERE id = 1;
DELETE FROM kinds WHERE id = 2;
INSERT INTO jars VALUES (40, 'new'), (50, 'new');
SELECT line FROM journal;
SELECT * FROM shelves FULL JOIN jars ON shelf = id;

-- @case statement triggers fire once, in Postgres's order
TRUNCATE journal;
CREATE TABLE stock (depot int PRIMARY KEY, units int, note text);
SELECT create_distributed_table('stock', 'depot');
CREATE TRIGGER early BEFORE INSERT OR UPDATE OF units OR DELETE OR TRUNCATE ON stock EXECUTE FUNCTION note();
CREATE TRIGGER late AFTER INSERT OR UPDATE OF units OR DELETE OR TRUNCATE ON stock EXECUTE FUNCTION note();
CREATE TRIGGER never AFTER INSERT ON stock WHEN (false) EXECUTE FUNCTION note();
INSERT INTO stock SELECT n, n FROM generate_series(1, 9) n;
INSERT INTO stock SELECT n, n FROM generate_series(1, 0) n;
INSERT INTO stock VALUES (1, 1), (2, 2), (10, 1) ON CONFLICT (depot) DO UPDATE SET units = 0;
UPDATE stock SET note = 'unseen';
UPDATE stock SET depot = depot + 100, units = 1;
COPY stock FROM STDIN;
1	1	a
2	2	b
\.
MERGE INTO stock USING (VALUES (1), (3)) s (k) ON depot = k WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (k);
TRUNCATE stock;
SELECT line FROM journal ORDER BY id;

-- @refused
INSERT INTO stock SELECT count(*) FROM journal;

-- @case transition tables
CREATE TABLE scores (player int PRIMARY KEY, team int, points numeric(5, 1));
CREATE TABLE teams (id int PRIMARY KEY, points numeric DEFAULT 0);
SELECT create_distributed_table('scores', 'player'), create_distributed_table('teams', 'id');
INSERT INTO teams SELECT generate_series(0, 3);
CREATE FUNCTION add_up() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
  changed bigint;
BEGIN
  UPDATE teams SET points = points + s.total FROM (SELECT team, sum(n.points) AS total FROM added n GROUP BY 1) s WHERE id = team;
  IF TG_OP = 'UPDATE' THEN
    UPDATE teams SET points = teams.points - (SELECT coalesce(sum(points), 0) FROM removed WHERE team = id);
  END IF;
  EXECUTE 'SELECT count(*) + $1 FROM (TABLE added) a' INTO changed USING 0;
  INSERT INTO journal (line) SELECT changed || ' ' || coalesce(min(added::text), 'none') FROM added;
  RETURN NULL;
END $$;
CREATE TRIGGER inserted AFTER INSERT ON scores REFERENCING NEW TABLE added EXECUTE FUNCTION add_up();
CREATE TRIGGER updated AFTER UPDATE ON scores REFERENCING NEW TABLE added OLD TABLE removed EXECUTE FUNCTION add_up();
CREATE FUNCTION share() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN INSERT INTO journal (line) SELECT NEW.player || ' of ' || count(*) FROM added; RETURN NULL; END $$;
CREATE TRIGGER each_row AFTER INSERT ON scores REFERENCING NEW TABLE added FOR EACH ROW EXECUTE FUNCTION share();
TRUNCATE journal;
INSERT INTO scores SELECT n, n % 4, n / 3.0 FROM generate_series(1, 20) n;
UPDATE scores SET team = 1, player = player + 100 WHERE player % 3 = 0;
UPDATE scores SET team = 1 WHERE false;
INSERT INTO scores VALUES (1, 2, 1), (50, 2, 1) ON CONFLICT (player) DO UPDATE SET points = 9;
SELECT * FROM teams;
SELECT line FROM journal ORDER BY id;

-- @case deferred triggers
CREATE TABLE moves (account int, entry int, amount int);
SELECT create_distributed_table('moves', 'account');
CREATE FUNCTION balance() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  IF NEW.amount = 7 THEN
    INSERT INTO moves VALUES (NEW.account + 1, NEW.entry + 1, 1);
    INSERT INTO moves VALUES (NEW.account + 2, NEW.entry + 1, -1);
  END IF;
  IF (SELECT sum(amount) FROM moves WHERE entry = NEW.entry) <> 0 THEN
    RAISE check_violation;
  END IF;
  RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER balance AFTER INSERT ON moves INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION balance();
INSERT INTO moves VALUES (1, 1, 7), (2, 1, -7);
BEGIN;
INSERT INTO moves VALUES (1, 3, 5);
SAVEPOINT s;
INSERT INTO moves VALUES (4, 4, 5);
ROLLBACK TO s;
INSERT INTO moves VALUES (3, 3, -5);
SET CONSTRAINTS balance IMMEDIATE;
SET CONSTRAINTS balance DEFERRED;
INSERT INTO moves VALUES (5, 5, 1);
INSERT INTO moves VALUES (6, 5, -1);
COMMIT;

-- @error 23514
INSERT INTO moves VALUES (1, 6, 1);

BEGIN;
INSERT INTO moves VALUES (2, 7, 1);

-- @error 23514
SET CONSTRAINTS ALL IMMEDIATE;

ROLLBACK;
SELECT * FROM moves;

-- @case recursion, stopped by the depth or by a limit
CREATE TABLE twins (id int PRIMARY KEY, n int DEFAULT 0);
SELECT create_distributed_table('twins', 'id');
INSERT INTO twins SELECT generate_series(1, 6);
CREATE FUNCTION pass_on() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  UPDATE twins SET n = NEW.n + pg_trigger_depth() WHERE id = 1 + NEW.id % 6;
  RETURN NULL;
END $$;
CREATE TRIGGER pass AFTER UPDATE ON twins FOR EACH ROW WHEN (pg_trigger_depth() < 3) EXECUTE FUNCTION pass_on();
UPDATE twins SET n = 10 WHERE id = 1;
SELECT * FROM twins;
CREATE OR REPLACE TRIGGER pass AFTER UPDATE ON twins FOR EACH ROW EXECUTE FUNCTION pass_on();

-- @error 54001
UPDATE twins SET n = 0 WHERE id = 1;

SELECT * FROM twins;

-- @case functions write tables with such triggers, and catch their errors
CREATE TABLE guests (id int PRIMARY KEY, seat int);
CREATE TABLE requests (id int);
SELECT create_distributed_table('guests', 'id');
CREATE FUNCTION one_seat() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  IF (SELECT count(*) FROM guests WHERE seat = NEW.seat) > 1 THEN
    RAISE EXCEPTION 'taken' USING ERRCODE = 'ST001';
  END IF;
  RETURN NULL;
END $$;
CREATE TRIGGER one AFTER INSERT ON guests FOR EACH ROW EXECUTE FUNCTION one_seat();
CREATE FUNCTION seat(guest int) RETURNS int LANGUAGE plpgsql AS $$
BEGIN
  FOR n IN 1..9 LOOP
    BEGIN
      INSERT INTO guests VALUES (guest, n);
      RETURN n;
    EXCEPTION WHEN SQLSTATE 'ST001' THEN
    END;
  END LOOP;
END $$;
CREATE FUNCTION request() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM seat(NEW.id); RETURN NEW; END';
CREATE TRIGGER seat AFTER INSERT ON requests FOR EACH ROW EXECUTE FUNCTION request();
SELECT seat(1);
SELECT seat(2);
DO 'BEGIN INSERT INTO requests VALUES (3); END';
CREATE VIEW asked AS TABLE requests;
INSERT INTO asked VALUES (5);
COPY requests FROM STDIN;
4
\.
SELECT * FROM guests;

-- @case partitions
TRUNCATE journal;
CREATE TABLE visits (site int, day int, hits int) PARTITION BY RANGE (day);
CREATE TABLE visits_early PARTITION OF visits FOR VALUES FROM (0) TO (10);
SELECT create_distributed_table('visits', 'site');
CREATE TRIGGER early BEFORE INSERT OR UPDATE ON visits FOR EACH ROW EXECUTE FUNCTION note();
CREATE TRIGGER late AFTER INSERT OR UPDATE OR DELETE ON visits FOR EACH ROW EXECUTE FUNCTION note();
CREATE TABLE visits_late (hits int, day int, site int);
ALTER TABLE visits ATTACH PARTITION visits_late FOR VALUES FROM (10) TO (20);
INSERT INTO visits SELECT n, 2 * n, 0 FROM generate_series(1, 8) n RETURNING *;
UPDATE visits SET hits = site RETURNING *;
DELETE FROM visits_late WHERE site = 6;
SELECT line FROM journal;

-- @same-or-refused
UPDATE visits SET day = 15 WHERE site = 1;

-- @case INSTEAD OF triggers
CREATE TABLE people (id int PRIMARY KEY, name text);
CREATE TABLE mails (address text PRIMARY KEY, person int);
SELECT create_distributed_table('people', 'id'), create_distributed_table('mails', 'address');
CREATE VIEW cards AS SELECT id, name::varchar(5), address FROM people JOIN mails ON person = id;
ALTER VIEW cards ALTER name SET DEFAULT 'anon';
CREATE FUNCTION write_card() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  IF NEW.id = 0 THEN
    RETURN NULL;
  END IF;
  DELETE FROM people WHERE id = OLD.id;
  DELETE FROM mails WHERE address = OLD.address;
  IF TG_OP = 'DELETE' THEN
    RETURN OLD;
  END IF;
  NEW.address := lower(NEW.address);
  INSERT INTO people VALUES (NEW.id, NEW.name);
  INSERT INTO mails VALUES (NEW.address, NEW.id);
  RETURN NEW;
END $$;
CREATE TRIGGER write INSTEAD OF INSERT OR UPDATE OR DELETE ON cards FOR EACH ROW EXECUTE FUNCTION write_card();
CREATE TRIGGER once AFTER INSERT OR UPDATE ON cards EXECUTE FUNCTION note();
TRUNCATE journal;
INSERT INTO cards VALUES (1, 'one', 'A'), (0, 'none', 'B'), ('2', DEFAULT, 'C') RETURNING *;
INSERT INTO cards (address, id) SELECT 'D' || n, n FROM generate_series(3, 8) n;

-- @params [3, "new"]
UPDATE cards c SET name = $2, address = address || s.n FROM (VALUES (1)) s (n) WHERE c.id <= $1 RETURNING c.id, upper(name);

WITH late AS (SELECT id FROM people WHERE id > 6) DELETE FROM cards USING late WHERE cards.id = late.id RETURNING address;
SELECT * FROM cards;
SELECT line FROM journal ORDER BY id;

-- @error 22001
UPDATE cards SET name = 'much too long';

-- @case the time is the transaction's
CREATE TABLE stamps (owner int, at timestamptz DEFAULT now());
CREATE TABLE stamp_log (at timestamptz, said timestamptz, logged timestamptz DEFAULT now());
SELECT create_distributed_table('stamps', 'owner');
CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO stamp_log (at, said) VALUES (NEW.at, now()); RETURN NULL; END';
CREATE TRIGGER stamp AFTER INSERT ON stamps FOR EACH ROW EXECUTE FUNCTION stamp();
INSERT INTO stamps VALUES (1);
INSERT INTO stamps VALUES (2);
INSERT INTO stamps VALUES (3);
INSERT INTO stamps SELECT generate_series(1, 9);
SELECT at = said, at = logged FROM stamp_log;

-- @case stricter isolation levels
TRUNCATE journal;
CREATE TABLE strict (owner int PRIMARY KEY);
SELECT create_distributed_table('strict', 'owner');
CREATE TRIGGER early BEFORE INSERT ON strict FOR EACH ROW EXECUTE FUNCTION note();
CREATE TRIGGER late AFTER INSERT OR DELETE ON strict FOR EACH ROW EXECUTE FUNCTION note();
BEGIN ISOLATION LEVEL SERIALIZABLE;
INSERT INTO strict SELECT generate_series(1, 5);
DELETE FROM strict WHERE owner > 3;
COMMIT;
BEGIN ISOLATION LEVEL REPEATABLE READ;
DELETE FROM strict WHERE owner = 2;
COMMIT;
SELECT line FROM journal;

-- @case a trigger has its statement's role and settings, and what it cannot have is refused
CREATE TABLE herds (id int PRIMARY KEY);
CREATE TABLE cows (herd int REFERENCES herds ON DELETE CASCADE, name text, kind regclass DEFAULT 'herds');
CREATE TABLE sold (herd int, seller name DEFAULT current_user);
SELECT create_distributed_table('herds', 'id'), create_distributed_table('cows', 'herd'), create_distributed_table('sold', 'herd');
INSERT INTO herds SELECT generate_series(1, 4);
CREATE FUNCTION sign_off() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO journal (line) VALUES (concat_ws(' ', 'cow', TG_WHEN, TG_OP, current_user = 'pg_database_owner', current_setting('app.who', true)));
  RETURN coalesce(NEW, OLD);
END $$;
CREATE FUNCTION sell() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO sold VALUES (OLD.herd); RETURN NULL; END';
CREATE TRIGGER early BEFORE INSERT OR DELETE ON cows FOR EACH ROW EXECUTE FUNCTION sign_off();
CREATE TRIGGER late AFTER INSERT OR DELETE ON cows FOR EACH ROW EXECUTE FUNCTION sign_off();
CREATE TRIGGER own AFTER DELETE ON cows FOR EACH ROW EXECUTE FUNCTION sell();
GRANT ALL ON herds, sold, journal, journal_id_seq TO pg_database_owner;
GRANT INSERT (herd, name) ON cows TO pg_database_owner;
SET app.who = 'nobody';
INSERT INTO cows SELECT n FROM (SELECT set_config('app.who', 'farmer', true)) who, generate_series(1, 4) n;
SET ROLE pg_database_owner;
DELETE FROM herds WHERE id < 3;
-- @refused
INSERT INTO cows (herd) VALUES (3);

RESET ROLE;
SELECT line FROM journal WHERE line LIKE 'cow%';
SELECT herd, seller = 'pg_database_owner' FROM sold;
CREATE OR REPLACE FUNCTION sell() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN DELETE FROM sold WHERE ctid = OLD.ctid; RETURN NULL; END';
-- @refused
DELETE FROM cows;

DO $$
BEGIN
  IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = 'herds'::regclass AND NOT tgisinternal) THEN
    CREATE TRIGGER signed AFTER DELETE ON herds FOR EACH ROW EXECUTE FUNCTION sign_off();
  END IF;
END $$;
SELECT tgname FROM pg_trigger WHERE tgrelid = 'herds'::regclass AND NOT tgisinternal;
DO $$ BEGIN ASSERT pg_get_functiondef('sign_off()'::regprocedure) NOT LIKE '%pgweave%'; END $$;

-- @case an upsert fires the statement triggers of its UPDATE first
CREATE TABLE gauges (k int PRIMARY KEY, v int);
CREATE TABLE readings (n serial, note text);
SELECT create_distributed_table('gauges', 'k');
INSERT INTO gauges VALUES (1, 1);
CREATE FUNCTION note_gauge() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO readings (note) VALUES (concat_ws(' ', TG_WHEN, TG_OP));
    RETURN NEW;
END $$;
CREATE TRIGGER each_row BEFORE UPDATE ON gauges FOR EACH ROW EXECUTE FUNCTION note_gauge();
CREATE TRIGGER once AFTER INSERT OR UPDATE ON gauges EXECUTE FUNCTION note_gauge();
INSERT INTO gauges VALUES (1, 2) ON CONFLICT (k) DO UPDATE SET v = excluded.v;
SELECT * FROM readings ORDER BY n;
