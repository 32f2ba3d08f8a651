//! Statements, portals and pipelines.

use super::{Pair, execute, unnamed};
use crate::support::{Message, Mode};

const READS: [&str; 4] = [
    "SELECT k, generate_series(1, 8) FROM t WHERE k = 2",
    "SELECT k, v FROM t ORDER BY k DESC",
    "SELECT k, v FROM t ORDER BY v",
    "SELECT a.k, count(*) FROM t a JOIN t b ON a.k >= b.k GROUP BY 1 ORDER BY 1",
];

#[test]
fn a_named_statement_is_routed_anew_at_each_bind() {
    let mut pair = Pair::new();
    let parse = Message::parse("find", "SELECT v, $2::text FROM t WHERE k = $1", &[20]);
    assert_eq!(pair.exchange(&[parse.clone(), Message::describe(b'S', "find")]).param_types, [20, 25]);
    for key in 0..=8i64 {
        pair.exchange(&execute("find", &[&key.to_string(), "x"])).ok();
        let binary = Message::bind_formats("", "find", &[1, 0], &[Some(&key.to_be_bytes()), None], &[0, 1]);
        pair.exchange(&[binary, Message::describe(b'P', ""), Message::execute("", 0)]).ok();
    }
    assert_eq!(pair.exchange(&[parse]).code(), Some("42P05"));
    assert_eq!(pair.exchange(&execute("find", &["1"])).code(), Some("08P01"));
    let long = Message::bind_formats("", "find", &[1], &[Some(&[0; 9]), None], &[]);
    assert_eq!(pair.exchange(&[long, Message::execute("", 0)]).code(), Some("22P03"));
    pair.exchange(&[Message::close(b'S', "find"), Message::close(b'S', "never made")]).ok();
    assert_eq!(pair.exchange(&execute("find", &["1", "x"])).code(), Some("26000"));
    assert_eq!(pair.exchange(&[Message::parse("bad", "SELECT nothing FROM t", &[])]).code(), Some("42703"));
    assert_eq!(pair.exchange(&execute("bad", &[])).code(), Some("26000"));
    assert_eq!(pair.exchange(&unnamed("SELECT 1; SELECT 2")).code(), Some("42601"));
}

#[test]
fn a_statement_is_described_as_it_was_written() {
    let mut pair = Pair::new();
    for sql in [
        "",
        "BEGIN",
        "SHOW TimeZone",
        "SELECT v FROM t ORDER BY k LIMIT $1",
        "SELECT avg(k), max(v) FROM t WHERE v > $1 HAVING count(*) > $2",
        "INSERT INTO t VALUES ($1, $2), ($3, $2)",
        "UPDATE t SET k = $1 RETURNING v",
    ] {
        pair.exchange(&[Message::parse("", sql, &[]), Message::describe(b'S', "")]).ok();
    }
    for sql in READS {
        let mixed = Message::bind_formats("", "", &[], &[], &[1, 0]);
        pair.exchange(&[Message::parse("", sql, &[]), mixed, Message::describe(b'P', ""), Message::execute("", 0)])
            .ok();
    }
}

#[test]
fn a_named_statement_follows_ddl() {
    let mut pair = Pair::new();
    pair.ok("CREATE TABLE later (k int); INSERT INTO later SELECT generate_series(1, 8)");
    pair.exchange(&[Message::parse("all", "SELECT * FROM later ORDER BY k", &[])]).ok();
    pair.exchange(&execute("all", &[])).ok();
    pair.ok("SELECT create_distributed_table('later', 'k')");
    assert_eq!(pair.exchange(&execute("all", &[])).rows.len(), 8);
    pair.ok("ALTER TABLE later ADD COLUMN more int");
    assert_eq!(pair.exchange(&execute("all", &[])).code(), Some("0A000"), "the result's type has changed");
}

#[test]
fn portals_stop_at_their_row_limit_and_take_turns() {
    let mut pair = Pair::new();
    for sql in READS {
        pair.exchange(&[Message::parse("", sql, &[]), Message::bind("", "", &[]), Message::execute("", 3)]).ok();
        pair.ok("BEGIN");
        pair.exchange(&[Message::parse("", sql, &[]), Message::bind("a", "", &[]), Message::bind("b", "", &[])]).ok();
        assert_eq!(pair.exchange(&[Message::execute("a", 3), Message::execute("b", 1)]).trace, "DDDsDsZ");
        pair.ok("SELECT count(*) FROM t");
        pair.exchange(&[Message::execute("a", 5), Message::execute("b", 2), Message::execute("a", 5)]).ok();
        pair.exchange(&[Message::execute("b", 0), Message::close(b'P', "b")]).ok();
        pair.ok("COMMIT");
        assert_eq!(pair.exchange(&[Message::execute("a", 1)]).code(), Some("34000"));
    }
    let [parse, bind, _] = unnamed("INSERT INTO t VALUES (11), (12), (13), (14) RETURNING k");
    pair.exchange(&[parse, bind, Message::execute("", 1)]).ok();
    assert_eq!(pair.ok("SELECT count(*) FROM t").lines(), ["12"], "a write runs whole at the first Execute");
}

#[test]
fn portals_and_cursors_are_one_thing() {
    let mut pair = Pair::new();
    for sql in READS {
        pair.ok("BEGIN");
        let parse = Message::parse("", sql, &[]);
        let binary = Message::bind_formats("early", "", &[], &[], &[1]);
        pair.exchange(&[parse.clone(), binary, Message::bind("fresh", "", &[])]).ok();
        pair.exchange(&[parse, Message::bind("begun", "", &[]), Message::execute("begun", 2)]).ok();
        pair.ok(&format!("DECLARE c NO SCROLL CURSOR FOR {sql}"));
        pair.ok("UPDATE t SET v = 'changed'; DELETE FROM t WHERE k = 2");
        for name in ["fresh", "begun", "c"] {
            pair.ok(&format!("FETCH 2 FROM {name}"));
            pair.exchange(&[Message::describe(b'P', name), Message::execute(name, 1)]).ok();
            pair.exchange(&unnamed(&format!("MOVE 1 IN {name}"))).ok();
            pair.exchange(&[Message::execute(name, 0), Message::execute(name, 3)]).ok();
        }
        assert_eq!(pair.exchange(&[Message::execute("early", 100)]).rows.len(), 8);
        pair.ok("CLOSE begun");
        pair.exchange(&[Message::close(b'P', "c")]).ok();
        assert_eq!(pair.both(|client| client.query("FETCH c")).code(), Some("34000"));
        pair.ok("ROLLBACK");
    }
    let [parse, _, _] = unnamed(READS[1]);
    let write = unnamed("DELETE FROM t").into();
    let pipeline = [vec![parse, Message::bind("before", "", &[])], write, vec![Message::execute("before", 0)]];
    assert_eq!(pair.exchange(&pipeline.concat()).rows.len(), 8);
}

#[test]
fn a_pipeline_is_one_transaction_up_to_its_sync() {
    let mut pair = Pair::new();
    let insert = |keys: &[i32]| keys.iter().flat_map(|key| execute("add", &[&key.to_string()])).collect::<Vec<_>>();
    pair.exchange(&[Message::parse("add", "INSERT INTO t VALUES ($1)", &[])]).ok();
    pair.exchange(&[insert(&[11, 12, 13, 14]), unnamed("SELECT count(*) FROM t").into()].concat()).ok();

    let skipped = Message::parse("skipped", "SELECT 1", &[]);
    let failed = pair.exchange(&[insert(&[21, 22, 23, 24, 3, 25]), vec![skipped]].concat());
    assert_eq!((failed.code(), failed.tags.len()), (Some("23505"), 4));
    assert_eq!(pair.exchange(&execute("skipped", &[])).code(), Some("26000"));

    let batches = [&[31, 32][..], &[33, 34, 3], &[35, 36]].map(|keys| [insert(keys), vec![Message::sync()]].concat());
    pair.client.send(&batches.concat());
    pair.oracle.send(&batches.concat());
    let failures = [(); 3].map(|()| pair.both(|client| client.answer()).error.is_some());
    assert_eq!(failures, [false, true, false]);

    let explicit = [unnamed("BEGIN").into(), insert(&[41, 42]), unnamed("COMMIT").into(), insert(&[43, 3])].concat();
    assert_eq!(pair.exchange(&explicit).code(), Some("23505"));
    assert_eq!(pair.ok("SELECT k FROM t WHERE k > 20 ORDER BY k").lines(), ["31", "32", "35", "36", "41", "42"]);

    assert_eq!(pair.exchange(&insert(&Vec::from_iter(1000..1500))).tags.len(), 500);
}

#[test]
fn flush_sends_the_answers_and_commits_nothing() {
    let mut pair = Pair::new();
    pair.both(|client| {
        client.send(&[&unnamed("DELETE FROM t")[..], &[Message::flush()]].concat());
        client.answer_until(b"CE")
    });
    assert_eq!(pair.site.client().number("SELECT count(*) FROM t"), 8);
    pair.exchange(&[]).ok();
    assert_eq!(pair.site.client().number("SELECT count(*) FROM t"), 0);
}

#[test]
fn notices_come_once_and_errors_keep_their_fields() {
    let mut pair = Pair::new();
    pair.ok(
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
            let notices = pair.both(|client| client.run(sql, mode, &[])).ok().notices;
            assert_eq!(notices.len(), count, "{sql}: {notices:?}");
        }
    }
    let sql = "INSERT INTO t VALUES (20), (21), (3)";
    let (want, got) = (pair.oracle.error(sql), pair.client.error(sql));
    for field in "SVCMDstn".chars() {
        assert_eq!(got.get(field), want.get(field));
    }
}
