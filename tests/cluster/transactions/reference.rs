//! Several sessions and roles write one reference table.

use std::thread;
use std::time::Duration;

use crate::support::{Options, SHARDS, Site, needs_pgweave};

#[track_caller]
fn assert_copies(site: &Site, sql: &str, expected: &[&str]) {
    assert_eq!(site.on_each_shard(sql), [expected; SHARDS]);
}

#[test]
fn writers_of_different_rows_do_not_wait_for_each_other_or_for_a_foreign_key() {
    let site = Site::new();
    let (mut first, mut second) = (site.client(), site.client());
    first.ok("CREATE TABLE people (id int PRIMARY KEY, mail text UNIQUE, logins int); CREATE TABLE marks (mark text)");
    first.ok("CREATE TABLE posts (id int, author int REFERENCES people)");
    first.ok("SELECT create_distributed_table('posts', 'id'), create_reference_table('marks')");
    first.ok("INSERT INTO people VALUES (1, 'a', 0), (2, 'b', 0); INSERT INTO marks VALUES ('x'), ('x')");
    let take_mark = "DELETE FROM marks WHERE ctid = (SELECT ctid FROM marks LIMIT 1 FOR UPDATE SKIP LOCKED)";
    first.ok("BEGIN; UPDATE people SET logins = 1 WHERE id = 1; INSERT INTO posts SELECT generate_series(1, 20), 2");
    first.ok(take_mark);
    second.ok("SET lock_timeout = '5s'; UPDATE people SET mail = mail, logins = 2 WHERE id = 2; INSERT INTO people VALUES (3)");
    assert_eq!(second.ok(take_mark).tags, ["DELETE 1"]);
    first.ok("COMMIT");
    needs_pgweave!();
    assert_copies(&site, "SELECT id, logins FROM people ORDER BY id", &["1|1", "2|2", "3|NULL"]);
    assert_copies(&site, "TABLE marks", &[]);
}

#[test]
fn a_change_waits_for_a_copy_that_is_still_committing_the_row() {
    needs_pgweave!();
    let site = Site::with(Options { relays: true, ..Options::default() });
    let (mut first, mut second) = (site.client(), site.client());
    first.ok("CREATE TABLE teams (id int PRIMARY KEY); CREATE TABLE seats (team int REFERENCES teams, n int)");
    first.ok("SELECT create_reference_table('teams'), create_reference_table('seats')");
    let traps = site.relays[2].hold_prepared();
    first.start("INSERT INTO teams VALUES (1); INSERT INTO seats VALUES (1, 0)");
    traps[0].wait();
    second.start("BEGIN; INSERT INTO seats VALUES (1, 5); UPDATE seats SET n = n + 1");
    assert!(second.stays_silent(Duration::from_millis(300)));
    drop(traps);
    first.answer().ok();
    second.answer().ok();
    second.ok("COMMIT");
    assert_copies(&site, "SELECT n FROM seats ORDER BY n", &["1", "6"]);
}

#[test]
fn a_crowd_of_writers_leaves_equal_copies() {
    needs_pgweave!();
    let site = Site::with(Options { more_proxies: 1, ..Options::default() });
    site.client().ok("CREATE TABLE tallies (id int PRIMARY KEY, n int); CREATE TABLE tokens (kind int)");
    site.client().ok("SELECT create_reference_table('tallies'), create_reference_table('tokens')");
    thread::scope(|scope| {
        for number in 0..4 {
            let mut client = site.proxies[number % 2].client();
            scope.spawn(move || {
                for round in 0..15 {
                    client.ok(&format!(
                        "INSERT INTO tallies VALUES ({}, 1) ON CONFLICT (id) DO UPDATE SET n = tallies.n + 1",
                        round % 3
                    ));
                    client.ok("INSERT INTO tokens VALUES (1), (1)");
                    client
                        .ok("DELETE FROM tokens WHERE ctid = (SELECT ctid FROM tokens LIMIT 1 FOR UPDATE SKIP LOCKED)");
                }
            });
        }
    });
    assert_copies(&site, "SELECT n FROM tallies", &["20"; 3]);
    assert_copies(&site, "SELECT count(*) FROM tokens", &["60"]);
}

#[test]
fn a_role_needs_only_the_rights_that_one_postgres_asks_for() {
    needs_pgweave!();
    let site = Site::with(Options { more_users: vec!["clerk"], ..Options::default() });
    site.client().ok(
        "CREATE TABLE shops (id int PRIMARY KEY, is_open boolean, edits int DEFAULT 0);
         CREATE TABLE tills (shop int REFERENCES shops ON DELETE CASCADE); CREATE TABLE sales (id int, shop int REFERENCES shops ON DELETE SET NULL);
         SELECT create_distributed_table('sales', 'id'), create_reference_table('tills');
         CREATE FUNCTION count_edit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.edits := OLD.edits + 1; RETURN NEW; END';
         CREATE TRIGGER count_edit BEFORE UPDATE ON shops FOR EACH ROW EXECUTE FUNCTION count_edit();
         CREATE FUNCTION close_shop(int) RETURNS void LANGUAGE sql SECURITY DEFINER AS 'DELETE FROM shops WHERE id = $1';
         INSERT INTO shops VALUES (1), (2); INSERT INTO tills VALUES (1), (2); INSERT INTO sales SELECT generate_series(1, 20), 2;
         GRANT UPDATE (is_open), INSERT (id) ON shops TO clerk",
    );
    let mut clerk = site.login().with("user", "clerk").client();
    clerk.ok("UPDATE shops SET is_open = true; INSERT INTO shops (id) VALUES (3); SELECT close_shop(2)");
    assert_copies(&site, "TABLE shops ORDER BY 1", &["1|t|1", "3|NULL|0"]);
    assert_copies(&site, "TABLE tills", &["1"]);
    assert_eq!(site.client().number("SELECT count(shop) FROM sales"), 0);

    let owners = site.shard(0).value("SELECT proname FROM pg_proc WHERE proname ~ '^apply_as_'");
    assert_eq!(
        clerk
            .error(&format!("SELECT pgweave.{owners}('(0,0)', '', 'DROP TABLE tills', '{{}}', '{{}}', '{{}}')"))
            .code(),
        "42501"
    );
    site.client().ok("DROP TABLE shops, tills, sales");
    assert_copies(&site, "SELECT proname FROM pg_proc WHERE proname ~ '^apply_as_'", &[]);
}

#[test]
fn a_copy_computes_its_expressions_as_the_writer_did() {
    needs_pgweave!();
    let site = Site::with(Options { more_users: vec!["clerk"], ..Options::default() });
    site.client().ok(
"CREATE SCHEMA office; GRANT USAGE ON SCHEMA office TO clerk; SET search_path = office;
         CREATE FUNCTION rate() RETURNS int LANGUAGE sql IMMUTABLE RETURN 2;
         CREATE FUNCTION taxed(n int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN n * rate(); END';
         CREATE TABLE fees (net int, gross int GENERATED ALWAYS AS (taxed(net)) STORED); CREATE TABLE notes (author name CHECK (author = current_user));
         SELECT create_reference_table('fees'), create_reference_table('notes');
         GRANT INSERT (net) ON fees TO clerk; GRANT INSERT ON notes TO clerk",
);
    let mut clerk = site.login().with("user", "clerk").client();
    clerk.ok("SET search_path = office; INSERT INTO fees VALUES (4); INSERT INTO notes VALUES ('clerk')");
    assert_copies(&site, "SELECT * FROM office.fees, office.notes", &["4|8|clerk"]);
}

#[test]
fn a_copy_that_lacks_a_row_fails_the_write_until_it_is_mended() {
    needs_pgweave!();
    let site = Site::new();
    let mut client = site.client();
    client.ok("CREATE TABLE units (id int PRIMARY KEY, n int); SELECT create_reference_table('units'); INSERT INTO units VALUES (1), (2)");
    site.shard(2).ok("SET pgweave.copying = 'to'; UPDATE units SET id = 9 WHERE id = 2");
    let error = client.error("UPDATE units SET n = 1");
    assert!(error.code() == "55000" && error.mentions("s2"), "{error:?}");
    site.shard(0).ok("ALTER TABLE units DISABLE TRIGGER ALL");
    let faults = "SELECT shard, fault FROM pgweave.check_cluster() WHERE relation = 'units' ORDER BY 1";
    assert_eq!(client.lines(faults), ["s0|schema", "s2|copy"]);
    client.ok("SELECT create_reference_table('units')");
    assert_eq!(client.lines(faults), [""; 0]);
    client.ok("UPDATE units SET n = 1");
    assert_copies(&site, "TABLE units ORDER BY 1", &["1|1", "2|1"]);
}
