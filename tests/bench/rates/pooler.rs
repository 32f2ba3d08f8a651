//! pgbench through pgweave, and through PgBouncer in session mode before one Postgres.

use std::path::Path;

use nix::sys::signal::Signal;

use super::ROWS;
use crate::pgbench::{GIFT, NEWEST, READ, STAMP, Script};
use crate::ratios::Ratios;
use crate::support::{APP, Login, PASSWORD, Process, eventually, free_port, fresh_path, unprivileged};

const RUNS: u32 = 3;
/// The label, the protocol, the script, and the least share of PgBouncer's rate.
const WORKLOADS: [(&str, &str, &str, f64); 6] = [
    ("one row, simple", "simple", READ, 1.0),
    ("one row, extended", "extended", READ, 1.0),
    ("one row, prepared", "prepared", READ, 1.0),
    ("transaction on one key", "extended", STAMP, 1.0),
    ("transaction on two keys", "extended", GIFT, 0.4),
    ("top ten", "extended", NEWEST, 0.3),
];

fn pgbouncer(plain: &Login, database: &str) -> (Process, Login) {
    let (config, login) = (fresh_path("pgbouncer"), Login::new(free_port(), APP, database));
    let text = format!(
        "[databases]\n{database} = host=127.0.0.1 port={} user={APP} password={PASSWORD}\n\
         [pgbouncer]\nauth_type = any\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\n",
        plain.port, login.port
    );
    std::fs::write(&config, text).unwrap();
    let path = which::which("pgbouncer").unwrap_or_else(|_| Path::new("/usr/sbin/pgbouncer").into());
    let process = Process::spawn(unprivileged(&path).arg(config), Signal::SIGKILL);
    eventually("PgBouncer listens", || login.connect().is_ok());
    (process, login)
}

/// `sides` are plain Postgres and pgweave.
pub fn run([plain, pgweave]: &[Login; 2], database: &str) -> bool {
    let (_pgbouncer, pooler) = pgbouncer(plain, database);
    let mut ratios = Ratios::start("Sixteen clients, in µs for each transaction", ["PgBouncer", "pgweave"]);
    for (label, protocol, sql, share) in WORKLOADS {
        let script = Script::new(sql, ROWS);
        ratios.measure(label, Some(1.0 / share), RUNS, |_| {
            [&pooler, pgweave].map(|login| script.pace(login, protocol, 4)).into()
        });
    }
    ratios.all_met()
}
