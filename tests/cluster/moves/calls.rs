//! Watching, slowing and stopping a move, and who may.

use super::ledger::await_rest;
use crate::support::{Client, Options, Site, eventually, needs_pgweave};

fn fill(site: &Site) -> Client {
    let mut client = site.client();
    client.ok("CREATE TABLE t (k int PRIMARY KEY, body text); SELECT create_distributed_table('t', 'k')");
    client.ok("INSERT INTO t SELECT n, repeat('x', 200) FROM generate_series(1, 4000) n");
    client
}

#[test]
fn a_throttled_move_reports_its_progress_and_can_be_cancelled() {
    needs_pgweave!();
    let site = Site::new();
    let (mut client, mut caller) = (fill(&site), site.client());
    client.ok("SELECT pgweave.throttle_moves('20kB')");
    caller.start("SELECT pgweave.drain('s1')");
    let notice = caller.answer_until(b"NZ").notices.remove(0);
    assert!(notice.message().starts_with("drain s1: copying (s1 to s"), "{notice:?}");
    let is_partway = "SELECT rows_done > 200 AND bytes_done < bytes_total AND time_left > '0' FROM pgweave.moves";
    eventually("the view shows it", || client.value(is_partway) == "t");
    assert_eq!(client.value("SELECT pgweave.cancel_move()"), "t");
    assert_eq!(caller.answer().code(), Some("57014"));

    caller.start("SELECT pgweave.drain('s1')");
    eventually("it starts again", || client.number("SELECT count(*) FROM pgweave.moves") == 2);
    caller.cancel();
    assert_eq!(caller.answer().code(), Some("57014"));
    await_rest(&site);
    assert_eq!(client.lines("SELECT phase FROM pgweave.moves"), ["cancelled"; 2]);
    assert_eq!(client.number("SELECT count(*) FROM generate_series(1, 4000) n JOIN t ON k = n"), 4000);
    assert!((1..900).contains(&site.shard(1).number("SELECT count(*) FROM t")));
}

#[test]
fn the_plan_is_what_rebalancing_then_does() {
    needs_pgweave!();
    let site = Site::new();
    let mut client = fill(&site);
    assert_eq!(client.lines("SELECT * FROM pgweave.rebalance_plan() WHERE parts > 30"), [""; 0]);
    client.ok("SELECT pgweave.drain('s3')");
    assert_eq!(client.lines("SELECT DISTINCT relations, target FROM pgweave.rebalance_plan()"), ["{t}|s3"]);
    let planned = client.number("SELECT sum(parts) FROM pgweave.rebalance_plan()");
    assert_eq!(site.shard(3).number("SELECT count(*) FROM t"), 0);
    client.ok("SELECT pgweave.rebalance()");
    assert_eq!(client.number("SELECT count(*) FROM pgweave.ranges WHERE shard = 's3'"), planned);
    assert!((900..1100).contains(&site.shard(3).number("SELECT count(*) FROM t")));
}

#[test]
fn only_the_databases_owner_moves_data_and_each_table_is_read_with_its_owners_rights() {
    needs_pgweave!();
    let site = Site::with(Options { more_users: vec!["lodger"], ..Options::default() });
    let (mut owner, mut lodger) = (site.client(), site.login().with("user", "lodger").client());
    owner.ok("GRANT CREATE ON SCHEMA public TO lodger");
    lodger.ok("CREATE FUNCTION is_own(int) RETURNS boolean LANGUAGE sql RETURN current_user = 'lodger'");
    lodger.ok("CREATE TABLE t (k int CHECK (is_own(k)), j int UNIQUE); INSERT INTO t SELECT n, n FROM generate_series(1, 100) n");
    lodger.ok("SELECT create_distributed_table('t', 'k')");
    lodger
        .ok("ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; CREATE POLICY few ON t USING (k < 10)");
    for call in [
        "drain('s1')",
        "rebalance()",
        "rebalance_plan()",
        "isolate_tenant('t', '1', 's1')",
        "cancel_move()",
        "throttle_moves('1MB')",
    ] {
        assert_eq!(lodger.error(&format!("SELECT pgweave.{call}")).code(), "42501", "{call}");
    }
    assert_eq!(owner.error("SELECT undistribute_table('t')").code(), "42501");
    owner.ok("SELECT pgweave.drain('s1')");
    let counts = site.on_each_shard("SELECT count(*) FROM t").concat();
    assert_eq!((counts[1].as_str(), counts.iter().map(|count| count.parse::<i64>().unwrap()).sum()), ("0", 100));
    assert_eq!(lodger.number("SELECT count(*) FROM t"), 9);
}

#[test]
fn a_duplicate_key_stops_the_work_and_drops_nothing() {
    needs_pgweave!();
    let site = Site::new();
    let mut client = fill(&site);
    let key = site.shard(1).number("SELECT min(k) FROM t");
    site.shard(2).ok(&format!("INSERT INTO t VALUES ({key}, 'twin')"));
    let error = client.error(&format!("SELECT pgweave.isolate_tenant('t', '{key}', 's2')"));
    assert!(error.code() == "23505" && error.mentions(&format!("(k)=({key})")), "{error:?}");
    await_rest(&site);
    assert_eq!(site.on_each_shard(&format!("SELECT FROM t WHERE k = {key}")).concat().len(), 2);
    assert_eq!(client.value("SELECT phase FROM pgweave.moves"), "failed");
    assert_eq!(client.number("SELECT count(*) FROM pgweave.ranges"), 960);
}

#[test]
fn a_move_outlives_its_caller_and_a_second_call_finishes_a_cancelled_one() {
    needs_pgweave!();
    let site = Site::new();
    let (mut client, mut caller) = (site.client(), site.client());
    client.ok("CREATE TABLE t AS SELECT n AS k, repeat('x', 200) FROM generate_series(1, 4000) n");
    let (distribute, is_copying) =
        ("SELECT create_distributed_table('t', 'k')", "SELECT FROM pgweave.moves WHERE phase = 'copying'");
    client.ok("SELECT pgweave.throttle_moves('20kB')");
    caller.start(distribute);
    eventually("it copies", || client.lines(is_copying).len() == 1);
    caller.cancel();
    assert_eq!(caller.answer().code(), Some("57014"));

    caller.start(distribute);
    eventually("it copies again", || client.lines(is_copying).len() == 1);
    drop(caller);
    eventually("the caller has gone", || client.number("SELECT count(*) FROM pgweave.clients") == 1);
    client.ok("SELECT pgweave.throttle_moves(NULL)");
    await_rest(&site);
    assert_eq!(client.lines("SELECT phase FROM pgweave.moves ORDER BY id"), ["cancelled", "done"]);
    assert!((0..4).all(|shard| site.shard(shard).number("SELECT count(*) FROM t") > 900));
}

#[test]
fn adopted_shards_hand_their_sequences_to_the_home_shard() {
    needs_pgweave!();
    let mut site = Site::unstarted(Options::default());
    for shard in 0..4 {
        let rows = format!("SELECT setval('t_k_seq', {shard} % 3 * 100 + {shard} + 1); INSERT INTO t DEFAULT VALUES");
        site.shard(shard).ok(&format!("SET ROLE app; CREATE TABLE t (k serial PRIMARY KEY); {rows}"));
    }
    site.restart(0);
    site.client().ok("SELECT create_distributed_table('t', 'k')");
    assert_eq!(site.client().number("INSERT INTO t DEFAULT VALUES RETURNING k"), 205);
}

#[test]
fn a_move_that_a_shard_refuses_or_outlasts_gives_up_and_says_why() {
    needs_pgweave!();
    let toml = "[limits]\nshard_timeout = '1s'".into();
    let site = Site::with(Options { private: vec![2], toml, ..Options::default() });
    let (mut client, mut caller) = (fill(&site), site.client());
    site.shard(1).ok("ALTER TABLE t ADD CONSTRAINT only_here CHECK (false) NOT VALID");
    assert_eq!(caller.error("SELECT pgweave.drain('s2')").code(), "23514");
    site.shard(1).ok("ALTER TABLE t DROP CONSTRAINT only_here");
    let mut drain_until = |fault: &dyn Fn(), mend: &dyn Fn()| {
        client.ok("SELECT pgweave.throttle_moves('20kB')");
        caller.start("SELECT pgweave.drain('s2')");
        eventually("the move runs", || !client.lines("SELECT FROM pgweave.moves WHERE phase = 'copying'").is_empty());
        fault();
        let error = caller.answer().error.unwrap();
        mend();
        eventually("it has ended", || {
            site.shard(0).lines("SELECT FROM pgweave.moves WHERE phase <> 'failed'").is_empty()
        });
        eventually("no row is lost", || client.query("SELECT count(*) FROM t").lines() == ["4000"]);
        error
    };
    let shut_out =
        "ALTER ROLE app NOLOGIN; COMMIT; SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'app'";
    let error = drain_until(&|| drop(site.shard(2).ok(shut_out)), &|| drop(site.shard(2).ok("ALTER ROLE app LOGIN")));
    assert!(error.code() == "28000" && error.mentions("s2"), "{error:?}");
    let error = drain_until(&|| site.servers[2].crash(), &|| site.servers[2].start());
    assert!(error.is_in_class(&["08"]) && error.mentions("s2"), "{error:?}");
}
