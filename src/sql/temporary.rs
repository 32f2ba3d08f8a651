//! The text of DDL in which temporary relations meet permanent ones.

use super::cursor::TokenCursor;
use super::ddl::is_about_table;
use super::tree::{Name, Span};
use super::{Kind, Tokens};

/// The `DROP TABLE`, for only these of its tables.
pub fn drop_only(tokens: Tokens, names: &[Name]) -> String {
    let condition = if tokens.is(2, "if") && tokens.is(3, "exists") { "IF EXISTS " } else { "" };
    let behavior = if (3..tokens.list.len()).any(|at| tokens.is(at, "cascade")) { " CASCADE" } else { "" };
    format!("DROP TABLE {condition}{}{behavior}", Vec::from_iter(names.iter().map(Name::to_string)).join(", "))
}

/// `LIKE name ...` among the columns of a `CREATE TABLE`.
pub struct LikeClause {
    pub span: Span,
    pub name: Name,
    /// What it includes, in lower case.
    pub options: Vec<&'static str>,
}

pub fn like_clauses(tokens: Tokens) -> Vec<LikeClause> {
    const OPTIONS: [&str; 9] = [
        "comments",
        "compression",
        "constraints",
        "defaults",
        "generated",
        "identity",
        "indexes",
        "statistics",
        "storage",
    ];
    let open = (0..tokens.list.len()).find(|&at| tokens.has(at, Kind::Open));
    let open = open.filter(|_| tokens.is(0, "create") && is_about_table(tokens));
    let elements = open.and_then(|at| TokenCursor::new(tokens, at).eat_parentheses());
    let read = |span: Span| {
        let mut input = TokenCursor::new(tokens, span.start);
        let (name, mut options) = (input.eat("like").then(|| input.qualified_name())??, Vec::new());
        for at in (input.at..span.end).step_by(2) {
            let is_meant = |option: &&str| tokens.is(at + 1, "all") || tokens.is(at + 1, option);
            options.retain(|option| !is_meant(option));
            options.extend(OPTIONS.into_iter().filter(|option| tokens.is(at, "including") && is_meant(option)));
        }
        Some(LikeClause { span, name, options })
    };
    elements.into_iter().flat_map(|span| tokens.parts(span)).filter_map(read).collect()
}

/// The names before a parenthesis that follow the first `DEFAULT` of a `CREATE TABLE`. Some may not be functions.
pub fn calls_in_defaults(tokens: Tokens) -> Vec<Name> {
    let rest = (0..tokens.list.len()).skip_while(|&at| !tokens.is(at, "default"));
    let called = rest.filter(|&at| tokens.has(at, Kind::Open)).filter_map(|at| tokens.name(at - 1));
    called.map(|name| Name { schema: None, name }).collect()
}

/// Whether the whole row at `at` looks like an output or the argument of `pg_typeof`, where `record` cannot stand for
/// a view's type.
pub fn shows_row_type(tokens: Tokens, at: usize) -> bool {
    let starts_item = at > 0 && (tokens.is(at - 1, "select") || tokens.has(at - 1, Kind::Comma));
    starts_item && !tokens.has(at + 1, Kind::Close) || at > 1 && tokens.is(at - 2, "pg_typeof")
}

/// A query with the rows of `query`, which Postgres refuses to run.
pub fn guarded_query(query: &str) -> String {
    format!(
        "SELECT * FROM ({query}) pgweave_guarded WHERE (SELECT pgweave.raise_error('0A000', 'a temporary view would \
         see one shard only', '', 'Name the view in the statement itself, as its owner, or make it permanent.', '') IS NULL)"
    )
}

/// The query inside a [`guarded_query`], as Postgres prints that.
pub fn query_behind_guard(tokens: Tokens<'_>) -> Option<&str> {
    let mut input = TokenCursor::new(tokens, tokens.find_keyword(tokens.all(), "from")? + 1);
    let query = input.eat_parentheses()?;
    input.is("pgweave_guarded").then(|| tokens.source(query))
}
