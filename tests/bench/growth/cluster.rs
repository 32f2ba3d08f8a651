//! Clusters of any size, and load for them.

use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use crate::support::{ADMIN, APP, Client, Login, PASSWORD, Proxy, SHARDS, Server, fresh_name};

/// Its shards are databases on the four shared servers.
pub fn cluster(shards: usize, toml: &str) -> Proxy {
    cluster_on(&Vec::from_iter((0..shards).map(|shard| Server::shared(shard % SHARDS))), toml)
}

pub fn cluster_on(servers: &[Arc<Server>], toml: &str) -> Proxy {
    let (mut proxy, mut config) = (Proxy::new("app"), String::from("database = 'app'\n"));
    for server in servers {
        let name = fresh_name("db");
        server.create_database(&name);
        config +=
            &format!("[[shards]]\nname = '{name}'\nurl = 'postgresql://{ADMIN}@127.0.0.1:{}/{name}'\n", server.port);
    }
    proxy.start(&format!("{config}[[users]]\nname = '{APP}'\npassword = '{PASSWORD}'\n{toml}"));
    proxy
}

/// A distributed table `(k, v)` with the keys from 1 to `rows`.
pub fn fill(client: &mut Client, table: &str, rows: u64) {
    client.ok(&format!(
        "CREATE TABLE {table} (k int PRIMARY KEY, v text); SELECT create_distributed_table('{table}', 'k')"
    ));
    client.ok(&format!("INSERT INTO {table} SELECT n, md5(n::text) FROM generate_series(1, {rows}) n"));
    client.ok(&format!("VACUUM ANALYZE {table}"));
}

/// The milliseconds of each turn that the clients have finished within the time.
pub fn drive(login: &Login, clients: usize, time: Duration, turn: impl Fn(&mut Client) + Sync) -> Vec<f64> {
    let start = Barrier::new(clients);
    let work = || {
        let (mut client, mut times) = (login.client(), Vec::new());
        start.wait();
        let end = Instant::now() + time;
        loop {
            let began = Instant::now();
            turn(&mut client);
            if Instant::now() > end {
                return times;
            }
            times.push(began.elapsed().as_secs_f64() * 1000.0);
        }
    };
    std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..clients).map(|_| scope.spawn(work)));
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}
