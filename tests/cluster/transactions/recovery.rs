//! Any proxy finishes what a dead one left prepared.

use super::bank::*;
use crate::support::{APP, Fault, Moment, Options, eventually, key_on, needs_pgweave};

#[test]
fn a_proxy_killed_at_each_step_recovers_at_its_next_start() {
    needs_pgweave!();
    let mut bank = Bank::with_relays(0, "");
    for (moment, point, committed) in MOMENTS {
        println!("killed {moment:?} {point:?}");
        let (_client, trap) = bank.commit_until(Fault::Hold, moment, point);
        bank.proxies[0].kill();
        trap.discard();
        bank.restart(0);
        bank.assert_ends(committed);
    }
}

#[test]
fn another_proxy_recovers_though_cut_at_each_step() {
    needs_pgweave!();
    let mut bank = Bank::with_relays(1, "");
    for (step, committed) in
        [(RECOVERY_ASKS, false), (RECOVERY_ASKS, true), (RECOVERY_ROLLS_BACK, false), (RECOVERY_COMMITS, true)]
    {
        for moment in [Moment::Before, Moment::After] {
            println!("cut {moment:?} {step:?}");
            let (died, point) = if committed { (Moment::After, COMMIT) } else { (Moment::Before, DECIDE) };
            let cut = bank.trap(Fault::Cut, moment, step);
            let (_client, held) = bank.commit_until(Fault::Hold, died, point);
            bank.proxies[0].kill();
            held.discard();
            cut.wait();
            bank.assert_ends(committed);
            bank.restart(0);
        }
    }
}

#[test]
fn recovery_that_overtakes_a_slow_commit_leaves_one_outcome() {
    needs_pgweave!();
    let mut bank = Bank::with_relays(1, IMPATIENT);
    let (mut client, trap) = bank.commit_until(Fault::Hold, Moment::Before, DECIDE);
    eventually("the other proxy gives up on the commit", || bank.prepared().is_empty());
    drop(trap);
    assert_ne!(told(&client.answer()), Some(true));
    bank.assert_ends(false);
}

#[test]
fn a_prepared_transaction_survives_its_shards_crash() {
    needs_pgweave!();
    let mut bank = Bank::new(Options { relays: true, private: vec![COORDINATOR, PARTICIPANT], ..Options::default() });
    for (moment, point, committed) in
        [(Moment::After, PREPARE, false), (Moment::After, COMMIT, true), (Moment::Before, FINISH, true)]
    {
        let (mut client, trap) = bank.commit_until(Fault::Hold, moment, point);
        bank.servers[point.0].crash();
        trap.discard();
        bank.servers[point.0].start();
        assert_ne!(told(&client.answer()), Some(!committed));
        bank.assert_ends(committed);
    }
}

#[test]
fn decisions_are_swept_once_nothing_can_need_them() {
    needs_pgweave!();
    let mut bank = Bank::with_relays(0, "");
    let mut other = bank.client();
    other.ok("CREATE TABLE marks (id int); SELECT create_distributed_table('marks', 'id')");
    let (mut client, stranded) = bank.commit_until(Fault::Strand, Moment::Before, DECIDE);
    assert_eq!(told(&client.answer()), Some(false));

    // Once this younger decision has been deleted, a sweep has also seen the older one.
    let mark = |shard| format!("INSERT INTO marks VALUES ({})", key_on(shard));
    for sql in ["BEGIN", &mark(COORDINATOR), &mark(PARTICIPANT), "COMMIT"] {
        other.ok(sql);
    }
    let mut coordinator = bank.shard(COORDINATOR);
    eventually("commits are swept", || coordinator.lines("SELECT FROM pgweave.decisions WHERE committed").is_empty());
    drop(stranded);
    bank.assert_ends(false);
    eventually("the abort is swept", || coordinator.lines("TABLE pgweave.decisions").is_empty());
}

#[test]
fn other_prepared_transactions_are_left_alone() {
    needs_pgweave!();
    let mut bank = Bank::with_relays(0, "");
    let (_client, trap) = bank.commit_until(Fault::Hold, Moment::Before, DECIDE);
    let ours = bank.prepared().remove(0);
    let cluster = ours.split(':').nth(1).unwrap();
    let mut foreign = [format!("mine in {}", bank.database), ours.replace(cluster, &"0".repeat(cluster.len()))];
    let mut user = bank.servers[PARTICIPANT].login(APP, &bank.database).client();
    for gid in &foreign {
        user.ok(&format!("BEGIN; PREPARE TRANSACTION '{gid}'"));
    }
    bank.proxies[0].kill();
    trap.discard();
    bank.restart(0);
    bank.assert_ends(false);

    let mut left = bank.prepared();
    left.sort();
    foreign.sort();
    assert_eq!(left, foreign);
    assert_eq!(bank.client().number("SELECT count(*) FROM pgweave.transactions"), 0);
    for gid in &foreign {
        user.ok(&format!("ROLLBACK PREPARED '{gid}'"));
    }
}
