//! Black-box tests: the `pgweave` binary in front of real Postgres servers. See `tests/README.md`.

mod commands;
mod explain;
mod generated;
mod history;
mod indexes;
mod long_lists;
mod moves;
mod operations;
mod placement;
mod plans;
mod protocol;
mod pushdown;
mod routines;
mod scripts;
mod support;
mod transactions;
