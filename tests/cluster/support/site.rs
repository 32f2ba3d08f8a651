//! One test's cluster: its shards, its proxies, and a plain Postgres that supplies the right answers.

use std::sync::{Arc, LazyLock, OnceLock};

use super::{
    ADMIN, APP, Client, KEEPER, Login, PASSWORD, Proxy, Relay, Server, env_option, fresh_name, is_thorough, plain,
};

pub const SHARDS: usize = 4;

const STUBS: &str = "
    CREATE FUNCTION create_distributed_table(table_name regclass, distribution_column text,
        distribution_type text DEFAULT 'hash', colocate_with text DEFAULT 'default')
        RETURNS void LANGUAGE plpgsql AS 'BEGIN END';
    CREATE FUNCTION create_reference_table(table_name regclass) RETURNS void LANGUAGE plpgsql AS 'BEGIN END'";

/// A database on each shared shard, as a proxy's first start leaves it. Copying it costs half as much as that start.
static STARTED: LazyLock<String> = LazyLock::new(|| {
    let (mut site, name) = (Site::unstarted(Options::default()), fresh_name("started"));
    site.restart(0);
    site.proxies[0].kill();
    for (shard, server) in site.servers.iter().enumerate() {
        site.shard(shard).ok("DELETE FROM pgweave.proxies; DELETE FROM pgweave.backends");
        server.copy_database(&site.database, &name);
    }
    name
});

#[derive(Default)]
pub struct Options {
    /// Appended to the configuration.
    pub toml: String,
    /// Proxies beyond the first.
    pub more_proxies: usize,
    /// Roles besides [`APP`].
    pub more_users: Vec<&'static str>,
    /// Puts a [`Relay`] in front of each shard.
    pub relays: bool,
    /// Shards that get a server of their own, which the test may crash.
    pub private: Vec<usize>,
    /// pgweave's own login is no superuser.
    pub is_managed: bool,
}

impl Options {
    fn own_login(&self) -> &'static str {
        if self.is_managed || env_option("PGWEAVE_TEST_MANAGED") == Some(1) { KEEPER } else { ADMIN }
    }
}

pub struct Site {
    pub proxies: Vec<Proxy>,
    pub relays: Vec<Relay>,
    pub servers: Vec<Arc<Server>>,
    pub database: String,
    pub options: Options,
    oracle: OnceLock<Arc<Server>>,
}

impl Site {
    pub fn new() -> Site {
        Site::with(Options::default())
    }

    pub fn with_toml(toml: &str) -> Site {
        Site::with(Options { toml: toml.into(), ..Options::default() })
    }

    /// Most such sites are copies of one cluster, and so have the same cluster id.
    pub fn with(options: Options) -> Site {
        let is_copy = options.private.is_empty() && options.own_login() == ADMIN && !plain() && !is_thorough();
        let mut site = Site::from_template(options, is_copy.then(|| STARTED.as_str()));
        (0..site.proxies.len()).for_each(|proxy| site.restart(proxy));
        site
    }

    /// Empty databases that no proxy has seen.
    pub fn unstarted(options: Options) -> Site {
        Site::from_template(options, None)
    }

    fn from_template(options: Options, template: Option<&str>) -> Site {
        let database = fresh_name("db");
        let server = |i| if options.private.contains(&i) { Server::private(i, "") } else { Server::shared(i) };
        let servers: Vec<_> = (0..SHARDS).map(server).collect();
        for server in &servers {
            server.copy_database(template.unwrap_or("template1"), &database);
            options.more_users.iter().for_each(|user| server.add_role(user));
        }
        if plain() {
            servers[0].admin(&database).ok(STUBS);
        }
        let relays = servers.iter().filter(|_| options.relays).map(|server| Relay::new(server.port)).collect();
        let proxy = |_| if plain() { Proxy::at(servers[0].login(APP, &database)) } else { Proxy::new(&database) };
        let proxies = (0..=options.more_proxies).map(proxy).collect();
        Site { proxies, relays, servers, database, options, oracle: OnceLock::new() }
    }

    /// Kills the proxy if it is running, and starts it.
    #[track_caller]
    pub fn restart(&mut self, proxy: usize) {
        if !plain() {
            let config = self.config(&[0, 1, 2, 3]);
            self.proxies[proxy].start(&config);
        }
    }

    /// Lists `shards` in that order, named `s0` and so on.
    pub fn config(&self, shards: &[usize]) -> String {
        let mut text = format!("database = '{}'\nthreads = 2\n", self.database);
        for &shard in shards {
            text += &format!("[[shards]]\nname = 's{shard}'\nurl = '{}'\n", self.url(shard));
        }
        for user in [APP].iter().chain(&self.options.more_users) {
            text += &format!("[[users]]\nname = '{user}'\npassword = '{PASSWORD}'\n");
        }
        text + &self.options.toml
    }

    pub fn url(&self, shard: usize) -> String {
        let port = self.relays.get(shard).map_or(self.servers[shard].port, |relay| relay.port);
        format!("postgresql://{}@127.0.0.1:{port}/{}", self.options.own_login(), self.database)
    }

    /// To the first proxy, as [`APP`].
    pub fn login(&self) -> Login {
        self.proxies[0].login.clone()
    }

    #[track_caller]
    pub fn client(&self) -> Client {
        self.proxies[0].client()
    }

    pub fn oracle(&self) -> Client {
        let server = self.oracle.get_or_init(|| {
            let server = Server::shared(SHARDS);
            server.create_database(&self.database);
            server.admin(&self.database).ok(STUBS);
            self.options.more_users.iter().for_each(|user| server.add_role(user));
            server
        });
        server.login(APP, &self.database).client()
    }

    /// Straight to a shard, as the superuser.
    pub fn shard(&self, shard: usize) -> Client {
        self.servers[shard].admin(&self.database)
    }

    /// Each shard's own rows for `sql`.
    pub fn on_each_shard(&self, sql: &str) -> Vec<Vec<String>> {
        (0..SHARDS).map(|shard| self.shard(shard).lines(sql)).collect()
    }

    /// Backends of this database, on all shards, that wait for `event`, such as `PgSleep` or `transactionid`.
    pub fn backends_waiting_for(&self, event: &str) -> usize {
        let sql =
            format!("SELECT FROM pg_stat_activity WHERE datname = '{}' AND wait_event = '{event}'", self.database);
        self.servers.iter().map(|server| server.ask(&sql).ok().rows.len()).sum()
    }

    pub fn forget_statements(&self) {
        self.servers.iter().for_each(|server| server.forget_statements(&self.database));
    }

    /// For each shard, how many of [`APP`]'s statements named `table`, and how many rows they returned or wrote.
    pub fn statements_naming(&self, table: &str) -> Vec<(u64, u64)> {
        let sql = format!(
            r"SELECT coalesce(sum(calls), 0), coalesce(sum(rows), 0) FROM (
                  SELECT * FROM pg_stat_statements WHERE userid = '{APP}'::regrole
                  AND dbid = (SELECT oid FROM pg_database WHERE datname = '{}') OFFSET 0
              ) own WHERE query ~* '\m{table}\M'",
            self.database
        );
        let read = |server: &Arc<Server>| {
            let line = server.ask(&sql).ok().lines().remove(0);
            let (calls, rows) = line.split_once('|').unwrap();
            (calls.parse().unwrap(), rows.parse().unwrap())
        };
        self.servers.iter().map(read).collect()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.proxies.clear();
        self.relays.clear();
        for server in self.servers.iter().chain(self.oracle.get()) {
            server.drop_database(&self.database);
        }
    }
}

/// An integer key that Postgres's own hash puts on `shard`.
pub fn key_on(shard: usize) -> i64 {
    static KEYS: LazyLock<Vec<i64>> = LazyLock::new(|| {
        let mut admin = Server::shared(0).admin("postgres");
        admin.ok("CREATE TEMP TABLE probe (k int) PARTITION BY HASH (k)");
        let belongs = |shard| format!("satisfies_hash_partition('probe'::regclass, {SHARDS}, {shard}, k)");
        let first =
            |shard| admin.number(&format!("SELECT min(k) FROM generate_series(1, 99) k WHERE {}", belongs(shard)));
        (0..SHARDS).map(first).collect()
    });
    KEYS[shard]
}
