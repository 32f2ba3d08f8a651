//! Money moves between shards while things fail. None may be lost, doubled or seen in flight.

mod bank;
mod commit;
mod deadlocks;
mod isolation;
mod outages;
mod proxies;
mod random;
mod recovery;
mod visibility;
