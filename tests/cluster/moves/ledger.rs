//! Steady writes of every kind, which are replayed on plain Postgres afterwards so that every row can be compared.
//!
//! Each writer has tenants of its own, so the order between writers does not matter.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::{scope, sleep};
use std::time::Duration;

use crate::support::{Client, Login, SHARDS, Site, eventually};

const TENANTS: usize = 60;
const WRITERS: usize = 2;
const TABLES: [&str; 5] = ["tenants", "entries", "notes", "audit", "receipts"];

/// `entries` has a global index, `notes` is its child table, and the last three have no primary key.
const SCHEMA: &str = "
    CREATE TABLE tenants (tenant int PRIMARY KEY, balance int NOT NULL);
    CREATE TABLE entries (id int PRIMARY KEY, tenant int NOT NULL REFERENCES tenants, body text, size int GENERATED ALWAYS AS (length(body)) STORED);
    CREATE TABLE notes (entry int REFERENCES entries ON DELETE CASCADE, note float8);
    CREATE TABLE audit (tenant int REFERENCES tenants, what text);
    CREATE TABLE receipts (tenant int REFERENCES tenants, receipt int);
    CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN INSERT INTO audit VALUES (coalesce(NEW.tenant, OLD.tenant), TG_OP); RETURN NULL; END';
    CREATE TRIGGER audit AFTER INSERT OR DELETE ON receipts FOR EACH ROW EXECUTE FUNCTION audit()";
const ROWS: &str = "
    INSERT INTO tenants SELECT generate_series(0, 59), 100;
    INSERT INTO entries SELECT -n, n % 60, repeat('x', 3000) || n FROM generate_series(1, 240) n;
    INSERT INTO entries SELECT -n, n % 60, repeat(n::text, 300) FROM generate_series(241, 4000) n;
    INSERT INTO notes SELECT nullif(-n, -7), n / 7.0 FROM generate_series(1, 300) n;
    INSERT INTO receipts SELECT n % 60, 0 FROM generate_series(1, 120) n";
pub const DISTRIBUTE: &str = "SELECT create_distributed_table('tenants', 'tenant')";

pub fn create(site: &Site) {
    for mut client in [site.client(), site.oracle()] {
        client.ok(SCHEMA);
        client.ok(ROWS);
    }
}

/// The statements of a writer's transaction, and the query that finds it once it has committed.
fn transaction(writer: usize, turn: usize) -> (Vec<String>, String) {
    let tenant = |salt: usize| (turn * 7 + salt) % (TENANTS / WRITERS) * WRITERS + writer;
    let (a, b, id) = (tenant(0), tenant(11), |turn: usize| turn * WRITERS + writer);
    let (new, old, older) = (id(turn), id(turn.saturating_sub(3)), id(turn.saturating_sub(8)));
    let statements = [
        format!("UPDATE tenants SET balance = balance - 1 WHERE tenant = {a}"),
        format!("UPDATE tenants SET balance = balance + 1 WHERE tenant = {b}"),
        format!("INSERT INTO entries VALUES ({new}, {a}, 'new')"),
        format!("INSERT INTO notes VALUES ({new}, 0.1), ({new}, 0.1)"),
        match turn % 4 {
            0 => format!("UPDATE entries SET tenant = {b} WHERE id = {old}"),
            1 => format!("DELETE FROM entries WHERE id = {older}"),
            2 => format!("UPDATE entries SET body = body || '.' WHERE tenant = {b} AND id % 5 = 0"),
            _ => format!("UPDATE notes SET note = note + 1 WHERE entry = {old}"),
        },
        format!("INSERT INTO receipts VALUES ({a}, {new})"),
    ];
    (statements.into(), format!("SELECT count(*) FROM receipts WHERE tenant = {a} AND receipt = {new}"))
}

#[derive(Default)]
pub struct Traffic {
    is_over: AtomicBool,
    commits: AtomicUsize,
    may_fail: bool,
}

impl Traffic {
    pub fn await_commits(&self) {
        let before = self.commits.load(SeqCst);
        eventually("the writers go on", || self.commits.load(SeqCst) > before + 4);
    }

    /// `None` after an error, which also ends the connection.
    fn run(&self, login: &Login, client: &mut Option<Client>, sql: &str) -> Option<Vec<String>> {
        let answer = client.take().or_else(|| login.connect().ok()).map(|mut own| (own.query(sql), own));
        if let Some((answer, own)) = answer {
            if answer.error.is_none() {
                *client = Some(own);
                return Some(answer.lines());
            }
            // This error comes from the other writer's change of a key, and happens without a move too.
            let is_overtaken = answer.error.as_ref().is_some_and(|error| error.mentions("due to a concurrent update"));
            assert!(self.may_fail || is_overtaken, "{sql}: {answer:?}");
        }
        sleep(Duration::from_millis(50));
        None
    }

    fn write(&self, login: &Login, writer: usize) -> Vec<(Vec<String>, String, bool)> {
        let (mut client, mut tried) = (None, Vec::new());
        for turn in (10..).take_while(|_| !self.is_over.load(SeqCst)) {
            let (statements, proof) = transaction(writer, turn);
            let all = [&["BEGIN".to_owned()][..], &statements, &["COMMIT".to_owned()]].concat();
            let is_acknowledged = all.iter().all(|sql| self.run(login, &mut client, sql).is_some());
            self.commits.fetch_add(is_acknowledged.into(), SeqCst);
            tried.push((statements, proof, is_acknowledged));
            sleep(Duration::from_millis(10));
        }
        tried
    }

    fn read(&self, login: &Login) {
        let mut client = None;
        for turn in (0..).take_while(|_| !self.is_over.load(SeqCst)) {
            let (sql, right) = match turn % 6 {
                0 => ("BEGIN".into(), None),
                1 | 4 => ("SELECT count(*), sum(balance) FROM tenants".into(), Some("60|6000")),
                2 => (format!("SELECT count(*) FROM entries WHERE id = -{}", 1 + turn % 4000), Some("1")),
                3 => ("COMMIT".into(), None),
                _ => (
                    format!("SELECT count(*) FROM receipts WHERE tenant = {} AND receipt = 0", turn / 6 % TENANTS),
                    Some("2"),
                ),
            };
            if let Some((lines, right)) = self.run(login, &mut client, &sql).zip(right) {
                assert_eq!(lines, [right], "{sql}");
            }
            sleep(Duration::from_millis(5));
        }
    }
}

struct Ending<'a>(&'a Traffic);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, SeqCst);
    }
}

/// Runs `work` under traffic through the last proxy, and then compares every row.
pub fn under_traffic(site: &mut Site, may_fail: bool, work: impl FnOnce(&mut Site, &Traffic)) {
    let (traffic, login) = (&Traffic { may_fail, ..Traffic::default() }, &site.proxies.last().unwrap().login.clone());
    let tried = scope(|scope| {
        let writers = Vec::from_iter((0..WRITERS).map(|writer| scope.spawn(move || traffic.write(login, writer))));
        scope.spawn(|| traffic.read(login));
        let ending = Ending(traffic);
        traffic.await_commits();
        work(site, traffic);
        traffic.await_commits();
        drop(ending);
        Vec::from_iter(writers.into_iter().flat_map(|writer| writer.join().unwrap()))
    });
    await_rest(site);
    let (mut client, mut oracle) = (site.client(), site.oracle());
    for (statements, proof, is_acknowledged) in tried {
        if is_acknowledged || client.number(&proof) > 0 {
            oracle.ok(&statements.join(";"));
        }
    }
    for table in TABLES {
        let rows = format!("SELECT md5(t::text) FROM {table} t");
        let sorted = |mut lines: Vec<String>| {
            lines.sort();
            lines
        };
        let right = sorted(oracle.lines(&rows));
        assert!(sorted(client.lines(&rows)) == right, "{table} differs");
        assert!(sorted(site.on_each_shard(&rows).concat()) == right, "{table} has rows on more than one shard");
    }
    for tenant in 0..TENANTS {
        let sql = format!("SELECT count(*) FROM entries JOIN notes ON entry = id WHERE tenant = {tenant}");
        assert_eq!(client.number(&sql), oracle.number(&sql), "{sql}");
    }
    assert_eq!(client.lines("SELECT * FROM pgweave.check_indexes()"), [""; 0]);
}

/// No move is under way, and no move has left rows, triggers or records behind.
pub fn await_rest(site: &Site) {
    let left = "SELECT tgname::text FROM pg_trigger t WHERE pg_get_triggerdef(t.oid) ~ 'pgweave_move|pgweave.belongs'
        UNION ALL SELECT proname FROM pg_proc WHERE proname ~ '^haul_' UNION ALL SELECT gid FROM pg_prepared_xacts WHERE database = current_database()
        UNION ALL SELECT 'list' FROM pgweave.cargo UNION ALL SELECT 'trail' FROM pgweave.trail UNION ALL SELECT 'landed' FROM pgweave.landed
        UNION ALL SELECT 'switched' FROM pgweave.switched UNION ALL SELECT phase FROM pgweave.moves WHERE ended IS NULL";
    eventually("the move has left nothing", || (0..SHARDS).all(|shard| site.shard(shard).lines(left).is_empty()));
}
