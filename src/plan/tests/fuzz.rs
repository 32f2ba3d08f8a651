//! What must hold when any text is parsed, bound and planned. Answers that were not recorded are made up.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use super::driver::{Driver, Situation};
use super::fixture::{Fixture, TextRows, Topic};
use crate::catalog::Catalog;
use crate::error::SqlState;
use crate::plan::Plan;
use crate::sql::command::Command;
use crate::sql::tree::{Body, Item, Query, Span};
use crate::sql::{Tokens, classify, lex, parse};
use crate::wire::oid::{INT4, INT8};
use crate::wire::{Arguments, Oid};

static FIXTURE: LazyLock<Fixture> = LazyLock::new(Fixture::load);

const BLOCKS: [&str; 4] = ["@key 2", "@begin read committed", "@begin repeatable read", "@begin serializable"];
const DELIVERIES: [&str; 6] = ["@paged", "@copy", "@copy binary", "@cursor", "@cursor scroll", "@cursor hold"];

/// Every preliminary plan comes at most once for a text, and a text is rewritten at most twice.
const MOST_PLANS: usize = 9;

/// `choices` picks the transaction, and where the rows go. Returns whether the statement got a distributed plan.
pub fn check_statement(choices: u8, text: &str) -> bool {
    if text.contains('\0')
        || !with_tokens(text, |tokens| tokens.statements().len() == 1 && classify(tokens) == Command::Query)
    {
        return false;
    }
    let directives = [BLOCKS.get(usize::from(choices & 7)), DELIVERIES.get(usize::from(choices >> 4))];
    let situation = directives.into_iter().flatten().copied().fold(Situation::default(), Situation::with);
    let (fixture, mut plans, mut is_distributed) = (&*FIXTURE, 0, false);
    let ask = &mut |topic, sql: &str, types: &[Oid]| match fixture.answers.get(&(topic, sql.into(), types.into())) {
        Some(rows) => rows.clone(),
        None => make_up(&fixture.catalog, topic, sql),
    };
    let watch = &mut |plan: &Plan| {
        plans += 1;
        assert!(plans <= MOST_PLANS, "planning does not end");
        is_distributed |= plan.steps().is_some();
        check_plan(&fixture.catalog, plan);
    };
    let (arguments, types) = if text.contains('$') { (&["2", "7"][..], &[INT4, INT8][..]) } else { Default::default() };
    match (Driver { fixture, situation, arguments: &Arguments::text(arguments), types, ask, watch }).explain(text) {
        Ok(lines) => assert!(!lines.is_empty()),
        Err(error) => assert!(!error.is(&SqlState::INTERNAL_ERROR), "{}", error.message()),
    }
    is_distributed
}

fn check_plan(catalog: &Catalog, plan: &Plan) {
    if let &Plan::Relay(shard) | &Plan::PointRead(shard, _) = plan {
        assert!(catalog.shards().contains(shard));
    }
    let Some(steps) = plan.steps() else { return };
    for (step, fragment) in steps.fragments().enumerate() {
        let sql = &fragment.sql.text;
        assert!(fragment.inputs.iter().all(|&(subplan, _)| subplan < step), "uses a later step's rows: {sql}");
        assert_eq!(fragment.sql.types.len(), steps.description.parameters.len() + fragment.inputs.len(), "{sql}");
        assert!(!sql.contains('\0') && with_tokens(sql, is_balanced), "is badly spliced: {sql}");
    }
}

fn is_balanced(tokens: Tokens) -> bool {
    let count = |text| (0..tokens.list.len()).filter(|&at| tokens.token(at) == text).count();
    count("(") == count(")")
}

fn with_tokens<T>(text: &str, read: impl FnOnce(Tokens) -> T) -> T {
    let mut list = Vec::new();
    lex(text, &mut list);
    read(Tokens { text, list: &list })
}

/// The same question always gets the same answer.
fn make_up(catalog: &Catalog, topic: Topic, sql: &str) -> TextRows {
    let mut hasher = DefaultHasher::new();
    sql.hash(&mut hasher);
    let pick = |turn: usize, from: &[&str]| from[(hasher.finish() >> (turn * 8)) as usize % from.len()].to_owned();
    let on_each_shard = |from| catalog.shards().iter().map(|shard| vec![pick(shard.index(), from)]).collect();
    let columns = || with_tokens(sql, |tokens| guess_columns(catalog, tokens));
    Some(match topic {
        Topic::Columns => columns()?,
        Topic::Collations => vec![vec![String::new(); columns()?.len()]],
        Topic::Estimate => vec![vec![pick(0, &["1", "1000", "10000000"])]],
        Topic::Bounds => vec![vec![pick(0, &["<<<", "<=>", "<>>", ">>>", "<?>"])]],
        Topic::Extremes => on_each_shard(&["", "1", "1000000"]),
        Topic::Lookup => on_each_shard(&["t", "f", "f"]),
    })
}

/// An item of the first `SELECT` or `RETURNING` list is named by its last token, and typed like a column of that name.
/// The statement is rejected where even the number of its columns would be a guess.
fn guess_columns(catalog: &Catalog, tokens: Tokens) -> TextRows {
    let column = |item: &Item| {
        let Item::Expr { expr, alias, expands: false } = item else { return None };
        let last = Span::new(expr.span.end - 1, expr.span.end);
        let name = alias.clone().or_else(|| tokens.name(last.start)).unwrap_or("?column?".into());
        let namesake = catalog.tables().flat_map(|table| &table.columns).find(|column| column.name == name);
        let other = if tokens.integer(last).is_some() { INT4 } else { INT8 };
        Some(vec![name, namesake.map_or(other, |column| column.base_type).to_string(), "-1".into()])
    };
    first_items(&parse(tokens).ok()?)?.iter().map(column).collect()
}

fn first_items(query: &Query) -> Option<&[Item]> {
    match &query.body {
        Body::Select(select) => Some(&select.items),
        Body::SetOperation(branches) => first_items(&branches[0]),
        Body::Values(_) | Body::Table(_) => None,
        write => Some(write.returning().map_or(&[], |(_, returning)| &returning.items)),
    }
}
