//! Short transactions from pgbench, on the tables `cards` and `history`.

use std::path::PathBuf;

use crate::load::copy;
use crate::support::{Client, Login, fresh_path, program, run};

const COLUMNS: &str = "card int8, shop int NOT NULL, points int8 NOT NULL, issued timestamptz NOT NULL, holder text";

pub const READ: &str = "SELECT points FROM cards WHERE card = :low;";
pub const STAMP: &str = "BEGIN;\nUPDATE cards SET points = points + 5 WHERE card = :low;\n\
                         INSERT INTO history VALUES (:low, 7, 5, '2025-06-01');\nEND;";
pub const GIFT: &str = "BEGIN;\nUPDATE cards SET points = points - 5 WHERE card = :low;\n\
                        UPDATE cards SET points = points + 5 WHERE card = :high;\nEND;";
pub const NEWEST: &str = "SELECT card, issued FROM cards ORDER BY issued DESC LIMIT 10;";

/// Rows for `cards`, as COPY data.
pub fn cards(count: u64) -> String {
    String::from_iter((1..=count).map(|card| {
        let issued = jiff::Timestamp::from_second(1_600_000_000 + card as i64).unwrap();
        format!("{card}\t{}\t{}\t{issued}\tholder {card}\n", card % 64, card % 999)
    }))
}

pub fn create_tables(client: &mut Client, rows: &str, is_distributed: bool) {
    client.ok(&format!(
        "CREATE TABLE cards ({COLUMNS}, PRIMARY KEY (card)); CREATE INDEX ON cards (issued); CREATE TABLE history ({COLUMNS})"
    ));
    if is_distributed {
        client.ok("SELECT pgweave.distribute_by('card')");
    }
    copy(client, "COPY cards FROM STDIN", rows);
    client.ok("VACUUM ANALYZE cards");
}

pub struct Script(PathBuf);

impl Script {
    /// `sql` may use the random cards `:low` and `:high`. Lock the lower first, so that no two transactions deadlock.
    pub fn new(sql: &str, cards: u64) -> Script {
        let (path, half) = (fresh_path("script"), cards / 2);
        std::fs::write(&path, format!("\\set low random(1, {half})\n\\set high {half} + random(1, {half})\n{sql}"))
            .unwrap();
        Script(path)
    }

    /// Microseconds for each transaction, of sixteen clients together. A transaction that gets `40001` runs again.
    pub fn pace(&self, login: &Login, protocol: &str, seconds: u32) -> f64 {
        let options = ["-n", "-c16", "--max-tries=100", "-T", &seconds.to_string(), "-M", protocol, "-f"];
        let report = run(program("pgbench", login, "").args(options).arg(&self.0));
        let rate = report.lines().find_map(|line| line.strip_prefix("tps = ")?.split(' ').next()?.parse::<f64>().ok());
        1e6 / rate.unwrap()
    }
}
