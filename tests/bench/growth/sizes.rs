//! Ten times the rows.

use super::cluster::{cluster, fill};
use crate::load::{copy, discard};
use crate::ratios::Ratios;
use crate::support::{APP, Client, Login, Server, fresh_name};
use crate::timing::timed;

const STREAMED: [u64; 2] = [200_000, 2_000_000];
const LISTED: [u64; 2] = [10_000, 100_000];

pub fn list(rows: u64, item: impl Fn(u64) -> String) -> String {
    Vec::from_iter((1..=rows).map(item)).join(",")
}

pub fn run() -> bool {
    let mut ratios = Ratios::start("Ten times the rows, in ms and in MB of the proxy's peak memory", ["few", "many"]);
    let mut proxy = cluster(4, "");
    let mut client = proxy.client();
    fill(&mut client, "t", STREAMED[1]);
    client.ok("CREATE TABLE load (k int, v text); SELECT create_distributed_table('load', 'k')");

    let scan = |client: &mut Client, rows| {
        timed(|| discard(client, &format!("SELECT * FROM t WHERE k <= {rows} ORDER BY k"))).1
    };
    let load = |client: &mut Client, rows| {
        let text = String::from_iter((0..rows).map(|k| format!("{k}\tnumber {k}\n")));
        client.ok("TRUNCATE load");
        timed(|| copy(client, "COPY load FROM STDIN", &text)).1
    };
    for (label, work) in [("scan", &scan as &dyn Fn(&mut Client, u64) -> f64), ("COPY", &load)] {
        ratios.measure(label, Some(11.0), 7, |_| STREAMED.map(|rows| work(&mut client, rows)).into());
        ratios.measure(&format!("{label}, memory"), Some(1.1), 1, |_| {
            let peak = |rows| {
                proxy.start_again();
                work(&mut proxy.client(), rows);
                proxy.process().peak_memory() as f64 / 1e6
            };
            STREAMED.map(peak).into()
        });
        client = proxy.client();
    }
    lists(&mut ratios, &mut client, "", Some(11.0));

    let (server, database) = (Server::shared(0), fresh_name("db"));
    server.create_database(&database);
    client = Login::new(server.port, APP, &database).client();
    client.ok("CREATE TABLE t (k int PRIMARY KEY, v text); CREATE TABLE load (k int, v text)");
    client.ok(&format!("INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, {}) n", STREAMED[1]));
    client.ok("VACUUM ANALYZE t");
    lists(&mut ratios, &mut client, ", on one Postgres", None);
    ratios.all_met()
}

/// Each list differs from the last. Otherwise only the short one would be found in the proxy's cache.
fn lists(ratios: &mut Ratios, client: &mut Client, place: &str, target: Option<f64>) {
    ratios.measure(&format!("INSERT list{place}"), target, 7, |round| {
        let insert = |rows| {
            let sql = format!("INSERT INTO load VALUES {}", list(rows, |k| format!("({k}, 'number {k} of {round}')")));
            client.ok("TRUNCATE load");
            timed(|| client.ok(&sql)).1
        };
        LISTED.map(insert).into()
    });
    ratios.measure(&format!("IN list{place}"), target, 7, |round| {
        let find = |rows| {
            let sql =
                format!("SELECT count(*) FROM t WHERE k IN ({})", list(rows, |k| (k + u64::from(round)).to_string()));
            timed(|| assert_eq!(client.number(&sql), rows as i64)).1
        };
        LISTED.map(find).into()
    });
}
