//! pgweave makes several stock Postgres servers look like one database.
#![allow(dead_code)]

mod admin;
mod backend;
mod catalog;
mod cluster;
mod config;
mod copy;
mod error;
mod exec;
mod frontend;
mod inspect;
mod placement;
mod plan;
mod sql;
mod txn;
mod value;
mod wire;

/// Runs the `pgweave` command with the process's arguments.
pub fn run() -> std::process::ExitCode {
    admin::run()
}
