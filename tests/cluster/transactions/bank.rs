//! One account on each shard, a transfer between three of them, and the steps of its commit.

use std::ops::{Deref, DerefMut};

use crate::support::{
    ADMIN, APP, Answer, Client, Fault, LOST, Moment, Options, SHARDS, Site, Step, Trap, eventually, key_on,
};

/// The transfer writes to this shard first, which makes it the commit coordinator.
pub const COORDINATOR: usize = 1;
/// One of the two shards that prepare.
pub const PARTICIPANT: usize = 2;
pub const TOTAL: i64 = 400;
pub const SUM: &str = "SELECT sum(balance) FROM accounts";
/// For tests that wait for a shard to time out.
pub const IMPATIENT: &str = "[limits]\nshard_timeout = '2s'";

/// A step of the commit: a shard, and the SQL that the proxy sends it.
pub type Point = (usize, Step);

pub const GATE: Point = (PARTICIPANT, Step { user: APP, texts: &["pgweave.lock_gate("] });
pub const PREPARE: Point = (PARTICIPANT, Step { user: APP, texts: &["PREPARE TRANSACTION"] });
pub const DECIDE: Point = (COORDINATOR, Step { user: APP, texts: &["pgweave.decide("] });
pub const COMMIT: Point = (COORDINATOR, Step { user: APP, texts: &["pgweave.decide(", "COMMIT"] });
pub const FINISH: Point = (PARTICIPANT, Step { user: APP, texts: &["COMMIT PREPARED"] });
pub const RECOVERY_ASKS: Point = (COORDINATOR, Step { user: ADMIN, texts: &["INSERT INTO pgweave.decisions"] });
pub const RECOVERY_COMMITS: Point = (PARTICIPANT, Step { user: ADMIN, texts: &["COMMIT PREPARED"] });
pub const RECOVERY_ROLLS_BACK: Point = (PARTICIPANT, Step { user: ADMIN, texts: &["ROLLBACK PREPARED"] });

/// Each moment of a commit, and whether the transfer has committed by then.
pub const MOMENTS: [(Moment, Point, bool); 8] = [
    (Moment::Before, GATE, false),
    (Moment::Before, PREPARE, false),
    (Moment::After, PREPARE, false),
    (Moment::Before, DECIDE, false),
    (Moment::Before, COMMIT, false),
    (Moment::After, COMMIT, true),
    (Moment::Before, FINISH, true),
    (Moment::After, FINISH, true),
];

pub struct Bank {
    site: Site,
    /// How many transfers have committed.
    transfers: i64,
}

impl Bank {
    pub fn new(options: Options) -> Bank {
        let site = Site::with(options);
        let mut client = site.client();
        client.ok("CREATE TABLE accounts (id int PRIMARY KEY, balance bigint)");
        client.ok("SELECT create_distributed_table('accounts', 'id')");
        for shard in 0..SHARDS {
            client.ok(&format!("INSERT INTO accounts VALUES ({}, 100)", key_on(shard)));
        }
        Bank { site, transfers: 0 }
    }

    pub fn with_relays(more_proxies: usize, toml: &str) -> Bank {
        Bank::new(Options { relays: true, more_proxies, toml: toml.into(), ..Options::default() })
    }

    pub fn trap(&self, fault: Fault, moment: Moment, (shard, step): Point) -> Trap {
        self.relays[shard].trap(fault, moment, step)
    }

    /// A client of the first proxy that has only COMMIT left to send.
    #[track_caller]
    pub fn open_transfer(&self) -> Client {
        let mut client = self.client();
        eventually("every shard is in use", || client.query(SUM).error.is_none());
        client.ok("BEGIN");
        for (shard, amount) in [(COORDINATOR, -2), (PARTICIPANT, 1), (3, 1)] {
            client.ok(&add(shard, amount));
        }
        client
    }

    /// A transfer whose commit has got as far as the trap.
    #[track_caller]
    pub fn commit_until(&self, fault: Fault, moment: Moment, point: Point) -> (Client, Trap) {
        let mut client = self.open_transfer();
        let trap = self.trap(fault, moment, point);
        client.start("COMMIT");
        trap.wait();
        (client, trap)
    }

    /// The names of the prepared transactions on all shards.
    pub fn prepared(&self) -> Vec<String> {
        self.on_each_shard("SELECT gid FROM pg_prepared_xacts WHERE database = current_database()").concat()
    }

    /// Waits until no shard has the transfer open or prepared, and checks the rows on the shards themselves.
    #[track_caller]
    pub fn assert_ends(&mut self, committed: bool) {
        let found = self.settled_balances();
        self.transfers += i64::from(committed);
        assert_eq!(found, self.balances_after(self.transfers), "committed: {committed}");
    }

    /// The transfer happened on every shard or on none, and `answer` did not say otherwise.
    #[track_caller]
    pub fn assert_ends_as_told(&mut self, answer: &Answer) {
        let committed = told(answer).unwrap_or_else(|| self.settled_balances() != self.balances_after(self.transfers));
        self.assert_ends(committed);
    }

    pub fn balance_once_committed(&self, shard: usize) -> i64 {
        self.balances_after(self.transfers + 1)[shard]
    }

    fn balances_after(&self, transfers: i64) -> [i64; SHARDS] {
        [100, 100 - 2 * transfers, 100 + transfers, 100 + transfers]
    }

    #[track_caller]
    fn settled_balances(&self) -> [i64; SHARDS] {
        std::array::from_fn(|shard| {
            let mut admin = self.shard(shard);
            let sql = "SELECT balance FROM accounts FOR UPDATE SKIP LOCKED";
            eventually(&format!("shard {shard} finishes the transfer"), || !admin.lines(sql).is_empty());
            admin.number("SELECT balance FROM accounts")
        })
    }
}

impl Deref for Bank {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl DerefMut for Bank {
    fn deref_mut(&mut self) -> &mut Site {
        &mut self.site
    }
}

/// Whether the answer to a COMMIT says that it committed, if it says.
pub fn told(answer: &Answer) -> Option<bool> {
    match answer.code() {
        None => Some(answer.tags == ["COMMIT"]),
        Some("08007" | LOST) => None,
        Some(_) => Some(false),
    }
}

pub fn add(shard: usize, amount: i64) -> String {
    format!("UPDATE accounts SET balance = balance + {amount} WHERE id = {}", key_on(shard))
}

pub fn balance(shard: usize) -> String {
    format!("SELECT balance FROM accounts WHERE id = {}", key_on(shard))
}

#[track_caller]
pub fn assert_unavailable(answer: &Answer, shard: usize) {
    let is_named =
        answer.error.as_ref().is_some_and(|e| e.is_in_class(&["08", "57"]) && e.mentions(&format!("s{shard}")));
    assert!(is_named, "expected shard {shard} to be named as unavailable: {answer:?}");
}
