//! One local Postgres server.
//!
//! Invariant: every step can be repeated after a crash, and a signal goes only to a server known to be this folder's.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, bail};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::{
    process::{Child, Command},
    time::{Instant, sleep, timeout},
};
use tokio_postgres::{Client, NoTls};

use super::folder::{APP, Folder, write_private};
use crate::inspect::programs::{Programs, run};

const LOCALE: &str = if cfg!(target_os = "macos") { "en_US.UTF-8" } else { "C.UTF-8" };
const SETTINGS: [&str; 4] = [
    "--listen_addresses=127.0.0.1",
    "--unix_socket_directories=",
    "--max_prepared_transactions=100",
    "--shared_buffers=64MB",
];
/// Long enough for crash recovery.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const STOP_TIMEOUT: Duration = Duration::from_secs(20);

pub struct LocalShard<'a> {
    programs: &'a Programs,
    folder: &'a Folder,
    name: String,
}

impl<'a> LocalShard<'a> {
    pub fn new(programs: &'a Programs, folder: &'a Folder, name: String) -> Self {
        LocalShard { programs, folder, name }
    }

    /// Creates the data directory, or stops a server that is still using it.
    pub async fn prepare(&self) -> anyhow::Result<()> {
        let prepared = if self.data().exists() { self.stop_orphan().await } else { self.create().await };
        prepared.with_context(|| format!("cannot prepare shard {} in {}", self.name, self.folder.path().display()))
    }

    pub fn start(&self, port: u16) -> anyhow::Result<Running> {
        let log = File::create(self.log())?;
        let mut postgres = self.command("postgres");
        postgres.arg("-D").arg(self.data()).args(SETTINGS).arg(format!("--port={port}"));
        if self.folder.is_temporary() {
            postgres.arg("--fsync=off");
        }
        let child = postgres.stdout(log.try_clone()?).stderr(log).spawn().context("cannot run postgres")?;
        Ok(Running { child, port })
    }

    /// Waits for the server, then creates the role and the database if they are missing.
    pub async fn set_up(&self, server: &mut Running) -> anyhow::Result<()> {
        let client = self.wait_for(server).await?;
        if client.query_opt("SELECT FROM pg_roles WHERE rolname = $1", &[&APP]).await?.is_none() {
            let verifier = postgres_protocol::password::scram_sha_256(self.folder.app_password().as_bytes());
            client.batch_execute(&format!("CREATE ROLE {APP} LOGIN PASSWORD '{verifier}'")).await?;
        }
        if client.query_opt("SELECT FROM pg_database WHERE datname = $1", &[&APP]).await?.is_none() {
            client.batch_execute(&format!("CREATE DATABASE {APP} OWNER {APP}")).await?;
        }
        Ok(())
    }

    /// Runs initdb in a scratch folder, so that the data directory appears only once it is complete.
    async fn create(&self) -> anyhow::Result<()> {
        let account = &self.folder.account;
        let scratch = tempfile::TempDir::with_prefix_in("new-", account.path(""))?;
        let password = write_private(scratch.path(), "password", self.folder.superuser_password())?;
        account.hand_over(&password)?;
        account.hand_over(scratch.path())?;
        let data = scratch.path().join("data");
        let mut initdb = self.command("initdb");
        initdb.arg("-D").arg(&data).arg("--pwfile").arg(password);
        initdb.args(["--username=postgres", "--auth=scram-sha-256", "--encoding=UTF8", "--locale", LOCALE]);
        if self.folder.is_temporary() {
            initdb.arg("--no-sync");
        }
        run(&mut initdb).await.context("the user that runs Postgres must be able to reach its programs and data")?;
        Ok(fs::rename(data, self.data())?)
    }

    /// Stops the server that a killed `pgweave dev` left running. The process id in a stale `postmaster.pid` may be
    /// another program's by now, so the server must first show that the file is its own.
    async fn stop_orphan(&self) -> anyhow::Result<()> {
        let Ok(lock) = fs::read_to_string(self.data().join("postmaster.pid")) else { return Ok(()) };
        let Some(port) = lock.lines().nth(3).and_then(|port| port.parse().ok()) else { return Ok(()) };
        let Ok(client) = self.connect(port).await else { return Ok(()) };
        let its_own: String = client.query_one("SELECT pg_read_file('postmaster.pid')", &[]).await?.try_get(0)?;
        if its_own == lock {
            run(self.command("pg_ctl").args(["stop", "--mode=fast", "-D"]).arg(self.data())).await?;
        }
        Ok(())
    }

    async fn wait_for(&self, server: &mut Running) -> anyhow::Result<Client> {
        let deadline = Instant::now() + START_TIMEOUT;
        loop {
            match self.connect(server.port).await {
                Ok(client) => return Ok(client),
                Err(error) if server.child.try_wait()?.is_some() || Instant::now() > deadline => {
                    let log = fs::read(self.log())?;
                    let end = String::from_utf8_lossy(&log[log.len().saturating_sub(1000)..]);
                    bail!("shard {} did not start: {error:#}. Its log ends:\n{}", self.name, end.trim());
                }
                Err(_) => sleep(Duration::from_millis(50)).await,
            }
        }
    }

    async fn connect(&self, port: u16) -> anyhow::Result<Client> {
        let mut login = tokio_postgres::Config::new();
        login
            .host("127.0.0.1")
            .port(port)
            .dbname("postgres")
            .user("postgres")
            .password(self.folder.superuser_password());
        let (client, connection) = timeout(Duration::from_secs(5), login.connect(NoTls)).await??;
        tokio::spawn(connection);
        Ok(client)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = self.programs.command(program);
        // A separate process group keeps Ctrl-C from reaching the server before the proxy has finished.
        command.current_dir("/").env("LC_ALL", "C").stdin(Stdio::null()).process_group(0);
        self.folder.account.apply(&mut command);
        command
    }

    fn data(&self) -> PathBuf {
        self.folder.account.path(&self.name)
    }

    fn log(&self) -> PathBuf {
        self.folder.path().join(format!("{}.log", self.name))
    }
}

/// Dropping this without [`Running::stop`] shuts the server down at once, without waiting.
pub struct Running {
    child: Child,
    port: u16,
}

impl Running {
    pub async fn stop(mut self) {
        // A fast shutdown, then an immediate one.
        for signal in [Signal::SIGINT, Signal::SIGQUIT] {
            self.signal(signal);
            if timeout(STOP_TIMEOUT, self.child.wait()).await.is_ok() {
                return;
            }
        }
        tracing::warn!("the Postgres server on port {} did not stop", self.port);
    }

    /// A child that has been waited for has no id, so a reused process id is never signalled.
    fn signal(&self, signal: Signal) {
        if let Some(id) = self.child.id() {
            let _ = kill(Pid::from_raw(id.cast_signed()), signal);
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.signal(Signal::SIGQUIT);
    }
}
