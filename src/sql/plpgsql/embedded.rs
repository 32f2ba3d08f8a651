//! Reads and rewrites the SQL that stored code contains, or that calls stored code.

use crate::sql::calls::named_argument;
use crate::sql::tree::{Name, Span};
use crate::sql::{Kind, Tokens, lex, quote_literal};

/// The statements of a SQL function's body, or of the text of an `EXECUTE`. `RETURN x` becomes `SELECT x`.
pub fn sql_statements(text: &str) -> Vec<String> {
    let mut list = Vec::new();
    lex(text, &mut list);
    let mut tokens = Tokens { text, list: &list };
    if tokens.are(0, &["begin", "atomic"]) {
        tokens = tokens.slice(Span::new(2, list.len() - 1));
    }
    let statement = |span: Span| match tokens.is(span.start, "return") {
        true => format!("SELECT {}", tokens.source(Span::new(span.start + 1, span.end))),
        false => tokens.source(span).into(),
    };
    tokens.statements().into_iter().map(statement).collect()
}

/// A `DO` command that has Postgres compile a block of PL/pgSQL, and run none of it.
pub fn compile_only(code: &str) -> String {
    let mut list = Vec::new();
    lex(code, &mut list);
    let tokens = Tokens { text: code, list: &list };
    let options = (0..).step_by(3).find(|&at| !tokens.is_operator(at, "#")).unwrap_or(0);
    let end = list.len() - usize::from(tokens.has(list.len().wrapping_sub(1), Kind::Semicolon));
    let (options, block) = (tokens.source(Span::new(0, options)), tokens.source(Span::new(options, end)));
    format!("DO {}", quote_literal(&format!("{options} BEGIN IF false THEN {block}; END IF; END")))
}

/// The statement with `LIMIT count`, if it only reads and has no limit of its own. PL/pgSQL fetches no more rows than
/// `INTO` needs, and so computes and locks no others.
pub fn with_limit(sql: &str, count: usize) -> String {
    let mut list = Vec::new();
    lex(sql, &mut list);
    let tokens = Tokens { text: sql, list: &list };
    let has = |keyword| tokens.find_keyword(tokens.all(), keyword).is_some();
    let is_read = tokens.is(0, "select") || tokens.is(0, "with") && !has("returning") && has("select");
    let is_limited = ["limit", "fetch", "into"].into_iter().any(has);
    if is_read && has("from") && !is_limited {
        format!("{} LIMIT {count}", tokens.source(tokens.all()))
    } else {
        sql.into()
    }
}

/// Hides the parameters of a `SELECT` of one expression from the planner. PL/pgSQL evaluates such an expression without
/// folding its variables, which would drop calls and raise errors in branches that are not taken.
pub fn without_folding(sql: &str) -> String {
    let mut list = Vec::new();
    lex(sql, &mut list);
    let tokens = Tokens { text: sql, list: &list };
    let rest = Span::new(1, list.len());
    let has_branch = ["case", "and", "or"].into_iter().any(|word| mentions(tokens, rest, word));
    let has_call = (1..list.len()).any(|at| tokens.has(at, Kind::Open));
    if !(has_branch || has_call) || mentions(tokens, rest, "select") || tokens.find_keyword(rest, "from").is_some() {
        return sql.into();
    }
    // A whole argument may be a routing key.
    let is_argument = |at: usize| {
        matches!(tokens.kind(at - 1), Some(Kind::Open | Kind::Comma))
            && matches!(tokens.kind(at + 1), Some(Kind::Close | Kind::Comma))
    };
    let hidden = (1..list.len()).filter(|&at| tokens.has(at, Kind::Parameter) && (has_branch || !is_argument(at)));
    let hide = |at: usize| (Span::new(at, at + 1), format!("(COALESCE((SELECT {})))", tokens.token(at)));
    tokens.edited(&Vec::from_iter(hidden.map(hide)))
}

/// Whether the statement itself is a write with `RETURNING`.
pub fn has_returning(tokens: Tokens) -> bool {
    tokens.find_keyword(tokens.all(), "returning").is_some()
}

/// Whether the `name.*` at `span` stands for a list of fields. As an argument of a function, it is one row.
pub fn expands_star(tokens: Tokens, span: Span) -> bool {
    let encloses = |&open: &usize| tokens.has(open, Kind::Open) && tokens.after(open) > span.end;
    (1..span.start).rev().find(encloses).is_none_or(|open| {
        tokens.starts_query(open + 1)
            || !tokens.is_identifier(open - 1)
            || matches!(&*tokens.word(open - 1), "row" | "values")
    })
}

/// For a call in `FROM` that ends at `end`: whether `WITH ORDINALITY` follows, and where that ends.
pub fn function_item_end(tokens: Tokens, end: usize) -> (bool, usize) {
    if tokens.are(end, &["with", "ordinality"]) { (true, end + 2) } else { (false, end) }
}

/// For a call in `FROM` that ends at `end`: where the definitions of its columns end.
pub fn column_definitions_end(tokens: Tokens, end: usize) -> usize {
    (end..tokens.list.len()).find(|&at| tokens.has(at, Kind::Open)).map_or(end, |open| tokens.after(open))
}

/// Whether the subquery at `span`, with its parentheses, gives one value, and not a set for `ANY` or `ARRAY`.
pub fn is_scalar_subquery(tokens: Tokens, span: Span) -> bool {
    !["any", "all", "some", "array", "in"].into_iter().any(|word| tokens.is(span.start.wrapping_sub(1), word))
}

pub struct CallArgument {
    pub name: Option<String>,
    pub value: Span,
    pub is_variadic: bool,
    /// A string or `NULL` without a cast, whose type the function decides.
    pub is_untyped: bool,
}

pub fn call_argument(tokens: Tokens, mut span: Span) -> CallArgument {
    let is_variadic = tokens.is(span.start, "variadic");
    span.start += usize::from(is_variadic);
    let (name, value) = named_argument(tokens, span).map_or((None, span), |(name, value)| (Some(name), value));
    let bare = tokens.strip(value);
    let is_untyped = bare.len() == 1 && (tokens.has(bare.start, Kind::String) || tokens.is(bare.start, "null"));
    CallArgument { name, value, is_variadic, is_untyped }
}

/// False if the text of each `EXECUTE` in the code visibly starts as a query or a write.
pub fn may_execute_ddl(code: &str) -> bool {
    let mut list = Vec::new();
    lex(code, &mut list);
    let tokens = Tokens { text: code, list: &list };
    let is_query = |text: &str| {
        let verb = text.split_whitespace().next().unwrap_or_default().to_lowercase();
        ["select", "insert", "update", "delete", "merge", "with"].contains(&verb.as_str()) && !text.contains(';')
    };
    let first_string = |at: usize| if tokens.is(at + 1, "format") { at + 3 } else { at + 1 };
    let starts_query =
        |at: usize| tokens.has(at, Kind::String) && tokens.string(at).is_some_and(|text| is_query(&text));
    (0..list.len()).any(|at| tokens.is(at, "execute") && !starts_query(first_string(at)))
}

/// The value of an expression that is one plain string.
pub fn string_literal(expression: &str) -> Option<String> {
    let mut list = Vec::new();
    lex(expression, &mut list);
    let is_plain = list.len() == 1 && expression.starts_with('\'') && !expression.contains('\\');
    Tokens { text: expression, list: &list }.string(0).filter(|_| is_plain).map(String::from)
}

/// The one expression in a subscript, or the two bounds of a slice, which may be empty.
pub fn subscript_bounds(subscript: &str) -> Vec<String> {
    let mut list = Vec::new();
    lex(subscript, &mut list);
    let tokens = Tokens { text: subscript, list: &list };
    let mut outer = std::iter::successors(Some(0), |&at| Some(tokens.after(at))).take_while(|&at| at < list.len());
    match outer.find(|&at| tokens.token(at) == ":") {
        Some(at) => [Span::new(0, at), Span::new(at + 1, list.len())].map(|span| tokens.source(span).into()).into(),
        None => vec![subscript.into()],
    }
}

/// The function's name, if the expression is one call and nothing else.
pub fn sole_called_name(tokens: Tokens) -> Option<Name> {
    let (name, open) = tokens.qualified_name(0)?;
    (tokens.has(open, Kind::Open) && tokens.after(open) == tokens.list.len()).then_some(name)
}

/// The fields of an expression that is one row constructor, as a select list.
pub fn row_fields(expression: &str) -> Option<String> {
    let mut list = Vec::new();
    lex(expression, &mut list);
    let tokens = Tokens { text: expression, list: &list };
    let open = usize::from(tokens.is(0, "row"));
    if !tokens.has(open, Kind::Open) || tokens.after(open) != list.len() || tokens.starts_query(open + 1) {
        return None;
    }
    let fields = Span::new(open + 1, list.len() - 1);
    (tokens.parts(fields).count() + open > 1).then(|| tokens.source(fields).into())
}

/// Whether the expression is a row constructor with a field whose type a select list would change.
pub fn has_untyped_field(expression: &str) -> bool {
    let (text, mut list) = (row_fields(expression).unwrap_or_default(), Vec::new());
    lex(&text, &mut list);
    let tokens = Tokens { text: &text, list: &list };
    tokens.parts(tokens.all()).any(|field| call_argument(tokens, field).is_untyped)
}

/// The part of a query before its `FROM`. Empty for a write, which always runs to its end.
pub fn select_list(sql: &str) -> String {
    let mut list = Vec::new();
    lex(sql, &mut list);
    let tokens = Tokens { text: sql, list: &list };
    let end = tokens.find_keyword(tokens.all(), "from").unwrap_or(list.len());
    if has_returning(tokens) { String::new() } else { tokens.source(Span::new(0, end)).into() }
}

/// Whether the word is among the tokens of `span`, at any depth.
pub fn mentions(tokens: Tokens, span: Span, word: &str) -> bool {
    (span.start..span.end).any(|at| tokens.is(at, word))
}

/// Whether the statement calls `current_setting` for this setting.
pub fn reads_setting(tokens: Tokens, name: &str) -> bool {
    let is_name =
        |at| tokens.has(at, Kind::String) && tokens.string(at).is_some_and(|it| it.eq_ignore_ascii_case(name));
    (0..tokens.list.len()).any(|at| tokens.is(at, "current_setting") && is_name(at + 2))
}

/// Whether the value at `span` is an operand of something that orders text or changes its case.
pub fn meets_collation(tokens: Tokens, span: Span) -> bool {
    let is_any = |at: usize, words: &[&str]| {
        at < tokens.list.len() && words.iter().any(|word| tokens.token(at).eq_ignore_ascii_case(word))
    };
    let operators = ["<", "<=", ">", ">=", "~*", "!~*", "between", "ilike"];
    is_any(span.start.wrapping_sub(1), &operators)
        || is_any(span.end, &operators)
        || is_any(span.start.wrapping_sub(2), &["lower", "upper", "initcap", "greatest", "least"])
}
