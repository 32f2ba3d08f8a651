//! Random transactions under faults and moves, checked for what each isolation level forbids.
//!
//! A run is a series of rounds. Each loads fresh rows, runs its transactions, and is checked by itself, so memory is
//! bounded. `tests/README.md` lists the variables.

mod admission;
mod check;
mod clients;
mod faults;
mod record;
mod requests;
mod schema;
mod tally;
mod workload;

use std::{
    ops::Range,
    thread::{scope, sleep},
    time::{Duration, Instant},
};

use clients::{Role, Round};
use faults::{Faults, await_rest};
use record::{History, Level};
use schema::{SCHEMA, TENANTS_IN_A_BRANCH};
use tally::Tally;
use workload::Workload;

use crate::support::{Options, Relay, SHARDS, Site, env_option, plain};
use crate::transactions::bank::IMPATIENT;

const LONGEST_ROUND: usize = 25_000;
/// Of each kind.
const WITNESSES: usize = 3;
/// Long runs need a vacuum, and checkpoints that keep a crash's recovery short.
const SERVER_SETTINGS: [(&str, &str); 4] = [
    ("autovacuum", "on"),
    ("autovacuum_naptime", "20s"),
    ("max_wal_size", "96MB"),
    ("pg_stat_statements.track", "none"),
];

struct Run {
    site: Site,
    workload: Workload,
    clients: usize,
    faults: Faults,
    /// The numbers of the transactions at which a fault or a move begins.
    fault_times: Vec<usize>,
    tally: Tally,
}

#[test]
fn random_transactions_show_no_anomaly() {
    let count: usize = env_option("PGWEAVE_HISTORY_COUNT").unwrap_or(1600);
    let proxy_counts = env_option("PGWEAVE_HISTORY_PROXIES").map_or(vec![1, 2], |only| vec![only]);
    // Each level alone, and then all three side by side.
    let level_sets = match env_option::<String>("PGWEAVE_HISTORY_LEVEL") {
        Some(name) => vec![vec![Level::ALL.into_iter().find(|level| level.name() == name).expect("no such level")]],
        None => Level::ALL.map(|level| vec![level]).into_iter().chain([Level::ALL.into()]).collect(),
    };
    let rounds = count.div_ceil(LONGEST_ROUND).next_multiple_of(proxy_counts.len() * level_sets.len());
    let (mut run, mut running, started) = (Run::new(count, proxy_counts[proxy_counts.len() - 1]), 1, Instant::now());
    for round in 0..rounds {
        let proxies = proxy_counts[round * proxy_counts.len() / rounds];
        (running..proxies).for_each(|proxy| run.site.restart(proxy));
        running = proxies;
        let numbers = round * count / rounds + 1..(round + 1) * count / rounds + 1;
        run.round(numbers, proxies, &level_sets[round % level_sets.len()]);
    }
    println!("seed {}, {count} transactions in {:.1?}\n{}", run.workload.seed, started.elapsed(), run.tally);
    assert!(run.tally.anomalies.is_empty(), "one Postgres could not have done this");
    assert!(run.tally.has_enough_commits(), "too little got through");
}

impl Run {
    /// Starts only the first proxy.
    fn new(count: usize, proxies: usize) -> Run {
        let seed = env_option("PGWEAVE_HISTORY_SEED").unwrap_or(1);
        let tenants = env_option("PGWEAVE_HISTORY_TENANTS").unwrap_or(TENANTS_IN_A_BRANCH);
        assert!(tenants > 0 && tenants % TENANTS_IN_A_BRANCH == 0, "tenants come in fours");
        let faults = env_option("PGWEAVE_HISTORY_FAULTS").unwrap_or(5);
        let mut site = Site::unstarted(Options {
            relays: env_option("PGWEAVE_HISTORY_RELAYS") != Some(0),
            more_proxies: proxies - 1,
            private: (0..SHARDS).collect(),
            toml: IMPATIENT.into(),
            ..Options::default()
        });
        for server in &site.servers {
            SERVER_SETTINGS.iter().for_each(|(name, value)| server.set(name, value));
        }
        site.relays.iter().for_each(Relay::stutter);
        site.restart(0);
        let mut client = site.client();
        SCHEMA.iter().for_each(|sql| drop(client.ok(sql)));
        Run {
            site,
            workload: Workload { seed, tenants, spanning: env_option("PGWEAVE_HISTORY_SPANNING").unwrap_or(50) },
            clients: env_option("PGWEAVE_HISTORY_CLIENTS").unwrap_or(8),
            faults: Faults::new(seed, tenants),
            fault_times: (0..faults).map(|fault| (3 * fault + 1) * count / (3 * faults)).collect(),
            tally: Tally::default(),
        }
    }

    fn round(&mut self, numbers: Range<usize>, proxies: usize, levels: &[Level]) {
        let started = Instant::now();
        let history = self.record(numbers.clone(), proxies, levels);
        let recorded = started.elapsed();
        let anomalies = check::check(&history);
        let disturbances =
            Vec::from_iter(history.disturbances.iter().map(|each| format!("{}, {}", each.what, each.span)));
        println!(
            "{numbers:?}, {levels:?}, proxies: {proxies}, run in {recorded:.1?}, checked in {:.1?} {disturbances:?}",
            started.elapsed() - recorded
        );
        self.tally.add(&history);
        for anomaly in anomalies.iter().filter(|anomaly| self.tally.count(anomaly) <= WITNESSES) {
            println!("{}\n", check::witness(&history, anomaly));
        }
        if !plain() {
            assert_eq!(self.site.client().lines("SELECT * FROM pgweave.check_indexes()"), [""; 0]);
            let copies = self.site.on_each_shard("SELECT id, items FROM copies ORDER BY id");
            assert!(copies.iter().all(|copy| *copy == copies[0]), "the copies of a reference table differ");
        }
    }

    fn record(&mut self, numbers: Range<usize>, proxies: usize, levels: &[Level]) -> History {
        let initial_rows = schema::load(&mut self.site.client(), self.workload.groups(&numbers), self.workload.tenants);
        let role = |client: usize| {
            let (proxy, level) = (client % proxies, levels[client % levels.len()]);
            Role { login: self.site.proxies[proxy].login.clone(), proxy, level, prepares: client % 8 != 7 }
        };
        let roles = Vec::from_iter((0..self.clients).map(role));
        let (round, mut disturbances) = (&Round::new(self.workload, numbers), Vec::new());
        let transactions = scope(|scope| {
            let clients = Vec::from_iter(roles.iter().map(|role| scope.spawn(move || round.run_client(role))));
            for &number in self.fault_times.iter().filter(|number| round.numbers.contains(number)) {
                while !round.has_reached(number) && !clients.iter().all(|client| client.is_finished()) {
                    sleep(Duration::from_millis(10));
                }
                disturbances.push(self.faults.disturb(&mut self.site, proxies, round));
            }
            clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
        });
        await_rest(&self.site);
        History { initial_rows, transactions, disturbances, final_rows: schema::all_rows(&mut self.site.client()) }
    }
}
