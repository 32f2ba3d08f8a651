//! The `pgweave` command. Nothing else in the crate depends on this module.
//!
//! Invariant: results go to standard output; logs and errors go to standard error, and show no password.

mod check;
mod dev;
mod logging;
mod login;
mod process;

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::Parser;

use crate::{config::Config, frontend::Server};

/// Makes several stock Postgres servers look like one database.
#[derive(Parser)]
#[command(name = "pgweave", version, after_help = "PGWEAVE_LOG sets what is logged, for example PGWEAVE_LOG=debug.")]
enum Command {
    /// Run the proxy
    Serve {
        /// The configuration file
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
    },
    /// Say what is wrong with the configuration or the shards, and how to mend it
    Check {
        /// The configuration file
        #[arg(long, value_name = "FILE", default_value = "pgweave.toml")]
        config: PathBuf,
    },
    /// Start local shards and the proxy, and print a URL that logs in
    Dev(dev::Options),
}

pub fn run() -> ExitCode {
    execute(Command::parse()).unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "pgweave: {error:#}");
        ExitCode::FAILURE
    })
}

fn execute(command: Command) -> anyhow::Result<ExitCode> {
    logging::init()?;
    process::raise_open_files_limit();
    match command {
        Command::Serve { config } => serve(&config)?,
        Command::Check { config } => return process::block_on(1, check::run(&Config::load(&config)?)),
        Command::Dev(options) => process::block_on(Config::default_threads(), dev::run(options))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn serve(path: &Path) -> anyhow::Result<()> {
    let config = Config::load(path)?;
    process::block_on(config.threads, async {
        let stop = process::stop_on(&process::STOP_SIGNALS)?;
        let Some(server) = stop.run_until_cancelled(Server::start(config)).await.transpose()? else { return Ok(()) };
        tracing::info!("listening on {}", server.address());
        server.run(stop.cancelled_owned()).await;
        Ok(())
    })
}
