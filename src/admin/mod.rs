//! The `pgweave` command. Nothing else in the crate depends on this module.
//!
//! Invariant: results go to standard output; logs and errors go to standard error, and show no password.

mod check;
mod dev;
mod logging;

mod process;

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    config::{Config, LogFormat},
    protocol::Server,
};

/// Makes several stock Postgres servers look like one database.
#[derive(Parser)]
#[command(name = "pgweave", version, after_help = "PGWEAVE_LOG sets what is logged, for example PGWEAVE_LOG=debug.")]
enum CliCommand {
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
    Dev(dev::DevOptions),
}

pub fn run() -> ExitCode {
    execute(CliCommand::parse()).unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "pgweave: {error:#}");
        ExitCode::FAILURE
    })
}

fn execute(command: CliCommand) -> anyhow::Result<ExitCode> {
    let start = |format| logging::init(format).map(|()| process::raise_open_files_limit());
    match command {
        CliCommand::Serve { config: path } => {
            let config = Config::load(&path)?;
            start(config.log.format)?;
            process::block_on(config.threads, serve(config, &path))?;
        }
        CliCommand::Check { config } => {
            start(LogFormat::Text)?;
            return process::block_on(1, check::run(&Config::load(&config)?));
        }
        CliCommand::Dev(options) => {
            start(LogFormat::Text)?;
            process::block_on(Config::default_threads(), dev::run(options))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn serve(config: Config, path: &Path) -> anyhow::Result<()> {
    let (stop, abort) = (process::stop_on(&process::STOP_SIGNALS)?, process::stop_on(&[SignalKind::interrupt()])?);
    let mut hangups = signal(SignalKind::hangup())?;
    let Some(server) = stop.run_until_cancelled(Server::start(config)).await.transpose()? else { return Ok(()) };
    tracing::info!("listening on {}", server.address());
    let reloading = async {
        while hangups.recv().await.is_some() {
            match async { server.reload(Config::load(path)?).await }.await {
                Ok(()) => tracing::info!("reloaded {}", path.display()),
                Err(error) => {
                    tracing::error!("the old configuration stays: {}", format!("{error:#}").replace('\n', " "))
                }
            }
        }
    };
    stop.run_until_cancelled(reloading).await;
    tracing::info!("shutting down");
    abort.run_until_cancelled(server.drain()).await;
    Ok(())
}
