//! DDL waits for the transactions that use its table, as on one Postgres, though it locks one shard after the other.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use super::bank::*;
use crate::support::{Options, eventually, key_on};

#[test]
fn a_transaction_that_has_the_table_goes_on_to_other_shards() {
    let bank = Bank::new(Options { more_proxies: 1, ..Options::default() });
    let (mut user, mut migrator) = (bank.client(), bank.proxies[1].client());
    for ddl in [
        "CREATE INDEX ON accounts (balance)",
        "BEGIN; CREATE TABLE kept (); ALTER TABLE accounts ADD note text; COMMIT",
        "BEGIN; DROP INDEX accounts_balance_idx; COMMIT",
        "DO 'BEGIN CREATE INDEX ON accounts (balance); END'",
    ] {
        user.ok(&format!("BEGIN; {}", add(3, -1)));
        migrator.start(ddl);
        eventually("the DDL waits", || bank.backends_waiting_for("relation") == 1);
        user.ok(&add(0, 1));
        user.ok("COMMIT");
        migrator.answer().ok();
    }
    assert_eq!(user.value("SELECT sum(balance), count(note), (SELECT count(*) FROM kept) FROM accounts"), "400|0|0");
}

#[test]
fn a_true_deadlock_with_a_migration_still_ends() {
    let bank = Bank::new(Options::default());
    let (mut user, mut migrator) = (bank.client(), bank.client());
    user.ok("CREATE TABLE notes (id int)");
    migrator.ok("BEGIN; ALTER TABLE notes ADD body text");
    user.ok(&format!("BEGIN; {}", add(3, 1)));
    migrator.start("ALTER TABLE accounts ADD note text");
    let answers = [user.query("TABLE notes"), migrator.answer()];
    assert_eq!(Vec::from_iter(answers.iter().filter_map(|answer| answer.code())), ["40P01"]);
}

#[test]
fn steady_transfers_neither_fail_nor_keep_ddl_out() {
    let bank = Bank::new(Options { more_proxies: 1, ..Options::default() });
    bank.client().ok("CREATE TABLE moves (account int); SELECT create_distributed_table('moves', 'account')");
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        for number in 0..4 {
            let (mut client, is_over) = (bank.proxies[number % 2].client(), &is_over);
            let insert = move |step| format!("INSERT INTO moves VALUES ({})", key_on((number + step) % 4));
            scope.spawn(move || {
                while !is_over.load(Relaxed) {
                    client.ok(&format!("BEGIN; {}; SELECT pg_sleep(0.03); {}; COMMIT", insert(3), insert(0)));
                }
            });
        }
        eventually("transfers run", || bank.client().number("SELECT count(*) FROM moves") > 8);
        let answer = bank.client().query("ALTER TABLE moves ADD amount int");
        is_over.store(true, Relaxed);
        answer.ok();
    });
}
