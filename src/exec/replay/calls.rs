//! Puts stubs in the place of a statement's calls of functions that read other shards.

use std::cmp::Reverse;
use std::sync::Arc;

use super::lent_views::lend_view;
use crate::bind::{
    BindError, BoundStatement, Names, RemoteCall, SourceKind, bind, remote_calls, view_with_remote_calls,
    with_view_expanded,
};
use crate::catalog::{AnswerShape, Question};
use crate::error::{Result, SqlError};
use crate::exec::probes::may_expand;
use crate::plan::Planning;
use crate::sql::calls::without_lateral;
use crate::sql::tree::{Name, Relation, Span};
use crate::sql::{Tokens, keep_output_names, quote_name};
use crate::statement::{Statement, StatementCtx, describe_statement, statement_for};
use crate::wire::oid::RECORD;
use crate::wire::{Column, Description, Oid};

const MOST_VIEWS: usize = 100;

pub struct StubbedStatement {
    pub statement: Arc<Statement>,
    pub questions: Vec<Question>,
}

/// With `lends_views`, the views that need several steps and their owners' rights get stubs too.
pub async fn with_stubs(
    ctx: &mut StatementCtx<'_>,
    original: &Arc<Statement>,
    lends_views: bool,
) -> Result<StubbedStatement> {
    let promised = describe_statement(ctx, original).await?;
    let StubbedStatement { statement: expanded, questions: of_views } =
        with_views_expanded(ctx, original, &promised.parameters, lends_views).await?;
    let tokens = expanded.tokens();
    let bound = bind_again(ctx.names.resolver(), tokens)?;
    let (query, has_local) = (&bound.query, bound.changes_distributed_rows());
    let calls = remote_calls(ctx.names.resolver(), tokens, query, has_local);
    let (mut edits, questions) = stub_edits(ctx, tokens, &calls, &promised.parameters, true).await?;
    edits.extend(keep_output_names(tokens, query, &Vec::from_iter(calls.iter().map(|each| each.call.span))));
    let statement = statement_for(ctx, &with_edits(tokens, tokens.all(), &edits), &promised.parameters).await?;
    let found = describe_own(ctx, &statement).await?;
    let shape = |of: &Description| Vec::from_iter(of.columns.iter().flatten().map(|it| (it.name.clone(), it.type_oid)));
    match shape(&promised) == shape(&found) {
        true => Ok(StubbedStatement { statement, questions: [questions, of_views].concat() }),
        false => Err(unsupported("the statement's result would change")),
    }
}

fn bind_again(names: Names, tokens: Tokens) -> Result<BoundStatement> {
    bind(names, tokens).map_err(|error| match error {
        BindError::Unreadable(reason) => unsupported(&reason),
        BindError::Refused(error) => error,
    })
}

async fn with_views_expanded(
    ctx: &mut StatementCtx<'_>,
    original: &Arc<Statement>,
    types: &[Oid],
    lends_views: bool,
) -> Result<StubbedStatement> {
    let (mut statement, mut questions) = (original.clone(), Vec::new());
    for _ in 0..MOST_VIEWS {
        let (context, tokens) = (ctx.names.current.clone(), statement.tokens());
        let (names, bound) = (context.resolver(), bind_again(context.resolver(), tokens)?);
        let to_split = || lends_views.then(|| Planning::view_to_lend(names, tokens, &bound))?;
        let Some(source) = view_with_remote_calls(names, &bound).or_else(to_split) else {
            return Ok(StubbedStatement { statement, questions });
        };
        let SourceKind::View(view, _) = &bound.graph.sources[source].kind else { break };
        let text = match with_view_expanded(names, tokens, &bound.graph, source) {
            Some(Ok(text)) if may_expand(ctx, view).await? => text,
            _ => {
                let (text, question) = lend_view(ctx, (tokens, &bound), (source, view), types).await?;
                questions.push(question);
                text
            }
        };
        statement = statement_for(ctx, &text, types).await?;
    }
    Err(unsupported("too many views need other shards"))
}

/// The text that replaces each call, and the questions. A call's edit includes those of the calls in its arguments.
/// `allows_subqueries` says whether the place of the calls does.
pub async fn stub_edits(
    ctx: &mut StatementCtx<'_>,
    tokens: Tokens<'_>,
    calls: &[RemoteCall<'_>],
    types: &[Oid],
    allows_subqueries: bool,
) -> Result<(Vec<(Span, String)>, Vec<Question>)> {
    let operands = Vec::from_iter(calls.iter().flat_map(|each| &each.operands).copied());
    let kinds = operand_types(ctx, tokens, &operands, types).await?;
    let (mut edits, mut questions) = (Vec::new(), Vec::new());
    for each in calls.iter().rev() {
        if let Some(argument) = each.query_argument(&ctx.names.catalog, tokens) {
            let question = Question::new("", String::new(), 1, AnswerShape::RowsOfOperand);
            let query = format!("CAST({} AS pg_catalog.text)", with_edits(tokens, argument, &edits));
            let head = format!("pgweave.{}({}", each.call.name.name, question.stub(&[query], "CURRENT_USER"));
            edits.push((Span::new(each.call.span.start, argument.end), head));
            questions.push(question);
            continue;
        }
        let (mut parameters, mut values) = (Vec::new(), Vec::new());
        for span in &each.operands {
            let kind = &kinds[operands.iter().position(|known| known == span).unwrap_or_default()];
            parameters.push((*span, format!("CAST(${} AS {kind})", types.len() + parameters.len() + 1)));
            values.push(format!("CAST({} AS {kind})", with_edits(tokens, *span, &edits)));
        }
        let (span, head) = match each.from_item.and_then(Relation::span) {
            Some(item) => {
                (item, format!("SELECT * FROM {}", with_edits(tokens, without_lateral(tokens, item), &parameters)))
            }
            None => (each.call.span, format!("SELECT {}", with_edits(tokens, each.call.span, &parameters))),
        };
        let asking = statement_for(ctx, &head, types).await?;
        let description = describe_own(ctx, &asking).await?;
        let columns = description.columns.as_deref().unwrap_or_default();
        let (question, stub) = stub_of(ctx, each, head, &values, columns, allows_subqueries)?;
        check_collations(ctx, tokens, &description)?;
        edits.push((span, stub));
        questions.push(question);
    }
    Ok((edits, questions))
}

fn stub_of(
    ctx: &StatementCtx<'_>,
    call: &RemoteCall,
    query: String,
    operands: &[String],
    columns: &[Column],
    allows_subqueries: bool,
) -> Result<(Question, String)> {
    let sets = Vec::from_iter(ctx.names.catalog.functions(&call.call.name).map(|function| function.returns_set));
    let returns_rows = call.from_item.is_some() || sets.contains(&true);
    if call.from_item.is_none() && returns_rows && sets.contains(&false) {
        return Err(unsupported("only some overloads of a function return sets"));
    }
    let question =
        Question::new("", query, operands.len(), if returns_rows { AnswerShape::Rows } else { AnswerShape::Value });
    let answer = question.stub(operands, "CURRENT_USER");
    let kinds = columns.iter().map(|column| type_sql(ctx, column.type_oid)).collect::<Result<Vec<_>>>()?;
    let values = |columns: &str, at: usize| format!("pg_catalog.unnest(CAST({columns}[{at}] AS pg_catalog.text[]))");
    let stub = match (call.from_item, &kinds[..]) {
        (Some(Relation::Function { name, alias, .. }), _) => {
            let item = |((column, kind), at): ((&Column, &String), usize)| {
                format!("CAST(answer.c{at} AS {kind}) AS {}", quote_name(&column.name))
            };
            format!(
                "{} (SELECT {} FROM pgweave.lifted_columns({answer}) packed (columns), ROWS FROM ({}) answer ({})) {}",
                if operands.is_empty() { "" } else { "LATERAL" },
                Vec::from_iter(columns.iter().zip(&kinds).zip(1..).map(item)).join(", "),
                Vec::from_iter((1..=kinds.len()).map(|at| values("packed.columns", at))).join(", "),
                Vec::from_iter((1..=kinds.len()).map(|at| format!("c{at}"))).join(", "),
                quote_name(alias.as_ref().map_or(name, |alias| &alias.name))
            )
        }
        (_, [kind]) if returns_rows => {
            format!("CAST({} AS {kind})", values(&format!("(pgweave.lifted_columns({answer}))"), 1))
        }
        // A subquery is evaluated once, and never by the planner.
        (_, [kind]) if operands.is_empty() && allows_subqueries => format!("(SELECT CAST({answer} AS {kind}))"),
        (_, [kind]) => format!("CAST({answer} AS {kind})"),
        _ => return Err(unsupported("a call has several results")),
    };
    Ok((question, stub))
}

/// Has Postgres infer the type of each operand, as that of a parameter beside it.
async fn operand_types(
    ctx: &mut StatementCtx<'_>,
    tokens: Tokens<'_>,
    operands: &[Span],
    types: &[Oid],
) -> Result<Vec<String>> {
    // Equal expressions must stay equal, for GROUP BY.
    let first_alike = |span: &Span| operands.iter().position(|other| tokens.source(*other) == tokens.source(*span));
    let mut distinct = Vec::from_iter(operands.iter().filter_map(first_alike));
    let places = distinct.clone();
    distinct.sort();
    distinct.dedup();
    let number = |at: usize| types.len() + distinct.partition_point(|&each| each < places[at]);
    let mut edits = Vec::new();
    for (at, &span) in operands.iter().enumerate().collect::<Vec<_>>().into_iter().rev() {
        let inner = with_edits(tokens, span, &edits);
        edits.push((span, format!("GREATEST(${}, {inner})", number(at) + 1)));
    }
    if edits.is_empty() {
        return Ok(Vec::new());
    }
    let probe = statement_for(ctx, &with_edits(tokens, tokens.all(), &edits), types).await?;
    let found = describe_own(ctx, &probe).await?;
    (0..operands.len()).map(|at| type_sql(ctx, found.parameters.get(number(at)).copied().unwrap_or(RECORD))).collect()
}

/// A stub's values lose the collations that the statement may have given them.
fn check_collations(ctx: &StatementCtx<'_>, tokens: Tokens, asked: &Description) -> Result<()> {
    let catalog = &ctx.names.catalog;
    let mut types =
        asked.parameters.iter().copied().chain(asked.columns.iter().flatten().map(|column| column.type_oid));
    let has_text = types.any(|oid| catalog.type_of(oid).is_some_and(|kind| kind.collatable));
    let is_collated = |at| catalog.brings_collation(tokens, at) && !has_only_names(ctx, tokens.name(at));
    match has_text && (0..tokens.list.len()).any(is_collated) {
        true => Err(unsupported("a function takes or returns text that may have a collation of its own")),
        false => Ok(()),
    }
}

/// Whether this names a relation whose only collation is that of the type `name`, which a cast keeps.
fn has_only_names(ctx: &StatementCtx<'_>, name: Option<String>) -> bool {
    let table = name.and_then(|name| ctx.names.resolver().table(&Name { schema: None, name }));
    table
        .is_some_and(|table| table.columns.iter().all(|column| column.collation.is_none() || column.sql_type == "name"))
}

/// The text of `span` with the outermost of the edits that lie in it.
pub fn with_edits(tokens: Tokens, span: Span, edits: &[(Span, String)]) -> String {
    let mut within = Vec::from_iter(edits.iter().filter(|(at, _)| span.contains(*at)));
    within.sort_by_key(|(at, _)| (at.start, at.len() > 0, Reverse(at.end)));
    let (mut outermost, mut done) = (Vec::new(), span.start);
    for (at, text) in within {
        if at.start >= done {
            outermost.push((Span::new(at.start - span.start, at.end - span.start), text.clone()));
            done = at.end;
        }
    }
    tokens.slice(span).edited(&outermost)
}

fn type_sql(ctx: &StatementCtx<'_>, oid: Oid) -> Result<String> {
    let found = ctx.names.catalog.type_of(oid).filter(|kind| kind.kind != 'p' || kind.name == "void");
    found
        .map(|kind| kind.name.clone())
        .ok_or_else(|| unsupported("a function takes or returns a record of no named type"))
}

/// Postgres has accepted the client's statement, so any complaint is about the rewriting.
async fn describe_own(ctx: &mut StatementCtx<'_>, statement: &Statement) -> Result<Arc<Description>> {
    describe_statement(ctx, statement).await.map_err(|error| match error.is_in("42") || error.is_in("0A") {
        true => unsupported("Postgres does not accept a stub in the place of a call").detail(error.message()),
        false => error.without(b'P'),
    })
}

fn unsupported(why: &str) -> SqlError {
    SqlError::refusal(
        format!("cannot call a function that reads other shards in this statement: {why}"),
        "Write the function's query in the statement, or call the function in a SELECT of its own.",
    )
}
