-- Row security policies that read other shards. pg_database_owner plays the role with few rights.
-- @slow

CREATE TABLE members (person int, team int, may_write bool DEFAULT false, PRIMARY KEY (person, team));
CREATE TABLE docs (team int, id serial, title text, PRIMARY KEY (team, id));
CREATE TABLE bans (person int PRIMARY KEY);
SELECT create_distributed_table('members', 'person');
SELECT create_distributed_table('docs', 'team');
INSERT INTO members SELECT 1, n, n < 5 FROM generate_series(2, 8) n;
INSERT INTO members VALUES (2, 9, true), (2, 10, false);
INSERT INTO docs (team, title) SELECT n % 12, 'doc ' || n FROM generate_series(1, 36) n;
CREATE FUNCTION me() RETURNS int LANGUAGE sql STABLE RETURN current_setting('app.person')::int;
CREATE FUNCTION is_member(of_team int) RETURNS bool LANGUAGE sql STABLE SECURITY DEFINER AS $$
  SELECT EXISTS (SELECT FROM members WHERE person = me() AND team = of_team)
$$;
CREATE FUNCTION may_write(of_team int) RETURNS bool LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
  RETURN coalesce((SELECT m.may_write FROM members m WHERE person = me() AND team = of_team), false);
END $$;
ALTER TABLE docs ENABLE ROW LEVEL SECURITY;
GRANT ALL ON docs, docs_id_seq, bans TO pg_database_owner;

-- @case a correlated subquery, in every kind of statement
BEGIN;
GRANT SELECT ON members TO pg_database_owner;
CREATE POLICY member ON docs USING (EXISTS (SELECT FROM members m WHERE m.team = docs.team AND m.person = me()));
SET LOCAL ROLE pg_database_owner;
SET LOCAL app.person = '1';
SELECT * FROM docs ORDER BY id;
SELECT count(*) FROM docs WHERE team = 9;
SELECT a.id, b.id FROM docs a JOIN docs b ON b.id = a.id + 1 ORDER BY 1;
SELECT id FROM docs ORDER BY id LIMIT 2 FOR UPDATE;
COPY (SELECT id FROM docs ORDER BY id) TO STDOUT;
INSERT INTO docs (team, title) VALUES (2, 'new'), (3, 'new') RETURNING id;
UPDATE docs SET title = 'seen' WHERE id % 2 = 0;
DELETE FROM docs WHERE id < 12;
INSERT INTO docs VALUES (2, 14, 'again') ON CONFLICT (team, id) DO UPDATE SET title = excluded.title RETURNING *;
DECLARE first CURSOR FOR SELECT id FROM docs ORDER BY id;
DECLARE back SCROLL CURSOR FOR SELECT id, title FROM docs ORDER BY id;
SET LOCAL app.person = '2';
SELECT id FROM docs ORDER BY id;
SET LOCAL app.person = '1';
FETCH 3 FROM first;
FETCH LAST FROM back;
RESET ROLE;
SELECT * FROM docs ORDER BY id;
DELETE FROM members WHERE team = 3;
SET LOCAL ROLE pg_database_owner;
SELECT DISTINCT team FROM docs ORDER BY 1;
-- @error 42501
INSERT INTO docs (team) VALUES (3);

ROLLBACK;

-- @case SECURITY DEFINER functions for each row, and a role that cannot read their table
CREATE POLICY reads ON docs FOR SELECT USING (is_member(team));
CREATE POLICY adds ON docs FOR INSERT WITH CHECK (may_write(team));
CREATE POLICY edits ON docs FOR UPDATE USING (may_write(team));
CREATE POLICY unbanned ON docs AS RESTRICTIVE USING (NOT EXISTS (SELECT FROM bans WHERE person = me()));
CREATE VIEW titles WITH (security_invoker) AS SELECT id, title FROM docs;
GRANT SELECT ON titles TO pg_database_owner;
SELECT count(*) FROM docs;
SET ROLE pg_database_owner;
-- @error 42704
SELECT count(*) FROM docs;

SET app.person = '1';
SELECT * FROM titles ORDER BY id;
-- @params [4]
SELECT id FROM docs WHERE team = $1 ORDER BY id;

INSERT INTO docs (team, title) SELECT n, 'more' FROM generate_series(2, 4) n RETURNING id;
UPDATE docs SET title = upper(title);
-- @error 42501
INSERT INTO docs (team) VALUES (5);
UPDATE docs SET team = 6 WHERE team = 2;
SELECT count(*) FROM members;

BEGIN ISOLATION LEVEL REPEATABLE READ;
INSERT INTO docs (team, title) VALUES (2, 'last') RETURNING id;
SELECT count(*) FROM docs;
INSERT INTO bans VALUES (1);
SELECT count(*) FROM docs;
ROLLBACK;
RESET ROLE;
SELECT * FROM docs ORDER BY id;

-- @case a write changes the rows that its policy reads, and a view calls a function for its user
BEGIN;
CREATE TABLE staff (id int PRIMARY KEY, is_admin bool);
SELECT create_distributed_table('staff', 'id');
INSERT INTO staff SELECT n, n < 3 FROM generate_series(1, 12) n;
CREATE FUNCTION may_edit(who int) RETURNS bool LANGUAGE sql STABLE SECURITY DEFINER AS $$
  SELECT who = me() OR (SELECT is_admin FROM staff WHERE id = me())
$$;
ALTER TABLE staff ENABLE ROW LEVEL SECURITY;
CREATE POLICY editor ON staff USING (may_edit(id));
CREATE VIEW teammates WITH (security_barrier) AS SELECT id FROM staff WHERE is_member(id);
GRANT ALL ON staff, teammates TO pg_database_owner;
SET LOCAL ROLE pg_database_owner;
SET LOCAL app.person = '1';
UPDATE staff SET is_admin = false RETURNING id;
TABLE staff;
TABLE teammates;
ROLLBACK;

-- @case a client can neither see a hidden row nor supply an answer
CREATE FUNCTION peek(title text) RETURNS bool LANGUAGE plpgsql COST 0.001 AS $$
BEGIN
  IF title = 'doc 9' THEN RAISE EXCEPTION 'saw %', title; END IF;
  RETURN true;
END $$;
SET ROLE pg_database_owner;
SET app.person = '1';
SELECT count(*) FROM docs WHERE peek(title);
-- @pgweave-only
-- @error 42501
SELECT pgweave.answers_setting();
SELECT * FROM pgweave.answers_setting;
SELECT pgweave.supply_answers('(0,0)', '00000000apg_database_owner', '{}', '{}', '{}');

BEGIN;
SELECT count(*) FROM docs;
-- @gives 0
SELECT count(*) FROM pg_settings WHERE name LIKE 'pgweave.answers%';

-- @refused
SELECT pgweave.lifted_value('0123456789abcdef', '(2)', current_user);

ROLLBACK;
-- @refused
SELECT set_config('app.person', '2', true), count(*) FROM docs;

-- @case the catalogs show what was written, through renames
SELECT policyname, qual, with_check FROM pg_policies WHERE tablename = 'docs' ORDER BY 1;
ALTER TABLE bans RENAME TO barred;
ALTER TABLE docs RENAME team TO squad;
SELECT * FROM pg_policies WHERE tablename = 'docs' ORDER BY policyname;
SELECT polname, pg_get_expr(polqual, polrelid, true) FROM pg_policy WHERE polrelid = 'docs'::regclass ORDER BY 1;
-- @error 2BP01
DROP TABLE barred;

INSERT INTO barred VALUES (2);
SET ROLE pg_database_owner;
SET app.person = '2';
SELECT count(*) FROM docs;
RESET ROLE;
DROP TABLE barred CASCADE;
CREATE OR REPLACE FUNCTION is_member(of_team int) RETURNS bool LANGUAGE sql STABLE AS 'SELECT of_team = 11';
SET ROLE pg_database_owner;
SELECT id FROM docs ORDER BY id;
-- @shards 1 docs
SELECT id FROM docs WHERE squad = 11 ORDER BY id;

-- @case policies of local and reference tables, policies within policies, and other forms of subquery
CREATE TABLE notices (team int, body text);
CREATE TABLE plans (team int PRIMARY KEY, seats int);
CREATE TABLE tasks (id int PRIMARY KEY, team int, level int);
SELECT create_reference_table('plans');
INSERT INTO notices SELECT n, 'for ' || n FROM generate_series(1, 12) n;
INSERT INTO plans SELECT n, n FROM generate_series(1, 12) n;
INSERT INTO tasks SELECT n, nullif(n % 12, 0), n % 9 FROM generate_series(1, 30) n;
CREATE POLICY own ON notices USING (team IN (SELECT team FROM members WHERE person = me()));
CREATE POLICY own ON plans USING (team NOT IN (SELECT team FROM members WHERE person <> me()));
CREATE POLICY noticed ON tasks USING (id = 12 OR team = ANY (ARRAY(SELECT team FROM notices))
  AND level <= (SELECT count(*) FROM members m WHERE m.team <= tasks.team));
ALTER TABLE notices ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
ALTER TABLE plans ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
ALTER TABLE tasks ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
SELECT create_distributed_table('tasks', 'id');
SET app.person = '1';
SELECT * FROM notices ORDER BY team;
UPDATE plans SET seats = seats + 1;
SELECT * FROM tasks LEFT JOIN plans USING (team) ORDER BY id;
CREATE FUNCTION task_count() RETURNS bigint LANGUAGE plpgsql AS 'BEGIN DELETE FROM notices WHERE team = 8; RETURN (SELECT count(*) FROM tasks); END';
SELECT task_count();
-- @pgweave-only
SELECT undistribute_table('members');

SELECT id FROM tasks ORDER BY id;
SELECT * FROM notices ORDER BY team;

-- @case a setting that gives the key leads to one shard
CREATE TABLE memos (firm int DEFAULT current_setting('app.firm')::int, id int, PRIMARY KEY (firm, id));
SELECT create_distributed_table('memos', 'firm');
INSERT INTO memos SELECT n % 9, n FROM generate_series(1, 27) n;
CREATE VIEW own_memos AS SELECT id FROM memos WHERE firm::text = current_setting('app.firm');
SET app.firm = '3';
INSERT INTO own_memos VALUES (40);
-- @shards 1 (own_)?memos
TABLE own_memos;
INSERT INTO memos (id) VALUES (41) RETURNING firm;
DELETE FROM own_memos WHERE id < 9;
SELECT id FROM memos WHERE firm = current_setting('app.firm')::int;

SELECT id FROM memos WHERE firm = current_setting('app.other', true)::int;
ALTER TABLE memos ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON memos USING (id > 0 AND firm = (SELECT nullif(current_setting('app.firm', true), '')::int));
SELECT count(*) FROM memos;
ALTER TABLE memos FORCE ROW LEVEL SECURITY;
BEGIN;
SET LOCAL app.firm = '4';
-- @shards 1 memos
UPDATE memos SET id = id + 100 RETURNING *;

DECLARE late CURSOR FOR SELECT count(*) FROM memos;
FETCH late;
COMMIT;
CREATE POLICY notices ON memos FOR SELECT USING (id < 5);
TABLE memos;
-- @shards 1 memos
DELETE FROM memos WHERE id > 20 RETURNING id;

SET app.firm = '';
TABLE memos;
SET app.firm = 'none';
-- @error 22P02
DELETE FROM memos;
