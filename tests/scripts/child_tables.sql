-- @slow
CREATE TABLE orgs (id int PRIMARY KEY);
CREATE TABLE colours (id int PRIMARY KEY);
CREATE TABLE labels (id int PRIMARY KEY, org_id int NOT NULL REFERENCES orgs ON DELETE CASCADE);
CREATE TABLE tasks (id int PRIMARY KEY, org_id int NOT NULL REFERENCES orgs ON DELETE CASCADE,
    parent_id int CONSTRAINT own_parent REFERENCES tasks ON DELETE CASCADE, title text);
CREATE TABLE marks (id serial PRIMARY KEY, label_id int CONSTRAINT own_label REFERENCES labels ON DELETE CASCADE,
    task_id int NOT NULL REFERENCES tasks ON DELETE CASCADE ON UPDATE CASCADE, colour_id int REFERENCES colours ON DELETE CASCADE);
CREATE TABLE notes (id int PRIMARY KEY, task_id int REFERENCES tasks ON DELETE SET NULL INITIALLY DEFERRED, body text);
CREATE TABLE replies (id int PRIMARY KEY, note_id int NOT NULL REFERENCES notes ON DELETE CASCADE INITIALLY DEFERRED);
INSERT INTO orgs SELECT generate_series(1, 12);
INSERT INTO colours VALUES (1), (2);
INSERT INTO labels SELECT n, n FROM generate_series(1, 12) n;
INSERT INTO tasks SELECT n, 1 + (n - 1) % 12, CASE WHEN n > 48 THEN n - 12 END FROM generate_series(1, 60) n;
INSERT INTO marks (task_id, label_id, colour_id) SELECT n, CASE WHEN n <= 12 THEN n END, 1 + n % 2 FROM generate_series(1, 36) n;
INSERT INTO notes SELECT n, nullif(n % 40, 0) FROM generate_series(1, 80) n;
INSERT INTO replies SELECT n, 1 + n % 80 FROM generate_series(1, 160) n;

-- @pgweave-only
SELECT pgweave.distribute_by('org_id');

-- @case one call places them all
-- @gives colours|reference; labels|hash; marks|follower; notes|follower; orgs|hash; replies|follower; tasks|hash
SELECT relation, placement FROM pgweave.tables ORDER BY 1;

-- @shards 1 replies
SELECT * FROM replies WHERE id = 17;
SELECT * FROM replies WHERE note_id = 17 ORDER BY id;
SELECT r.id FROM tasks t JOIN notes n ON n.task_id = t.id LEFT JOIN replies r ON r.note_id = n.id WHERE t.org_id = 3 ORDER BY 1;
SELECT t.title, r.id FROM replies r JOIN notes n ON n.id = r.note_id JOIN tasks t ON t.id = n.task_id WHERE r.id = 5;

SELECT task_id, count(*) FROM notes GROUP BY 1 ORDER BY 1;
SELECT t.org_id, count(r.id) FROM replies r JOIN notes n ON n.id = r.note_id FULL JOIN tasks t ON t.id = n.task_id GROUP BY 1 ORDER BY 1;
SELECT count(*) FROM marks m JOIN orgs o ON o.id = m.task_id;
SELECT count(*) FROM marks m JOIN notes n USING (task_id) JOIN replies r ON r.note_id = m.task_id;

-- @case child rows are stored beside their parents
INSERT INTO notes VALUES (101, 1), (102, 2), (103, NULL), (104, 3);
INSERT INTO marks (task_id) SELECT id FROM tasks WHERE id > 55 ORDER BY id;
COPY replies FROM STDIN;
201	101
202	102
203	103
204	104
\.
INSERT INTO notes VALUES (101, 2), (105, 4) ON CONFLICT (id) DO UPDATE SET task_id = excluded.task_id;
UPDATE notes SET task_id = task_id + 1 WHERE id BETWEEN 1 AND 8;
UPDATE notes SET task_id = NULL WHERE id IN (9, 10, 11);
UPDATE notes SET task_id = 7, body = 'found' WHERE id = 103;
SELECT r.id, n.id, t.org_id FROM replies r JOIN notes n ON n.id = r.note_id LEFT JOIN tasks t ON t.id = n.task_id ORDER BY 1;

-- @error 23503
INSERT INTO marks (task_id) VALUES (999);
UPDATE marks SET task_id = 999 WHERE id = 20;

-- @case child rows go with a parent that changes tenant
UPDATE tasks SET org_id = 1 + org_id % 12 WHERE id BETWEEN 13 AND 24;
UPDATE tasks SET org_id = 7 WHERE id = 25;
DELETE FROM notes WHERE task_id = 26;
UPDATE tasks SET org_id = 8, id = 126 WHERE id = 26;
SELECT t.org_id, count(m.id) FROM tasks t JOIN marks m ON m.task_id = t.id GROUP BY 1 ORDER BY 1;
SELECT r.id, t.org_id FROM replies r JOIN notes n ON n.id = r.note_id JOIN tasks t ON t.id = n.task_id ORDER BY 1;

-- @case a row may refer to another tenant's, on whichever shard that is
BEGIN;
UPDATE tasks SET org_id = 2 WHERE id = 37;
UPDATE tasks SET org_id = 3 WHERE id IN (1, 49);
UPDATE labels SET org_id = 2 WHERE id = 1;
INSERT INTO tasks SELECT 200 + n, 1, n FROM generate_series(2, 6) n;
INSERT INTO marks (id, task_id, label_id) VALUES (900, 1, 2), (901, 1, 5);
SELECT m.id, t.org_id, l.org_id FROM marks m JOIN tasks t ON t.id = m.task_id JOIN labels l ON l.id = m.label_id ORDER BY 1;
ROLLBACK;

-- @case under a deferred key, a child row may come before its parent
BEGIN;
INSERT INTO replies VALUES (301, 301), (302, 302), (303, 303), (304, 304);
INSERT INTO notes VALUES (301, 301), (302, 302), (303, 303), (304, 304);
SELECT id FROM replies WHERE note_id = 302;
INSERT INTO tasks VALUES (301, 1), (302, 2), (303, 3), (304, 4);
SELECT r.id FROM tasks t JOIN notes n ON n.task_id = t.id JOIN replies r ON r.note_id = n.id WHERE t.id > 300 ORDER BY 1;
COMMIT;

-- @error 23503
INSERT INTO notes VALUES (305, 305);

-- @case cascades
DELETE FROM tasks WHERE id = 30;
DELETE FROM orgs WHERE id = 3;
DELETE FROM orgs WHERE id IN (4, 5, 6);
DELETE FROM colours WHERE id = 1;
SELECT n.id, n.task_id, count(r.id) FROM notes n LEFT JOIN replies r ON r.note_id = n.id GROUP BY n.id ORDER BY 1;
SELECT * FROM marks ORDER BY task_id, id;

-- @case migrations join the colocation group and leave it
CREATE TABLE files (id int PRIMARY KEY, note_id int);
INSERT INTO files SELECT id, id FROM notes;
INSERT INTO files VALUES (-1, -1);

-- @error 23503
ALTER TABLE files ADD FOREIGN KEY (note_id) REFERENCES notes;

DELETE FROM files WHERE id = -1;
ALTER TABLE files ADD FOREIGN KEY (note_id) REFERENCES notes;
CREATE TABLE details (task_id int PRIMARY KEY REFERENCES tasks, extra text);
CREATE TABLE detail_lines (task_id int REFERENCES details, line int);
INSERT INTO details SELECT id FROM tasks;
INSERT INTO detail_lines SELECT task_id, 1 FROM details;
ALTER TABLE tasks RENAME TO chores;
ALTER TABLE chores RENAME id TO chore;
ALTER TABLE notes ALTER task_id TYPE bigint;
SELECT count(*) FROM files f JOIN notes n ON n.id = f.note_id JOIN chores c ON c.chore = n.task_id JOIN detail_lines d ON d.task_id = c.chore;
ALTER TABLE notes DROP CONSTRAINT notes_task_id_fkey;

-- @gives files|local; notes|local; replies|local
SELECT relation, placement FROM pgweave.tables WHERE relation IN ('notes', 'files', 'replies') ORDER BY 1;

ALTER TABLE notes ADD FOREIGN KEY (task_id) REFERENCES chores;
SELECT count(*) FROM files f JOIN notes n ON n.id = f.note_id JOIN replies r ON r.note_id = n.id;

-- @case in any order of calls
CREATE TABLE shops (id int PRIMARY KEY);
CREATE TABLE carts (id int PRIMARY KEY, shop int REFERENCES shops);
CREATE TABLE items (id int PRIMARY KEY, shop int, cart int CONSTRAINT own_cart REFERENCES carts);
INSERT INTO shops SELECT generate_series(1, 9);
INSERT INTO carts SELECT n, n FROM generate_series(1, 9) n;
INSERT INTO items SELECT n, n, n FROM generate_series(1, 9) n;
SELECT create_distributed_table('carts', 'shop');
UPDATE items SET shop = 1 WHERE id = 2;
SELECT create_distributed_table('items', 'shop');
SELECT create_distributed_table('shops', 'id');
SELECT count(*) FROM items i JOIN carts c ON c.id = i.cart JOIN shops s ON s.id = c.shop;
ALTER TABLE carts ADD partner int REFERENCES shops;
UPDATE carts SET partner = 10 - shop;
-- @error 23503
UPDATE carts SET partner = 10;

-- @case a child table is given the tenant column in steps
CREATE TABLE firms (id int PRIMARY KEY);
CREATE TABLE staff (id int PRIMARY KEY, firm_id int NOT NULL REFERENCES firms, since date NOT NULL);
CREATE TABLE badges (id int PRIMARY KEY, staff_id int NOT NULL REFERENCES staff ON DELETE CASCADE);
INSERT INTO firms SELECT generate_series(1, 6);
INSERT INTO staff SELECT n, 1 + n % 6, date '2020-01-01' + n FROM generate_series(1, 20) n;
INSERT INTO badges SELECT n, n FROM generate_series(1, 20) n;

-- @pgweave-only
SELECT pgweave.distribute_by('firm_id');

ALTER TABLE badges ADD firm_id int REFERENCES firms;
UPDATE badges SET firm_id = staff.firm_id FROM staff WHERE staff.id = staff_id;
ALTER TABLE badges ALTER firm_id SET NOT NULL;
SELECT * FROM badges ORDER BY id;

-- @gives hash
SELECT placement FROM pgweave.tables WHERE relation = 'badges';

-- @case a new primary key keeps the foreign keys to the old one
CREATE TABLE posts (id int PRIMARY KEY, day date NOT NULL);
CREATE TABLE likes (id int PRIMARY KEY, post_id int REFERENCES posts ON DELETE CASCADE);
INSERT INTO posts SELECT n, date '2020-01-01' + n FROM generate_series(1, 20) n;
INSERT INTO likes SELECT n, n FROM generate_series(1, 20) n;

-- @pgweave-only
ALTER TABLE posts ALTER PRIMARY KEY USING COLUMNS (day, id) USING HASH;

DELETE FROM posts WHERE id < 8;
SELECT * FROM likes ORDER BY id;

-- @error 23503
INSERT INTO likes VALUES (1, 1);
