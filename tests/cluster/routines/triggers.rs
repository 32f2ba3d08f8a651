//! Triggers that the proxy fires: their rights, and how they meet other sessions, moves and restarts.

use crate::support::{Client, Login, Mode, Options, Site, compare, eventually, key_on, needs_pgweave};

const SCHEMA: [&str; 5] = [
    "CREATE TABLE audit (id serial, line text);
     CREATE TABLE shops (id int PRIMARY KEY);
     CREATE TABLE items (shop int REFERENCES shops ON DELETE CASCADE, price int CHECK (price > 0), cost int, edits int DEFAULT 0);
     SELECT create_distributed_table('shops', 'id'), create_distributed_table('items', 'shop');
     INSERT INTO shops SELECT generate_series(1, 6);
     INSERT INTO items SELECT n, n, 770 + n FROM generate_series(1, 6) n;
     GRANT SELECT, DELETE ON shops TO clerk;
     GRANT SELECT, INSERT, UPDATE (price) ON items TO clerk",
    "CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
     BEGIN INSERT INTO audit (line) VALUES (concat_ws(' ', TG_OP, current_user, session_user, OLD, NEW, 1 / (NEW.price - 13))); RETURN NULL; END $$",
    "CREATE FUNCTION cap() RETURNS trigger LANGUAGE plpgsql AS $$
     BEGIN
         IF TG_OP = 'DELETE' THEN INSERT INTO audit (line) VALUES (current_user); RETURN OLD; END IF;
         NEW.price := least(NEW.price, (SELECT 10 * max(id) FROM shops));
         NEW.edits := NEW.edits + 1;
         RETURN NEW;
     END $$",
    "CREATE TRIGGER audit AFTER INSERT OR UPDATE OR DELETE ON items FOR EACH ROW EXECUTE FUNCTION audit()",
    "CREATE TRIGGER cap BEFORE INSERT OR UPDATE OR DELETE ON items FOR EACH ROW EXECUTE FUNCTION cap()",
];

/// The owner's and the clerk's connections, to the proxy and to plain Postgres.
fn shop() -> (Site, [Client; 2], [Client; 2]) {
    let site = Site::with(Options { more_users: vec!["clerk"], ..Options::default() });
    let mut owners = [site.client(), site.oracle()];
    owners.iter_mut().for_each(|owner| SCHEMA.iter().for_each(|sql| drop(owner.ok(sql))));
    let ports = [site.login().port, owners[1].value("SHOW port").parse().unwrap()];
    let clerks = ports.map(|port| Login::new(port, "clerk", &site.database).client());
    (site, owners, clerks)
}

#[track_caller]
fn agree([proxy, plain]: &mut [Client; 2], sql: &str) {
    if let Err(difference) = compare(&plain.run(sql, Mode::Text, &[]), &proxy.run(sql, Mode::Text, &[]), false) {
        panic!("{sql}\n{difference}");
    }
}

#[test]
fn a_trigger_has_the_rights_that_postgres_gives_it_and_a_client_cannot_skip_or_forge_it() {
    let (site, mut owners, mut clerks) = shop();
    for sql in [
        "INSERT INTO items VALUES (1, 500), (2, 5) RETURNING *",
        "UPDATE items SET price = 99 WHERE shop > 3 RETURNING *",
        "UPDATE items SET cost = 0",
        "UPDATE items SET price = 13",
        "DELETE FROM items",
        "DELETE FROM shops WHERE id IN (2, 3)",
        "TABLE audit",
    ] {
        agree(&mut clerks, sql);
    }
    ["SELECT line FROM audit", "TABLE items"].iter().for_each(|sql| agree(&mut owners, sql));

    needs_pgweave!();
    let ([owner, _], [clerk, _]) = (&mut owners, &mut clerks);
    let error = clerk.error("UPDATE items SET price = 13 WHERE shop = 4");
    assert!(!format!("{error:?}").contains("774"), "{error:?}");
    let state = "SELECT (SELECT count(*) FROM audit), (SELECT sum(price) FROM items)";
    let before = owner.value(state);
    let write = "UPDATE items SET price = 1000 WHERE shop = 1";
    for setting in
        ["firing = on", "expects_events = on", "approval = '(0,1)'", "approved = '(1,1000,1,1)'", "position = -99"]
    {
        clerk.query(&format!("BEGIN; SET LOCAL pgweave.{setting}; {write}"));
        let seen = clerk.query("SELECT max(price) > 60 FROM items");
        assert!(seen.error.is_some() || seen.lines() == ["f"], "{setting}");
        clerk.ok("ROLLBACK");
    }
    let forged = "SELECT pgweave.queue_trigger('items'::regclass, 'audit', 'INSERT', NULL::items, '(1,1,1,1)'::items)";
    for sql in [
        format!("BEGIN; SET LOCAL pgweave.firing = on; {forged}; COMMIT"),
        format!("BEGIN; SET LOCAL pgweave.firing = on; {forged}; {write}; COMMIT"),
        "INSERT INTO pgweave.trigger_events (relation, operation, is_intercepted) VALUES (1, 'DELETE', true)".into(),
        "SELECT pgweave.approve_row('(NaN,NaN)', 'items', 'INSERT', NULL, '(1,1000,1,1)')".into(),
    ] {
        assert!(clerk.query(&sql).error.is_some(), "{sql}");
        clerk.ok("ROLLBACK");
    }
    // Nor can a session on a shard write the table behind the proxy's back.
    let failures =
        (0..4).filter(|&shard| site.shard(shard).query("UPDATE items SET price = 7").code() == Some("0A000"));
    assert!(failures.count() > 0);
    assert_eq!(owner.value(state), before);
}

const COUNTED: &str = "
    CREATE TABLE log (operation text);
    CREATE TABLE counters (id int PRIMARY KEY, n int DEFAULT 0, edits int DEFAULT 0);
    CREATE FUNCTION count_edit() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN INSERT INTO log VALUES (TG_OP); NEW.edits := NEW.edits + 1; RETURN NEW; END $$;
    SELECT create_distributed_table('counters', 'id');
    INSERT INTO counters SELECT generate_series(1, 40)";
const COUNT_EDITS: &str =
    "CREATE TRIGGER edit BEFORE INSERT OR UPDATE ON counters FOR EACH ROW EXECUTE FUNCTION count_edit()";

#[test]
fn a_write_that_waits_fires_the_triggers_that_it_finds_afterwards_once() {
    needs_pgweave!();
    let site = Site::new();
    let (mut first, mut second) = (site.client(), site.client());
    first.ok(COUNTED);
    let write = format!("UPDATE counters SET n = n + 1 WHERE id = {} RETURNING n, edits", key_on(2));
    let steps = [(COUNT_EDITS, "1|1"), (&write, "3|3"), ("DROP TRIGGER edit ON counters", "4|3")];
    for (other, returned) in steps {
        first.ok(&format!("BEGIN; {other}"));
        second.start(&write);
        eventually("the write waits", || {
            site.backends_waiting_for("relation") + site.backends_waiting_for("transactionid") > 0
        });
        first.ok("COMMIT");
        assert_eq!(second.answer().lines(), [returned], "after {other}");
    }
    assert_eq!(first.number("SELECT count(*) FROM log"), 3);
}

#[test]
fn a_start_lifts_the_triggers_that_it_finds_and_a_move_fires_none() {
    needs_pgweave!();
    let mut site = Site::unstarted(Options::default());
    let (two, three) = (site.config(&[0, 1]), site.config(&[0, 1, 2]));
    site.proxies[0].start(&two);
    site.client().ok(COUNTED);
    site.proxies[0].kill();
    (0..2).for_each(|shard| drop(site.shard(shard).ok(COUNT_EDITS)));
    site.proxies[0].start(&two);
    site.client().ok("UPDATE counters SET n = 1");

    site.proxies[0].start(&three);
    let mut client = site.client();
    client.ok("SELECT pgweave.rebalance()");
    assert_ne!(site.shard(2).number("SELECT count(*) FROM counters"), 0);
    client.ok("UPDATE counters SET n = 2");
    assert_eq!(client.value("SELECT min(edits), max(edits), (SELECT count(*) FROM log) FROM counters"), "2|2|80");
    assert_eq!(client.lines("SELECT * FROM pgweave.check_cluster()"), [""; 0]);
}
