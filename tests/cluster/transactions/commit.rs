//! COMMIT tells the truth, wherever its connections are cut.

use super::bank::*;
use crate::support::{APP, Fault, Health, Moment, Options, Step, eventually, needs_pgweave};

#[test]
fn a_cut_at_each_step_gives_the_true_outcome() {
    needs_pgweave!();
    let mut bank = Bank::with_relays(0, "");
    for (moment, point, committed) in MOMENTS {
        println!("cut {moment:?} {point:?}");
        let (mut client, _trap) = bank.commit_until(Fault::Cut, moment, point);
        let answer = client.answer();
        assert_eq!((told(&answer), answer.status), (Some(committed), 'I'), "{answer:?}");
        if committed {
            assert_eq!(client.number(&balance(PARTICIPANT)), bank.balance_once_committed(PARTICIPANT));
        }
        bank.assert_ends(committed);
    }
}

#[test]
fn while_the_coordinator_is_out_of_reach_the_outcome_is_unknown() {
    needs_pgweave!();
    let mut bank = Bank::with_relays(0, IMPATIENT);
    for (moment, committed) in [(Moment::Before, false), (Moment::After, true)] {
        let (mut client, _trap) = bank.commit_until(Fault::Outage, moment, COMMIT);
        assert_eq!(client.answer().code(), Some("08007"));

        let mut other = bank.client();
        let sql = "SELECT shard, decider, owner, age > '0', prepared < clock_timestamp(), reason LIKE '%s1%' \
                   FROM pgweave.transactions ORDER BY shard";
        assert_eq!(other.lines(sql), ["s2|s1|app|t|t|t", "s3|s1|app|t|t|t"]);
        assert_eq!(other.lines("SELECT gid FROM pgweave.transactions ORDER BY shard"), bank.prepared());

        bank.relays[COORDINATOR].set(Health::Up);
        bank.assert_ends(committed);
        eventually("nothing is in doubt", || other.lines("TABLE pgweave.transactions").is_empty());
    }
}

#[test]
fn a_participant_that_is_down_after_the_decision_catches_up_before_it_is_read() {
    needs_pgweave!();
    let mut bank = Bank::with_relays(0, IMPATIENT);
    let (mut client, _trap) = bank.commit_until(Fault::Outage, Moment::Before, FINISH);
    assert_eq!(told(&client.answer()), Some(true));
    bank.relays[PARTICIPANT].set(Health::Up);
    let expected = bank.balance_once_committed(PARTICIPANT).to_string();
    eventually("the participant answers", || {
        let answer = client.query(&balance(PARTICIPANT));
        assert!(answer.error.is_some() || answer.lines() == [expected.as_str()], "a stale read: {:?}", answer.lines());
        answer.error.is_none()
    });
    bank.assert_ends(true);
}

#[test]
fn a_commit_that_arrives_late_cannot_contradict_the_answer() {
    needs_pgweave!();
    let mut bank = Bank::with_relays(0, IMPATIENT);
    for point in [DECIDE, COMMIT] {
        let (mut client, trap) = bank.commit_until(Fault::Strand, Moment::Before, point);
        let answer = client.answer();
        drop(trap);
        bank.assert_ends_as_told(&answer);
    }
}

#[test]
fn a_connection_lost_before_commit_fails_the_transaction() {
    needs_pgweave!();
    let mut bank = Bank::with_relays(0, "");
    for shard in [COORDINATOR, PARTICIPANT] {
        let mut client = bank.open_transfer();
        let _trap = bank.trap(Fault::Cut, Moment::After, (shard, Step { user: APP, texts: &["UPDATE"] }));
        assert_unavailable(&client.query(&add(shard, 5)), shard);
        assert_eq!(client.ok("COMMIT").tags, ["ROLLBACK"]);
        bank.assert_ends(false);
    }
}

#[test]
fn one_writer_needs_no_prepare() {
    needs_pgweave!();
    let bank = Bank::with_relays(0, "");
    let traps: Vec<_> = bank.relays.iter().map(|relay| relay.trap(Fault::Cut, Moment::Before, PREPARE.1)).collect();
    let mut client = bank.client();
    for sql in ["BEGIN", SUM, &add(PARTICIPANT, 1), &balance(3), "COMMIT"] {
        client.ok(sql);
    }
    assert!(!traps.iter().any(|trap| trap.has_sprung()));
    assert_eq!(client.number(SUM), TOTAL + 1);
}

#[test]
fn an_error_frees_the_locks_on_every_shard_at_once() {
    let bank = Bank::new(Options::default());
    let mut failed = bank.open_transfer();
    failed.error(&format!("{} AND 1 / (balance - balance) = 0", balance(0)));
    let mut other = bank.client();
    assert_eq!(other.ok("UPDATE accounts SET balance = balance + 1").tags, ["UPDATE 4"]);
    assert_eq!(failed.ok("COMMIT").tags, ["ROLLBACK"]);
    assert_eq!(other.number(SUM), TOTAL + 4);
}
