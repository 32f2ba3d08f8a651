//! What the order of commits costs once there is a second proxy, and what SERIALIZABLE costs.

use std::thread::sleep;
use std::time::Duration;

use crate::pgbench::{GIFT, NEWEST, READ, STAMP, Script, cards, create_tables};
use crate::ratios::Ratios;
use crate::support::{Options, Site};

const CARDS: u64 = 200_000;
const RUNS: u32 = 3;
const SECONDS: u32 = 1;
const LONE_WRITE: &str = "UPDATE cards SET points = points + 5 WHERE card = :low;";
/// Several heartbeats, after which a proxy knows that it is alone.
const SETTLING: Duration = Duration::from_millis(600);

pub fn run() -> bool {
    let mut site = Site::with(Options { more_proxies: 1, ..Options::default() });
    create_tables(&mut site.client(), &cards(CARDS), true);
    let (login, title) = (site.login(), "Sixteen clients of one proxy, in µs for each transaction");
    let transactions = [("transaction on one key", STAMP), ("transaction on two keys", GIFT)];

    let mut ratios = Ratios::start(title, ["alone", "with another"]);
    for (label, sql) in
        [("one row", READ), ("lone write", LONE_WRITE), ("top ten", NEWEST)].into_iter().chain(transactions)
    {
        let script = Script::new(sql, CARDS);
        ratios.measure(label, None, RUNS, |_| {
            site.restart(1);
            let shared = script.pace(&login, "extended", SECONDS);
            site.proxies[1].kill();
            sleep(SETTLING);
            (script.pace(&login, "extended", SECONDS), shared)
        });
    }

    let mut ratios = Ratios::start(title, ["READ COMM.", "SERIALIZABLE"]);
    for (label, sql) in transactions {
        let scripts =
            [sql, &sql.replace("BEGIN", "BEGIN ISOLATION LEVEL SERIALIZABLE")].map(|sql| Script::new(sql, CARDS));
        ratios.measure(label, None, RUNS, |_| {
            scripts.each_ref().map(|script| script.pace(&login, "extended", SECONDS)).into()
        });
    }
    true
}
