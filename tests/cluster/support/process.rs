//! Child processes, ports and the run's folder.
//!
//! Statics are never dropped and a killed run unwinds nothing, so a shell outside the run's process group cleans up.
//! It waits on a pipe that only this process holds open.

use std::time::Duration;
use std::{
    env,
    fs::{self, File, Permissions},
    net::TcpListener,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::eventually;

const JANITOR: &str = r#"
    read -r _
    cd "$1/running" || exit
    for pid in *; do kill -s "$(cat "$pid")" "$pid"; done
    for pid in *; do for _ in 1 2 3 4 5; do kill -0 "$pid" && sleep 1; done; done
    cd / && rm -rf "$1"
"#;

static RUN: LazyLock<(PathBuf, Child)> = LazyLock::new(|| {
    let root = tempfile::Builder::new().prefix("pgweave-test-").tempdir().unwrap().keep();
    fs::set_permissions(&root, Permissions::from_mode(0o755)).unwrap();
    fs::create_dir(root.join("running")).unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-c", JANITOR, "janitor"]).arg(&root).process_group(0);
    let janitor = shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    (root, janitor)
});

/// A child that gets its `stop` signal when dropped, or when the run ends.
pub struct Process {
    child: Child,
    stop: Signal,
    log: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command, stop: Signal) -> Process {
        let log = fresh_path("log");
        let file = File::create(&log).unwrap();
        command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).process_group(0);
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let process = Process { child, stop, log };
        fs::write(process.record(), stop.as_str().trim_start_matches("SIG")).unwrap();
        process
    }

    /// Standard output and standard error so far.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into()
    }

    pub fn status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().unwrap();
        if status.is_some() {
            let _ = fs::remove_file(self.record());
        }
        status
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.status().is_none() {
            kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
        }
    }

    #[allow(dead_code, reason = "for the benchmarks")]
    pub fn cpu_time(&self) -> Duration {
        let threads = fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap().flatten();
        let stats = threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
        Duration::from_nanos(stats.map(|stat| stat.split(' ').next().unwrap().parse::<u64>().unwrap()).sum())
    }

    /// The most memory that it has held, in bytes.
    pub fn peak_memory(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually("the process exits", || self.status().is_some());
        self.status().unwrap()
    }

    fn record(&self) -> PathBuf {
        RUN.0.join("running").join(self.child.id().to_string())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(self.stop);
        let _ = self.child.wait();
        let _ = fs::remove_file(self.record());
    }
}

/// Drops the caller's `PG*` variables, which could point a program at another server.
pub fn command(program: &Path) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("PG") && !["PG_BIN", "PGWEAVE_LOG"].contains(&name)) {
            command.env_remove(name);
        }
    }
    command
}

pub fn fresh_name(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("{prefix}{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

pub fn fresh_path(prefix: &str) -> PathBuf {
    RUN.0.join(fresh_name(prefix))
}

/// Below the ephemeral range, so that no outgoing connection takes the port while its server is down.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(rand::random_range(0..20_000)));
    loop {
        let port = (10_000 + NEXT.fetch_add(1, Ordering::Relaxed) % 20_000) as u16;
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}
