//! Views that lend their owner's rights to a login that is no member of the owner.

use crate::support::{Client, Login, Mode, Options, Site, compare, needs_pgweave};

const SCHEMA: &[&str] = &[
    "CREATE TABLE staff (office int, id serial, login name, grade int, pay int CHECK (pay >= 0), at timestamptz, PRIMARY KEY (office, id))",
    "CREATE TABLE grades (grade int PRIMARY KEY, title varchar(9))",
    "CREATE TABLE bonuses (office int, amount int)",
    "SELECT create_distributed_table('staff', 'office'), create_distributed_table('grades', 'grade'),
        create_distributed_table('bonuses', 'office')",
    "INSERT INTO staff (office, login, grade, pay) SELECT n, CASE WHEN n % 2 = 0 THEN 'clerk' END, n % 3, 100 * n FROM generate_series(1, 12) n",
    "INSERT INTO grades VALUES (0, 'junior'), (1, 'senior')",
    "INSERT INTO bonuses SELECT n, n FROM generate_series(1, 12) n",
    "CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.at := now(); RETURN NEW; END'",
    "CREATE TRIGGER stamp BEFORE UPDATE ON staff FOR EACH ROW EXECUTE FUNCTION stamp()",
    "CREATE FUNCTION who() RETURNS name LANGUAGE sql STABLE AS 'SELECT current_user'",
    "CREATE VIEW totals AS SELECT title, sum(pay) AS total, max(pay) AS top FROM staff LEFT JOIN grades USING (grade) GROUP BY 1",
    "CREATE VIEW own_total WITH (security_barrier) AS SELECT sum(pay) FROM staff WHERE login = current_user",
    "CREATE VIEW called AS SELECT count(*), who() FROM staff",
    "CREATE VIEW own AS SELECT office, id, login, pay AS wage FROM staff WHERE login = current_user WITH CHECK OPTION",
    "GRANT SELECT (title, total) ON totals TO clerk",
    "GRANT SELECT ON own_total, called, bonuses TO clerk",
    "GRANT SELECT, INSERT, UPDATE, DELETE ON own TO clerk",
];

/// The owner's and the clerk's connections, to the proxy and to plain Postgres.
fn firm() -> (Site, [Client; 2], [Client; 2]) {
    let site = Site::with(Options { more_users: vec!["clerk"], ..Options::default() });
    let mut owners = [site.client(), site.oracle()];
    owners.iter_mut().for_each(|owner| SCHEMA.iter().for_each(|sql| drop(owner.ok(sql))));
    let ports = [site.login().port, owners[1].value("SHOW port").parse().unwrap()];
    let clerks = ports.map(|port| Login::new(port, "clerk", &site.database).client());
    (site, owners, clerks)
}

#[track_caller]
fn agree([proxy, plain]: &mut [Client; 2], statements: &[&str]) {
    for (sql, mode) in statements.iter().zip(Mode::ALL.into_iter().cycle()) {
        if let Err(difference) = compare(&plain.run(sql, mode, &[]), &proxy.run(sql, mode, &[]), false) {
            panic!("{sql}\n{difference}");
        }
    }
}

#[test]
fn a_view_lends_its_owners_rights_and_no_more() {
    needs_pgweave!();
    let (_site, mut owners, mut clerks) = firm();
    let reads = [
        "SELECT title, total FROM totals",
        "SELECT count(*), max(current_user::text) FROM totals",
        "SELECT total, office FROM totals JOIN bonuses ON amount = total / 1000 WHERE title = 'junior'",
        "SELECT v, to_jsonb(v) FROM own_total v",
        "SELECT top FROM totals",
        "SELECT count(*) FROM staff",
        "BEGIN",
        "DECLARE c CURSOR FOR TABLE own_total",
        "FETCH c",
        "UPDATE own SET wage = wage + amount FROM bonuses b WHERE b.office = own.office RETURNING wage, current_user",
        "TABLE own_total",
        "SELECT current_user, current_setting('search_path')",
        "COMMIT",
    ];
    agree(&mut clerks, &reads);
    let insert =
        "INSERT INTO own (office, login, wage) SELECT n, current_user, n FROM generate_series(1, 6) n RETURNING id";
    agree(&mut clerks, &[insert]);
    agree(&mut owners, &["GRANT USAGE ON SEQUENCE staff_id_seq TO clerk"]);
    let writes = [
        insert,
        "UPDATE own SET office = office + 1 WHERE wage < 10",
        "UPDATE own SET login = 'other'",
        "UPDATE own SET wage = length(who()) WHERE office = 2 RETURNING *",
        "DELETE FROM own WHERE wage > 1000",
    ];
    agree(&mut clerks, &writes);
    let [clerk, _] = &mut clerks;
    let error = clerk.error("UPDATE own SET wage = -1");
    assert_eq!((error.code(), format!("{error:?}").contains("Failing row")), ("23514", false));

    clerk.ok("CREATE DOMAIN pg_temp.probe AS int CHECK (current_user = 'clerk')");
    for sql in [
        "TABLE called",
        "UPDATE own SET wage = length(who())",
        "UPDATE own SET wage = length(public.who())",
        "UPDATE own SET wage = 1::probe",
        "UPDATE own SET wage = length(query_to_xml('TABLE staff', true, true, '')::text)",
        "UPDATE own SET wage = length(current_setting('pgweave.acting_as', true))",
        "UPDATE own SET wage = (SELECT count(*) FROM pg_stats)",
    ] {
        assert_eq!(clerk.error(sql).code(), "0A000", "{sql}");
    }
    assert_eq!(clerk.error("UPDATE own SET wage = (SELECT max(pay) FROM staff)").code(), "42501");

    agree(&mut owners, &["SELECT office, id, login, pay, at IS NULL FROM staff"]);
    agree(&mut owners, &["ALTER TABLE staff ENABLE ROW LEVEL SECURITY", "GRANT ALL ON staff, grades TO clerk"]);
    agree(&mut owners, &["CREATE POLICY here ON staff USING (office = current_setting('app.office')::int)"]);
    let secured = [
        "SET app.office = '4'",
        "SELECT office, pay FROM staff",
        "SELECT title, total FROM totals",
        "UPDATE own SET wage = wage + 1 RETURNING office",
    ];
    agree(&mut clerks, &secured);
}
