//! Real Postgres servers. Their collation is ICU en-US, so byte order is the wrong order.

use std::{
    env, fs,
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, LazyLock, OnceLock},
};

use nix::{
    sys::signal::Signal,
    unistd::{User, geteuid},
};
use parking_lot::Mutex;

use super::{Answer, Client, Login, Process, command, eventually, free_port, fresh_path};

/// Owns each test's database, and is no superuser.
pub const APP: &str = "app";
pub const ADMIN: &str = "postgres";
/// pgweave's own login where it is no superuser. It is trusted too.
pub const KEEPER: &str = "keeper";
/// The password of every role but [`ADMIN`], which is trusted.
pub const PASSWORD: &str = "open-sesame";
/// [`PASSWORD`] hashed once. The usual 4096 rounds make each login slow in a debug build.
const VERIFIER: &str = "SCRAM-SHA-256$1:c2FsdA==$1fS1cR3Y69RzFfyX8+o4OEZAyqqTvHmyEeA5gPw6dz0=:Dh3NEJJz+OcY54OwLPtjVMnj37f0gtNjyN6KUDPwVdo=";

const SETTINGS: &str = "
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
max_connections = 400
max_prepared_transactions = 200
shared_buffers = 64MB
shared_preload_libraries = 'pg_stat_statements'
# Tests share the servers, and must not evict one another's counts. Each read of the counts loads every text.
pg_stat_statements.max = 15000
timezone = 'UTC'
fsync = off
full_page_writes = off
autovacuum = off
jit = off
max_parallel_workers_per_gather = 0
";
const HBA: &str = "host all,replication postgres,keeper 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n";

static TEMPLATE: LazyLock<PathBuf> = LazyLock::new(|| {
    let data = data_folder();
    let locale = ["-E", "UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en-US"];
    run(unprivileged(&postgres_bin().join("initdb")).args(["-U", ADMIN, "--no-sync"]).args(locale).arg(&data));
    let defaults = fs::read_to_string(data.join("postgresql.conf")).unwrap();
    fs::write(data.join("postgresql.conf"), defaults + SETTINGS).unwrap();
    fs::write(data.join("pg_hba.conf"), HBA).unwrap();
    data
});

pub struct Server {
    pub port: u16,
    data: PathBuf,
    process: Mutex<Option<Process>>,
    /// Idle connections for [`Self::ask`]. Only a shared server keeps any, since it never restarts.
    idle: Option<Mutex<Vec<Client>>>,
}

impl Server {
    /// One of the servers that tests share, each in a database of its own. Never crash one.
    pub fn shared(number: usize) -> Arc<Server> {
        static SERVERS: [OnceLock<Arc<Server>>; 5] = [const { OnceLock::new() }; 5];
        SERVERS[number].get_or_init(|| Server::new(number, "", Some(Mutex::default()))).clone()
    }

    pub fn private(number: usize, settings: &str) -> Arc<Server> {
        Server::new(number, settings, None)
    }

    /// Servers with different numbers hand out different OIDs, as real shards do.
    fn new(number: usize, settings: &str, idle: Option<Mutex<Vec<Client>>>) -> Arc<Server> {
        let data = data_folder();
        run(unprivileged(Path::new("cp")).arg("-Rp").arg(TEMPLATE.join(".")).arg(&data));
        fs::write(data.join("postgresql.auto.conf"), settings).unwrap();
        let server = Server { port: free_port(), data, process: Mutex::new(None), idle };
        server.start();
        server.admin("postgres").ok(&format!(
            "CREATE EXTENSION pg_stat_statements; ALTER ROLE {ADMIN} SET pg_stat_statements.track = none;
             CREATE ROLE {KEEPER} LOGIN; GRANT SET ON PARAMETER session_replication_role TO {KEEPER};
             SELECT count(lo_unlink(lo_create(0))) FROM generate_series(1, {number} * 1009)"
        ));
        server.add_role(APP);
        Arc::new(server)
    }

    /// A running standby, which each commit here then waits for.
    pub fn standby(&self) -> Server {
        let (data, port) = (data_folder(), self.port.to_string());
        let mut backup = unprivileged(&postgres_bin().join("pg_basebackup"));
        run(backup.args(["-h", "127.0.0.1", "-p", &port, "-U", ADMIN, "-R", "-N", "-c", "fast", "-D"]).arg(&data));
        fs::set_permissions(&data, fs::Permissions::from_mode(0o700)).unwrap();
        let standby = Server { port: free_port(), data, process: Mutex::new(None), idle: None };
        standby.start();
        self.set("synchronous_standby_names", "*");
        let is_synchronous = "SELECT FROM pg_stat_replication WHERE sync_state = 'sync'";
        eventually("the standby is synchronous", || self.admin("postgres").lines(is_synchronous).len() == 1);
        standby
    }

    /// Sessions see the new setting a moment later.
    pub fn set(&self, name: &str, value: &str) {
        let mut admin = self.admin("postgres");
        admin.ok(&format!("ALTER SYSTEM SET {name} = '{value}'"));
        admin.ok("SELECT pg_reload_conf()");
    }

    /// Puts a file in its data directory, for it alone to read.
    pub fn write(&self, name: &str, content: &[u8]) {
        let path = self.data.join(name);
        fs::write(&path, content).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        chown(&path, account().map(|(user, _)| user), None).unwrap();
    }

    pub fn start(&self) {
        let mut postgres = unprivileged(&postgres_bin().join("postgres"));
        postgres.arg("-D").arg(&self.data).args(["-p", &self.port.to_string()]);
        let mut process = Process::spawn(&mut postgres, Signal::SIGQUIT);
        eventually("Postgres starts", || {
            assert!(process.status().is_none(), "Postgres stopped: {}", process.output());
            process.output().contains("ready to accept")
        });
        *self.process.lock() = Some(process);
    }

    /// The server's log since its last start.
    pub fn log(&self) -> String {
        self.process.lock().as_ref().map(Process::output).unwrap_or_default()
    }

    /// Stops it without a checkpoint, so that the next start replays the log.
    pub fn crash(&self) {
        self.process.lock().take();
    }

    pub fn login(&self, user: &str, database: &str) -> Login {
        Login::new(self.port, user, database)
    }

    pub fn admin(&self, database: &str) -> Client {
        self.login(ADMIN, database).client()
    }

    /// Runs SQL that leaves nothing in its session, as [`ADMIN`] in the database `postgres`.
    pub fn ask(&self, sql: &str) -> Answer {
        let kept = self.idle.as_ref().and_then(|idle| idle.lock().pop());
        let mut admin = kept.unwrap_or_else(|| self.admin("postgres"));
        let answer = admin.query(sql);
        if let Some(idle) = self.idle.as_ref().filter(|_| answer.error.is_none()) {
            idle.lock().push(admin);
        }
        answer
    }

    pub fn add_role(&self, name: &str) {
        let answer = self.ask(&format!("CREATE ROLE {name} LOGIN PASSWORD '{VERIFIER}' ROLE {KEEPER}"));
        assert!(matches!(answer.code(), None | Some("42710" | "23505")), "{answer:?}");
    }

    pub fn create_database(&self, name: &str) {
        self.copy_database("template1", name);
    }

    pub fn copy_database(&self, template: &str, name: &str) {
        self.ask(&format!("CREATE DATABASE {name} OWNER {APP} TEMPLATE {template} STRATEGY file_copy")).ok();
    }

    /// Resets the database's counts in `pg_stat_statements`.
    pub fn forget_statements(&self, database: &str) {
        self.ask(&format!("SELECT pg_stat_statements_reset(0, oid, 0) FROM pg_database WHERE datname = '{database}'"))
            .ok();
    }

    /// Only saves space, so a database that cannot be dropped is left for the end of the run.
    pub fn drop_database(&self, name: &str) {
        let drop = format!("DROP DATABASE {name} WITH (FORCE)");
        if self.idle.is_some() {
            self.forget_statements(name);
            self.ask(&drop);
        } else if let Ok(mut admin) = self.login(ADMIN, "postgres").connect() {
            admin.query(&drop);
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.crash();
        let _ = fs::remove_dir_all(&self.data);
    }
}

/// `PG_BIN`, or else where `initdb` is on the path, or else Debian's newest.
pub fn postgres_bin() -> PathBuf {
    let chosen = env::var_os("PG_BIN").filter(|folder| !folder.is_empty());
    let on_path = || Some(which::which("initdb").ok()?.canonicalize().ok()?.parent()?.to_owned());
    let debian = || fs::read_dir("/usr/lib/postgresql").ok()?.flatten().map(|entry| entry.path().join("bin")).max();
    let folder = chosen.map(PathBuf::from).or_else(on_path).or_else(debian);
    std::path::absolute(folder.expect("install Postgres 15 or later, or set PG_BIN")).unwrap()
}

/// Postgres refuses to run as root.
fn account() -> Option<(u32, u32)> {
    geteuid().is_root().then(|| {
        let user = ["postgres", "nobody"].into_iter().find_map(|name| User::from_name(name).unwrap()).unwrap();
        (user.uid.as_raw(), user.gid.as_raw())
    })
}

pub fn unprivileged(program: &Path) -> Command {
    let mut command = command(program);
    command.current_dir("/");
    if let Some((user, group)) = account() {
        command.uid(user).gid(group);
    }
    command
}

fn data_folder() -> PathBuf {
    let folder = fresh_path("data");
    fs::create_dir(&folder).unwrap();
    if let Some((user, group)) = account() {
        chown(&folder, Some(user), Some(group)).unwrap();
    }
    folder
}

/// Returns all that the program printed.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    try_run(command).unwrap_or_else(|output| panic!("{command:?}: {output}"))
}

pub fn try_run(command: &mut Command) -> Result<String, String> {
    let mut process = Process::spawn(command, Signal::SIGTERM);
    if process.wait().success() { Ok(process.output()) } else { Err(process.output()) }
}

/// One of Postgres's client programs, with the login and these further options of libpq.
pub fn program(name: &str, login: &Login, options: &str) -> Command {
    let mut program = command(&postgres_bin().join(name));
    program.arg(format!("host=127.0.0.1 {} {options}", login.libpq_options()));
    program
}
