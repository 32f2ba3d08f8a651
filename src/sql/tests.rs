use super::{tree::*, *};
use crate::error::SqlState;

pub(super) fn with_tokens<T>(text: &str, f: impl FnOnce(Tokens) -> T) -> T {
    let mut list = Vec::new();
    lex(text, &mut list);
    f(Tokens { text, list: &list })
}

/// The tokens with a space between each two, and a `!` before each invalid one.
fn cut(text: &str) -> String {
    with_tokens(text, |tokens| {
        let show = |i| format!("{}{}", if tokens.has(i, Kind::Invalid) { "!" } else { "" }, tokens.token(i));
        (0..tokens.list.len()).map(show).collect::<Vec<_>>().join(" ")
    })
}

#[test]
fn tokens_end_where_postgres_ends_them() {
    for (text, expected) in [
        ("a=-1", "a = - 1"),
        ("a*+-b", "a * + - b"),
        ("a@-b", "a @- b"),
        ("a>/*c*/1", "a > 1"),
        ("a<--c\n1", "a < 1"),
        ("a/* /* b */ c */d", "a d"),
        ("f(a=>1,b:=2)::t[1:2]", "f ( a => 1 , b := 2 ) :: t [ 1 : 2 ]"),
        ("1..9 1. .5e-3 0x1F 1_000", "1 .. 9 1. .5e-3 0x1F 1_000"),
        ("1a 0x 1__0 1e $1a $", "!1a !0x !1__0 !1e !$1a !$"),
        ("a$$b$$;$x$ $$; $x$;$1", "a$$b$$ ; $x$ $$; $x$ ; $1"),
        (r"'a\';E'a\';';", r"'a\' ; E'a\';' ;"),
        ("'a''b'x'1F'B'1''0'", "'a''b' x'1F' B'1' '0'"),
        ("é.\"a\"\"b\" \"\" u&v", "é . \"a\"\"b\" !\"\" u & v"),
        ("a 'b", "a !'b"),
        ("a /* b", "a !/* b"),
    ] {
        assert_eq!(cut(text), expected, "{text}");
    }
}

#[test]
fn strings_are_decoded_or_declined() {
    for (text, expected) in [
        ("'it''s \\'", Some("it's \\")),
        ("'a' -- c\n  'b'", Some("ab")),
        ("E'a'\n'\\n'", Some("a\n")),
        (r"E'\xc3\xa9\101\x\'\q'", Some("éAx'q")),
        (r"E'\uD83D\uDE00\U00000041'", Some("😀A")),
        (r"U&'d\0061t\+000061\\'", Some("data\\")),
        ("u&'d!0061t' /* c */ UESCAPE '!'", Some("dat")),
        ("N'a'", Some("a")),
        ("$é$a'$$b$é$", Some("a'$$b")),
        (r"E'\xff'", None),
        (r"E'\0'", None),
        (r"E'\uD83D'", None),
        (r"E'\v'", None),
        (r"U&'\00'", None),
    ] {
        with_tokens(text, |tokens| {
            assert_eq!((tokens.list.len(), tokens.string(0).as_deref()), (1, expected), "{text}")
        });
    }
    assert_eq!(with_tokens("'a' /* */\n 'b' 'c'", |tokens| tokens.list.len()), 3);
}

#[test]
fn names_are_folded_cut_and_quoted() {
    let name = |text: &str| with_tokens(text, |tokens| tokens.qualified_name(0).unwrap().0.to_string());
    assert_eq!(name("Db.ShopÉ.\"A\"\"b\""), "\"shopÉ\".\"A\"\"b\"");
    assert_eq!(name(r#"U&"d\0061t""#), "\"dat\"");
    assert_eq!(name(&"é".repeat(40)), quote_name(&"é".repeat(31)));
    with_tokens(&quote_literal("a'\\"), |tokens| assert_eq!(tokens.string(0).unwrap(), "a'\\"));
    with_tokens("$1 $0 $99999999999", |tokens| {
        assert_eq!([0, 1, 2].map(|i| tokens.parameter(i)), [Some(0), None, None])
    });
}

#[test]
fn spans_split_and_strip() {
    with_tokens(" ((a) + (b)), f(c, d[1, 2]) ", |tokens| {
        let parts = tokens.split(tokens.all());
        assert_eq!(
            parts.iter().map(|&part| tokens.source(tokens.strip(part))).collect::<Vec<_>>(),
            ["(a) + (b)", "f(c, d[1, 2])"]
        );
        assert_eq!((tokens.close(0), tokens.close(2), tokens.close(99)), (Some(8), None, None));
        assert_eq!((tokens.bytes(Span::at(0)), tokens.bytes(Span::at(4))), (0..0, 5..5));
        assert_eq!(tokens.split(Span::at(3)), []);
    });
    let column = |text| {
        with_tokens(text, |tokens| parse_expression(tokens).ok()?.as_column().map(|it| (it.parts.join("."), it.star)))
    };
    assert_eq!(column("((s.T.select))"), Some(("s.t.select".into(), false)));
    assert_eq!(column("t.*"), Some(("t".into(), true)));
    assert_eq!(["current_user", "null", "(a).b", "a b", "*", ""].map(column), [const { None }; 6]);
}

#[test]
fn shapes_ignore_only_literals() {
    let shape = |text| {
        let mut key = Vec::new();
        with_tokens(text, |tokens| tokens.shape(&mut key));
        key
    };
    assert_eq!(shape("a = 1 AND b = 'x'"), shape("a=22 /* c */ AND b=$$y$$"));
    for (one, other) in [("a b", "ab"), ("1", "1.0"), ("1", "'1'"), ("$1", "$2"), ("'a'", "N'a'"), ("b'0'", "b'1'")] {
        assert_ne!(shape(one), shape(other), "{one}");
    }
}

#[test]
fn statements_keep_their_bodies() {
    let expected = [
        "CREATE RULE r AS ON INSERT TO t DO (SELECT 1; SELECT 2)",
        "CREATE OR REPLACE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN a THEN 1 END; SELECT 1 end; END",
        "CREATE PROCEDURE p() BEGIN ATOMIC END",
        "SELECT begin atomic FROM t",
        "END",
    ];
    with_tokens(&format!(";{}", expected.join(";; ")), |tokens| {
        assert_eq!(tokens.statements().into_iter().map(|span| tokens.source(span)).collect::<Vec<_>>(), expected);
    });
}

pub(super) fn describe(tokens: Tokens, constant: &Constant) -> String {
    let value = match constant.value {
        ConstantValue::Null => "null".into(),
        ConstantValue::Number { token, negative } => {
            format!("{}{}", if negative { "-" } else { "" }, tokens.token(token))
        }
        ConstantValue::String { token } => tokens.token(token).into(),
        ConstantValue::Parameter(index) => format!("#{index}"),
    };
    constant.casts.iter().fold(value, |text, cast| {
        let suffix = [(cast.has_modifier, "(n)"), (cast.array, "[]")].map(|(has, text)| if has { text } else { "" });
        format!("{text}::{}{}", cast.name.name, suffix.concat())
    })
}

#[test]
fn constants() {
    for (text, expected) in [
        ("- (-5)", Some("5")),
        ("(-5)::bigint", Some("-5::int8")),
        ("CAST($1::text AS character varying(3))", Some("#0::text::varchar(n)")),
        ("'a'::char", Some("'a'::bpchar(n)")),
        ("char 'ab'", Some("'ab'::bpchar")),
        ("timestamp(0) with time zone '1'", Some("'1'::timestamptz(n)")),
        ("interval '1' day", Some("'1'::interval(n)")),
        ("NULL::float(10) ARRAY", Some("null::float4[]")),
        ("-5::int", None),
        ("-$1", None),
        ("1 + 1", None),
        ("(1, 2)", None),
        ("'a' COLLATE \"C\"", None),
        ("f('a')", None),
    ] {
        let found = with_tokens(text, |tokens| tokens.constant(tokens.all()).map(|it| describe(tokens, &it)));
        assert_eq!(found.as_deref(), expected, "{text}");
    }
}

#[test]
fn output_names() {
    for (text, expected) in [
        ("(t.A)[1]::text", Some("a")),
        ("s.sum(a) FILTER (WHERE b) OVER w", Some("sum")),
        ("CAST(a + 1 AS integer)", Some("int4")),
        ("date '2000-01-01'::text", Some("text")),
        ("(f(a)).b", Some("b")),
        ("trim(leading from a)", Some("ltrim")),
        ("current_timestamp(3)", Some("current_timestamp")),
        ("count(*) + 1", Some("?column?")),
        ("a || b IS NORMALIZED", None),
        ("a AT TIME ZONE 'UTC'", None),
        ("(SELECT a)", None),
    ] {
        assert_eq!(with_tokens(text, |tokens| output_name(tokens, tokens.all())).as_deref(), expected, "{text}");
    }
}

#[test]
fn bounds_name_their_setting() {
    let check = |text| with_tokens(text, |tokens| check_bounds(tokens, Bounds { depth: 2, operators: 2 }));
    assert_eq!(check("SELECT a IN (-1, -2, +3, ARRAY[-4]), CASE WHEN b THEN (1) END, ((c + 1))"), Ok(()));
    for (text, setting) in [
        ("SELECT (CASE WHEN a[1] THEN 1 END)", "limits.nesting_depth"),
        ("SELECT NOT a - 1 UNION SELECT", "limits.operators"),
    ] {
        let error = check(text).unwrap_err();
        assert!(error.is(&SqlState::STATEMENT_TOO_COMPLEX) && error.message().contains(setting), "{error}");
    }
}

#[test]
fn scrambled_text_never_panics() {
    let pieces: Vec<_> =
        "SELECT FROM WHERE JOIN ON USING ( ( ) ) [ ] , , . :: ; * = = - AND OR NOT IN ANY ROW ARRAY AS a a b \
        f( 1 'x' $1 CASE WHEN THEN END BETWEEN IS NULL UNION VALUES TABLE WITH UPDATE SET DELETE INSERT INTO ONLY COPY \
        CREATE FETCH set_config( OVER trim( é ' \" $$ E'\\ U&'\\ UESCAPE /* -- \n"
            .split(' ')
            .collect();
    let mut state = 1u64;
    let mut random = |below: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % below
    };
    for _ in 0..30_000 {
        let start = ["", "SELECT", "SELECT * FROM", "SELECT WHERE a", "SELECT WHERE ("][random(5)];
        let text = (0..random(10)).fold(start.to_owned(), |text, _| text + " " + pieces[random(pieces.len())]);
        with_tokens(&text, |tokens| {
            let span = Span::new(random(12), random(12));
            drop((parse(tokens), classify(tokens), scan(tokens), tokens.statements()));
            drop((
                tokens.constant(span),
                parse_expression(tokens.slice(span)),
                output_name(tokens, span),
                tokens.split(span),
            ));
            drop((tokens.source(span), tokens.string(span.start), tokens.name(span.start)));
        });
    }
}
