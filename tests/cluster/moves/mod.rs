//! Rows that change shard while clients go on.

mod balancer;
mod calls;
mod clients;
mod crashes;
mod ledger;
mod shards;
