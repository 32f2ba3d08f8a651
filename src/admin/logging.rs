//! Logs, to standard error.
//!
//! Invariant: no value of `PGWEAVE_LOG` makes a library log statements or their parameters.

use std::io::{self, IsTerminal};

use anyhow::Context;
use tracing_subscriber::{
    EnvFilter,
    filter::{LevelFilter, Targets},
    prelude::*,
};

use crate::config::LogFormat;

pub fn init(format: LogFormat) -> anyhow::Result<()> {
    let chosen = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).with_env_var("PGWEAVE_LOG");
    let chosen = chosen.from_env().context("PGWEAVE_LOG is not a valid filter")?;
    // The ceiling is a separate filter, since within one filter a more specific directive would win.
    let ceiling = Targets::new()
        .with_default(LevelFilter::TRACE)
        .with_targets([("sqlparser", LevelFilter::WARN), ("tokio_postgres", LevelFilter::WARN)])
        // It warns of each closed connection. The lease already logs a shard that is down, once.
        .with_target("deadpool", LevelFilter::ERROR);
    let output = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_ansi(io::stderr().is_terminal());
    // Reporting a failed write to a closed standard error would panic.
    let output = output.log_internal_errors(false);
    let output = match format {
        LogFormat::Text => output.boxed(),
        LogFormat::Json => output.with_ansi(false).json().flatten_event(true).boxed(),
    };
    Ok(tracing_subscriber::registry().with(output).with(ceiling).with(chosen).try_init()?)
}
