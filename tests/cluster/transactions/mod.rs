//! Money moves between shards while things fail. None may be lost, doubled or seen in flight.

pub mod bank;
mod commit;
mod crowds;
mod deadlocks;
mod durability;
mod following;
mod foreign_keys;
mod isolation;
mod migrations;
mod order;
mod outages;
mod proxies;
mod queues;
mod recovery;
mod reference;
mod row_locks;
mod serializable;
mod unique_keys;
mod visibility;
mod writes;
