//! What goes wrong, or moves, while the clients run. One thing happens at a time.

use std::{thread::sleep, time::Duration};

use rand::{RngExt, SeedableRng, rngs::SmallRng};

use super::clients::Round;
use super::record::{Disturbance, RowId, Span};
use crate::support::{APP, Fault, Health, SHARDS, Site, eventually, plain};
use crate::transactions::bank::MOMENTS;

pub struct Faults {
    random: SmallRng,
    tenants: RowId,
    turn: usize,
}

impl Faults {
    pub fn new(seed: u64, tenants: RowId) -> Faults {
        Faults { random: SmallRng::seed_from_u64(!seed), tenants, turn: seed as usize }
    }

    /// Returns once the first `proxies` proxies work again. The kinds take turns, so that a short run has them all.
    pub fn disturb(&mut self, site: &mut Site, proxies: usize, round: &Round) -> Disturbance {
        let (start, shard) = (round.now(), self.random.random_range(0..SHARDS));
        self.turn += 1;
        let (what, is_move) = match self.turn % if site.relays.is_empty() { 3 } else { 5 } {
            _ if plain() => (crash(site, 0), false),
            0 => (crash(site, shard), false),
            1 => (self.move_rows(site, shard), true),
            2 => {
                site.restart(shard % proxies);
                (format!("a kill of proxy {}", shard % proxies), false)
            }
            _ => (self.break_link(site, shard), false),
        };
        for proxy in &site.proxies[..proxies] {
            let reads_all = || Some(proxy.login.connect().ok()?.query("SELECT FROM lists WHERE id = -1"));
            eventually("every shard is in use", || reads_all().is_some_and(|answer| answer.error.is_none()));
        }
        Disturbance { what, span: Span { start, end: round.now() }, is_move }
    }

    fn move_rows(&mut self, site: &Site, shard: usize) -> String {
        let isolate = format!("isolate_tenant('lists', '{}'", self.random.random_range(1..=self.tenants));
        let calls = match self.random.random() {
            true => [format!("{isolate}, 's{shard}')"), format!("{isolate}, NULL)")],
            false => [format!("drain('s{shard}')"), "rebalance()".into()],
        };
        let mut client = site.client();
        for call in &calls {
            client.ok(&format!("SELECT pgweave.{call}"));
        }
        calls.join(" and ")
    }

    fn break_link(&mut self, site: &Site, shard: usize) -> String {
        let (relay, pause) = (&site.relays[shard], Duration::from_millis(self.random.random_range(50..300)));
        let what = if self.random.random_ratio(1, 4) {
            let health = if self.random.random() { Health::Down } else { Health::Hanging };
            relay.set(health);
            sleep(pause);
            format!("s{shard} is {health:?}")
        } else {
            let (moment, (_, step), _) = MOMENTS[self.random.random_range(0..MOMENTS.len())];
            let fault = [Fault::Cut, Fault::Outage, Fault::Hold, Fault::Strand][self.random.random_range(0..4)];
            let _trap = relay.trap(fault, moment, step);
            sleep(pause);
            format!("{fault:?} on s{shard}, {moment:?} {:?}", step.texts)
        };
        // An outage may spring just after its trap is dropped.
        sleep(Duration::from_millis(50));
        relay.set(Health::Up);
        what
    }
}

fn crash(site: &Site, shard: usize) -> String {
    site.servers[shard].crash();
    site.servers[shard].start();
    format!("a crash of s{shard}")
}

/// Waits until no transaction can still commit.
pub fn await_rest(site: &Site) {
    let open = format!(
        "SELECT FROM pg_stat_activity WHERE usename = '{APP}' AND state <> 'idle' UNION ALL SELECT FROM pg_prepared_xacts"
    );
    eventually("every transaction has ended", || site.on_each_shard(&open).concat().is_empty());
}
