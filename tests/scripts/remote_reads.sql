-- Functions that read other shards, and that a shard calls in the middle of a statement.
-- @slow

CREATE TABLE players (id int PRIMARY KEY, score int NOT NULL, rival int, name text);
SELECT create_distributed_table('players', 'id');
INSERT INTO players SELECT n, n * 13 % 17, nullif(1 + n * 5 % 16, 4), 'p "' || n || '", \' FROM generate_series(1, 16) n;
CREATE FUNCTION rank_of(of_score int) RETURNS bigint LANGUAGE sql STABLE AS 'SELECT 1 + count(*) FROM players WHERE score > of_score';
CREATE FUNCTION score_of(player int) RETURNS int LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF player > 16 THEN RAISE EXCEPTION 'no player %', player USING ERRCODE = 'P0002'; END IF;
  RETURN (SELECT score FROM players WHERE id = player);
END $$;
CREATE FUNCTION player(wanted int) RETURNS players LANGUAGE sql STABLE AS 'SELECT * FROM players WHERE id = wanted';
CREATE FUNCTION better_than(p players, most int DEFAULT 2) RETURNS SETOF players LANGUAGE sql STABLE AS $$
  SELECT * FROM players WHERE score > p.score ORDER BY score LIMIT most
$$;
CREATE FUNCTION fans(wanted int) RETURNS SETOF int LANGUAGE sql AS 'SELECT id FROM players WHERE rival = wanted';
CREATE FUNCTION plays(wanted int) RETURNS bool LANGUAGE sql STABLE AS 'SELECT EXISTS (SELECT FROM players WHERE id = wanted)';

-- @case in every clause of a query
SELECT id, rank_of(score), score_of(rival), (player(rival)).name FROM players ORDER BY id;
SELECT id FROM players WHERE score_of(rival) > score ORDER BY rank_of(score) LIMIT 4;
SELECT rank_of(score / 5), count(*) FROM players GROUP BY rank_of(score / 5) HAVING score_of(count(*)::int) > 0 ORDER BY 1;
SELECT a.id, b.id FROM players a JOIN players b ON b.score = score_of(score_of(a.id) + 0) ORDER BY 1, 2;
SELECT p.id, b.* FROM players p LEFT JOIN better_than(p, most => 1) WITH ORDINALITY b ON true ORDER BY 1;
SELECT id, fans(id) FROM players ORDER BY 1, 2;
CREATE FUNCTION standing(p players) RETURNS bigint LANGUAGE sql STABLE AS 'SELECT count(*) FROM players WHERE score > p.score';
SELECT id, p.standing FROM players p WHERE p.standing < 5 ORDER BY id;
SELECT public.players.standing FROM public.players WHERE id = 3;
SELECT (SELECT count(*) FROM (SELECT fans(3)) few) UNION ALL SELECT fans(6);
SELECT n, score_of(n) FROM generate_series(1, 5) n ORDER BY n;
SELECT id, CASE WHEN plays(id + 10) THEN score_of(id + 10) WHEN id = 99 THEN score_of(99) END FROM players ORDER BY id;
WITH RECURSIVE chain (id) AS (SELECT 1 UNION SELECT score_of(id) FROM chain) SELECT * FROM chain ORDER BY 1;
-- @params [3]
SELECT id FROM players WHERE score > score_of($1) ORDER BY id;

-- @error P0002
SELECT score_of(id + 1) FROM players;

-- @case in views, cursors and COPY
CREATE VIEW ladder AS SELECT id, rank_of(score) AS place FROM players;
CREATE VIEW podium AS SELECT * FROM ladder WHERE place <= 3;
SELECT * FROM podium JOIN players USING (id) ORDER BY place;
COPY (SELECT score_of(2)) TO STDOUT;
CREATE TABLE standings AS SELECT * FROM ladder;
SELECT * FROM standings ORDER BY id;
BEGIN;
DECLARE places CURSOR FOR SELECT id, rank_of(score) FROM players ORDER BY id;
UPDATE players SET score = score + 1;
FETCH 3 FROM places;
SELECT * FROM ladder WHERE id = 2;
ROLLBACK;

-- @case in writes, which the function does not see
BEGIN;
UPDATE players SET score = score_of(17 - id) RETURNING id, score, rank_of(score);
DELETE FROM players WHERE rank_of(score) > 14;
INSERT INTO players SELECT id + 100, rank_of(score) FROM players;
SELECT id, score FROM players ORDER BY id;
ROLLBACK;

-- @case checks, domains and defaults
CREATE DOMAIN player_id AS int CHECK (plays(VALUE));
CREATE TABLE games (id serial PRIMARY KEY, host int CONSTRAINT hosted CHECK (plays(host)), guest player_id DEFAULT 1, best bigint DEFAULT rank_of(0));
COMMENT ON CONSTRAINT hosted ON games IS '100% of them';
INSERT INTO games (id, host) VALUES (-1, 16);
SELECT create_distributed_table('games', 'id');
INSERT INTO games (host, guest) SELECT n, 17 - n FROM generate_series(1, 8) n;
COPY games (id, host) FROM STDIN WHERE score_of(host) > 5;
100	1
101	2
102	3
103	4
\.
-- @error 23514
INSERT INTO games (host) VALUES (1), (17);
UPDATE games SET guest = guest + 1;
SELECT 20::player_id;
COPY games (id, host) FROM STDIN;
200	17
\.

SELECT * FROM games ORDER BY id;
SELECT conname, pg_get_constraintdef(oid), pg_get_constraintdef(oid, true), convalidated, obj_description(oid) FROM pg_constraint
  WHERE conname IN ('hosted', 'player_id_check') ORDER BY 1;
SELECT check_clause FROM information_schema.check_constraints WHERE constraint_name = 'hosted';
SELECT column_default FROM information_schema.columns WHERE table_name = 'games' ORDER BY ordinal_position;
DELETE FROM players WHERE id = 16;
-- @pgweave-only
SELECT alter_distributed_table('games', shard_count => 7, colocate_with => 'none');

SELECT * FROM games ORDER BY id;
INSERT INTO players VALUES (16, 4);

-- @case a statement that lacks a result draws no extra values from a sequence
CREATE TABLE medals (id serial PRIMARY KEY, player int CHECK (plays(player)));
-- Under READ COMMITTED, any commit on the same server could make the statement start again.
BEGIN ISOLATION LEVEL REPEATABLE READ;
INSERT INTO medals (player) VALUES (2), (3) RETURNING id;
INSERT INTO medals (player) SELECT generate_series(4, 6);
COPY medals (player) FROM STDIN;
7
8
\.
COMMIT;
SELECT * FROM medals ORDER BY id;
DROP TABLE medals;

-- @case a new check is tested on the old rows
ALTER TABLE games ADD CONSTRAINT rated CHECK (score_of(host) >= 0);
-- @error 23514
ALTER TABLE games ADD CHECK (plays(host + 9));
ALTER DOMAIN player_id ADD CHECK (plays(VALUE + 1));

ALTER TABLE games ADD CONSTRAINT early CHECK (plays(host + 9)) NOT VALID;
-- @error 23514
ALTER TABLE games VALIDATE CONSTRAINT early;

DELETE FROM games WHERE host > 7;
ALTER TABLE games VALIDATE CONSTRAINT early;
ALTER DOMAIN player_id ADD CONSTRAINT known CHECK (score_of(VALUE) >= 0);
SELECT conname, convalidated, pg_get_constraintdef(oid) FROM pg_constraint WHERE conname IN ('rated', 'early', 'known') ORDER BY 1;

-- @case built-in functions that run a query
SELECT * FROM ts_stat('SELECT to_tsvector(''simple'', score::text || '' points'') FROM players') ORDER BY word;
SELECT query_to_xml('SELECT id, rival, name FROM players WHERE id < 9 ORDER BY id', true, false, '');

-- @case a VOLATILE check would see its statement's earlier rows
CREATE TABLE seats (id int PRIMARY KEY, room int);
CREATE FUNCTION has_room(wanted int) RETURNS bool LANGUAGE sql AS 'SELECT count(*) < 2 FROM seats WHERE room = wanted';
ALTER TABLE seats ADD CHECK (has_room(room));
SELECT create_distributed_table('seats', 'id');
INSERT INTO seats VALUES (1, 1);
INSERT INTO seats VALUES (2, 1);
-- @error 23514
INSERT INTO seats VALUES (3, 1);

-- @refused
INSERT INTO seats VALUES (4, 2), (5, 2), (6, 2);
WITH taken AS (INSERT INTO seats SELECT n, 2 FROM generate_series(4, 6) n RETURNING id) SELECT count(*) FROM taken;
WITH taken AS (INSERT INTO seats VALUES (4, 2) RETURNING room) SELECT has_room(room) FROM taken;
UPDATE seats SET room = 3 WHERE id = 1 RETURNING has_room(id);
INSERT INTO seats VALUES (7 + has_room(5)::int, 5), (7 + has_room(5)::int, 5);

WITH taken AS (INSERT INTO seats VALUES (4, 2) RETURNING id) SELECT * FROM taken;
WITH moved AS (UPDATE seats SET room = 3 WHERE id = 4 RETURNING id) SELECT * FROM moved;
CREATE TABLE rooms (id int PRIMARY KEY CHECK (has_room(id)), name text);
CREATE FUNCTION furnish() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO seats VALUES (NEW.id, NEW.id); RETURN NULL; END';
CREATE TRIGGER furnish AFTER INSERT ON rooms FOR EACH ROW EXECUTE FUNCTION furnish();
INSERT INTO rooms VALUES (10), (11);
UPDATE rooms SET name = 'hall';

-- @case operators, casts and aggregates
CREATE FUNCTION beats(a int, b int) RETURNS bool LANGUAGE plpgsql STABLE AS 'BEGIN RETURN score_of(a) > score_of(b); END';
CREATE OPERATOR >>> (LEFTARG = int, RIGHTARG = int, FUNCTION = beats);
CREATE TYPE bracket AS (low int, high int);
CREATE FUNCTION size_of(bracket) RETURNS numeric LANGUAGE sql STABLE AS 'SELECT count(*) FROM players WHERE score BETWEEN $1.low AND $1.high';
CREATE CAST (bracket AS numeric) WITH FUNCTION size_of;
CREATE AGGREGATE best_rank(int) (SFUNC = int4larger, STYPE = int, FINALFUNC = rank_of);
SELECT id FROM players WHERE id >>> rival ORDER BY id;
SELECT beats(1, 2), ROW(3, 9)::bracket::numeric;
SELECT id % 3, best_rank(score) FROM players GROUP BY 1 ORDER BY 1;
SELECT id, rank_of(score) FROM players ORDER BY id;
SELECT prosrc, pg_get_functiondef(oid) FROM pg_proc WHERE proname IN ('beats', 'size_of') ORDER BY proname;
