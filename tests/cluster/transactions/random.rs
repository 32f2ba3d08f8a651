//! Random transfers under random faults. The seed fixes the choices, though not how the threads interleave.

use std::{
    collections::HashSet,
    thread::{self, sleep},
    time::{Duration, Instant},
};

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::bank::*;
use crate::support::{Answer, Client, Fault, Health, LOST, Login, Options, SHARDS, env_option, eventually, plain};

const ACCOUNTS: i64 = 24;
const WRITERS: u64 = 3;
const CRASHABLE: usize = 3;

#[test]
fn no_transfer_is_lost_doubled_or_seen_in_flight() {
    let seed: u64 = env_option("PGWEAVE_TEST_SEED").unwrap_or(1);
    println!("PGWEAVE_TEST_SEED={seed}");
    let options = Options {
        relays: true,
        more_proxies: 1,
        private: vec![CRASHABLE],
        toml: IMPATIENT.into(),
        ..Options::default()
    };
    let mut bank = Bank::new(options);
    let mut client = bank.client();
    client.ok("CREATE TABLE ledger (id bigint PRIMARY KEY, payer int, payee int, amount int)");
    client.ok("SELECT create_distributed_table('ledger', 'id')");
    client.ok(&format!("DELETE FROM accounts; INSERT INTO accounts SELECT generate_series(1, {ACCOUNTS}), 0"));

    let end = Instant::now() + Duration::from_secs(env_option("PGWEAVE_TEST_SECONDS").unwrap_or(8));
    let logins = [0, 1].map(|proxy| bank.proxies[proxy].login.clone());
    let random = |stream: u64| StdRng::seed_from_u64(seed.wrapping_mul(100).wrapping_add(stream));
    let (outcomes, sums) = thread::scope(|scope| {
        let logins = &logins;
        let writer = |n| scope.spawn(move || write(&logins[n as usize % 2], n, random(n), end));
        let writers: Vec<_> = (0..WRITERS).map(writer).collect();
        let readers = logins.each_ref().map(|login| scope.spawn(move || read(login, end)));
        let mut random = random(WRITERS);
        while Instant::now() < end && !plain() {
            sleep(Duration::from_millis(random.random_range(100..600)));
            break_something(&mut bank, &mut random);
        }
        let outcomes: Vec<_> = writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect();
        (outcomes, readers.map(|reader| reader.join().unwrap()))
    });

    // An outage may have sprung just after its trap was dropped.
    bank.relays.iter().for_each(|relay| relay.set(Health::Up));
    eventually("nothing is left prepared", || bank.prepared().is_empty());
    let mut client = bank.client();
    eventually("every shard is in use", || client.query(SUM).error.is_none());
    let ledger: HashSet<_> = client.lines("SELECT id FROM ledger").into_iter().collect();
    println!("{} of {} transfers committed; {sums:?} sums read", ledger.len(), outcomes.len());
    assert!(!ledger.is_empty() && sums != [0, 0], "nothing got through");
    for (id, told) in outcomes {
        assert_ne!(told, Some(!ledger.contains(&id.to_string())), "transfer {id}");
    }
    let net = |side| format!("(SELECT coalesce(sum(amount), 0) FROM ledger WHERE {side} = a.id)");
    let wrong = client.lines(&format!("SELECT * FROM accounts a WHERE balance <> {} - {}", net("payee"), net("payer")));
    assert!(wrong.is_empty(), "these accounts disagree with the ledger: {wrong:?}");
}

/// Causes one random fault, and then ends the fault.
fn break_something(bank: &mut Bank, random: &mut StdRng) {
    let (shard, pause) = (random.random_range(0..SHARDS), Duration::from_millis(random.random_range(50..400)));
    match random.random_range(0..8) {
        0 => bank.restart(shard % 2),
        1 => {
            bank.servers[CRASHABLE].crash();
            bank.servers[CRASHABLE].start();
        }
        2 => {
            bank.relays[shard].set(if random.random() { Health::Down } else { Health::Hanging });
            sleep(pause);
        }
        _ => {
            let (moment, (_, step), _) = MOMENTS[random.random_range(0..MOMENTS.len())];
            let fault = [Fault::Cut, Fault::Outage, Fault::Hold, Fault::Strand][random.random_range(0..4)];
            let _trap = bank.trap(fault, moment, (shard, step));
            sleep(pause);
        }
    }
    bank.relays.iter().for_each(|relay| relay.set(Health::Up));
}

/// Each transfer's id, and what its client was told.
fn write(login: &Login, writer: u64, mut random: StdRng, end: Instant) -> Vec<(u64, Option<bool>)> {
    let mut outcomes = Vec::new();
    repeat(login, end, |client| {
        let id = outcomes.len() as u64 * WRITERS + writer;
        let low = random.random_range(1..ACCOUNTS);
        let (high, amount) = (random.random_range(low + 1..=ACCOUNTS), random.random_range(-50..50));
        let steps = [
            "BEGIN".into(),
            format!("UPDATE accounts SET balance = balance - {amount} WHERE id = {low}"),
            format!("UPDATE accounts SET balance = balance + {amount} WHERE id = {high}"),
            format!("INSERT INTO ledger VALUES ({id}, {low}, {high}, {amount})"),
        ];
        let failure = steps.iter().map(|sql| client.query(sql)).find(|answer| answer.error.is_some());
        let told_before_commit = failure.as_ref().map(|_| false);
        let answer = failure.unwrap_or_else(|| client.query("COMMIT"));
        outcomes.push((id, told_before_commit.or(told(&answer))));
        answer
    });
    outcomes
}

/// Returns how many times the total was read.
fn read(login: &Login, end: Instant) -> usize {
    let mut sums = 0;
    repeat(login, end, |client| {
        let answer = client.query(SUM);
        if answer.error.is_none() {
            assert_eq!(answer.lines(), ["0"], "a torn sum");
            sums += 1;
        }
        answer
    });
    sums
}

/// Reconnects after each failure.
fn repeat(login: &Login, end: Instant, mut act: impl FnMut(&mut Client) -> Answer) {
    while Instant::now() < end {
        if let Ok(mut client) = login.connect() {
            while Instant::now() < end {
                if let Some(error) = act(&mut client).error {
                    assert!(error.is_in_class(&["08", "40", "57", LOST]), "{error:?}");
                    break;
                }
            }
        }
        sleep(Duration::from_millis(20));
    }
}
