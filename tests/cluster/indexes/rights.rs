//! A side table gives a role nothing that its table does not.

use super::*;
use crate::support::{Login, needs_pgweave};

#[test]
fn a_role_reads_and_writes_only_what_the_table_allows() {
    needs_pgweave!();
    let (site, mut owner) = site(Options { more_users: vec!["clerk"], ..Options::default() });
    let mut clerk = Login::new(site.login().port, "clerk", &site.database).client();
    owner.ok("CREATE GLOBAL INDEX by_city ON users (city) INCLUDE (visits)");
    owner.ok("INSERT INTO users SELECT n, n, 'm' || n, 'c' FROM generate_series(1, 8) n");
    let (side, covered) = (side_table(&mut owner, "by_city"), "SELECT count(visits) FROM users WHERE city = 'c'");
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
        denied(client, "SELECT pgweave.apply_1('guess', '{}', '{\"(9,9)\"}')");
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
