//! Statements, portals and pipelines.

use super::{Twins, execute, unnamed};
use crate::support::{Message, Mode};

const READS: [&str; 4] = [
    "SELECT k, generate_series(1, 8) FROM t WHERE k = 2",
    "SELECT k, v FROM t ORDER BY k DESC",
    "SELECT k, v FROM t ORDER BY v",
    "SELECT a.k, count(*) FROM t a JOIN t b ON a.k >= b.k GROUP BY 1 ORDER BY 1",
];

#[test]
fn a_named_statement_is_routed_anew_at_each_bind() {
    let mut twins = Twins::new();
    let parse = Message::parse("find", "SELECT v, $2::text FROM t WHERE k = $1", &[20]);
    assert_eq!(twins.exchange(&[parse.clone(), Message::describe(b'S', "find")]).param_types, [20, 25]);
    for key in 0..=8i64 {
        twins.exchange(&execute("find", &[&key.to_string(), "x"])).ok();
        let binary = Message::bind_formats("", "find", &[1, 0], &[Some(&key.to_be_bytes()), None], &[0, 1]);
        twins.exchange(&[binary, Message::describe(b'P', ""), Message::execute("", 0)]).ok();
    }
    assert_eq!(twins.exchange(&[parse]).code(), Some("42P05"));
    assert_eq!(twins.exchange(&execute("find", &["1"])).code(), Some("08P01"));
    let long = Message::bind_formats("", "find", &[1], &[Some(&[0; 9]), None], &[]);
    assert_eq!(twins.exchange(&[long, Message::execute("", 0)]).code(), Some("22P03"));
    twins.exchange(&[Message::close(b'S', "find"), Message::close(b'S', "never made")]).ok();
    assert_eq!(twins.exchange(&execute("find", &["1", "x"])).code(), Some("26000"));
    assert_eq!(twins.exchange(&[Message::parse("bad", "SELECT nothing FROM t", &[])]).code(), Some("42703"));
    assert_eq!(twins.exchange(&execute("bad", &[])).code(), Some("26000"));
    assert_eq!(twins.exchange(&unnamed("SELECT 1; SELECT 2")).code(), Some("42601"));
}

#[test]
fn a_statement_is_described_as_it_was_written() {
    let mut twins = Twins::new();
    for sql in [
        "",
        "BEGIN",
        "SHOW TimeZone",
        "SELECT v FROM t ORDER BY k LIMIT $1",
        "SELECT avg(k), max(v) FROM t WHERE v > $1 HAVING count(*) > $2",
        "INSERT INTO t VALUES ($1, $2), ($3, $2)",
        "UPDATE t SET k = $1 RETURNING v",
    ] {
        twins.exchange(&[Message::parse("", sql, &[]), Message::describe(b'S', "")]).ok();
    }
    for sql in READS {
        let mixed = Message::bind_formats("", "", &[], &[], &[1, 0]);
        twins
            .exchange(&[Message::parse("", sql, &[]), mixed, Message::describe(b'P', ""), Message::execute("", 0)])
            .ok();
    }
}

#[test]
fn a_named_statement_follows_ddl() {
    let mut twins = Twins::new();
    twins.ok("CREATE TABLE later (k int); INSERT INTO later SELECT generate_series(1, 8)");
    twins.exchange(&[Message::parse("all", "SELECT * FROM later ORDER BY k", &[])]).ok();
    twins.exchange(&execute("all", &[])).ok();
    twins.ok("SELECT create_distributed_table('later', 'k')");
    assert_eq!(twins.exchange(&execute("all", &[])).rows.len(), 8);
    twins.ok("ALTER TABLE later ADD COLUMN more int");
    assert_eq!(twins.exchange(&execute("all", &[])).code(), Some("0A000"), "the result's type has changed");
}

#[test]
fn portals_stop_at_their_row_limit_and_take_turns() {
    let mut twins = Twins::new();
    for sql in READS {
        twins.exchange(&[Message::parse("", sql, &[]), Message::bind("", "", &[]), Message::execute("", 3)]).ok();
        twins.ok("BEGIN");
        twins.exchange(&[Message::parse("", sql, &[]), Message::bind("a", "", &[]), Message::bind("b", "", &[])]).ok();
        assert_eq!(twins.exchange(&[Message::execute("a", 3), Message::execute("b", 1)]).trace, "DDDsDsZ");
        twins.ok("SELECT count(*) FROM t");
        twins.exchange(&[Message::execute("a", 5), Message::execute("b", 2), Message::execute("a", 5)]).ok();
        twins.exchange(&[Message::execute("b", 0), Message::close(b'P', "b")]).ok();
        twins.ok("COMMIT");
        assert_eq!(twins.exchange(&[Message::execute("a", 1)]).code(), Some("34000"));
    }
    let [parse, bind, _] = unnamed("INSERT INTO t VALUES (11), (12), (13), (14) RETURNING k");
    twins.exchange(&[parse, bind, Message::execute("", 1)]).ok();
    assert_eq!(twins.ok("SELECT count(*) FROM t").lines(), ["12"], "a write runs whole at the first Execute");
}

#[test]
fn a_pipeline_is_one_transaction_up_to_its_sync() {
    let mut twins = Twins::new();
    let insert = |keys: &[i32]| keys.iter().flat_map(|key| execute("add", &[&key.to_string()])).collect::<Vec<_>>();
    twins.exchange(&[Message::parse("add", "INSERT INTO t VALUES ($1)", &[])]).ok();
    twins.exchange(&[insert(&[11, 12, 13, 14]), unnamed("SELECT count(*) FROM t").into()].concat()).ok();

    let skipped = Message::parse("skipped", "SELECT 1", &[]);
    let failed = twins.exchange(&[insert(&[21, 22, 23, 24, 3, 25]), vec![skipped]].concat());
    assert_eq!((failed.code(), failed.tags.len()), (Some("23505"), 4));
    assert_eq!(twins.exchange(&execute("skipped", &[])).code(), Some("26000"));

    let batches = [&[31, 32][..], &[33, 34, 3], &[35, 36]].map(|keys| [insert(keys), vec![Message::sync()]].concat());
    twins.client.send(&batches.concat());
    twins.oracle.send(&batches.concat());
    let failures = [(); 3].map(|()| twins.both(|client| client.answer()).error.is_some());
    assert_eq!(failures, [false, true, false]);

    let explicit = [unnamed("BEGIN").into(), insert(&[41, 42]), unnamed("COMMIT").into(), insert(&[43, 3])].concat();
    assert_eq!(twins.exchange(&explicit).code(), Some("23505"));
    assert_eq!(twins.ok("SELECT k FROM t WHERE k > 20 ORDER BY k").lines(), ["31", "32", "35", "36", "41", "42"]);

    assert_eq!(twins.exchange(&insert(&Vec::from_iter(1000..1500))).tags.len(), 500);
}

#[test]
fn flush_sends_the_answers_and_commits_nothing() {
    let mut twins = Twins::new();
    twins.both(|client| {
        client.send(&[&unnamed("DELETE FROM t")[..], &[Message::flush()]].concat());
        client.answer_until(b"CE")
    });
    assert_eq!(twins.site.client().number("SELECT count(*) FROM t"), 8);
    twins.exchange(&[]).ok();
    assert_eq!(twins.site.client().number("SELECT count(*) FROM t"), 0);
}

#[test]
fn notices_come_once_and_errors_keep_their_fields() {
    let mut twins = Twins::new();
    twins.ok(
        "CREATE FUNCTION shout(n int) RETURNS int LANGUAGE plpgsql AS 'BEGIN RAISE NOTICE ''%'', n; RETURN n; END'",
    );
    for mode in Mode::ALL {
        for (sql, count) in [
            ("DROP TABLE IF EXISTS nowhere", 1),
            ("CREATE TABLE IF NOT EXISTS t ()", 1),
            ("COMMIT", 1),
            ("SELECT sum(shout(k)) FROM t", 8),
            ("SELECT k FROM t ORDER BY v", 0),
        ] {
            let notices = twins.both(|client| client.run(sql, mode, &[])).ok().notices;
            assert_eq!(notices.len(), count, "{sql}: {notices:?}");
        }
    }
    let sql = "INSERT INTO t VALUES (20), (21), (3)";
    let (want, got) = (twins.oracle.error(sql), twins.client.error(sql));
    for field in "SVCMDstn".chars() {
        assert_eq!(got.get(field), want.get(field));
    }
}
