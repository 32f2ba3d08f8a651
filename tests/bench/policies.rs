//! Row security by membership, where the members are placed by another key than the rows, beside plain Postgres.

use crate::ratios::Ratios;
use crate::support::Site;
use crate::timing::timed;

const RUNS: u32 = 15;
const SINGLE_READS: u32 = 200;
const SCHEMA: &str = "
    CREATE TABLE members (person int, team int, PRIMARY KEY (person, team));
    CREATE TABLE documents (team int, id int, title text, PRIMARY KEY (team, id));
    CREATE FUNCTION me() RETURNS int LANGUAGE sql STABLE RETURN current_setting('app.person')::int;
    CREATE FUNCTION is_member(of int) RETURNS boolean LANGUAGE sql STABLE SECURITY DEFINER
        AS 'SELECT EXISTS (SELECT FROM members WHERE person = me() AND team = of)';
    GRANT SELECT ON members, documents TO pg_database_owner;
    ALTER TABLE documents ENABLE ROW LEVEL SECURITY;
    CREATE POLICY membership ON documents USING (false)";
const ROWS: &str = "
    INSERT INTO members SELECT person, (person + n * 5) % 100 FROM generate_series(1, 500) person, generate_series(1, 20) n;
    INSERT INTO documents SELECT n % 100, n, md5(n::text) FROM generate_series(1, 100000) n";
const POLICIES: [(&str, &str); 3] = [
    ("IN", "team IN (SELECT team FROM members WHERE person = me())"),
    ("EXISTS", "EXISTS (SELECT FROM members m WHERE m.person = me() AND m.team = documents.team)"),
    ("function", "is_member(team)"),
];

pub fn run() -> bool {
    let site = Site::new();
    let mut clients = [site.oracle(), site.client()];
    clients.iter_mut().for_each(|client| drop(client.ok(SCHEMA)));
    clients[1].ok("SELECT create_distributed_table('members', 'person')");
    clients[1].ok("SELECT create_distributed_table('documents', 'team')");
    for sql in [ROWS, "VACUUM ANALYZE", "SET app.person = 7"] {
        clients.iter_mut().for_each(|client| drop(client.ok(sql)));
    }

    let mut ratios = Ratios::start("One client, in ms", ["Postgres", "pgweave"]);
    for (name, condition) in POLICIES {
        for sql in [
            "RESET ROLE",
            &format!("ALTER POLICY membership ON documents USING ({condition})"),
            "SET ROLE pg_database_owner",
        ] {
            clients.iter_mut().for_each(|client| drop(client.ok(sql)));
        }
        ratios.measure(&format!("Scan of 100,000 rows, {name}"), Some(2.0), RUNS, |_| {
            let [plain, sharded] =
                clients.each_mut().map(|each| timed(|| each.value("SELECT count(*) || max(title) FROM documents")));
            assert_eq!(plain.0, sharded.0);
            (plain.1, sharded.1)
        });
        ratios.measure(&format!("Read of one row, {name}"), None, RUNS, |_| {
            let read = |n| format!("SELECT title FROM documents WHERE team = 12 AND id = {}", n * 100 + 12);
            let pace =
                clients.each_mut().map(|each| timed(|| (0..SINGLE_READS).for_each(|n| drop(each.ok(&read(n))))).1);
            pace.map(|time| time / f64::from(SINGLE_READS)).into()
        });
    }
    ratios.all_met()
}
