//! pgbench through pgweave, and through PgBouncer in session mode before one Postgres.

use std::path::Path;

use nix::sys::signal::Signal;

use super::ROWS;
use crate::ratios::Ratios;
use crate::support::{
    APP, Login, PASSWORD, Process, eventually, free_port, fresh_path, program, run as output, unprivileged,
};

const RUNS: u32 = 3;
const READ: &str = "SELECT points FROM cards WHERE card = :low;";
const STAMP: &str = "BEGIN;\nUPDATE cards SET points = points + 5 WHERE card = :low;\n\
                     INSERT INTO history VALUES (:low, 7, 5, '2025-06-01');\nEND;";
const GIFT: &str = "BEGIN;\nUPDATE cards SET points = points - 5 WHERE card = :low;\n\
                    UPDATE cards SET points = points + 5 WHERE card = :high;\nEND;";
const NEWEST: &str = "SELECT card, issued FROM cards ORDER BY issued DESC LIMIT 10;";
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

/// Microseconds for each transaction, of all clients together.
fn pace(login: &Login, protocol: &str, script: &Path) -> f64 {
    let report = output(program("pgbench", login, "").args(["-n", "-c16", "-T4", "-M", protocol, "-f"]).arg(script));
    let rate = report.lines().find_map(|line| line.strip_prefix("tps = ")?.split(' ').next()?.parse::<f64>().ok());
    1e6 / rate.unwrap()
}

/// `sides` are plain Postgres and pgweave.
pub fn run([plain, pgweave]: &[Login; 2], database: &str) -> bool {
    let (_pgbouncer, pooler) = pgbouncer(plain, database);
    let mut ratios = Ratios::start("Sixteen clients, in µs for each transaction", ["PgBouncer", "pgweave"]);
    for (label, protocol, sql, share) in WORKLOADS {
        let (script, half) = (fresh_path("script"), ROWS / 2);
        // The lower key is locked first, so that no two transactions deadlock.
        std::fs::write(&script, format!("\\set low random(1, {half})\n\\set high {half} + random(1, {half})\n{sql}"))
            .unwrap();
        ratios.measure(label, Some(1.0 / share), RUNS, |_| {
            [&pooler, pgweave].map(|login| pace(login, protocol, &script)).into()
        });
    }
    ratios.all_met()
}
