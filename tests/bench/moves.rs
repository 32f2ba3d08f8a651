//! Draining a shard under steady writes, beside a plain COPY of the same rows under the same writes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use clap::value_parser;

use crate::support::{Login, Message, Site};
use crate::timing::timed;

const COLUMNS: &str = "tenant int, id int, hits int, body text, PRIMARY KEY (tenant, id)";
const TENANTS: i64 = 2000;
/// Of one row's COPY text, about.
const ROW_BYTES: u64 = 240;
const STAYING_WRITERS: usize = 2;
/// Between two writes of the moving keys.
const BEAT: Duration = Duration::from_millis(2);

#[derive(clap::Args)]
pub struct Options {
    /// Megabytes on the shard that is drained
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u64).range(1..))]
    megabytes: u64,
}

/// The rows that a writer picks from.
struct Keys {
    tenants: Vec<String>,
    ids: u64,
}

struct Observed {
    seconds: f64,
    staying_rate: f64,
    longest_write: Duration,
}

/// Whether every target was met.
pub fn run(options: &Options) -> bool {
    let mut site = Site::new();
    let mut client = site.client();
    client.ok(&format!("CREATE TABLE events ({COLUMNS}); SELECT create_distributed_table('events', 'tenant')"));
    let mut tenants = |test: &str| {
        client.lines(&format!(
            "SELECT n FROM generate_series(1, {TENANTS}) n WHERE pgweave.shard_of('events', n::text) {test} 's1'"
        ))
    };
    let (moving, staying) = (tenants("="), Keys { tenants: tenants("<>"), ids: 100 });
    let moving =
        Keys { ids: (options.megabytes * 1_000_000 / ROW_BYTES).div_ceil(moving.len() as u64), tenants: moving };
    for keys in [&moving, &staying] {
        for first in (1..=keys.ids).step_by(500) {
            client.ok(&format!(
                "INSERT INTO events SELECT tenant, id, 0, repeat(md5(id::text), 7) \
                 FROM generate_series({first}, {}) id, unnest(ARRAY[{}]) tenant",
                keys.ids.min(first + 499),
                keys.tenants.join(",")
            ));
        }
    }
    client.ok("VACUUM ANALYZE events");
    let rows = client.number("SELECT count(*) FROM events");

    let observe = |work: &mut dyn FnMut()| under_writes(&site.login(), &moving, &staying, work);
    let calm = observe(&mut || sleep(Duration::from_secs(10)));
    let copy = observe(&mut || copy_out_and_in(&site));
    let drain = observe(&mut || drop(client.ok("SELECT pgweave.drain('s1')")));
    assert_eq!(client.number("SELECT count(*) FROM events"), rows);
    assert_eq!(site.shard(1).number("SELECT count(*) FROM events"), 0);

    let moved = client.value("SELECT concat(rows_done, ' rows, ', pg_size_pretty(bytes_done)) FROM pgweave.moves");
    println!("Drained {moved} in {:.1} s. COPY out and in took {:.1} s.", drain.seconds, copy.seconds);
    println!(
        "Other keys took {:.0} writes a second before, and {:.0} meanwhile.",
        calm.staying_rate, drain.staying_rate
    );
    let figures = [
        ("longest write of a moving key, s", drain.longest_write.as_secs_f64(), 0.0..=1.0),
        ("other keys' throughput, ratio", drain.staying_rate / calm.staying_rate, 0.5..=f64::INFINITY),
        ("time, ratio to COPY", drain.seconds / copy.seconds, 0.0..=3.0),
        ("the proxy's peak memory, MB", site.proxies[0].process().peak_memory() as f64 / 1e6, 0.0..=200.0),
    ];
    for (label, figure, target) in &figures {
        println!(
            "{label:<36}{figure:>8.2}   target {target:?}{}",
            if target.contains(figure) { "" } else { "  MISSED" }
        );
    }
    figures.iter().all(|(_, figure, target)| target.contains(figure))
}

fn under_writes(login: &Login, moving: &Keys, staying: &Keys, work: &mut dyn FnMut()) -> Observed {
    let is_over = &AtomicBool::new(false);
    scope(|scope| {
        let mover = scope.spawn(|| write(login, moving, BEAT, is_over));
        let stayers = [(); STAYING_WRITERS].map(|()| scope.spawn(|| write(login, staying, Duration::ZERO, is_over)));
        let seconds = timed(work).1 / 1000.0;
        is_over.store(true, Relaxed);
        let writes: u64 = stayers.into_iter().map(|writer| writer.join().unwrap().0).sum();
        Observed { seconds, staying_rate: writes as f64 / seconds, longest_write: mover.join().unwrap().1 }
    })
}

/// The number of writes, and the longest.
fn write(login: &Login, keys: &Keys, rest: Duration, is_over: &AtomicBool) -> (u64, Duration) {
    let (mut client, mut count, mut longest) = (login.client(), 0, Duration::ZERO);
    while !is_over.load(Relaxed) {
        let (tenant, id) = (&keys.tenants[rand::random_range(0..keys.tenants.len())], rand::random_range(1..=keys.ids));
        let started = Instant::now();
        let answer = client.ok(&format!("UPDATE events SET hits = hits + 1 WHERE tenant = {tenant} AND id = {id}"));
        assert_eq!(answer.tags, ["UPDATE 1"]);
        (count, longest) = (count + 1, longest.max(started.elapsed()));
        sleep(rest);
    }
    (count, longest)
}

/// From the shard straight into plain Postgres.
fn copy_out_and_in(site: &Site) {
    let (mut source, mut target) = (site.shard(1), site.oracle());
    target.ok(&format!("CREATE TABLE events ({COLUMNS})"));
    target.start("COPY events FROM STDIN");
    target.answer_until(b"GZ").ok();
    source.start("COPY events TO STDOUT");
    source.answer_until(b"HZ").ok();
    let mut chunk = Vec::new();
    while let row @ Message { tag: b'd', .. } = source.receive().unwrap() {
        chunk.extend(row.body);
        if chunk.len() > 1 << 16 {
            target.send(&[Message::new(b'd', &std::mem::take(&mut chunk))]);
        }
    }
    target.send(&[Message::new(b'd', &chunk), Message::new(b'c', b"")]);
    target.answer().ok();
}
