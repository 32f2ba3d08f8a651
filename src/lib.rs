//! pgweave makes several stock Postgres servers look like one database.
//!
//! A statement comes in through `protocol`, and `session` dispatches it. `sql` parses it, `bind` resolves its names,
//! `plan` decides where it runs, and `exec` runs it within the client's `txn`, on connections from `backend`. `catalog`
//! knows where rows are, and `cluster` keeps the shards and the other proxies in step. `docs/architecture.md` tells the
//! whole path.

mod admin;
mod audit;
mod backend;
mod bind;
mod catalog;
mod cluster;
mod config;
mod copy;
mod ddl;
mod error;
mod exec;
mod foreign_keys;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod index;
mod inspect;
mod integrity;
mod moves;
mod placement;
mod plan;
mod protocol;
mod routine;
mod secret;
mod session;
mod sql;
mod statement;
mod status;
mod tls;
mod txn;
mod value;
mod wire;

/// Runs the `pgweave` command with the process's arguments.
pub fn run() -> std::process::ExitCode {
    admin::run()
}
