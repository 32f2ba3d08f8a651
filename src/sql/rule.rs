//! Reads a rule as `pg_get_ruledef` prints it, and joins its actions to the rows that they are for.

use super::tree::{Body, Query, Span};
use super::{Kind, Tokens, lex, parse};

pub struct RuleText {
    pub condition: Option<String>,
    pub actions: Vec<String>,
}

/// A reference to a column of `OLD` or `NEW`.
pub struct RuleColumn {
    pub is_new: bool,
    pub name: String,
}

pub enum RuleAction {
    Insert,
    Update,
    Delete,
}

impl RuleText {
    pub fn read(text: &str) -> Self {
        let mut list = Vec::new();
        lex(text, &mut list);
        let tokens = Tokens { text, list: &list };
        let end = list.len() - usize::from(tokens.has(list.len().wrapping_sub(1), Kind::Semicolon));
        let action = tokens.find_keyword(tokens.all(), "do").unwrap_or(end);
        let filter = tokens.find_keyword(Span::new(0, action), "where");
        let start = (action + 1 + usize::from(tokens.is(action + 1, "instead"))).min(end);
        let listed = usize::from(tokens.has(start, Kind::Open));
        let actions = tokens.slice(Span::new(start + listed, end - listed));
        let statements = actions.statements().into_iter().filter(|span| !actions.is(span.start, "nothing"));
        Self {
            condition: filter.map(|at| tokens.source(Span::new(at + 1, action)).into()),
            actions: statements.map(|span| actions.source(span).into()).collect(),
        }
    }

    /// The condition and the actions, as statements.
    pub fn statements(&self) -> String {
        format!("SELECT {}; {}", self.condition.as_deref().unwrap_or_default(), self.actions.join("; "))
    }
}

/// The text with SQL in place of each column of `OLD` and `NEW`. `None` if it uses a whole row, or `value` gives none.
pub fn with_rule_columns(text: &str, mut value: impl FnMut(RuleColumn) -> Option<String>) -> Option<String> {
    let mut list = Vec::new();
    lex(text, &mut list);
    let tokens = Tokens { text, list: &list };
    let is_row = |&at: &usize| {
        (tokens.is(at, "old") || tokens.is(at, "new")) && tokens.has(at + 1, Kind::Dot) && !tokens.follows_dot_or_as(at)
    };
    let edit = |at: usize| {
        let column = RuleColumn { is_new: tokens.is(at, "new"), name: tokens.name(at + 2)? };
        Some((Span::new(at, at + 3), value(column)?))
    };
    Some(tokens.edited(&(0..list.len()).filter(is_row).map(edit).collect::<Option<Vec<_>>>()?))
}

/// Such an action runs once, however many rows the statement has.
pub fn is_notify(action: &str) -> bool {
    action.starts_with("NOTIFY ")
}

/// The action as it runs for each row of `rows`, an item of `FROM`, that meets `condition`. `RETURNING` is kept only if
/// `returns`. The error says why the action cannot be joined.
pub fn joined_action(
    action: &str,
    rows: &str,
    condition: &str,
    returns: bool,
) -> Result<(RuleAction, String), &'static str> {
    let mut list = Vec::new();
    lex(action, &mut list);
    let tokens = Tokens { text: action, list: &list };
    let query = parse(tokens).map_err(|_| "pgweave cannot read its action")?;
    let returning = query.body.returning().map(|(_, returning)| returning.span);
    let (kind, mut edits) = match &query.body {
        Body::Insert(insert) => {
            let select = joined_source(tokens, insert.source.as_ref(), insert.rows(), rows)?;
            (RuleAction::Insert, vec![(insert.source_span, format!("{select} WHERE {condition}"))])
        }
        Body::Update(update) => {
            let join = format!("{} {rows}", if update.from.is_empty() { "FROM" } else { "," });
            (RuleAction::Update, filter_edits(&query, &join, condition))
        }
        Body::Delete(delete) => {
            let join = format!("{} {rows}", if delete.using.is_empty() { "USING" } else { "," });
            (RuleAction::Delete, filter_edits(&query, &join, condition))
        }
        _ => return Err("its action is a query"),
    };
    edits.extend(returning.filter(|_| !returns).map(|span| (span, String::new())));
    Ok((kind, tokens.edited(&edits)))
}

/// The edits that put `join` before the `WHERE` of an `UPDATE` or a `DELETE`, and add `condition` to it.
pub fn filter_edits(write: &Query, join: &str, condition: &str) -> Vec<(Span, String)> {
    let end = write.body.returning().map_or(write.body_span.end, |(_, returning)| returning.span.start);
    match write.body.filter().map(|filter| filter.span) {
        Some(own) => vec![
            (Span::new(own.start - 1, own.start), format!("{join} WHERE ({condition}) AND (")),
            (Span::at(own.end), ")".into()),
        ],
        None => vec![(Span::at(end), format!("{join} WHERE {condition}"))],
    }
}

fn joined_source(
    tokens: Tokens,
    source: Option<&Query>,
    values: Option<&[Span]>,
    rows: &str,
) -> Result<String, &'static str> {
    let source = source.ok_or("its action has DEFAULT VALUES")?;
    let has = |word| tokens.find_keyword(source.span, word).is_some();
    let is_default = |&row: &Span| tokens.parts(row).any(|cell| tokens.is_default(cell));
    match values {
        Some(values) if values.iter().any(is_default) => Err("its action has the value DEFAULT"),
        Some([only]) => Ok(format!("SELECT {} FROM {rows}", tokens.source(*only))),
        // Postgres applies these to the joined rows together.
        _ if ["group", "distinct", "limit", "offset", "fetch", "over"].into_iter().any(has) => {
            Err("its action groups or limits its rows")
        }
        _ => {
            Ok(format!("SELECT pgweave_source.* FROM {rows}, LATERAL ({}) pgweave_source", tokens.source(source.span)))
        }
    }
}
