//! An index table shows a role nothing that the indexed table does not.

use super::*;
use crate::support::{Login, needs_pgweave};

#[test]
fn a_write_through_a_view_has_no_more_rights_than_on_one_postgres() {
    needs_pgweave!();
    let (site, mut owner) = site(Options { more_users: vec!["clerk"], ..Options::default() });
    let mut clerk = Login::new(site.login().port, "clerk", &site.database).client();
    owner.ok("INSERT INTO users SELECT n, n, 'm' || n, 'c' FROM generate_series(1, 8) n");
    owner.ok("CREATE VIEW few AS SELECT id, city FROM users WHERE id < 5; GRANT ALL ON users TO clerk");
    let write = "UPDATE few SET city = 'd' RETURNING id";
    assert_eq!(clerk.error(write).code(), "42501");
    owner.ok("GRANT ALL ON few TO clerk");
    assert_eq!(clerk.lines(write).len(), 4);
    owner.ok("ALTER TABLE users ENABLE ROW LEVEL SECURITY; CREATE POLICY even ON users USING (id % 2 = 0)");
    assert_eq!(clerk.lines(write).len(), 4);
    owner.ok("ALTER VIEW few SET (security_invoker)");
    assert_eq!(clerk.lines(write).len(), 2);
    owner.ok("ALTER VIEW few RESET (security_invoker); ALTER TABLE users DISABLE ROW LEVEL SECURITY; REVOKE ALL ON users FROM clerk");
    assert_eq!(clerk.lines(write).len(), 4);
}

#[test]
fn a_role_reads_and_writes_only_what_the_table_allows() {
    needs_pgweave!();
    let (site, mut owner) = site(Options { more_users: vec!["clerk"], ..Options::default() });
    let mut clerk = Login::new(site.login().port, "clerk", &site.database).client();
    owner.ok("CREATE GLOBAL INDEX by_city ON users (city) INCLUDE (visits)");
    owner.ok("INSERT INTO users SELECT n, n, 'm' || n, 'c' FROM generate_series(1, 8) n");
    let (side, covered) = (index_table(&mut owner, "by_city"), "SELECT count(visits) FROM users WHERE city = 'c'");
    let denied = |client: &mut Client, sql: &str| assert_eq!(client.error(sql).code(), "42501", "{sql}");
    denied(&mut clerk, covered);
    denied(&mut clerk, &format!("TABLE {side}"));

    owner.ok("GRANT SELECT (id, city), INSERT ON users TO clerk");
    denied(&mut clerk, covered);
    denied(&mut clerk, &format!("TABLE {side}"));
    assert_eq!(clerk.value("SELECT city FROM users WHERE id = 3"), "c");

    owner.ok("GRANT ALL ON users TO clerk");
    assert_eq!(clerk.value(covered), "8");
    for client in [&mut clerk, &mut owner] {
        denied(client, &format!("DELETE FROM {side}"));
        denied(client, "SELECT pgweave.apply_1('(NaN,NaN)', '{}', '{\"(9,9)\"}')");
    }
    let forged = "INSERT INTO pgweave.entries (index, logged, change, rows) SELECT 1, false, -1, '{\"(1,1)\"}' WHERE pgweave.expect_entries()";
    assert_eq!(clerk.error(forged).code(), "0A000");

    owner.ok("CREATE POLICY own ON users USING (tenant = 2); ALTER TABLE users ENABLE ROW LEVEL SECURITY");
    assert_eq!(clerk.value(covered), "1");
    denied(&mut clerk, &format!("TABLE {side}"));
    assert_eq!(clerk.lines("SELECT email FROM users WHERE id IN (2, 3)"), ["m2"]);
    let duplicate = clerk.error("INSERT INTO users VALUES (2, 20, 'm7')");
    assert_eq!((duplicate.code(), duplicate.get('D')), ("23505", ""));
    clerk.ok("UPDATE users SET email = 'mine' WHERE id = 2");

    owner.ok("ALTER TABLE users FORCE ROW LEVEL SECURITY; CREATE UNIQUE INDEX ON users (upper(email))");
    assert_eq!(owner.value(covered), "1");
    assert_eq!(faults(&mut owner), NONE);
}

#[test]
fn an_expression_never_runs_as_pgweave() {
    needs_pgweave!();
    let (mut site, mut client) = site(Options::default());
    client.ok("CREATE FUNCTION wary(text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$
        BEGIN ASSERT NOT (SELECT rolsuper FROM pg_roles WHERE rolname = current_user); RETURN $1; END $$");
    client.ok("INSERT INTO users VALUES (1, 1, 'a'), (2, 2, 'b')");
    client.ok("CREATE UNIQUE INDEX ON users (wary(email))");
    site.restart(0);
    site.client().ok("UPDATE users SET tenant = tenant + 1, email = email || 'x'");
    assert_eq!(faults(&mut site.client()), NONE);
}

/// Planning a query on a table computes the constant parts of its indexes' expressions.
#[test]
fn nor_does_pgweave_plan_a_query_on_a_users_table() {
    needs_pgweave!();
    let (mut site, mut client) = site(Options::default());
    client.ok("CREATE FUNCTION wary() RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$
        BEGIN ASSERT NOT (SELECT rolsuper FROM pg_roles WHERE rolname = current_user); RETURN 1; END $$");
    client.ok("CREATE TABLE notes (author int REFERENCES users); CREATE INDEX ON users ((visits + wary()))");
    client.ok("CREATE INDEX ON notes ((author + wary())); INSERT INTO users SELECT n, n FROM generate_series(1, 9) n");
    for sql in ["INSERT INTO notes SELECT generate_series(1, 9)", "UPDATE users SET tenant = tenant + 1"] {
        site.restart(0);
        site.client().ok(sql);
    }
}

#[test]
fn forced_row_security_lets_no_row_refer_to_another_tenants() {
    needs_pgweave!();
    let (_site, mut client) = site(Options::default());
    client.ok("CREATE TABLE posts (tenant int, author int REFERENCES users); INSERT INTO users SELECT n, n FROM generate_series(1, 9) n");
    client.ok("CREATE POLICY own ON users USING (tenant = 1); ALTER TABLE users ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY");
    client.ok("SELECT create_distributed_table('posts', 'tenant'); INSERT INTO posts VALUES (1, 1)");
    (2..10).for_each(|author| {
        assert_eq!(client.error(&format!("INSERT INTO posts VALUES (1, {author})")).code(), "0A000")
    });
    assert_eq!(client.value("SELECT count(*) FROM users"), "1");
}
