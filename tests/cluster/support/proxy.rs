//! The binary under test.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use nix::sys::signal::Signal;

use super::{APP, Client, Login, Process, command, env_option, eventually, free_port, fresh_path, postgres_bin};

/// One `pgweave serve`. It keeps its port across restarts.
pub struct Proxy {
    pub login: Login,
    process: Option<Process>,
    file: PathBuf,
}

impl Proxy {
    /// The proxy is not started yet.
    pub fn new(database: &str) -> Proxy {
        Proxy::at(Login::new(free_port(), APP, database))
    }

    pub(super) fn at(login: Login) -> Proxy {
        Proxy { login, process: None, file: fresh_path("config").with_extension("toml") }
    }

    /// Replaces any running process. `config` lacks `listen`. If start-up stops, the error is all that was printed.
    pub fn try_start(&mut self, config: &str) -> Result<(), String> {
        self.write(config);
        self.spawn()
    }

    #[track_caller]
    pub fn start_again(&mut self) {
        self.spawn().unwrap();
    }

    fn spawn(&mut self) -> Result<(), String> {
        self.kill();
        let mut process = spawn_with_file("serve", &self.file);
        let mut has_exited = false;
        eventually("the proxy starts or exits", || {
            has_exited = process.status().is_some();
            has_exited || process.output().contains("listening on") || self.login.connect().is_ok()
        });
        if has_exited {
            assert!(!process.wait().success(), "the proxy exited without failing: {}", process.output());
            return Err(process.output());
        }
        self.process = Some(process);
        Ok(())
    }

    #[track_caller]
    pub fn start(&mut self, config: &str) {
        if let Err(output) = self.try_start(config) {
            panic!("the proxy did not start: {output}");
        }
    }

    fn write(&self, config: &str) {
        fs::write(&self.file, format!("listen = '127.0.0.1:{}'\n{config}", self.login.port)).unwrap();
    }

    /// Sends SIGHUP. The error is what the proxy logged.
    pub fn reload(&mut self, config: &str) -> Result<(), String> {
        self.write(config);
        let (process, mut log) = (self.process(), String::new());
        let before = process.output().len();
        process.signal(Signal::SIGHUP);
        eventually("the proxy has read the file", || {
            log = process.output().split_off(before);
            log.contains("reloaded ") || log.contains("the old configuration stays")
        });
        if log.contains("reloaded ") { Ok(()) } else { Err(log) }
    }

    #[track_caller]
    pub fn await_exit(&mut self) {
        let mut process = self.process.take().expect("the proxy was running");
        assert!(process.wait().success(), "{}", process.output());
    }

    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the proxy is running")
    }

    /// Sends SIGKILL.
    pub fn kill(&mut self) {
        let Some(mut process) = self.process.take() else { return };
        let (status, log) = (process.status(), process.output());
        if thread::panicking() {
            let lines: Vec<_> = log.lines().collect();
            eprintln!("the proxy's log ends:\n{}", lines[lines.len().saturating_sub(40)..].join("\n"));
        } else {
            assert!(status.is_none() && !log.contains("panicked at"), "the proxy failed ({status:?}):\n{log}");
        }
    }

    #[track_caller]
    pub fn client(&self) -> Client {
        self.login.client()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.kill();
    }
}

pub fn pgweave() -> Command {
    let binary: Option<PathBuf> = env_option("PGWEAVE_TEST_BINARY");
    let mut command = command(binary.as_deref().unwrap_or(Path::new(env!("CARGO_BIN_EXE_pgweave"))));
    command.env("PG_BIN", postgres_bin());
    command
}

pub fn spawn_with_config(subcommand: &str, config: &str) -> Process {
    let path = fresh_path("config").with_extension("toml");
    fs::write(&path, config).unwrap();
    spawn_with_file(subcommand, &path)
}

fn spawn_with_file(subcommand: &str, path: &Path) -> Process {
    Process::spawn(pgweave().args([subcommand, "--config"]).arg(path), Signal::SIGKILL)
}
