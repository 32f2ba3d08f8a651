//! Benchmarks: the proxy and its four shards beside one plain Postgres, in the same run. `scripts/bench` runs them.
//!
//! To add one, give it a module with `Options` and `run`, and a variant of [`Benchmark`].

mod audit;
mod foreign_keys;
mod growth;
mod indexes;
mod isolation;
mod load;
mod moves;
mod payments;
mod pgbench;
mod policies;
mod rates;
mod ratios;
#[allow(dead_code, unused_imports, unused_macros, reason = "the cluster tests use the rest")]
#[path = "../cluster/support/mod.rs"]
mod support;
mod tenant_code;
mod timing;
mod tpch;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "scripts/bench", about = "Measures pgweave beside one plain Postgres", long_about = None)]
enum Benchmark {
    /// An audit trigger that writes a local table
    Audit,
    /// Inserts under foreign keys that lack the distribution key
    ForeignKeys,
    /// More shards, tables, clients and rows
    Growth(growth::Options),
    /// Lookups, updates and COPY with a global index
    Indexes(indexes::Options),
    /// A second proxy, and SERIALIZABLE
    Isolation,
    /// Draining a shard under writes
    Moves(moves::Options),
    /// Date ranges of a table placed by range
    Payments(payments::Options),
    /// Row security by membership, which reads other shards
    Policies,
    /// Reads, transactions, scans and COPY; needs PgBouncer
    Rates,
    /// A function and triggers that keep to one tenant
    TenantCode,
    /// The 22 TPC-H queries
    Tpch(tpch::Options),
}

fn main() -> ExitCode {
    // `cargo bench` adds this flag. `cargo test --all-targets` runs this program too, without it.
    let (flags, arguments): (Vec<_>, Vec<_>) = std::env::args().partition(|argument| argument == "--bench");
    if flags.is_empty() {
        return ExitCode::SUCCESS;
    }
    let passed = match Benchmark::parse_from(arguments) {
        Benchmark::Audit => audit::run(),
        Benchmark::ForeignKeys => foreign_keys::run(),
        Benchmark::Growth(options) => growth::run(&options),
        Benchmark::Indexes(options) => indexes::run(&options),
        Benchmark::Isolation => isolation::run(),
        Benchmark::Moves(options) => moves::run(&options),
        Benchmark::Payments(options) => payments::run(&options),
        Benchmark::Policies => policies::run(),
        Benchmark::Rates => rates::run(),
        Benchmark::TenantCode => tenant_code::run(),
        Benchmark::Tpch(options) => tpch::run(&options),
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
