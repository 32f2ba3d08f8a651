//! What changes through one proxy is obeyed by the other's next statement.

use super::bank::*;
use crate::support::{Message, Options, SHARDS, key_on, needs_pgweave};

#[test]
fn ddl_and_placement_reach_the_other_proxy_at_once() {
    let bank = Bank::new(Options { more_proxies: 1, ..Options::default() });
    let mut clients = [bank.proxies[0].client(), bank.proxies[1].client()];
    for _ in 0..2 {
        clients.swap(0, 1);
        let [changer, user] = &mut clients;
        changer.ok("CREATE TABLE t (k int, id serial); INSERT INTO t SELECT generate_series(1, 20)");
        user.exchange(&[Message::parse("count", "SELECT count(*) FROM t", &[])]).ok();
        let count = [Message::bind("", "count", &[]), Message::execute("", 0)];
        assert_eq!(user.exchange(&count).ok().lines(), ["20"]);

        changer.ok("SELECT create_distributed_table('t', 'k')");
        assert_eq!(user.exchange(&count).ok().lines(), ["20"]);
        for shard in 0..SHARDS {
            let key = key_on(shard);
            user.ok(&format!("INSERT INTO t VALUES ({key})"));
            assert_eq!(changer.number(&format!("SELECT count(DISTINCT id) FROM t WHERE k = {key}")), 2);
        }

        changer.ok("ALTER TABLE t RENAME k TO old; ALTER TABLE t ADD COLUMN k int DEFAULT 2");
        assert_eq!(user.number("SELECT count(*) FROM t WHERE k = 2"), 24);
        changer.ok("DROP TABLE t");
        assert_eq!(user.exchange(&count).code(), Some("42P01"));
        user.ok("DEALLOCATE count");
    }
}

#[test]
fn rows_written_while_a_table_is_distributed_end_up_where_they_belong() {
    let bank = Bank::new(Options { more_proxies: 1, ..Options::default() });
    let (mut changer, mut writer) = (bank.proxies[0].client(), bank.proxies[1].client());
    changer.ok("CREATE TABLE t (k int)");
    changer.start("SELECT create_distributed_table('t', 'k')");
    let mut written = Vec::new();
    for key in 1..=100 {
        let answer = writer.query(&format!("INSERT INTO t VALUES ({key})"));
        assert!(answer.error.as_ref().is_none_or(|error| error.is_in_class(&["40"])), "{answer:?}");
        written.extend(answer.error.is_none().then_some(key));
    }
    changer.answer().ok();
    assert_eq!(changer.number("SELECT count(*) FROM t"), written.len() as i64);
    for key in written {
        assert_eq!(writer.number(&format!("SELECT k FROM t WHERE k = {key}")), key);
    }
}

#[test]
fn a_dead_proxy_does_not_hold_up_ddl() {
    needs_pgweave!();
    let mut bank = Bank::new(Options { more_proxies: 1, ..Options::default() });
    bank.proxies[1].kill();
    bank.client().ok("ALTER TABLE accounts RENAME TO purses");
    bank.restart(1);
    assert_eq!(bank.proxies[1].client().number("SELECT sum(balance) FROM purses"), TOTAL);
}
