//! The rights of triggers that the proxy fires, for a login that has few.

use crate::support::{Client, Login, Mode, Options, Site, compare, needs_pgweave};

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
