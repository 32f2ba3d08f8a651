use crate::sql::{
    tests::{describe, with_tokens},
    tree::*,
    *,
};

fn with_query(text: &str, f: impl FnOnce(Tokens, &Query)) {
    with_tokens(text, |tokens| f(tokens, &parse(tokens).unwrap_or_else(|reason| panic!("{text}: {}", reason.0))));
}

fn select(query: &Query) -> &Select {
    let Body::Select(select) = &query.body else { panic!("{query:?}") };
    select
}

fn join<T>(items: impl IntoIterator<Item = T>, separator: &str, show: impl FnMut(T) -> String) -> String {
    items.into_iter().map(show).collect::<Vec<_>>().join(separator)
}

/// Columns, then calls, then subqueries.
fn mentioned(tokens: Tokens, expr: &Expr) -> String {
    let columns = expr.columns().map(|column| column.parts.join(".") + if column.star { ".*" } else { "" });
    let calls = expr.calls().map(|call| format!("{}()", call.name.name));
    let subqueries = expr.subqueries().map(|query| format!("<{}>", tokens.source(query.span)));
    join(columns.chain(calls).chain(subqueries), " ", |text| text)
}

#[test]
fn expressions_mention_all_they_use_and_nothing_else() {
    for (text, expected) in [
        ("top + interval - regexp.anti + U&\"d\\0061t\"", "top interval regexp.anti dat"),
        ("current_user || current_schema || localtime(2) || date '2000-01-01' || interval(2) '1 s'", ""),
        ("f(g(a), n => b, VARIADIC c::double precision[])", "a b c f() g()"),
        ("(f(a)).b[c:][:d].e || t.*::text", "a c d t.* f()"),
        ("a NOT BETWEEN SYMMETRIC b AND c AND d ISNULL OR e IS NOT DISTINCT FROM f", "a b c d e f"),
        ("a SIMILAR TO b ESCAPE c OR d ILIKE ALL (e) OR f OPERATOR(s.=) ANY (g)", "a b c d e f g"),
        ("~ a COLLATE s.\"C\" AT TIME ZONE b <=> c AT LOCAL", "a b c"),
        ("CASE a WHEN b THEN ARRAY[[1, c], [d, 2]] ELSE ROW(1, CAST(e AS s.t(4))) END", "a b c d e"),
        ("extract(year FROM a) + position(b IN c)", "a b c extract() position()"),
        ("trim(both a FROM b) || substring(c SIMILAR d ESCAPE e)", "a b c d e trim() substring()"),
        ("normalize(a, nfc) IS NFC NORMALIZED", "a normalize()"),
        ("xmlelement(name a, xmlattributes(b AS c), d)", "b d xmlelement() xmlattributes()"),
        ("json_value(a, '$' PASSING b AS c RETURNING int DEFAULT d ON ERROR)", "a b d json_value()"),
        ("json_objectagg(a VALUE b ABSENT ON NULL) || json_object(c : d)", "a b c d json_objectagg() json_object()"),
        ("json_array(SELECT a FROM t RETURNING jsonb)", "json_array() <SELECT a FROM t>"),
        ("sum(a) OVER (w ORDER BY b RANGE BETWEEN f() PRECEDING AND CURRENT ROW EXCLUDE TIES)", "a b sum() f()"),
        ("a IN (1, 2, b, 3, (TABLE u)) OR EXISTS (SELECT c)", "a b <TABLE u> <SELECT c>"),
        ("((SELECT a) UNION (SELECT b)) + ((SELECT c) + d)", "d <(SELECT a) UNION (SELECT b)> <SELECT c>"),
        ("a = ANY (VALUES (1), (2)) AND ARRAY((SELECT)) = (values)", "a values <VALUES (1), (2)> <SELECT>"),
    ] {
        with_query(&format!("SELECT {text} end FROM t"), |tokens, query| {
            let [Item::Expr { expr, alias, .. }] = &select(query).items[..] else { panic!("{text}") };
            assert_eq!((tokens.source(expr.span), alias.as_deref()), (text, Some("end")));
            assert_eq!(mentioned(tokens, expr), expected, "{text}");
        });
    }
}

#[test]
fn calls_have_exact_parts() {
    let first = "s.f(DISTINCT a, (b) ORDER BY c) FILTER (WHERE d > 1) OVER (PARTITION BY t.e, f + 1)";
    with_query(
        &format!("SELECT WHERE {first} + count(*) OVER w + mode() WITHIN GROUP (ORDER BY a)"),
        |tokens, query| {
            let [f, count, mode] = Vec::from_iter(query.body.filter().unwrap().calls())[..] else { panic!() };
            let args = |call: &Call| join(&call.args, "|", |&span| tokens.source(span).into());
            assert_eq!((tokens.source(f.span), &*args(f), f.distinct, f.ordered), (first, "a|(b)", true, true));
            assert_eq!(tokens.source(f.filter.unwrap()), "d > 1");
            assert_eq!(join(&f.over.as_ref().unwrap().partition, " ", |column| column.parts.join(".")), "t.e");
            assert_eq!((tokens.source(count.span), &*args(count), count.ordered), ("count(*) OVER w", "*", false));
            assert_eq!((&*args(mode), mode.ordered, mode.over.is_none()), ("", true, true));
        },
    );
}

fn tree(tokens: Tokens, expr: &Expr) -> String {
    let name = match &expr.kind {
        ExprKind::Column(column) => return tokens.source(column.span).into(),
        ExprKind::Const(constant) => return describe(tokens, constant),
        ExprKind::Subquery(query) => return format!("<{}>", tokens.source(query.span)),
        ExprKind::Compare(comparison) => format!("{comparison:?}"),
        ExprKind::In(list) => {
            let element = |it: Option<Constant>| it.map_or("?".into(), |it| describe(tokens, &it));
            format!(
                "In[{}]{}",
                join(tokens.constants(&list.elements), ",", element),
                join(list.row_width, "", |it| it.to_string())
            )
        }
        ExprKind::Cast(_) => "Cast".into(),
        ExprKind::Array(_) => "Array".into(),
        ExprKind::Field(name) => format!(".{name}"),
        ExprKind::Call(call) => call.name.name.clone(),
        ExprKind::Other => "?".into(),
        other => format!("{other:?}"),
    };
    format!("{name}({})", join(&expr.operands, " ", |operand| tree(tokens, operand)))
}

#[test]
fn operators_nest_as_in_postgres() {
    for (text, expected) in [
        ("((t.a) = -1 AND ($2::int = b)) AND c = d", "And(Equal(t.a -1) Equal(#1::int4 b) Equal(c d))"),
        ("a OR b AND c > 3 OR (d OR e)", "Or(a And(b Above(c 3)) d e)"),
        ("a IN (1, NULL)", "In[1,null](a)"),
        ("a IN (1, b)", "In[1,?](a b)"),
        ("a = ANY (ARRAY['x']::uuid[])", "In['x'::uuid](a Cast(Array()))"),
        ("a = SOME ($1) AND b", "And(InArray(a #0) b)"),
        ("a IN ((SELECT 1)) AND b = ANY (TABLE u)", "And(InSubquery(a <SELECT 1>) InSubquery(b <TABLE u>))"),
        ("(a, b) = ROW(1, f(2, c))", "Equal(Row(a b) Row(1 f(c)))"),
        ("(a, b) IN ((1, 2), (3, 4))", "In[?,?]2(Row(a b))"),
        ("(a, b) IN ((1, 2), c, (3, 4))", "In[?,?,?](Row(a b) c)"),
        ("(t.*, a) = (1, (u).*)", "Equal(?(t.* a) ?(1 AllFields(u)))"),
        ("a BETWEEN 1 AND b AND t.and = 1", "And(Between(a 1 b) Equal(t.and 1))"),
        ("a NOT BETWEEN 1 AND 2 OR a BETWEEN SYMMETRIC 1 AND 2", "Or(?(a 1 2) ?(a 1 2))"),
        ("CASE WHEN a = 1 AND b THEN 1 END", "?(And(Equal(a 1) b))"),
        ("NOT a = 1 AND NOT NOT b AND NOT EXISTS (TABLE u)", "And(Not(Equal(a 1)) ?(b) Not(Exists(<TABLE u>)))"),
        ("a NOT IN (1) OR a <> 1 OR a = ALL ($1) OR a < ANY ($1)", "Or(?(a) ?(a 1) ?(a #0) ?(a #0))"),
        ("a = 1 IS FALSE", "?(Equal(a 1))"),
        ("a IS DISTINCT FROM b = 1 AND c", "And(?(a Equal(b 1)) c)"),
        ("- a + 2 * b <= -1::int", "AtMost(Op(a 2 b) Op(1::int4))"),
        ("a[1] = b::text COLLATE c", "Equal(?(a) Op(Cast(b)))"),
        ("(a).b < c LIKE d", "Below(.b(a) ?(c d))"),
        ("a + NOT b = 1", "Op(a Not(Equal(b 1)))"),
        ("a IN (1) = false", "Equal(In[1](a) ?())"),
        ("b = a IN (1)::text", "Equal(b Cast(In[1](a)))"),
        ("b + a IN (1)", "In[1](Op(b a))"),
        ("a = ANY ($1) = b", "Equal(InArray(a #0) b)"),
        ("a = ANY ($1)::int::bool", "?(a #0 Cast(Cast(?())))"),
        ("a = ANY (ARRAY[1] || b)", "InArray(a Op(Array() b))"),
        ("(a = 1 AND b)::text", "Cast(And(Equal(a 1) b))"),
        ("(a = 1 AND b, DEFAULT)", "Row(And(Equal(a 1) b) Default())"),
        ("a OPERATOR(s.=) 1", "Op(a 1)"),
    ] {
        with_tokens(text, |tokens| {
            let expr = parse_expression(tokens).unwrap_or_else(|reason| panic!("{text}: {}", reason.0));
            assert_eq!((&*tree(tokens, &expr), expr.span), (expected, tokens.all()), "{text}");
        });
    }
    with_query("SELECT WHERE (a > f(1) AND (b OR c)) AND (SELECT) AND NOT a = ANY (b)", |tokens, query| {
        let conjuncts = query.body.filter().unwrap().conjuncts();
        assert_eq!(
            join(conjuncts, "; ", |it| tokens.source(it.span).into()),
            "a > f(1); (b OR c); (SELECT); NOT a = ANY (b)"
        );
    });
}

#[test]
fn constants_in_lists_take_no_nodes() {
    for (start, element, end) in [
        ("a IN (", "-1, ", "1)"),
        ("a = ANY (ARRAY[", "'x'::text, ", "$1])"),
        ("(a, b) IN (", "(1, 2), ", "(1, 2))"),
        ("coalesce(", "1 + 1, ", "a)"),
    ] {
        let text = format!("{start}{}{end}", element.repeat(10_000));
        assert!(with_tokens(&text, |tokens| parse_expression(tokens).unwrap().nodes().count()) <= 4, "{start}");
    }
}

fn joined(tokens: Tokens, item: &FromItem) -> String {
    let relation = |relation: &Relation| {
        let (text, alias) = match relation {
            Relation::Table(table) => (table.name.name.clone(), &table.alias),
            Relation::Subquery { query, alias, .. } => (format!("<{}>", tokens.source(query.span)), alias),
            Relation::Function { call, name, alias, .. } => (format!("{name}{{{}}}", mentioned(tokens, call)), alias),
            Relation::Nested { item, alias, .. } => (format!("({})", joined(tokens, item)), alias),
        };
        text + &join(alias, "", |alias| format!(":{}{}", alias.name, join(&alias.columns, "", |it| format!(".{it}"))))
    };
    item.joins.iter().fold(relation(&item.first), |text, it| {
        let condition = match &it.condition {
            JoinCondition::Cross => String::new(),
            JoinCondition::On(condition) => join(condition.conjuncts(), ",", |it| tokens.source(it.span).into()),
            JoinCondition::Using(columns, alias) => {
                format!("using {}{}", columns.join(","), join(alias, "", |alias| format!(":{alias}")))
            }
            JoinCondition::Natural => "natural".into(),
        };
        format!("{text} {:?} {} [{condition}]", it.kind, relation(&it.relation))
    })
}

#[test]
fn joins_nest_as_in_postgres() {
    for (text, expected) in [
        ("t anti JOIN u global ON x AND y, ONLY (s.v) settings (a)", "t:anti Inner u:global [x,y], v:settings.a"),
        (
            "a LEFT JOIN b FULL OUTER JOIN c USING (k) ON x RIGHT JOIN d ON y",
            "a Left (b Full c [using k]) [x] Right d [y]",
        ),
        ("a CROSS JOIN b NATURAL LEFT JOIN c JOIN d ON x", "a Inner b [] Left c [natural] Inner d [x]"),
        ("a JOIN b USING (k) AS j JOIN c ON x", "a Inner b [using k:j] Inner c [x]"),
        ("a LEFT JOIN b CROSS JOIN c ON x", "a Left (b Inner c []) [x]"),
        ("((SELECT 1) s JOIN b ON x) j, LATERAL ((TABLE c)) AS l", "(<SELECT 1>:s Inner b [x]):j, <TABLE c>:l"),
        ("s.f(a) AS (b int, c text), unnest(d) WITH ORDINALITY u (e, n)", "f{a f()}:f.b.c, unnest{d unnest()}:u.e.n"),
        ("ROWS FROM (f(a) AS (b int), g()), current_date", "f{a f() g()}, current_date{}"),
        ("xmltable('/' PASSING a COLUMNS b int PATH c NOT NULL, n FOR ORDINALITY) x", "xmltable{a c xmltable()}:x"),
        ("json_table(a, '$' COLUMNS (b int, NESTED '$' COLUMNS (c text PATH '$')))", "json_table{a json_table()}"),
    ] {
        with_query(&format!("SELECT * FROM {text}"), |tokens, query| {
            assert_eq!(join(&select(query).from, ", ", |item| joined(tokens, item)), expected);
        });
    }
}

#[test]
fn clauses_have_exact_spans() {
    let with =
        "WITH RECURSIVE c (n) AS NOT MATERIALIZED (SELECT 1) SEARCH DEPTH FIRST BY n SET o CYCLE n SET z USING p";
    let source = "FROM ONLY t x TABLESAMPLE system (1) REPEATABLE ($1) WHERE a";
    let group_by = "GROUP BY DISTINCT a, GROUPING SETS ((), ROLLUP (b))";
    let body =
        format!("SELECT DISTINCT ON (a) *, t.*, (f(a)).* INTO TEMP u {source} {group_by} HAVING b WINDOW w AS ()");
    let tail = "ORDER BY a DESC, b USING < NULLS FIRST OFFSET 2 ROWS FETCH FIRST ($2) ROWS WITH TIES";
    let locking = "FOR NO KEY UPDATE OF t, u SKIP LOCKED FOR KEY SHARE";
    with_query(&format!("(({with} {body} {tail} {locking}))"), |tokens, query| {
        let (it, text) = (select(query), |span| tokens.source(span));
        assert_eq!(query.span, tokens.strip(tokens.all()));
        assert_eq!(text(query.with.as_ref().unwrap().span), with);
        assert_eq!(query.with.as_ref().unwrap().ctes[0].added_columns, ["o", "z", "p"]);
        assert_eq!(
            [query.body_span, it.source_span, query.locking.as_ref().unwrap().span].map(text),
            [&*body, source, locking]
        );
        assert_eq!([it.items_span, it.into.unwrap()].map(text), ["*, t.*, (f(a)).*", "INTO TEMP u"]);
        assert!(matches!(it.items[..], [Item::Star { .. }, Item::Star { .. }, Item::Expr { expands: true, .. }]));
        let Relation::Table(table) = &it.from[0].first else { panic!() };
        assert_eq!(text(table.span), &source[5..52]);
        let groups = it.group_by.as_ref().unwrap();
        assert_eq!((text(groups.span), groups.items.len(), groups.has_sets), (group_by, 2, true));
        assert_eq!(mentioned(tokens, &groups.items[1]), "b");
        assert_eq!(text(it.windows.as_ref().unwrap().span), "WINDOW w AS ()");
        let order: Vec<_> =
            query.order_by.iter().map(|it| (text(it.span), it.descending, it.nulls_first, it.custom)).collect();
        assert_eq!(order, [("a DESC", true, true, false), ("b USING < NULLS FIRST", false, true, true)]);
        let Some(Limit { count: Some(count), with_ties: true }) = &query.limit else { panic!() };
        assert_eq!([count.span, query.offset.as_ref().unwrap().span].map(text), ["($2)", "2"]);
    });
    with_query("SELECT LIMIT ALL", |_, query| {
        assert_eq!([select(query).items_span, select(query).source_span], [Span::at(1); 2]);
        assert!(query.limit.is_none());
    });
}

#[test]
fn set_operations_are_flat() {
    for (text, expected) in [
        ("SELECT 1 UNION ALL (TABLE t LIMIT 1) UNION ALL VALUES (2) LIMIT 3", "SELECT 1|TABLE t LIMIT 1|VALUES (2)"),
        ("SELECT 1 UNION ALL SELECT 2 INTERSECT ALL SELECT 3", "SELECT 1|SELECT 2|SELECT 3"),
        ("(SELECT a FROM t LIMIT 1) ORDER BY a", "SELECT a FROM t LIMIT 1"),
    ] {
        with_query(text, |tokens, query| {
            let Body::SetOperation(branches) = &query.body else { panic!("{text}") };
            assert_eq!(join(branches, "|", |it| tokens.source(it.span).into()), expected);
        });
    }
}

#[test]
fn writes() {
    let conflict = "ON CONFLICT (lower(s)) WHERE p DO UPDATE SET j[i] = excluded.j, (a, b) = (SELECT 1, 2) WHERE q";
    let insert = "INSERT INTO local AS x (a, r[1]) OVERRIDING USER VALUE VALUES (1, DEFAULT), (f(), 2)";
    with_query(&format!("{insert} {conflict} RETURNING a b"), |tokens, query| {
        let Body::Insert(it) = &query.body else { panic!() };
        assert_eq!((tokens.source(it.table.span), it.columns.join(",")), ("local AS x", "a,r".into()));
        assert_eq!((it.assigns_parts, it.overriding), (true, Some(Overriding::User)));
        let Body::Values(values) = &it.source.as_ref().unwrap().body else { panic!() };
        assert_eq!(join(&values.rows, "|", |&row| tokens.source(row).into()), "1, DEFAULT|f(), 2");
        assert_eq!(mentioned(tokens, &values.cells), "f()");
        let on_conflict = it.on_conflict.as_ref().unwrap();
        let show = |it: &Assignment| {
            format!(
                "{}: {}",
                it.columns.join(","),
                join(it.subscripts.iter().chain([&it.value]), " ", |expr| mentioned(tokens, expr))
            )
        };
        assert_eq!(join(&on_conflict.assignments, "; ", show), "j: i excluded.j; a,b: <SELECT 1, 2>");
        assert_eq!(tokens.source(on_conflict.span), conflict);
        assert_eq!(tokens.source(it.returning.as_ref().unwrap().span), "RETURNING a b");
    });
    with_query("DELETE FROM t x USING u, v WHERE CURRENT OF c", |_, query| {
        let Body::Delete(it) = &query.body else { panic!() };
        assert_eq!((it.using.len(), it.filter.is_some(), it.cursor.as_deref()), (2, false, Some("c")));
    });
    let clauses = [
        "WHEN MATCHED AND CASE WHEN a THEN b END THEN UPDATE SET a = 1, b = 2",
        "WHEN NOT MATCHED THEN INSERT DEFAULT VALUES",
        "WHEN NOT MATCHED BY SOURCE THEN DELETE",
    ];
    with_query(&format!("MERGE INTO t USING u JOIN v ON x ON t.a = u.a {}", clauses.join(" ")), |tokens, query| {
        let Body::Merge(it) = &query.body else { panic!() };
        assert_eq!((tokens.source(it.source_span), &*tree(tokens, &it.on)), ("u JOIN v ON x", "Equal(t.a u.a)"));
        assert_eq!(it.clauses.len(), clauses.len());
        assert_eq!(it.clauses.iter().map(|it| it.by_source).collect::<Vec<_>>(), [false, false, true]);
    });
}

#[test]
fn walk_reaches_every_query() {
    for template in [
        "WITH c AS @ SELECT DISTINCT ON (@) @ FROM @ s JOIN f(@) ON @, (t TABLESAMPLE m (@) CROSS JOIN @ u) WHERE @ \
         GROUP BY @ HAVING @ WINDOW w AS (ORDER BY @) ORDER BY @ OFFSET @ LIMIT @",
        "@ UNION VALUES (@)",
        "INSERT INTO t @ ON CONFLICT (a) DO UPDATE SET a[@] = @ WHERE @ RETURNING @",
        "WITH d AS (DELETE FROM t USING @ s WHERE @ RETURNING @) UPDATE t SET a = @ FROM @ s WHERE @ RETURNING @",
        "MERGE INTO t USING @ s ON @ WHEN MATCHED AND @ THEN UPDATE SET a = @ WHEN NOT MATCHED THEN INSERT VALUES (@)",
    ] {
        with_query(&template.replace('@', "(TABLE leaf)"), |_, query| {
            let mut starts = Vec::new();
            query.walk(&mut |query| starts.extend(matches!(query.body, Body::Table(_)).then_some(query.span.start)));
            assert_eq!((starts.len(), starts.is_sorted()), (template.matches('@').count(), true), "{template}");
        });
    }
}

#[test]
fn what_cannot_be_read_in_full_is_not_read() {
    for (text, reason) in [
        ("SELECT 1 end; DELETE FROM t", "unexpected \";\""),
        ("SELECT a b c FROM t", "unexpected \"c\""),
        ("SELECT (a]", "unexpected \"]\""),
        ("SELECT * FROM a JOIN b", "unexpected end of statement"),
        ("SELECT a BETWEEN b OR c AND d", "misplaced operator"),
        ("INSERT INTO t (a[f()]) VALUES (1)", "unexpected \"[\""),
        ("INSERT INTO t VALUES (1) ON CONFLICT ((TABLE u)) DO NOTHING", "cannot tell what \"TABLE\" stands for"),
    ] {
        assert_eq!(
            with_tokens(text, |tokens| parse(tokens).err()),
            Some(super::reader::Unreadable(reason.into())),
            "{text}"
        );
    }
}

/// Whether it parses, on a stack the size of a tokio worker's.
fn parses(text: String) -> bool {
    let read = move || {
        with_tokens(&text, |tokens| (scan(tokens), parse(tokens).map(|query| query.walk(&mut |_| {}))).1.is_ok())
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(read).unwrap().join().unwrap()
}

#[test]
fn long_chains_fit_the_stack() {
    for (start, link, count, end, readable) in [
        ("SELECT WHERE ", "a = 1 OR ", 50_000, "b", true),
        ("SELECT WHERE ", "true OR ", 90_000, "OR", false),
        ("SELECT WHERE ", "true OR ", 90_000, "a BETWEEN b OR c AND d", false),
        ("SELECT WHERE ", "a AND ", 100_000, "b", true),
        ("SELECT ", "NOT - ", 50_000, "a", true),
        ("SELECT ", "a + NOT ", 50_000, "a", false),
        ("SELECT ", "a + ", 100_000, "a", true),
        ("SELECT a", " IS NULL", 100_000, "", true),
        ("SELECT a", "::t[]", 100_000, "", true),
        ("SELECT ", "+", 100_000, "a", true),
        ("", "SELECT 1 UNION ALL ", 50_000, "SELECT 1", true),
        ("SELECT FROM t ", "JOIN u USING (a) ", 50_000, "", true),
        ("SELECT FROM t ", "JOIN u ", 50_000, "", false),
        ("SELECT WHERE a IN (", "-1, ", 100_000, "1)", true),
        ("INSERT INTO t VALUES ", "(1, 'a'::text), ", 100_000, "(2, 'b')", true),
    ] {
        assert_eq!(parses(format!("{start}{}{end}", link.repeat(count))), readable, "{link}");
    }
}

#[test]
fn deep_nesting_fits_the_stack() {
    for (start, open, middle, close) in [
        ("SELECT WHERE ", "(a OR b AND NOT c = d || e + f * g ^ - ", "a", ")"),
        ("SELECT WHERE ", "(a AND (b OR ", "a", "))"),
        ("SELECT ", "(", "a", ")"),
        ("SELECT ", "f(", "a", ")"),
        ("SELECT ", "(SELECT ", "a", ")"),
        ("SELECT ", "a IN (", "a", ")"),
        ("SELECT ", "a[", "a", "]"),
        ("SELECT ", "CASE WHEN ", "a", " THEN 1 END"),
        ("SELECT ", "(SELECT FROM t JOIN u ON ", "a", ")"),
        ("SELECT FROM ", "(", "t", " JOIN u ON a)"),
        ("SELECT FROM t", " JOIN u", "", " ON a"),
        ("", "(", "SELECT", " UNION SELECT)"),
        ("", "WITH c AS (", "SELECT", ") SELECT"),
    ] {
        let nested = |depth| parses(format!("{start}{}{middle}{}", open.repeat(depth), close.repeat(depth)));
        assert!(nested(200) && !nested(5000), "{open}");
        // Near the limit it may go either way, but must not overflow.
        for depth in [490, 990] {
            nested(depth);
        }
    }
}
