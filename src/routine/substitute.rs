//! Turns the variables in a statement of stored code into parameters.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::frame::CallFrame;
use super::value::{Datum, Parameters, VariableValue, record_sql, unsupported};
use crate::bind::{BindError, BoundStatement, bind_with_view_targets};
use crate::error::{Result, SqlError, SqlState};
use crate::sql::calls::catalog_calls;
use crate::sql::command::Command;
use crate::sql::plpgsql::{NameConflict, expands_star, meets_collation};
use crate::sql::search::parameter_tokens;
use crate::sql::tree::{Body, Item, Query, Span};
use crate::sql::{Tokens, classify, keep_output_names, lex, quote_name};
use crate::statement::{StatementCtx, describe_statement, statement_for};
use crate::wire::oid::{NAME, TEXT, TIMESTAMPTZ};

/// A name in a statement that a variable has too.
#[derive(Clone)]
struct NameUse {
    span: Span,
    path: Vec<String>,
    is_star: bool,
}

/// The statement with `$1` and so on, and their values.
pub async fn substitute(ctx: &mut StatementCtx<'_>, frame: &CallFrame, sql: &str) -> Result<(String, Parameters)> {
    let mut list = Vec::new();
    lex(sql, &mut list);
    let tokens = Tokens { text: sql, list: &list };
    match classify(tokens) {
        Command::Query => substitute_in_query(ctx, frame, tokens).await,
        Command::CreateAs { query, .. } | Command::Explain { statement: query, .. } => {
            let (inner, parameters) = substitute_in_query(ctx, frame, tokens.slice(query)).await?;
            Ok((tokens.edited(&[(query, inner)]), parameters))
        }
        Command::Call { .. } => {
            // A call of a procedure reads as a call of a function.
            let call = format!("SELECT {}", tokens.source(Span::new(1, list.len())));
            let (select, parameters) = Box::pin(substitute(ctx, frame, &call)).await?;
            lex(&select, &mut list);
            let tokens = Tokens { text: &select, list: &list };
            let end = (0..list.len()).rev().find(|&at| tokens.token(at) == ")").map_or(0, |close| close + 1);
            Ok((format!("CALL {}", tokens.source(Span::new(1, end))), parameters))
        }
        _ => Ok((sql.into(), Parameters::default())),
    }
}

async fn substitute_in_query(
    ctx: &mut StatementCtx<'_>,
    frame: &CallFrame,
    tokens: Tokens<'_>,
) -> Result<(String, Parameters)> {
    ctx.refresh().await?;
    let bound = bind_remembered(ctx, tokens)?;
    let (mut variables, mut doubtful) = find_variables(ctx, frame, tokens, &bound)?;
    loop {
        variables.sort_by_key(|each| each.span);
        let (sql, parameters, offsets) = render(ctx, frame, tokens, &bound.query, &variables, &doubtful).await?;
        if doubtful.is_empty() {
            return Ok((sql, parameters));
        }
        match first_missing_column(ctx, &sql, &parameters).await? {
            Some(position) if let Some(at) = offsets.iter().position(|&offset| offset == position) => {
                variables.push(doubtful.remove(at))
            }
            None if frame.conflict == NameConflict::Error => return Err(ambiguous(&doubtful[0])),
            _ => return Ok((sql, parameters)),
        }
    }
}

fn bind_remembered(ctx: &StatementCtx<'_>, tokens: Tokens) -> Result<Arc<BoundStatement>> {
    let text = tokens.source(tokens.all());
    if let Some(bound) = ctx.shared.memos.get(ctx.names, text) {
        return Ok(bound);
    }
    let bound = bind_with_view_targets(ctx.names.resolver(), tokens).map_err(|error| match error {
        BindError::Unreadable(reason) => unsupported(format!("pgweave cannot read one of its statements: {reason}")),
        BindError::Refused(error) => error,
    })?;
    let cursor = match &bound.query.body {
        Body::Update(update) => &update.cursor,
        Body::Delete(delete) => &delete.cursor,
        _ => &None,
    };
    if cursor.is_some() {
        return Err(unsupported("it uses WHERE CURRENT OF"));
    }
    Ok(ctx.shared.memos.keep(ctx.names, text, bound, 4096 + 32 * text.len()))
}

/// Returns the names that are variables, and those that may instead be columns that only Postgres knows of.
fn find_variables(
    ctx: &StatementCtx<'_>,
    frame: &CallFrame,
    tokens: Tokens,
    bound: &BoundStatement,
) -> Result<(Vec<NameUse>, Vec<NameUse>)> {
    let sources = || bound.graph.sources.iter().filter(|source| bound.graph.blocks[source.block].view.is_none());
    let name_use = |span: Span, is_star: bool| {
        let path = (span.start..span.end).step_by(2).filter_map(|at| tokens.name(at)).collect();
        NameUse { span, path, is_star }
    };
    let references = bound.graph.references.iter();
    let mut uses = BTreeMap::from_iter(
        references.map(|each| (each.span, (name_use(each.span, each.star), each.source.is_some()))),
    );
    for item in bound.query.items() {
        if let Item::Star { qualifier, span } = item {
            let is_relation = sources().any(|source| Some(&source.name) == qualifier.last());
            uses.insert(*span, (name_use(*span, true), is_relation));
        }
    }
    let parameter =
        |at: usize| NameUse { span: Span::new(at, at + 1), path: vec![tokens.token(at).into()], is_star: false };
    let (mut variables, mut doubtful) = (Vec::from_iter(parameter_tokens(tokens).map(parameter)), Vec::new());
    for (name, is_column) in uses.into_values().filter(|(name, _)| frame.find(ctx, &name.path).is_some()) {
        let has_namesake = |source: &crate::bind::Source| {
            source.has_unknown_columns || source.vars.iter().any(|&var| bound.graph.vars[var].name == name.path[0])
        };
        match (frame.conflict, is_column) {
            (NameConflict::UseVariable, _) => variables.push(name),
            (NameConflict::UseColumn, true) => {}
            (NameConflict::Error, true) => return Err(ambiguous(&name)),
            _ if name.path.len() == 1 && !name.is_star && sources().any(has_namesake) => doubtful.push(name),
            _ => variables.push(name),
        }
    }
    Ok((variables, doubtful))
}

/// Also returns the position in the new text of each of `doubtful`, as an error would give it.
async fn render(
    ctx: &mut StatementCtx<'_>,
    frame: &CallFrame,
    tokens: Tokens<'_>,
    query: &Query,
    variables: &[NameUse],
    doubtful: &[NameUse],
) -> Result<(String, Parameters, Vec<usize>)> {
    let (mut parameters, mut known) = (Parameters::default(), BTreeMap::new());
    let mut edits = statement_facts(ctx, tokens, &mut parameters)?;
    let replaced = variables.iter().map(|each| each.span).chain(edits.iter().map(|(span, _)| *span));
    edits.extend(keep_output_names(tokens, query, &Vec::from_iter(replaced)));
    for NameUse { span, path, is_star } in variables {
        let (id, _) = frame.require(ctx, path)?;
        if *is_star && expands_star(tokens, *span) {
            let is_item = query.items().iter().any(|item| matches!(item, Item::Star { span: own, .. } if own == span));
            let field = |(name, datum): &(String, _)| {
                let value = parameters.push(datum)?;
                Ok(if is_item { format!("{value} AS {}", quote_name(name)) } else { value })
            };
            let fields = frame.fields(ctx, id, path).await?;
            edits.push((*span, fields.iter().map(field).collect::<Result<Vec<_>>>()?.join(", ")));
            continue;
        }
        if frame.may_collate && meets_collation(tokens, *span) {
            let kind = frame.read(ctx, path).await?.into_datum().kind;
            // A domain and `name` bring their own collation.
            if ctx.names.catalog.type_of(kind).is_some_and(|it| it.collatable && it.kind != 'd' && it.oid != NAME) {
                return Err(unsupported(format!("\"{}\" may have a collation of its own", path.join("."))));
            }
        }
        // Each use of a variable is the same parameter, so that `GROUP BY` can match an expression.
        if !known.contains_key(path) {
            let sql = match frame.read(ctx, path).await? {
                VariableValue::Datum(datum) => parameters.push(&datum)?,
                VariableValue::Record(fields) => {
                    let values = fields.iter().map(|(name, datum)| Ok((name.as_str(), parameters.push(datum)?)));
                    record_sql(values.collect::<Result<Vec<_>>>()?.into_iter())
                }
            };
            known.insert(path, sql);
        }
        edits.push((*span, known[path].clone()));
    }
    edits.sort_by_key(|(span, _)| *span);
    let position = |name: &NameUse| {
        let before = edits.partition_point(|(span, _)| span.start < name.span.end);
        let text = tokens.slice(Span::new(0, name.span.end)).edited(&edits[..before]);
        text.chars().count() - tokens.source(name.span).chars().count() + 1
    };
    Ok((tokens.edited(&edits), parameters, doubtful.iter().map(position).collect()))
}

/// Replaces the calls that on a shard would describe the one statement, and not the client's.
fn statement_facts(ctx: &StatementCtx<'_>, tokens: Tokens, parameters: &mut Parameters) -> Result<Vec<(Span, String)>> {
    let calls = |name| catalog_calls(tokens, name).map(|name| Span::new(name.start, name.end + 2));
    let mut edits = Vec::new();
    for call in calls("current_query") {
        if let Some(text) = ctx.txn.activity.statement_text() {
            edits.push((call, parameters.push(&Datum::new(TEXT, text))?));
        }
    }
    // A transaction's first statement has the transaction's time, which a commit in the code would change.
    for call in calls("statement_timestamp").filter(|_| !ctx.call.may_commit) {
        if let Some(start) = ctx.txn.activity.statement_start().and_then(|start| jiff::Timestamp::try_from(start).ok())
        {
            let start = parameters.push(&Datum::new(TIMESTAMPTZ, format!("{start:.6}")))?;
            edits.push((call, format!("GREATEST({start}, pg_catalog.now())")));
        }
    }
    Ok(edits)
}

/// The position of the first name that Postgres cannot resolve as a column. `None` if the statement is valid.
async fn first_missing_column(ctx: &mut StatementCtx<'_>, sql: &str, parameters: &Parameters) -> Result<Option<usize>> {
    let statement = statement_for(ctx, sql, &parameters.types).await?;
    let is_guarded = ctx.txn.protect_internal_query()?;
    let described = describe_statement(ctx, &statement).await;
    if is_guarded {
        ctx.txn.undo_internal_savepoint().await?;
    }
    match described {
        Ok(_) => Ok(None),
        Err(error) if error.is(&SqlState::UNDEFINED_COLUMN) => {
            Ok(Some(error.field(b'P').and_then(|at| at.parse().ok()).unwrap_or(0)))
        }
        Err(error) => Err(error.without(b'P')),
    }
}

fn ambiguous(name: &NameUse) -> SqlError {
    SqlError::new(SqlState::AMBIGUOUS_COLUMN, format!("column reference \"{}\" is ambiguous", name.path.join(".")))
        .detail("It could refer to either a PL/pgSQL variable or a table column.")
}
