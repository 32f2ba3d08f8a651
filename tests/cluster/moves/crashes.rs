//! A move that is cut short at any step is finished by whichever proxy is there.

use super::ledger::{self, DISTRIBUTE, under_traffic};
use crate::support::Moment::{self, After, Before};
use crate::support::{APP, Fault, Options, Site, Step, eventually, is_thorough, needs_pgweave};

/// A tenant goes back and forth between these two.
const ENDS: [usize; 2] = [1, 2];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Party {
    Proxy,
    Source,
    Target,
    Home,
}

/// Each step of a move: the shard, the moment, and the SQL on the connection that runs the move.
const STEPS: [(Party, Moment, &[&str]); 10] = [
    (Party::Home, Before, &[r#"\"source\":["#, "pgweave.decide"]),
    (Party::Source, After, &["CREATE OR REPLACE TRIGGER"]),
    (Party::Source, After, &["t.ctid >= "]),
    (Party::Target, After, &["INSERT INTO pgweave.landed"]),
    (Party::Source, After, &["pgweave.try_lock"]),
    (Party::Source, After, &["WITH gone AS"]),
    (Party::Target, After, &["INSERT INTO pgweave.switched", "PREPARE TRANSACTION"]),
    (Party::Source, Before, &["INSERT INTO pgweave.switched", "COMMIT PREPARED"]),
    (Party::Target, Before, &["INSERT INTO pgweave.switched", "COMMIT PREPARED"]),
    (Party::Source, Before, &["DROP TRIGGER IF EXISTS \" pgweave_move"]),
];

fn interrupt_each_step(victim: Party) {
    let private = if victim == Party::Proxy { Vec::new() } else { ENDS.into() };
    let mut site = Site::with(Options { relays: true, more_proxies: 1, private, ..Options::default() });
    ledger::create(&site);
    site.client().ok(&format!("BEGIN; {DISTRIBUTE}; COMMIT"));
    let large = "INSERT INTO entries SELECT -n, 7, repeat(n::text, 300) FROM generate_series(5000, 5300) n";
    [site.client(), site.oracle()].iter_mut().for_each(|client| drop(client.ok(large)));
    site.client().ok(&format!("SELECT pgweave.isolate_tenant('tenants', '7', 's{}')", ENDS[0]));
    under_traffic(&mut site, victim != Party::Proxy, |site, traffic| {
        let is_own = |(place, ..): &(Party, _, _)| {
            is_thorough() || victim == Party::Proxy || (victim == Party::Source) == (*place == Party::Source)
        };
        let steps = STEPS.into_iter().filter(is_own).step_by(if is_thorough() { 1 } else { 2 });
        for (turn, (place, moment, texts)) in steps.enumerate() {
            println!("{victim:?} dies {moment:?} {texts:?} on {place:?}");
            let shard = |party| match party {
                Party::Source => ENDS[turn % 2],
                Party::Target => ENDS[1 - turn % 2],
                _ => 0,
            };
            ledger::await_rest(site);
            let trap = site.relays[shard(place)].trap(Fault::Hold, moment, Step { user: APP, texts });
            let (mut caller, target) = (site.client(), format!("s{}", shard(Party::Target)));
            let call = format!("SELECT pgweave.isolate_tenant('tenants', '7', '{target}')");
            let jobs = |site: &Site| site.shard(0).number("SELECT count(*) FROM pgweave.moves");
            let before = jobs(site);
            caller.start(&call);
            trap.wait();
            if victim == Party::Proxy {
                site.proxies[0].kill();
                trap.discard();
            } else {
                site.servers[shard(victim)].crash();
                drop(trap);
                site.servers[shard(victim)].start();
                let answer = caller.answer();
                assert!(answer.code().is_none() || jobs(site) == before, "{answer:?}");
            }
            eventually("the move is done", || {
                site.shard(0).value("SELECT bool_and(phase = 'done') FROM pgweave.moves") == "t"
            });
            if victim == Party::Proxy {
                site.restart(0);
            }
            // A proxy that tidies up late after the last move can spring the trap before this one is recorded.
            if jobs(site) == before {
                site.client().ok(&call);
            }
            assert_eq!(site.client().value("SELECT pgweave.shard_of('entries', '7')"), target);
            traffic.await_commits();
        }
    });
}

#[test]
fn the_proxy_dies_at_each_step() {
    needs_pgweave!();
    interrupt_each_step(Party::Proxy);
}

#[test]
fn the_source_crashes_at_each_step() {
    needs_pgweave!();
    interrupt_each_step(Party::Source);
}

#[test]
fn the_target_crashes_at_each_step() {
    needs_pgweave!();
    interrupt_each_step(Party::Target);
}
