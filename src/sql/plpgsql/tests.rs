use super::*;

fn action(code: &str) -> PlAction {
    parse_program(&format!("BEGIN {code}; END")).unwrap().block.body.remove(0).action
}

#[test]
fn into_is_cut_out_wherever_it_stands() {
    for (code, sql) in [
        ("SELECT INTO STRICT r.a, b x, y FROM t", "SELECT x, y FROM t"),
        ("INSERT INTO t VALUES (1) RETURNING x, y INTO STRICT r.a, b", "INSERT INTO t VALUES (1) RETURNING x, y"),
    ] {
        let into = vec![vec!["r".into(), "a".into()], vec!["b".into()]];
        assert_eq!(action(code), PlAction::Sql { query: PlQuery::Static(sql.into()), into, is_strict: true });
    }
}

#[test]
fn the_kinds_of_for_loop_are_told_apart() {
    let kind = |head: &str| match action(&format!("FOR x IN {head} LOOP END LOOP")) {
        PlAction::Loop { kind, .. } => *kind,
        other => panic!("{other:?}"),
    };
    assert!(matches!(kind("REVERSE f(1)..2 BY 3"), PlLoop::Count { is_reverse: true, step: Some(_), .. }));
    assert!(matches!(kind("c(a := 1)"), PlLoop::Cursor { .. }));
    assert!(matches!(kind("VALUES (1)"), PlLoop::Rows { query: PlQuery::Static(_), .. }));
    assert!(matches!(kind("EXECUTE (q)"), PlLoop::Rows { query: PlQuery::Dynamic(..), .. }));
}

#[test]
fn code_that_is_cut_short_or_nests_too_deep_is_an_error() {
    let code = "<<a>> DECLARE c CURSOR (n int) FOR TABLE t; v t.x%TYPE := 1; BEGIN IF v > 0 THEN RAISE 'x %', v USING HINT = 'y'; \
                END IF; FETCH PRIOR FROM c INTO v; EXCEPTION WHEN OTHERS THEN GET STACKED DIAGNOSTICS v = MESSAGE_TEXT; END";
    assert!(parse_program(code).is_ok());
    assert!((0..code.len()).all(|end| parse_program(&code[..end]).is_err() || code[..end].trim_end().ends_with("END")));
    assert!(parse_program(&"BEGIN ".repeat(100_000)).is_err());
}

#[test]
fn only_a_read_of_many_rows_gets_a_limit() {
    assert_eq!(with_limit("SELECT a FROM t FOR UPDATE -- one", 1), "SELECT a FROM t FOR UPDATE LIMIT 1");
    for sql in
        ["SELECT 1", "SELECT a FROM t LIMIT ALL", "WITH c AS (SELECT 1) INSERT INTO t SELECT * FROM c RETURNING a"]
    {
        assert_eq!(with_limit(sql, 1), sql);
    }
}
