//! What one client's large work does to another's reads of one row.

use std::thread::{scope, sleep};
use std::time::Duration;

use super::cluster::{cluster, drive, fill};
use super::sizes::list;
use crate::load::discard;

const ROWS: u64 = 1_000_000;

pub fn run() -> bool {
    let proxy = cluster(4, "");
    let mut heavy = proxy.client();
    fill(&mut heavy, "t", ROWS);
    let huge = format!("SELECT count(*) FROM t WHERE k IN ({})", list(ROWS, |k| k.to_string()));
    println!("A read of one row, in ms\n{:<36}{:>8}{:>8}{:>8}", "", "p50", "p99", "longest");
    for (label, sql) in [
        ("alone", "SELECT pg_sleep(0.1)"),
        ("beside ordered scans", "SELECT * FROM t ORDER BY k"),
        ("beside statements of 7 MB", &huge),
    ] {
        let mut times = scope(|scope| {
            let reader = scope.spawn(|| {
                drive(&proxy.login, 1, Duration::from_secs(8), |client| {
                    client.ok(&format!("SELECT v FROM t WHERE k = {}", rand::random_range(1..=ROWS)));
                })
            });
            sleep(Duration::from_millis(200));
            while !reader.is_finished() {
                discard(&mut heavy, sql);
            }
            reader.join().unwrap()
        });
        times.sort_by(f64::total_cmp);
        let [middle, high, longest] = [50, 99, 100].map(|percent| times[(times.len() - 1) * percent / 100]);
        println!("{label:<36}{middle:>8.2}{high:>8.2}{longest:>8.2}");
    }
    true
}
