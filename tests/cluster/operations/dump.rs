//! `pg_dump` through the proxy.

use super::{accounts, transfer};
use crate::support::{APP, Login, SHARDS, Server, Site, fresh_path, needs_pgweave, program, run};

const MORE: &str = "
    CREATE TYPE mood AS ENUM ('calm', 'cross');
    CREATE TABLE kinds (kind int PRIMARY KEY, mood mood);
    CREATE TABLE cards (id serial PRIMARY KEY, account int REFERENCES accounts, kind int REFERENCES kinds, note text UNIQUE);
    CREATE VIEW counts AS SELECT kind, count(*) FROM cards GROUP BY 1;
    INSERT INTO kinds VALUES (1, 'cross');
    INSERT INTO cards (account, kind, note) SELECT id, 1, E'a\\t' || id FROM accounts";
const SUMMARY: &str = "SELECT (SELECT sum(balance) FROM accounts), (SELECT string_agg(note, '' ORDER BY note) FROM cards), \
                       (SELECT mood FROM kinds), (SELECT count FROM counts), nextval('cards_id_seq')";

#[test]
fn a_dump_under_writes_restores_into_postgres_and_into_pgweave() {
    needs_pgweave!();
    let (site, file) = (Site::new(), fresh_path("dump"));
    let mut client = accounts(&site);
    client.ok(MORE);
    std::thread::scope(|scope| {
        let dumping = scope.spawn(|| run(program("pg_dump", &site.login(), "").arg("-f").arg(&file)));
        while !dumping.is_finished() {
            client.ok(&transfer(0, 3));
        }
    });
    let (right, text) = (client.value(SUMMARY), std::fs::read_to_string(&file).unwrap());
    assert!(!text.contains("pgweave"), "{text}");

    let restore = |login: Login| {
        run(program("psql", &login, "").args(["-Xq", "-v", "ON_ERROR_STOP=1", "-f"]).arg(&file));
        assert_eq!(login.client().value(SUMMARY), right);
    };
    site.oracle();
    restore(Server::shared(SHARDS).login(APP, &site.database));
    let other = Site::with_toml("[[tables]]\nname = 'accounts'\ndistribute_by = 'id'");
    restore(other.login());
    assert_eq!(other.on_each_shard("SELECT count(*) FROM cards").concat(), ["1"; 4]);
}
