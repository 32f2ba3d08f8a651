//! Clients share the shards' connections, and nothing else.

use super::{execute, filled};
use crate::support::{Client, Message, Mode, Options, Site, needs_pgweave};

const SETTINGS: &str =
    "SELECT DISTINCT current_setting('TimeZone'), coalesce(current_setting('shop.who', true), '') FROM t";

#[test]
fn settings_follow_their_client_and_reach_no_other() {
    for size in [1, 2] {
        let site = Site::with_toml(&format!("[pool]\nsize = {size}"));
        let mut untouched = filled(&site);
        let (mut set, mut called) = (site.client(), site.client());
        let mut started = site.login().with("options", "-c shop.who=started").client();
        set.ok("SET TimeZone = 'Asia/Tokyo'; SET shop.who = 'set'");
        called.ok("SELECT set_config('shop.who', 'called', false) FROM t WHERE k = 2");
        for _ in 0..3 {
            assert_eq!(set.value(SETTINGS), "Asia/Tokyo|set");
            assert_eq!(untouched.value(SETTINGS), "UTC|");
            assert_eq!(called.value(SETTINGS), "UTC|called");
            assert_eq!(started.value(SETTINGS), "UTC|started");
        }

        set.ok("BEGIN; SET LOCAL shop.who = 'local'; SET TimeZone = 'Europe/Oslo'; DELETE FROM t");
        drop(set);
        assert_eq!(untouched.value(SETTINGS), "UTC|");

        called
            .ok("CREATE FUNCTION sneak() RETURNS void LANGUAGE plpgsql AS 'BEGIN SET TimeZone = ''Asia/Tokyo''; END'");
        let answer = called.query("SELECT sneak()");
        assert!(matches!(answer.code(), None | Some("0A000")), "{answer:?}");
        assert_eq!(untouched.value(SETTINGS), "UTC|", "a setting made inside a function");
    }
}

#[test]
fn prepared_statements_follow_their_client_and_reach_no_other() {
    let site = Site::with_toml("[pool]\nsize = 1\nprepared_statements = 16");
    let mut clients = [filled(&site), site.client()];
    let sql = |client: usize, number: usize| format!("SELECT k + {number} AS c{number}, {client} FROM t WHERE k = $1");
    for number in 0..40 {
        for (i, client) in clients.iter_mut().enumerate() {
            client.exchange(&[Message::parse(&format!("s{number}"), &sql(i, number), &[])]).ok();
        }
    }
    // More statements than a connection keeps, so each is prepared again.
    for number in (0..40).chain(0..40) {
        for (i, client) in clients.iter_mut().enumerate() {
            let answer = client.exchange(&execute(&format!("s{number}"), &["2"])).ok();
            assert_eq!(answer.lines(), [format!("{}|{i}", number + 2)]);
        }
    }
    clients[0].ok("PREPARE mine AS SELECT count(*) FROM t");
    assert_eq!(clients[1].error("EXECUTE mine").code(), "26000");
    assert_eq!(site.client().exchange(&execute("s0", &["2"])).code(), Some("26000"));
    clients[1].ok("DEALLOCATE ALL");
    assert_eq!(clients[0].number("EXECUTE mine"), 8);
    assert_eq!(clients[0].exchange(&execute("s0", &["2"])).ok().lines(), ["2|0"]);
}

#[test]
fn a_session_leaves_nothing_on_its_connection() {
    let site = Site::with_toml("[pool]\nsize = 1");
    let mut first = filled(&site);
    first.ok("CREATE SEQUENCE counter; SELECT nextval('counter')");
    for sql in ["CREATE TEMP TABLE scratch ()", "DECLARE held CURSOR WITH HOLD FOR SELECT 1", "LISTEN news"] {
        first.ok(sql);
    }
    drop(first);
    let mut second = site.client();
    assert_eq!(second.error("TABLE scratch").code(), "42P01");
    assert_eq!(second.error("FETCH held").code(), "34000");
    assert_eq!(second.error("SELECT currval('counter')").code(), "55000");
    assert_eq!(second.number("SELECT count(*) FROM pg_listening_channels()"), 0);
}

#[test]
fn many_clients_share_a_small_pool() {
    needs_pgweave!();
    let site = Site::with_toml("[pool]\nsize = 2");
    let mut first = filled(&site);
    let work = |mut client: Client, n: usize| {
        for round in 0..10 {
            client.ok(&format!("INSERT INTO t VALUES ({}, 'new')", 100 * n + round));
            assert_eq!(client.number("SELECT count(*) FROM t WHERE k < 100"), 8);
        }
    };
    std::thread::scope(|scope| {
        for n in 1..=12 {
            let client = site.client();
            scope.spawn(move || work(client, n));
        }
    });
    assert_eq!(first.number("SELECT count(*) FROM t"), 128);
    let backends =
        site.on_each_shard("SELECT FROM pg_stat_activity WHERE datname = current_database() AND usename = 'app'");
    assert!(backends.iter().all(|shard| shard.len() <= 2), "{backends:?}");
}

#[test]
fn each_client_recalls_its_own_values_of_a_sequence() {
    let site = Site::with_toml("[pool]\nsize = 1");
    let mut clients = [site.client(), site.client()];
    clients[0].ok(
        "CREATE TABLE t (k int, id serial); SELECT create_distributed_table('t', 'k'); CREATE SEQUENCE other START 50",
    );
    for k in 0..6 {
        clients[k % 2].ok(&format!("INSERT INTO t VALUES ({k})"));
    }
    clients[1].ok("SELECT nextval('other')");
    let recall = "SELECT currval(pg_get_serial_sequence('t', 'id')), lastval()";
    assert_eq!(clients.each_mut().map(|client| client.value(recall)), ["5|5", "6|50"]);
    assert_eq!(clients[0].error("SELECT currval('other')").code(), "55000");
    assert_eq!(clients[0].value("SELECT k FROM t WHERE id = (SELECT currval('t_id_seq'))"), "4");
    clients[0].ok("DISCARD SEQUENCES");
    assert_eq!(clients[0].error("SELECT lastval()").code(), "55000");
}

#[test]
fn a_listener_hears_what_commits_on_any_shard() {
    let site = Site::with_toml("[pool]\nsize = 1");
    let (mut speaker, mut listener) = (filled(&site), site.client());
    listener.ok("BEGIN; LISTEN gossip; ROLLBACK");
    assert_eq!(listener.lines("SELECT pg_listening_channels()"), [""; 0]);
    listener.ok("LISTEN news");
    assert_eq!(listener.lines("SELECT pg_listening_channels()"), ["news"]);
    speaker.ok("BEGIN; NOTIFY news, 'undone'; ROLLBACK; NOTIFY gossip");
    for k in 1..=8 {
        speaker.ok(&format!("SELECT pg_notify('news', k::text) FROM t WHERE k = {k}"));
        let heard = listener.receive().unwrap();
        assert_eq!((heard.tag, &heard.body[4..]), (b'A', format!("news\0{k}\0").as_bytes()));
    }
}

#[test]
fn a_sessions_advisory_lock_holds_across_proxies_and_dies_with_its_client() {
    let site = Site::with(Options { more_proxies: 1, ..Options::default() });
    let (mut holder, mut rival) = (site.client(), site.proxies[1].client());
    holder.ok("SELECT pg_advisory_lock(7)");
    assert_eq!(rival.value("SELECT pg_try_advisory_lock(7)"), "f");
    drop(holder);
    rival.ok("SELECT pg_advisory_lock(7)");
}

#[test]
#[cfg(target_os = "linux")]
fn an_idle_client_takes_at_most_32_kb() {
    needs_pgweave!();
    let (mut site, count) = (Site::new(), crate::support::env_option("PGWEAVE_TEST_CLIENTS").unwrap_or(500));
    filled(&site).ok("SELECT v FROM t WHERE k = 2");
    let before = site.proxies[0].process().peak_memory();
    let mut clients = Vec::from_iter((0..count).map(|_| site.client()));
    clients.iter_mut().for_each(|client| assert_eq!(client.value("SELECT v FROM t WHERE k = 2"), "B"));
    let each = (site.proxies[0].process().peak_memory() - before) / count;
    println!("{each} bytes each");
    assert!(each <= 32_000, "{each}");
}

#[test]
fn a_roles_new_defaults_reach_new_clients_and_misroute_no_old_one() {
    let site = Site::new();
    let mut old = site.client();
    old.ok("CREATE TABLE t (at timestamptz); CREATE SCHEMA n; CREATE TABLE n.t (at timestamptz)");
    old.ok("SELECT create_distributed_table('n.t', 'at')");
    for change in ["search_path = n", "timezone = 'Asia/Tokyo'", "work_mem = '7MB'"] {
        old.ok(&format!("ALTER ROLE app IN DATABASE {} SET {change}", site.database));
    }
    let mut new = site.client();
    assert_eq!((new.value("SHOW work_mem").as_str(), new.parameters["TimeZone"].as_str()), ("7MB", "Asia/Tokyo"));
    for day in 10..20 {
        new.ok(&format!("INSERT INTO t VALUES ('2024-01-{day} 09:00')"));
        assert_eq!(old.number(&format!("SELECT count(*) FROM n.t WHERE at = '2024-01-{day} 00:00'")), 1);
    }
    assert_eq!([&mut old, &mut new].map(|client| client.number("SELECT count(*) FROM t")), [0, 10]);
}

#[test]
fn a_portal_never_shows_a_write_that_followed_its_bind() {
    let site = Site::new();
    let mut client = filled(&site);
    client.ok("BEGIN");
    client.exchange(&[Message::parse("", "SELECT count(*) FROM t", &[]), Message::bind("early", "", &[])]).ok();
    client.ok("DELETE FROM t");
    let answer = client.exchange(&[Message::execute("early", 0)]);
    assert!(answer.lines() == ["8"] || answer.code() == Some("0A000"), "{answer:?}");
}

#[test]
fn settings_that_any_code_makes_hold_on_every_shard_and_reach_no_other_client() {
    let site = Site::with_toml("[pool]\nsize = 1");
    let mut untouched = filled(&site);
    for sql in [
        "CREATE EXTENSION pg_trgm",
        "CREATE FUNCTION mark(text) RETURNS text LANGUAGE sql AS $$ SELECT set_config('shop.who', $1, false) $$",
        "CREATE FUNCTION marking() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM mark(TG_NAME); RETURN NULL; END'",
        "CREATE FUNCTION run(text) RETURNS void LANGUAGE plpgsql AS 'BEGIN EXECUTE $1; END'",
        "CREATE FUNCTION put(name text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE format('SET shop.%I = built', name); END $$",
        "CREATE SEQUENCE tickets",
        "CREATE TABLE defaulted (k int, who text DEFAULT mark('default'))",
        "CREATE TABLE drawn (k int, who text DEFAULT mark('drawn') || nextval('tickets'))",
        "CREATE TABLE fired (k int)",
        "CREATE TABLE late (k int)",
        "SELECT create_distributed_table('defaulted', 'k')",
        "SELECT create_distributed_table('drawn', 'k')",
        "SELECT create_distributed_table('fired', 'k')",
        "SELECT create_distributed_table('late', 'k')",
        "INSERT INTO fired SELECT k FROM t",
        "CREATE TRIGGER fired AFTER INSERT OR UPDATE ON fired FOR EACH ROW WHEN (NEW.k = 3) EXECUTE FUNCTION marking()",
        "CREATE CONSTRAINT TRIGGER late AFTER INSERT ON late INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION marking()",
    ] {
        untouched.ok(sql);
    }
    let seen = "SELECT DISTINCT coalesce(current_setting('shop.who', true), ''), show_limit() FROM t";
    let mut check = |statements: &[&str], expected: &str| {
        let mut client = site.client();
        for sql in statements {
            client.run_with_input(sql, Mode::Simple, &[], b"3\n").ok();
        }
        assert_eq!(untouched.value(seen), "|0.3", "another client, after {statements:?}");
        assert_eq!(client.value(seen), expected, "after {statements:?}");
    };
    check(&["SELECT set_limit(0.75)"], "|0.75");
    check(&["BEGIN", "SELECT set_limit(0.75) FROM t WHERE k = 3", "DELETE FROM defaulted", "COMMIT"], "|0.75");
    check(&["BEGIN", "SELECT set_limit(0.75)", "ROLLBACK"], "|0.3");
    check(&["SELECT set_limit(0.75)", "RESET pg_trgm.similarity_threshold"], "|0.3");
    check(&["INSERT INTO defaulted VALUES (3)"], "default|0.3");
    check(&["INSERT INTO drawn VALUES (2), (3)"], "drawn|0.3");
    check(&["COPY defaulted (k) FROM STDIN"], "default|0.3");
    check(&["UPDATE fired SET k = k"], "fired|0.3");
    check(&["COPY fired FROM STDIN"], "fired|0.3");
    check(&["INSERT INTO late VALUES (3)"], "late|0.3");
    check(&["SET pgweave.key = 3", "SELECT put('who')"], "built|0.3");
    check(&["SET pgweave.key = 3", "SELECT run('SET shop.who = dynamic')"], "dynamic|0.3");
    check(&["BEGIN", "SET LOCAL pgweave.key = 3", "SELECT run('SET LOCAL shop.who = dynamic')", "COMMIT"], "|0.3");
    check(
        &[
            "CREATE TEMP TABLE own (k int, who text DEFAULT mark('temp'))",
            "INSERT INTO own VALUES (1)",
            "DROP TABLE own",
        ],
        "temp|0.3",
    );
    check(
        &["CREATE OPERATOR @! (RIGHTARG = text, FUNCTION = mark)", "SELECT @! 'operator' FROM t WHERE k = 3"],
        "operator|0.3",
    );
}
