//! `pgweave dev`.

use std::{
    fs,
    net::TcpListener,
    path::{Path, PathBuf},
};

use nix::sys::signal::Signal;

use crate::support::{Client, Login, Process, eventually, fresh_path, needs_pgweave, pgweave};

/// A client that has logged in with the URL that was printed.
fn start(data: Option<&Path>, temporary: &Path) -> (Process, Client) {
    let mut command = pgweave();
    command.args(["dev", "--shards", "2", "--listen", "127.0.0.1:0"]).env("TMPDIR", temporary);
    if let Some(data) = data {
        command.arg("--data").arg(data);
    }
    let mut process = Process::spawn(&mut command, Signal::SIGTERM);
    let url = |process: &Process| {
        process.output().lines().find_map(|line| Some(line.strip_prefix("postgresql://")?.to_owned()))
    };
    eventually("the URL is printed", || {
        assert!(process.status().is_none(), "{}", process.output());
        url(&process).is_some() && process.output().ends_with('\n')
    });
    let url = url(&process).unwrap();
    let [user, password, "127.0.0.1", port, database] = url.split([':', '@', '/']).collect::<Vec<_>>()[..] else {
        panic!("not a URL: {url}");
    };
    let mut login = Login::new(port.parse().unwrap(), user, database);
    login.password = password.into();
    (process, login.client())
}

fn temporary_folder() -> PathBuf {
    let folder = fresh_path("tmp");
    fs::create_dir(&folder).unwrap();
    folder
}

#[test]
fn sigterm_stops_the_servers_and_removes_their_data() {
    needs_pgweave!();
    let temporary = temporary_folder();
    let (mut process, mut client) = start(None, &temporary);
    client.ok("CREATE TABLE t (k int); SELECT create_distributed_table('t', 'k')");
    client.ok("INSERT INTO t SELECT generate_series(1, 20)");
    let ports = client.lines("SELECT DISTINCT min(current_setting('port')) FROM t GROUP BY k");
    assert_eq!(ports.len(), 2);
    assert_ne!(fs::read_dir(&temporary).unwrap().count(), 0);

    process.signal(Signal::SIGTERM);
    assert!(process.wait().success(), "{}", process.output());
    for port in ports {
        eventually("the shard's port is free", || TcpListener::bind(format!("127.0.0.1:{port}")).is_ok());
    }
    assert_eq!(fs::read_dir(&temporary).unwrap().count(), 0);
}

#[test]
fn a_data_folder_is_there_at_the_next_start() {
    needs_pgweave!();
    let (data, temporary) = (fresh_path("dev"), temporary_folder());
    let (mut process, mut client) = start(Some(&data), &temporary);
    client.ok("CREATE TABLE t (k int); SELECT create_distributed_table('t', 'k')");
    client.ok("INSERT INTO t SELECT generate_series(1, 20)");
    process.signal(Signal::SIGINT);
    assert!(process.wait().success(), "{}", process.output());

    let (_process, mut client) = start(Some(&data), &temporary);
    assert_eq!(client.number("SELECT sum(k) FROM t"), 210);
}
