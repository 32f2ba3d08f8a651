//! Runs a write through a view of distributed or reference tables, in the first of three ways that applies:
//! - One shard has all of its rows, and gets the client's own text.
//! - The client could write the table itself, and the write of the table runs in the statement's place.
//! - That write runs as the view's owner.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::execution::Execution;
use super::outcome::{Outcome, send_buffered};
use super::pruning::prune_by_settings;
use super::replay::{RunRouted, run_within};
use super::routing::find_route;
use super::sink::{ClientSink, Sink};
use crate::bind::{ClientNames, OwnerWrite, ViewWrite};
use crate::error::{Result, SqlError, SqlState};
use crate::placement::ShardId;
use crate::plan::{Choice, Delivery, Plan};
use crate::sql::{Tokens, array_text, lex};
use crate::statement::{
    CallSettings, Request, Statement, StatementCtx, StatementSource, ask_any, ask_on, describe_statement, is_permitted,
    resolve_statement, statement_for,
};
use crate::wire::{Arguments, Describe, Formats, Row};

/// The first of the client's names that could do more as the owner: a temporary type, or a function that is neither built
/// in and immutable nor known to be harmless. The second column is a sequence that the client may not use.
const JUDGE_NAMES: &str = "SELECT pgweave.privileged_name($1::pg_catalog.name[], $2::pg_catalog.name[], pg_catalog.current_schemas(true)), \
    (SELECT name FROM pg_catalog.unnest($3::pg_catalog.text[]) name WHERE NOT pg_catalog.has_sequence_privilege(name, 'USAGE, UPDATE') LIMIT 1)";

/// `sql` is the write of the view's table.
pub async fn run_view_write(
    ctx: &mut StatementCtx<'_>,
    (write, sql): (&ViewWrite, &str),
    query: &Execution<'_>,
    sink: &mut dyn Sink,
    run_routed: RunRouted,
) -> Result<Outcome> {
    let (mut list, mut prepared) = (Vec::new(), None);
    let rewritten = match query.source {
        StatementSource::Statement(original) => {
            StatementSource::Statement(prepared.insert(statement_for(ctx, sql, original.parameter_types()).await?))
        }
        StatementSource::Text(_) => {
            lex(sql, &mut list);
            StatementSource::Text(Tokens { text: sql, list: &list })
        }
    };
    let mut nested = ctx.nested()?;
    let outcome = match relay_as_written(&mut nested, (write, rewritten), query, sink, run_routed).await {
        Ok(None) => Box::pin(write_table(&mut nested, (write, rewritten), query, sink, run_routed)).await,
        Ok(Some(outcome)) => Ok(outcome),
        Err(error) => Err(error),
    };
    let reach = nested.reach;
    drop(nested);
    ctx.reach = reach;
    outcome
}

/// `None` unless the write of the table would be relayed.
async fn relay_as_written(
    ctx: &mut StatementCtx<'_>,
    (write, rewritten): (&ViewWrite, StatementSource<'_>),
    query: &Execution<'_>,
    sink: &mut dyn Sink,
    run_routed: RunRouted,
) -> Result<Option<Outcome>> {
    let cached = find_route(ctx, rewritten, query.request.arguments).await?;
    let (mut relayed, effects) = (Execution::new(rewritten, &cached.route, query.request), &cached.route.effects);
    // The route is limited by the client's policies, and the shard applies the owner's.
    relayed.ignores_settings = write.has_owner_security;
    prune_by_settings(ctx, &mut relayed, sink.delivery()).await?;
    if effects.after_write.fires_triggers
        || !effects.settings.calls.is_empty()
        || !matches!(relayed.choose(ctx, sink.delivery())?, Choice::Ready(Plan::Relay(_)))
    {
        return Ok(None);
    }
    relayed.relayed_as = Some(query.source);
    run_routed(ctx, &mut relayed, sink).await.map(Some)
}

async fn write_table(
    ctx: &mut StatementCtx<'_>,
    (write, rewritten): (&ViewWrite, StatementSource<'_>),
    query: &Execution<'_>,
    sink: &mut dyn Sink,
    run_routed: RunRouted,
) -> Result<Outcome> {
    let (request, original) = (query.request, resolve_statement(ctx, query.source).await?);
    if let Some(why) = write.obstacle {
        return Err(write.refusal(why));
    }
    let description = describe_statement(ctx, &original).await?;
    let (types, is_for_client) = (&description.parameters, matches!(sink.delivery(), Delivery::Client { .. }));
    let mut is_own = write.is_permitted.load(Relaxed);
    if !is_own {
        // `EXPLAIN` checks a statement's privileges, and does not run it.
        ask_any(ctx, &format!("EXPLAIN {}", original.sql.text), types, request.arguments, &Formats::Text).await?;
        let check = format!("EXPLAIN {}", rewritten.tokens().text);
        is_own = !write.has_owner_security
            && is_permitted(ctx, &check, types, request.arguments).await.map_err(|error| rejected(write, error))?;
        write.is_permitted.store(is_own, Relaxed);
    }
    if is_own && !(write.hides_rows && is_for_client) {
        return run_within(ctx, rewritten, request, sink, run_routed).await;
    }
    let lent = if is_own { None } else { Some(check_lending(ctx, write, &original, rewritten.tokens()).await?) };
    let run = async |ctx: &mut StatementCtx<'_>, request: Request<'_>, sink: &mut dyn Sink| match &lent {
        None => run_within(ctx, rewritten, request, sink, run_routed).await,
        Some(lent) => write_as_owner(ctx, (write, lent), (types, request), sink, run_routed).await,
    };
    if !is_for_client {
        return run(ctx, request, sink).await;
    }
    let whole = Request { describe: Describe::No, max_rows: 0, ..request };
    let whole = if write.hides_rows { Request::new(request.arguments) } else { whole };
    let outer = ctx.out.start_capture(ctx.txn.cluster.config().limits.gather_size);
    let outcome = run(ctx, whole, &mut ClientSink::new(whole)).await;
    let rows = ctx.out.end_capture(outer).into_iter().filter(|frame| frame.kind() == b'D' && !write.hides_rows);
    let (rows, tag) = (rows.map(Row).collect(), outcome?.into_tag()?);
    request.describe_to(ctx.out, description.columns.as_deref());
    if write.hides_rows { Ok(Outcome::Done(tag)) } else { send_buffered(ctx, rows, tag, request.max_rows).await }
}

/// Refuses a write in which the owner's role would lend more than its rights on the table.
async fn check_lending(
    ctx: &mut StatementCtx<'_>,
    write: &ViewWrite,
    original: &Arc<Statement>,
    rewritten: Tokens<'_>,
) -> Result<OwnerWrite> {
    let refusal = |why: &str| {
        write.refusal(&format!("the role relies on the view owner's rights, and {why}")).hint(
            "Limit the statement to one key, or grant the role its privileges on the table and set security_invoker on the view.",
        )
    };
    let lent = write.for_owner(ctx.names.resolver(), (original.tokens(), original.parameter_types()), rewritten);
    let lent = lent.map_err(|why| refusal(&why))?;
    let ClientNames { calls, all } = &lent.names;
    let lists = [calls, all, &lent.sequences].map(array_text);
    let arguments = Arguments::text(&lists.each_ref().map(String::as_str));
    let rows = match ctx.txn.keeps_home {
        true => ask_on(ctx, ShardId::HOME, JUDGE_NAMES, &[], &arguments, &Formats::Text).await?,
        false => ask_any(ctx, JUDGE_NAMES, &[], &arguments, &Formats::Text).await?,
    };
    match [0, 1].map(|column| rows.first()?.text(column)) {
        [Some(name), _] => Err(refusal(&format!("it uses {name}"))),
        [_, Some(sequence)] => {
            let name = sequence.rsplit('.').next().unwrap_or(sequence);
            Err(SqlError::new(SqlState::INSUFFICIENT_PRIVILEGE, format!("permission denied for sequence {name}")))
        }
        _ => Ok(lent),
    }
}

async fn write_as_owner(
    ctx: &mut StatementCtx<'_>,
    (write, lent): (&ViewWrite, &OwnerWrite),
    (types, request): (&[u32], Request<'_>),
    sink: &mut dyn Sink,
    run_routed: RunRouted,
) -> Result<Outcome> {
    ctx.txn.open_implicit();
    let saved = CallSettings::of_view_owner(ctx, &lent.owner).await?;
    let writing = async {
        let statement = statement_for(ctx, &lent.sql, types).await?;
        run_within(ctx, StatementSource::Statement(&statement), request, sink, run_routed).await
    };
    let outcome = writing.await;
    saved.restore(ctx.txn);
    // The detail may show a row's hidden columns.
    outcome.map_err(|error| match error.field(b'R') {
        Some("ExecWithCheckOptions") => error.without(b'D'),
        _ => rejected(write, error.without(b'D')),
    })
}

/// Postgres has accepted the client's statement, so any complaint is about the rewriting.
fn rejected(write: &ViewWrite, error: SqlError) -> SqlError {
    match error.is_in("42") {
        true => write.refusal("Postgres does not accept it as a write of the table").detail(error.message()),
        false => error,
    }
}
