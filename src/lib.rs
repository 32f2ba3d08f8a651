//! pgweave makes several stock Postgres servers look like one database.
#![allow(dead_code)]

mod admin;
mod config;
mod copy;
mod error;
mod frontend;
mod inspect;
mod placement;
mod sql;
mod value;

/// Runs the `pgweave` command with the process's arguments.
pub fn run() -> std::process::ExitCode {
    admin::run()
}
