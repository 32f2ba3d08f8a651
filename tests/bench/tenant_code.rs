//! A function and triggers that keep to one tenant, beside one statement that does the same work and beside plain
//! Postgres.

use crate::pgbench::{Script, cards, create_tables};
use crate::ratios::Ratios;
use crate::support::{APP, SHARDS, Server, Site};

const CARDS: u64 = 100_000;
const RUNS: u32 = 3;
const SECONDS: u32 = 1;
const CODE: &str = "
    CREATE FUNCTION stamp(of_card int8, earned int) RETURNS void LANGUAGE plpgsql AS $$
    BEGIN
        UPDATE cards SET points = points + earned WHERE card = of_card;
        INSERT INTO history VALUES (of_card, 7, earned, now());
    END $$;
    CREATE FUNCTION log_points() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO history VALUES (NEW.card, NEW.shop, 5, now());
        RETURN NULL;
    END $$;
    CREATE TRIGGER log AFTER UPDATE OF shop ON cards FOR EACH ROW EXECUTE FUNCTION log_points();
    CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        NEW.issued := now();
        RETURN NEW;
    END $$;
    CREATE TRIGGER touch BEFORE UPDATE OF holder ON cards FOR EACH ROW EXECUTE FUNCTION touch()";
const LOGGED: &str = "WITH stamped AS (UPDATE cards SET points = points + 5 WHERE card = :low) \
                      INSERT INTO history VALUES (:low, 7, 5, now());";
/// A label, a statement that runs code, and one that does the same without code.
const WORK: [(&str, &str, &str); 3] = [
    ("function", "SELECT stamp(:low, 5);", LOGGED),
    ("trigger that logs", "UPDATE cards SET points = points + 5, shop = shop WHERE card = :low;", LOGGED),
    (
        "trigger that sets now()",
        "UPDATE cards SET holder = holder WHERE card = :low;",
        "UPDATE cards SET issued = now() WHERE card = :low;",
    ),
];

pub fn run() -> bool {
    let (site, rows) = (Site::new(), cards(CARDS));
    for (mut client, is_distributed) in [(site.client(), true), (site.oracle(), false)] {
        create_tables(&mut client, &rows, is_distributed);
        client.ok(CODE);
    }
    let (proxy, plain) = (site.login(), Server::shared(SHARDS).login(APP, &site.database));
    let title = "Sixteen clients, in µs for each statement";

    // Another round trip to a shard would add about half.
    let mut beside_statement = Ratios::start(title, ["without code", "with code"]);
    for (label, with_code, without) in WORK {
        let scripts = [without, with_code].map(|sql| Script::new(sql, CARDS));
        beside_statement.measure(label, Some(1.25), RUNS, |_| {
            scripts.each_ref().map(|script| script.pace(&proxy, "prepared", SECONDS)).into()
        });
    }

    let mut beside_postgres = Ratios::start(title, ["Postgres", "pgweave"]);
    for (label, sql) in WORK.map(|(label, sql, _)| (label, sql)).into_iter().chain([("no code", LOGGED)]) {
        let script = Script::new(sql, CARDS);
        beside_postgres.measure(label, None, RUNS, |_| {
            [&plain, &proxy].map(|login| script.pace(login, "prepared", SECONDS)).into()
        });
    }
    beside_statement.all_met()
}
