//! Which rows `FOR UPDATE` and the like lock, in which order, and what they return after a wait.

use crate::support::{Client, Message, Options, Site, eventually};

/// `links` is not colocated with the `items` that it refers to, and `notes` has no primary key.
const SCHEMA: &str = "
    CREATE TYPE mood AS ENUM ('calm', 'cross');
    CREATE TABLE items (id int PRIMARY KEY, n int NOT NULL, name text, mood mood DEFAULT 'calm');
    CREATE TABLE links (id int PRIMARY KEY, item int);
    CREATE TABLE notes (org int, id int);
    CREATE TABLE plans (id int PRIMARY KEY, seats int);
    SELECT create_distributed_table('items', 'id'), create_distributed_table('links', 'id');
    SELECT create_distributed_table('notes', 'org'), create_reference_table('plans');
    CREATE VIEW linked AS SELECT i.id, i.n, l.id AS link FROM items i JOIN links l ON l.item = i.id;
    CREATE VIEW taken AS SELECT id, n FROM items FOR UPDATE";
const ROWS: &str = "
    DELETE FROM items; DELETE FROM links; DELETE FROM notes; DELETE FROM plans;
    INSERT INTO items SELECT g, g % 3, 'item ' || g FROM generate_series(1, 60) g;
    INSERT INTO links SELECT 100 + g, g FROM generate_series(1, 6) g;
    INSERT INTO notes SELECT g, g FROM generate_series(1, 6) g;
    INSERT INTO plans SELECT g, 10 * g FROM generate_series(0, 2) g";

struct Sessions {
    site: Site,
    one: Client,
    two: Client,
}

impl Sessions {
    fn new() -> Self {
        let site = Site::with(Options { more_users: vec!["clerk"], ..Options::default() });
        let (mut one, two) = (site.client(), site.client());
        SCHEMA.split(';').for_each(|sql| drop(one.ok(sql)));
        one.ok(ROWS);
        Self { site, one, two }
    }

    /// The ids of the rows that the first session has locked, as `items; links; notes; plans`.
    fn locked(&mut self) -> String {
        let locked = ["items", "links", "notes", "plans"].map(|table| {
            let free = self.two.lines(&format!("SELECT id FROM {table} FOR UPDATE SKIP LOCKED"));
            let mut all = self.two.lines(&format!("SELECT id FROM {table} ORDER BY id"));
            all.retain(|id| !free.contains(id));
            all.join(" ")
        });
        locked.join(";").trim_end_matches(';').into()
    }

    /// Starts `sql` in the first session, and returns once it waits for the second.
    fn wait_in(&mut self, sql: &str) {
        self.one.start(sql);
        eventually(sql, || self.site.backends_waiting_for("transactionid") > 0);
    }

    #[track_caller]
    fn assert_locks(&mut self, sql: &str, rows: &str, locked: &str) {
        self.one.ok("BEGIN");
        assert_eq!((&*self.one.lines(sql).join(" "), &*self.locked()), (rows, locked), "{sql}");
        self.one.ok("ROLLBACK");
    }
}

#[test]
fn locks_land_on_the_rows_that_postgres_locks() {
    let mut sessions = Sessions::new();
    let join = "FROM items i JOIN links l ON l.item = i.id";
    for (sql, rows, locked) in [
        ("SELECT id FROM items ORDER BY id DESC LIMIT 2 OFFSET 1 FOR SHARE", "59 58", "58 59 60"),
        ("SELECT id FROM items ORDER BY id LIMIT (SELECT count(*) FROM plans) - 1 FOR KEY SHARE", "1 2", "1 2"),
        ("SELECT id FROM items ORDER BY id LIMIT 0 FOR UPDATE", "", ""),
        ("SELECT id / 4 FROM items WHERE id < 5 ORDER BY 1 FETCH FIRST ROW WITH TIES FOR UPDATE", "0 0 0", "1 2 3 4"),
        ("(SELECT id FROM notes ORDER BY id) LIMIT 2 FOR UPDATE", "1 2", ";;1 2"),
        ("TABLE notes ORDER BY id LIMIT 1 FOR UPDATE", "1|1", ";;1"),
        (&format!("SELECT * {join} ORDER BY l.id LIMIT 1 FOR UPDATE"), "1|1|item 1|calm|101|1", "1;101"),
        (
            &format!("SELECT l, to_json(i.*) -> 'n' {join} WHERE n = 2 ORDER BY i.id FOR UPDATE"),
            "(102,2)|2 (105,5)|2",
            "2 5;102 105",
        ),
        (&format!("SELECT i.id {join} WHERE n = 0 ORDER BY 1 FOR SHARE OF l"), "3 6", ";103 106"),
        (
            "SELECT l.id FROM items i LEFT JOIN links l ON item = i.id ORDER BY i.id OFFSET 5 LIMIT 1 FOR UPDATE OF i",
            "106",
            "1 2 3 4 5 6",
        ),
        (
            "SELECT * FROM unnest('{4,2}'::int[]) u (id) JOIN notes USING (id) ORDER BY id FOR UPDATE",
            "2|2 4|4",
            ";;2 4",
        ),
        ("SELECT link FROM linked WHERE n = 1 ORDER BY id DESC LIMIT 1 FOR UPDATE", "104", "4;104"),
        ("SELECT * FROM (SELECT id, n FROM items) s ORDER BY id LIMIT 1 FOR UPDATE", "1|1", "1"),
        ("SELECT id FROM (SELECT id FROM items ORDER BY id LIMIT 2) s ORDER BY id DESC FOR UPDATE", "2 1", "1 2"),
        ("SELECT id FROM (SELECT id FROM items ORDER BY id FOR UPDATE) s WHERE id > 5 LIMIT 2", "6 7", "6 7"),
        ("SELECT id FROM (SELECT id, n FROM items ORDER BY id LIMIT 3) s WHERE n = 1 FOR UPDATE", "1", "1 2 3"),
        (
            "SELECT generate_series(2, id) FROM (SELECT id FROM items WHERE id < 3 ORDER BY id FOR UPDATE) s LIMIT 1",
            "2",
            "1 2",
        ),
        ("SELECT s FROM (SELECT id, n FROM items) s ORDER BY id LIMIT 1 FOR UPDATE", "(1,1)", "1"),
        ("SELECT * FROM (notes n JOIN links l ON item = org) j ORDER BY 1 LIMIT 1 FOR UPDATE", "1|1|101|1", ";101;1"),
        ("SELECT * FROM (SELECT id FROM items ORDER BY id DESC) s LIMIT 1 FOR UPDATE", "60", "60"),
        ("SELECT count(*) FROM taken WHERE id < 3", "2", "1 2"),
        ("SELECT id FROM items WHERE id IN (SELECT item FROM links) ORDER BY id LIMIT 1 FOR UPDATE", "1", "1"),
        ("SELECT EXISTS (SELECT FROM notes ORDER BY id FOR UPDATE)", "t", ";;1"),
        ("WITH unread AS (SELECT FROM items FOR UPDATE) SELECT count(*) FROM notes", "6", ""),
        (
            "WITH l AS (TABLE links) SELECT i.id FROM items i, l WHERE item = i.id ORDER BY 1 LIMIT 1 FOR UPDATE",
            "1",
            "1",
        ),
        (
            "WITH a AS (SELECT item FROM links ORDER BY id DESC LIMIT 1 FOR UPDATE),
                  b AS (SELECT mood, id FROM items, a WHERE id = item FOR UPDATE) TABLE b",
            "calm|6",
            "6;106",
        ),
        (
            "UPDATE notes SET id = id WHERE id = (SELECT id FROM items ORDER BY id LIMIT 1 FOR UPDATE) RETURNING org",
            "1",
            "1;;1",
        ),
        (
            "WITH next AS (SELECT * FROM items ORDER BY id LIMIT 1 FOR UPDATE) DELETE FROM items i USING next WHERE i.id = next.id RETURNING i.name",
            "item 1",
            "1",
        ),
        ("INSERT INTO notes SELECT id, '9' FROM links ORDER BY id LIMIT 1 FOR SHARE RETURNING *", "101|9", ";101"),
        ("SELECT seats FROM items i JOIN plans p ON p.id = n WHERE i.id IN (1, 4) FOR UPDATE OF p", "10 10", ";;;1"),
        (
            "SELECT i.id FROM plans p, LATERAL (SELECT id FROM items WHERE n = p.id ORDER BY id LIMIT 1 FOR UPDATE) i
             WHERE p.seats > 0 ORDER BY 1",
            "1 2",
            "1 2",
        ),
        (
            "SELECT i.id FROM generate_series(1, 2) g JOIN LATERAL (SELECT id FROM items WHERE n = g ORDER BY id FOR UPDATE) i ON true LIMIT 2",
            "1 4",
            "1 4",
        ),
        ("SELECT (SELECT seats FROM plans WHERE id = n FOR UPDATE) FROM items WHERE id = 2", "20", ";;;2"),
        (
            "SELECT id FROM items i WHERE id IN (6, 7) AND EXISTS (SELECT FROM links WHERE item = i.id FOR SHARE)",
            "6",
            ";106",
        ),
        (
            "DECLARE c CURSOR FOR SELECT id FROM items ORDER BY id FOR UPDATE; MOVE 1 IN c; FETCH 2 FROM c",
            "2 3",
            "1 2 3",
        ),
        ("CREATE TEMP SEQUENCE s; SELECT nextval('s') FROM items ORDER BY id DESC LIMIT 2 FOR UPDATE", "1 2", "59 60"),
    ] {
        sessions.assert_locks(sql, rows, locked);
    }
    for id in 1..=6 {
        let sql = format!("SELECT seats FROM items i JOIN plans p ON p.id = n WHERE i.id = {id} FOR UPDATE");
        sessions.assert_locks(&sql, &(id % 3 * 10).to_string(), &format!("{id};;;{}", id % 3));
    }

    sessions.one.ok("BEGIN");
    let sql = "SELECT id FROM items ORDER BY id FOR UPDATE";
    let first = [Message::parse("", sql, &[]), Message::bind("p", "", &[]), Message::execute("p", 2)];
    assert_eq!(sessions.one.exchange(&first).lines(), ["1", "2"]);
    assert_eq!(sessions.locked(), "1 2");
    sessions.one.ok("ROLLBACK");

    let nullable = "SELECT FROM items i LEFT JOIN links l ON item = i.id FOR UPDATE";
    assert!(sessions.one.error(nullable).mentions("nullable side"));
    assert_eq!(sessions.one.error("BEGIN READ ONLY; SELECT FROM items WHERE n < 0 FOR UPDATE").code(), "25006");
    sessions.one.ok("ROLLBACK");

    sessions.two.ok("BEGIN; SELECT FROM items WHERE id <= 40 FOR SHARE; SELECT FROM links WHERE id = 101 FOR SHARE");
    assert_eq!(sessions.one.lines("SELECT id FROM items ORDER BY id LIMIT 2 FOR UPDATE SKIP LOCKED"), ["41", "42"]);
    let mixed = format!("SELECT i.id {join} ORDER BY 1 LIMIT 3 FOR SHARE OF i FOR UPDATE OF l SKIP LOCKED");
    assert_eq!(sessions.one.lines(&mixed), ["2", "3", "4"]);
    assert_eq!(sessions.one.lines("SELECT id FROM items ORDER BY id DESC LIMIT 1 FOR UPDATE NOWAIT"), ["60"]);
    assert_eq!(sessions.one.error(&format!("SELECT {join} FOR UPDATE NOWAIT")).code(), "55P03");
}

#[test]
fn a_lock_that_waits_holds_only_earlier_rows_and_rechecks_the_new_version() {
    let mut sessions = Sessions::new();
    let join = "FROM items i JOIN links l ON l.item = i.id";
    for sql in [
        "SELECT id FROM items WHERE id < 7 ORDER BY id FOR UPDATE",
        &format!("SELECT i.id {join} ORDER BY 1 FOR UPDATE"),
    ] {
        sessions.two.ok("BEGIN; SELECT FROM items WHERE id = 4 FOR UPDATE");
        sessions.wait_in(sql);
        let free = sessions.two.lines("SELECT id FROM items WHERE id < 7 ORDER BY id FOR UPDATE SKIP LOCKED");
        assert_eq!(free, ["4", "5", "6"], "{sql}");
        sessions.two.ok("COMMIT");
        assert_eq!(sessions.one.answer().ok().tags, ["SELECT 6"]);
    }

    // One Postgres scans these rows in the order of their ids, whatever their shards are.
    for id in 1..=3 {
        sessions.two.ok(&format!("BEGIN; SELECT FROM items WHERE id = {id} FOR UPDATE"));
        sessions.wait_in("SELECT FROM items WHERE id < 7 FOR UPDATE");
        sessions.two.ok(&format!("SELECT FROM items WHERE id > {id} FOR UPDATE NOWAIT; COMMIT"));
        assert_eq!(sessions.one.answer().ok().tags, ["SELECT 6"]);
    }

    let bump = "UPDATE items SET n = 7 WHERE id = 1";
    let rekey = "UPDATE notes SET org = org + 1001; INSERT INTO notes VALUES (1, 0)";
    for (change, sql, rows) in [
        (bump, "SELECT id, n FROM items WHERE id < 4 ORDER BY n FOR UPDATE", "3|0 1|7 2|2"),
        (bump, "SELECT id FROM items WHERE n = 1 ORDER BY id LIMIT 2 FOR UPDATE", "4 7"),
        (bump, "SELECT id FROM items WHERE id < 3 AND n <= (SELECT max(n) FROM items) FOR UPDATE", "2"),
        (
            bump,
            "SELECT n FROM items i WHERE id < 4 AND NOT EXISTS (SELECT FROM notes WHERE org = i.id AND id > n) ORDER BY id FOR SHARE",
            "7 2",
        ),
        (bump, "SELECT * FROM linked ORDER BY id LIMIT 1 FOR UPDATE", "1|7|101"),
        (
            bump,
            "SELECT n, seats IS NULL FROM items i LEFT JOIN plans p ON p.id = n ORDER BY i.id LIMIT 1 FOR UPDATE OF i",
            "7|t",
        ),
        (
            bump,
            "UPDATE items SET name = 'x' WHERE id IN (SELECT id FROM items WHERE n = 1 ORDER BY id LIMIT 1 FOR UPDATE) RETURNING id",
            "4",
        ),
        (
            &format!("{bump}; DELETE FROM links"),
            &format!("SELECT n, l.id {join} ORDER BY i.id LIMIT 1 FOR UPDATE OF i"),
            "7|101",
        ),
        (
            &format!("{bump}; DELETE FROM links"),
            "SELECT n FROM items WHERE id IN (SELECT item FROM links) ORDER BY id LIMIT 1 FOR UPDATE",
            "7",
        ),
        (
            "UPDATE links SET item = 9 WHERE id = 101",
            &format!("SELECT l.id {join} ORDER BY 1 LIMIT 1 FOR UPDATE"),
            "102",
        ),
        (
            "UPDATE items SET n = 7; INSERT INTO items VALUES (99, 0)",
            "SELECT id FROM items WHERE n < 7 LIMIT 1 FOR UPDATE",
            "",
        ),
        ("DELETE FROM notes WHERE id < 3", "SELECT id FROM notes ORDER BY id LIMIT 1 FOR UPDATE", "3"),
        (
            "UPDATE plans SET seats = 5",
            "SELECT seats FROM items i, plans p WHERE p.id = n AND i.id = 2 FOR SHARE OF p",
            "5",
        ),
        (rekey, "SELECT org FROM notes ORDER BY id FOR UPDATE", "1002 1003 1004 1005 1006 1007"),
    ] {
        sessions.two.ok(&format!("BEGIN; {change}"));
        sessions.wait_in(&format!("BEGIN; {sql}"));
        sessions.two.ok("COMMIT");
        assert_eq!(sessions.one.answer().ok().lines().join(" "), rows, "{sql}");
        sessions.one.ok(&format!("ROLLBACK; {ROWS}"));
    }

    for change in ["UPDATE notes SET id = 0", rekey] {
        sessions.two.ok(&format!("BEGIN; {change}"));
        sessions.wait_in("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM notes ORDER BY id LIMIT 3 FOR UPDATE");
        sessions.two.ok("COMMIT");
        assert_eq!(sessions.one.answer().code(), Some("40001"));
        sessions.one.ok("ROLLBACK");
    }
}

#[test]
fn a_lock_needs_the_privileges_that_postgres_asks_for() {
    let mut sessions = Sessions::new();
    for sql in [
        "GRANT SELECT (id, n), UPDATE (n) ON items TO PUBLIC",
        "GRANT SELECT ON plans, links TO PUBLIC",
        "GRANT SELECT, UPDATE ON notes TO PUBLIC",
        "CREATE VIEW names AS SELECT id, name FROM items",
        "GRANT SELECT, UPDATE ON names TO PUBLIC",
        "ALTER TABLE notes ENABLE ROW LEVEL SECURITY",
        "CREATE POLICY reads ON notes FOR SELECT USING (true)",
        "CREATE POLICY writes ON notes FOR UPDATE USING (id % 2 = 0)",
    ] {
        sessions.one.ok(sql);
    }
    sessions.one = sessions.site.login().with("user", "clerk").client();
    sessions.assert_locks("SELECT n FROM items ORDER BY id LIMIT 3 FOR UPDATE", "1 2 0", "1 2 3");
    sessions.assert_locks("SELECT name FROM names ORDER BY id LIMIT 1 FOR UPDATE", "item 1", "1");
    sessions.assert_locks("SELECT id FROM notes ORDER BY id LIMIT 2 FOR UPDATE", "2 4", ";;2 4");
    for sql in ["SELECT FROM links FOR SHARE", "SELECT FROM notes JOIN plans USING (id) WHERE org = 2 FOR SHARE"] {
        assert_eq!(sessions.one.error(sql).code(), "42501", "{sql}");
    }
}
