use super::*;
use crate::sql::{command::*, tests::with_tokens, tree::Name};

fn check<const N: usize>(cases: [(&str, Command); N]) {
    for (text, expected) in cases {
        assert_eq!(with_tokens(text, classify), expected, "{text}");
    }
}

fn name(name: &str) -> Name {
    Name { schema: None, name: name.into() }
}

#[test]
fn transactions() {
    use {Command::Transaction, TransactionCommand::*};
    let modes = Modes { isolation: Some(Isolation::Serializable), read_only: Some(true), deferrable: Some(false) };
    check([
        (
            "BEGIN WORK ISOLATION LEVEL SERIALIZABLE, READ ONLY NOT DEFERRABLE",
            Transaction(Begin { tag: "BEGIN", modes }),
        ),
        ("END TRANSACTION AND CHAIN", Transaction(Commit { chain: true })),
        ("ABORT AND NO CHAIN", Transaction(Rollback { chain: false })),
        ("ROLLBACK TO SAVEPOINT \"A\"", Transaction(RollbackTo("A".into()))),
        ("RELEASE savepoint", Transaction(Release("savepoint".into()))),
        ("SET transaction_read_only = on", Transaction(SetModes(Modes { read_only: Some(true), ..Modes::default() }))),
        (
            "SET LOCAL transaction_isolation TO 'Read Committed'",
            Transaction(SetModes(Modes { isolation: Some(Isolation::ReadCommitted), ..Modes::default() })),
        ),
        ("COMMIT PREPARED 'g'", Command::Unsupported("COMMIT PREPARED")),
        ("PREPARE TRANSACTION 'g'", Command::Unsupported("PREPARE TRANSACTION")),
    ]);
}

#[test]
fn settings() {
    let set = |name: &str, local, reset| Command::Set { names: vec![name.into()], local, reset, tag: "SET" };
    check([
        ("SET \"App\".Tenant TO 1, 2", set("app.tenant", false, false)),
        ("SET LOCAL TIME ZONE LOCAL", set("timezone", true, true)),
        ("SET local.a = DEFAULT", set("local.a", false, true)),
        ("SET SESSION AUTHORIZATION r", set("session_authorization", false, false)),
        ("SET SESSION SCHEMA 's'", set("search_path", false, false)),
        ("SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY", set("default_transaction_read_only", false, false)),
        ("RESET ROLE", Command::Set { names: vec!["role".into()], local: false, reset: true, tag: "RESET" }),
        ("RESET ALL", Command::ResetAll),
        (
            "SET CONSTRAINTS a, b DEFERRED",
            Command::SetConstraints(crate::sql::command::ConstraintModes {
                names: vec![name("a"), name("b")],
                names_end: 5,
                is_deferred: true,
            }),
        ),
        ("SHOW TRANSACTION ISOLATION LEVEL", Command::Show("transaction_isolation".into())),
        ("DISCARD TEMPORARY", Command::Discard(DiscardTarget::Temp)),
    ]);
}

#[test]
fn statements_and_cursors() {
    let fetch = |name: &str, direction| Command::Fetch { name: name.into(), skip: false, direction };
    check([
        ("", Command::Empty),
        ("(TABLE t)", Command::Query),
        ("EXPLAIN (TABLE t)", Command::Explain { analyze: false, format: "text".into(), statement: Span::new(1, 5) }),
        (
            "EXPLAIN (ANALYZE, FORMAT json) TABLE t",
            Command::Explain { analyze: true, format: "json".into(), statement: Span::new(7, 9) },
        ),
        (
            "PREPARE p (int, text) AS TABLE t",
            Command::Prepare { name: "p".into(), types: Some(Span::new(3, 6)), statement: Span::new(8, 10) },
        ),
        (
            "EXECUTE p (1, f(2))",
            Command::Execute { name: "p".into(), arguments: vec![Span::new(3, 4), Span::new(5, 9)] },
        ),
        ("DEALLOCATE PREPARE ALL", Command::Deallocate(None)),
        (
            "DECLARE c NO SCROLL CURSOR WITH HOLD FOR TABLE t",
            Command::Declare { name: "c".into(), binary: false, scroll: false, hold: true, query: Span::new(8, 10) },
        ),
        ("FETCH next", fetch("next", Direction::Forward(Some(1)))),
        ("FETCH 10 c", fetch("c", Direction::Forward(Some(10)))),
        ("FETCH FORWARD ALL FROM c", fetch("c", Direction::Forward(None))),
        ("FETCH 0 IN c", fetch("c", Direction::Other)),
        ("FETCH BACKWARD c", fetch("c", Direction::Other)),
        ("LOCK TABLE ONLY a, b IN SHARE MODE", Command::Lock(vec![name("a"), name("b")])),
        ("DO LANGUAGE plperl $$ $$", Command::Do { body: 3, language: "plperl".into() }),
        ("UNLISTEN *", Command::Listen { listens: false, channel: None }),
        ("CALL p()", Command::Call { name: name("p"), arguments: Vec::new() }),
    ]);
}

#[test]
fn definitions() {
    let query = Span::new(8, 10);
    check([
        (
            "CREATE TEMP TABLE t (a) AS TABLE u WITH NO DATA",
            Command::CreateAs {
                name: name("t"),
                materialized: false,
                temporary: true,
                query,
                from_execute: false,
                with_data: false,
            },
        ),
        ("CREATE TABLE t (a int GENERATED ALWAYS AS IDENTITY)", Command::Ddl { temporary: false }),
        ("CREATE VIEW pg_temp.v AS SELECT 1", Command::Ddl { temporary: true }),
        (
            "CREATE UNIQUE INDEX CONCURRENTLY ON t (a)",
            Command::Concurrently { kind: ConcurrentDdl::CreateIndex { unique: true }, keyword: 3 },
        ),
        (
            "ALTER TABLE t DETACH PARTITION p CONCURRENTLY",
            Command::Concurrently { kind: ConcurrentDdl::DetachPartition, keyword: 6 },
        ),
        ("REFRESH MATERIALIZED VIEW CONCURRENTLY m", Command::Refresh { name: name("m"), with_data: true }),
        ("DROP DATABASE d", Command::Unsupported("DROP DATABASE")),
        ("VACUUM ANALYZE t", Command::Maintenance(MaintenanceKind::Vacuum)),
        (
            "REINDEX (VERBOSE) TABLE CONCURRENTLY t",
            Command::Maintenance(MaintenanceKind::Reindex(Some(ReindexTarget::Table(name("t"))))),
        ),
        ("TRUNCATE t CASCADE", Command::Truncate { cascade: true }),
    ]);
}

#[test]
fn old_copy_options_read_as_modern_ones() {
    let copy = |text| match with_tokens(text, classify) {
        Command::Copy(copy) => *copy,
        other => panic!("{other:?}"),
    };
    let old = copy("COPY t (a, b) TO STDOUT WITH CSV HEADER NULL AS '' FORCE QUOTE a, b");
    assert_eq!(old, copy("COPY t (a, b) TO STDOUT (FORMAT csv, HEADER, NULL '', FORCE_QUOTE (a, b))"));
    assert_eq!(old.subject, CopySubject::Table { name: name("t"), columns: vec!["a".into(), "b".into()] });
    assert_eq!(old.options[0], CopyOption { name: "format".into(), value: CopyValue::Text("csv".into()) });
    assert_eq!((old.from, old.client, old.options.len()), (false, true, 4));
    let file = copy("COPY t FROM PROGRAM 'p' WHERE a > 1");
    assert_eq!((file.from, file.client, file.filter), (true, false, Some(Span::new(6, 9))));
}

#[test]
fn near_misses_are_unknown() {
    for text in [
        "BEGIN READ ONLY,",
        "BEGIN , READ ONLY",
        "START",
        "COMMIT now",
        "ABORT TO s",
        "SAVEPOINT select",
        "SET TRANSACTION",
        "SET transaction_read_only = o",
        "RESET ALL a",
        "DISCARD",
        "CLOSE a, b",
        "FETCH ABSOLUTE c",
        "EXECUTE p ()",
        "EXECUTE p (1,)",
        "PREPARE p (1) AS SELECT",
        "PREPARE p AS COMMIT",
        "COPY (SELECT) FROM STDIN",
        "COPY t TO STDOUT WHERE a",
        "COPY t FROM STDIN (FORMAT csv) HEADER",
        "SELEC 1",
    ] {
        check([(text, Command::Unknown)]);
    }
}
