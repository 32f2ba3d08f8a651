use super::*;
use crate::sql::tests::with_tokens;
use crate::sql::tree::Name;

fn names(list: &[Name]) -> String {
    list.iter().map(|name| name.to_string().replace('"', "")).collect::<Vec<_>>().join(" ")
}

#[test]
fn relations_are_found_and_columns_are_not() {
    for (text, reads, writes) in [
        ("SELECT x, y FROM a p, ONLY (s.b) JOIN c USING (x), LATERAL f(x, y), d WHERE x IN (y, z)", "a s.b c d", ""),
        ("SELECT FROM ((SELECT x, y FROM a) p JOIN b ON ARRAY[x, y] = z), (VALUES (x), (y)) v, a", "a b", ""),
        ("SELECT extract(day FROM x), trim(FROM (TABLE a)), x IS DISTINCT FROM y, 1 AS from, p.join FROM b", "a b", ""),
        ("SELECT FROM a loop JOIN b ON collation for (x) = p.where, c ORDER BY x, y FOR UPDATE OF z", "a b c", ""),
        ("SELECT x delete FROM a, b", "a b", "a"),
        ("DECLARE v z.x%TYPE; BEGIN FOR r IN SELECT * FROM a LOOP RAISE NOTICE '%', x; END LOOP; END", "a", ""),
        ("SELECT x, y FROM a INTO v, w; EXECUTE q USING v", "a", ""),
        ("INSERT INTO a (x) SELECT x FROM b ON CONFLICT (x) DO UPDATE SET x = 1, y = 2", "b", "a"),
        ("UPDATE ONLY a AS p SET x = 1, y = 2 FROM b, c RETURNING x, y", "b c", "a"),
        ("WITH w AS (DELETE FROM a USING (b JOIN c USING (x)), d) TABLE w", "a b c d w", "a"),
        ("MERGE INTO a USING b ON x WHEN MATCHED THEN UPDATE SET x = 1, y = 2", "b", "a"),
        ("TRUNCATE TABLE a, ONLY b; COPY c (x) FROM 'f'; COPY d TO 'f'; LOCK e, f", "d e f", "a b c"),
        ("CREATE RULE r AS ON UPDATE TO z DO UPDATE a SET x = 1", "", "a"),
    ] {
        let found = with_tokens(text, scan);
        assert_eq!((&*names(&found.reads), &*names(&found.writes)), (reads, writes), "{text}");
    }
}

#[test]
fn calls_and_the_clock() {
    let text = "FOR i IN 1..f(s.g(1), f()) LOOP INSERT INTO t (a) SELECT pg_catalog.now(), s.now(), now, \
        current_time(2) AS current_date, t.localtime, localtimestamp; END LOOP";
    with_tokens(text, |tokens| {
        let found = scan(tokens);
        assert_eq!(names(&found.calls), "f s.g pg_catalog.now s.now");
        let clock: Vec<_> = found.clock.iter().map(|&span| tokens.source(span)).collect();
        assert_eq!(clock, ["pg_catalog.now()", "current_time(2)", "localtimestamp"]);
    });
}

#[test]
fn settings() {
    let text = "BEGIN SET LOCAL App.X = 1; UPDATE t SET a = 1; IF a THEN RESET TIME ZONE; END IF; \
        PERFORM pg_catalog.set_config('a' || b, f(1, 2), true); END";
    with_tokens(text, |tokens| {
        let show = |change: &SettingChange| match change {
            SettingChange::Statement { name, local } => format!("{name} {local}"),
            SettingChange::Call { name, local } => format!("{} {}", tokens.source(*name), tokens.source(*local)),
        };
        let found: Vec<_> = scan(tokens).settings.iter().map(show).collect();
        assert_eq!(found, ["app.x true", "timezone false", "'a' || b true"]);
    });
}

#[test]
fn effects() {
    for (text, expected) in [
        ("RETURN QUERY EXECUTE format('%s', a)", "dynamic"),
        ("EXECUTE function", "dynamic"),
        ("CREATE TRIGGER g AFTER INSERT ON t EXECUTE FUNCTION f(); GRANT EXECUTE ON FUNCTION f TO r", "ddl"),
        ("IF a THEN CREATE TEMP TABLE t (); END IF", "ddl temporary"),
        ("CREATE TABLE pg_temp.t ()", "ddl temporary"),
        ("BEGIN NOTIFY c; END", "notifies"),
        ("PERFORM pg_notify('c', '')", "notifies"),
        ("SELECT CASE WHEN a THEN comment ELSE notify END, t.execute INTO temp FROM t", ""),
    ] {
        let it = with_tokens(text, scan);
        let flags = [
            (it.dynamic, "dynamic"),
            (!it.ddl.is_empty(), "ddl"),
            (it.temporary, "temporary"),
            (it.notifies, "notifies"),
        ];
        let found: Vec<_> = flags.into_iter().filter_map(|(set, name)| set.then_some(name)).collect();
        assert_eq!(found.join(" "), expected, "{text}");
    }
}
