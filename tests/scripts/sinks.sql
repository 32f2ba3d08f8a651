-- Cursors and COPY (query) TO take the same plans as the query itself.
-- @slow
CREATE TABLE people (tenant int NOT NULL, id bigint PRIMARY KEY, email text UNIQUE, city text, score int, bio text);
SELECT create_distributed_table('people', 'tenant');

-- @plain CREATE INDEX ON people (city) INCLUDE (score)
CREATE GLOBAL INDEX ON people (city) INCLUDE (score);

INSERT INTO people SELECT n % 12, n, 'p' || n, 'c' || n % 5, n, 'a, "b" ' || n FROM generate_series(1, 40) n;

-- @plain CREATE TABLE payments (day date PRIMARY KEY, amount int)
CREATE TABLE payments (day date, amount int, PRIMARY KEY (day ASC)) SPLIT AT VALUES (('2001-01-01'), ('2002-01-01'), ('2003-01-01'));

INSERT INTO payments SELECT date '2000-01-01' + n * 30, n FROM generate_series(1, 48) n;

-- @case cursors over a global index under READ COMMITTED
BEGIN ISOLATION LEVEL READ COMMITTED;

-- @shards 1 people
DECLARE plain CURSOR FOR SELECT id, bio FROM people WHERE id = 7;
DECLARE bytes BINARY CURSOR FOR SELECT id, bio FROM people WHERE id = 10;
DECLARE absent CURSOR FOR SELECT bio FROM people WHERE id = -1;
DECLARE absent_held SCROLL CURSOR WITH HOLD FOR SELECT bio FROM people WHERE id = -1;
DECLARE back SCROLL CURSOR FOR SELECT id, bio FROM people WHERE email = 'p8';
DECLARE held CURSOR WITH HOLD FOR SELECT id, bio FROM people WHERE id = 9;

-- As plain queries, these would be index-only scans.
DECLARE scores CURSOR FOR SELECT city, score FROM people WHERE city = 'c1' ORDER BY score;
DECLARE scores_back BINARY SCROLL CURSOR FOR SELECT score FROM people WHERE city IN ('c1', 'c2', 'c3') ORDER BY score;
DECLARE scores_held CURSOR WITH HOLD FOR SELECT score FROM people WHERE city = 'c2' ORDER BY score DESC;
DECLARE no_scores CURSOR FOR SELECT score FROM people WHERE city = 'nowhere';

-- @ordered
FETCH ALL FROM plain;
FETCH ALL FROM absent;
FETCH 2 FROM scores;
-- A cursor does not see its transaction's later writes.
UPDATE people SET bio = 'later', score = score + 100 WHERE id IN (8, 9, 10, 36, 37);
FETCH ALL FROM scores;
FETCH ALL FROM back;
FETCH PRIOR FROM back;
FETCH ALL FROM bytes;
FETCH LAST FROM scores_back;
FETCH BACKWARD 3 FROM scores_back;
FETCH ALL FROM no_scores;
COMMIT;
FETCH ALL FROM held;
FETCH ALL FROM absent_held;
FETCH ALL FROM scores_held;
UPDATE people SET bio = 'again' WHERE bio = 'later';

-- @case cursors over a global index under REPEATABLE READ
BEGIN ISOLATION LEVEL REPEATABLE READ;

-- @shards 1 people
DECLARE plain CURSOR FOR SELECT id, bio FROM people WHERE id = 7;
DECLARE bytes BINARY CURSOR FOR SELECT id, bio FROM people WHERE id = 10;
DECLARE absent CURSOR FOR SELECT bio FROM people WHERE id = -1;
DECLARE absent_held SCROLL CURSOR WITH HOLD FOR SELECT bio FROM people WHERE id = -1;
DECLARE back SCROLL CURSOR FOR SELECT id, bio FROM people WHERE email = 'p8';
DECLARE held CURSOR WITH HOLD FOR SELECT id, bio FROM people WHERE id = 9;

-- As plain queries, these would be index-only scans.
DECLARE scores CURSOR FOR SELECT city, score FROM people WHERE city = 'c1' ORDER BY score;
DECLARE scores_back BINARY SCROLL CURSOR FOR SELECT score FROM people WHERE city IN ('c1', 'c2', 'c3') ORDER BY score;
DECLARE scores_held CURSOR WITH HOLD FOR SELECT score FROM people WHERE city = 'c2' ORDER BY score DESC;
DECLARE no_scores CURSOR FOR SELECT score FROM people WHERE city = 'nowhere';

-- @ordered
FETCH ALL FROM plain;
FETCH ALL FROM absent;
FETCH 2 FROM scores;
-- A cursor does not see its transaction's later writes.
UPDATE people SET bio = 'later', score = score + 100 WHERE id IN (8, 9, 10, 36, 37);
FETCH ALL FROM scores;
FETCH ALL FROM back;
FETCH PRIOR FROM back;
FETCH ALL FROM bytes;
FETCH LAST FROM scores_back;
FETCH BACKWARD 3 FROM scores_back;
FETCH ALL FROM no_scores;
COMMIT;
FETCH ALL FROM held;
FETCH ALL FROM absent_held;
FETCH ALL FROM scores_held;
UPDATE people SET bio = 'again' WHERE bio = 'later';

-- @case COPY TO as text
-- @shards 1 people
COPY (SELECT * FROM people WHERE id = 7) TO STDOUT (FORMAT text);
COPY (SELECT * FROM people WHERE id = -1) TO STDOUT (FORMAT text);

-- @shards 0 people
-- @ordered
COPY (SELECT city, score FROM people WHERE city = 'c1' ORDER BY score) TO STDOUT (FORMAT text);

-- @shards 1 payments
-- @ordered
COPY (SELECT * FROM payments ORDER BY day DESC LIMIT 3) TO STDOUT (FORMAT text);

-- @ordered
COPY (SELECT * FROM payments ORDER BY day LIMIT 20 OFFSET 5) TO STDOUT (FORMAT text);
COPY (SELECT id, bio FROM people ORDER BY score DESC LIMIT 3 FOR UPDATE SKIP LOCKED) TO STDOUT (FORMAT text);
COPY (INSERT INTO people (tenant, id, email) VALUES (1, 100, 'p2'), (2, 101, 'p101') ON CONFLICT (email) DO UPDATE SET score = people.score + 1 RETURNING *) TO STDOUT (FORMAT text);

-- @case COPY TO as csv
-- @shards 1 people
COPY (SELECT * FROM people WHERE id = 7) TO STDOUT (FORMAT csv, HEADER);
COPY (SELECT * FROM people WHERE id = -1) TO STDOUT (FORMAT csv, HEADER);

-- @shards 0 people
-- @ordered
COPY (SELECT city, score FROM people WHERE city = 'c1' ORDER BY score) TO STDOUT (FORMAT csv, HEADER);

-- @shards 1 payments
-- @ordered
COPY (SELECT * FROM payments ORDER BY day DESC LIMIT 3) TO STDOUT (FORMAT csv, HEADER);

-- @ordered
COPY (SELECT * FROM payments ORDER BY day LIMIT 20 OFFSET 5) TO STDOUT (FORMAT csv, HEADER);
COPY (SELECT id, bio FROM people ORDER BY score DESC LIMIT 3 FOR UPDATE SKIP LOCKED) TO STDOUT (FORMAT csv, HEADER);
COPY (INSERT INTO people (tenant, id, email) VALUES (1, 200, 'p2'), (2, 201, 'p201') ON CONFLICT (email) DO UPDATE SET score = people.score + 1 RETURNING *) TO STDOUT (FORMAT csv, HEADER);

-- @case COPY TO as binary
-- @shards 1 people
COPY (SELECT * FROM people WHERE id = 7) TO STDOUT (FORMAT binary);
COPY (SELECT * FROM people WHERE id = -1) TO STDOUT (FORMAT binary);

-- @shards 0 people
-- @ordered
COPY (SELECT city, score FROM people WHERE city = 'c1' ORDER BY score) TO STDOUT (FORMAT binary);

-- @shards 1 payments
-- @ordered
COPY (SELECT * FROM payments ORDER BY day DESC LIMIT 3) TO STDOUT (FORMAT binary);

-- @ordered
COPY (SELECT * FROM payments ORDER BY day LIMIT 20 OFFSET 5) TO STDOUT (FORMAT binary);
COPY (SELECT id, bio FROM people ORDER BY score DESC LIMIT 3 FOR UPDATE SKIP LOCKED) TO STDOUT (FORMAT binary);
COPY (INSERT INTO people (tenant, id, email) VALUES (1, 300, 'p2'), (2, 301, 'p301') ON CONFLICT (email) DO UPDATE SET score = people.score + 1 RETURNING *) TO STDOUT (FORMAT binary);
