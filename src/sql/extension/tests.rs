use super::{Extension, SpreadClause};
use crate::sql::{Tokens, lex};

fn read(text: &str) -> crate::error::Result<Option<Extension>> {
    let mut list = Vec::new();
    lex(text, &mut list);
    Extension::read(Tokens { text, list: &list })
}

fn squeezed(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

fn range(points: &[&[&str]]) -> SpreadClause {
    SpreadClause::Range(points.iter().map(|point| point.iter().map(|&value| value.into()).collect()).collect())
}

#[test]
fn a_table_becomes_plain_sql_and_a_placement() {
    let hash = |columns, buckets| SpreadClause::Hash { columns, buckets };
    for (text, plain, spread) in [
        (
            "(a int PRIMARY KEY USING HASH WITH BUCKET_COUNT=3 NOT NULL)",
            "(a int PRIMARY KEY NOT NULL)",
            hash(1, Some(3)),
        ),
        (
            "(a int, PRIMARY KEY (a, b) USING HASH WITH (bucket_count = 8))",
            r#"(a int, PRIMARY KEY ("a", "b") )"#,
            hash(2, Some(8)),
        ),
        (
            "(PRIMARY KEY ((a, b) HASH, c DESC)) SPLIT INTO 4 TABLETS",
            r#"(PRIMARY KEY ("a", "b", "c") )"#,
            hash(2, Some(4)),
        ),
        ("(PRIMARY KEY (a DESC))", r#"(PRIMARY KEY ("a") )"#, range(&[])),
        (
            "(PRIMARY KEY (a, b)) SPLIT AT VALUES ((1), (2, 'x'))",
            "(PRIMARY KEY (a, b) )",
            range(&[&["1"], &["2", "'x'"]]),
        ),
    ] {
        let Ok(Some(Extension::Table { plain: found, key, .. })) = read(&format!("CREATE TABLE t {text}")) else {
            panic!("{text}")
        };
        assert_eq!(squeezed(&found), format!("CREATE TABLE t {plain}"));
        assert_eq!(key.unwrap().spread, Some(spread), "{text}");
    }
}

#[test]
fn an_index_becomes_a_plain_one() {
    for (text, plain, spread) in [
        (
            "GLOBAL INDEX ON t (a, b DESC) STORING (c)",
            "(a, b DESC) INCLUDE (c)",
            Some(SpreadClause::Hash { columns: 1, buckets: None }),
        ),
        ("GLOBAL INDEX ON t (a DESC)", "(a DESC)", Some(range(&[]))),
        (
            "INDEX ON t (a) WHERE split > 0 SPLIT AT VALUES (1), (2)",
            "(a) WHERE split > 0",
            Some(range(&[&["1"], &["2"]])),
        ),
        ("INDEX ON t USING hash (a)", r#"USING "hash" (a)"#, None),
    ] {
        let Ok(Some(Extension::Index(index))) = read(&format!("CREATE {text}")) else { panic!("{text}") };
        assert_eq!(squeezed(&index.sql("i", true)), format!(r#"CREATE INDEX "i" ON "t" {plain}"#));
        assert_eq!(index.key.spread, spread, "{text}");
    }
}

#[test]
fn postgres_keeps_its_own_words() {
    for text in [
        "CREATE TABLE t (index numeric(3), hash int, split int, PRIMARY KEY (hash, split), UNIQUE (index))",
        "CREATE TABLE t (a int, EXCLUDE USING hash (a WITH =)) PARTITION BY HASH (a)",
        "CREATE TABLE t (a) AS SELECT split at FROM u",
        "ALTER TABLE t ADD index int",
        "ALTER TABLE t ADD PRIMARY KEY USING INDEX i",
    ] {
        assert_eq!(read(text), Ok(None), "{text}");
    }
}

#[test]
fn no_part_of_a_statement_panics() {
    let text = "CREATE TABLE t ( a int UNIQUE USING HASH , INDEX i ( ( a ) , lower ( b ) ) USING HASH WITH ( bucket_count = 2 ) , \
                PRIMARY KEY ( ( a , , b ) HASH , ) ) SPLIT AT VALUES ( ( ) , , ( 1 ) )";
    let words = Vec::from_iter(text.split(' '));
    for (start, end) in (0..words.len()).flat_map(|start| (start..=words.len()).map(move |end| (start, end))) {
        let outcome = read(&[&words[..start], &words[end..]].concat().join(" "));
        assert!(outcome.err().is_none_or(|error| error.is_in("42")));
    }
}
