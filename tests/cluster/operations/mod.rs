//! What an operator relies on.

mod audit;
mod dump;
mod failover;
mod loading;
mod managed;
mod monitoring;
mod neighbours;
mod read_back;
mod restore;
mod signals;
mod statistics;
mod tls;

use crate::support::{Client, Site, key_on};

/// One account of 100 on each shard.
fn accounts(site: &Site) -> Client {
    let mut client = site.client();
    client.ok(
        "CREATE TABLE accounts (id int PRIMARY KEY, balance int); SELECT create_distributed_table('accounts', 'id')",
    );
    (0..4).for_each(|shard| drop(client.ok(&format!("INSERT INTO accounts VALUES ({}, 100)", key_on(shard)))));
    client
}

fn transfer(from: usize, to: usize) -> String {
    let change = |shard, by| format!("UPDATE accounts SET balance = balance + {by} WHERE id = {};", key_on(shard));
    change(from, -1) + &change(to, 1)
}

const BALANCES: &str = "SELECT count(*), sum(balance), max(balance) FROM accounts";
