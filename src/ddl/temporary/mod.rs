//! DDL that involves temporary objects. Those exist only in one session on the home shard, which the client then keeps.

pub mod dependents;
pub mod shapes;

use std::sync::Arc;

use self::dependents::{needs_other_shards, uses_placed};
use super::everywhere::named_tables;
use crate::bind::{Names, Temporary};
use crate::catalog::Catalog;
use crate::error::{Result, SqlError, SqlState};
use crate::exec::{Outcome, Relayed, relay};
use crate::placement::{ShardId, ShardSet};
use crate::sql::ddl::{created_view, is_about_index_or_sequence, is_about_table, subjects};
use crate::sql::search::{names_and_quoted_names, strings};
use crate::sql::temporary::{calls_in_defaults, guarded_query};
use crate::sql::{Tokens, quote_literal, quote_name};
use crate::statement::{Request, Statement, StatementCtx, StatementSource};

fn tied_to_temporary() -> SqlError {
    SqlError::refusal(
        "a temporary object cannot be tied to a permanent one on several shards, or named together with one",
        "Make both permanent, use a statement for each, or rename one. To keep its rows, use INSERT ... SELECT.",
    )
}

/// The temporary relations that a name in the statement may refer to.
pub fn temporaries_in<'a>(names: Names<'a>, tokens: Tokens<'a>) -> impl Iterator<Item = &'a Temporary> {
    let mentioned = (!names.temporary.is_empty()).then(|| names_and_quoted_names(tokens));
    mentioned.into_iter().flatten().filter_map(move |name| names.temporary(&name))
}

pub fn changes_temporary(ctx: &StatementCtx<'_>, tokens: Tokens) -> Result<bool> {
    let (temporary, others): (Vec<_>, Vec<_>) =
        subjects(tokens).into_iter().partition(|name| ctx.names.resolver().temporary(name).is_some());
    if temporary.is_empty() {
        return Ok(false);
    }
    // The catalog cannot look up an index or a sequence by name, so assume that any other name is a permanent one.
    let is_unknown = is_about_index_or_sequence(tokens);
    let is_tied =
        is_unknown && !others.is_empty() || created_view(tokens).is_none() && !named_tables(ctx, tokens).is_empty();
    if is_tied { Err(tied_to_temporary()) } else { Ok(true) }
}

/// Refuses permanent DDL that names a temporary relation which hides a permanent one. The other shards would resolve
/// the name to the permanent relation.
pub fn refuse_shadowed_names(ctx: &StatementCtx<'_>, tokens: Tokens) -> Result<()> {
    let is_shadowed = temporaries_in(ctx.names.resolver(), tokens).any(|each| each.has_namesake);
    if is_shadowed { Err(tied_to_temporary()) } else { Ok(()) }
}

/// Permanent DDL that names a temporary relation fails on the other shards with "does not exist". Explains that error.
pub fn explain_temporary(ctx: &StatementCtx<'_>, error: SqlError) -> SqlError {
    let is_missing = error.is(&SqlState::UNDEFINED_TABLE) || error.is(&SqlState::UNDEFINED_OBJECT);
    let is_meant = |word: &str| ctx.names.temporary.iter().any(|each| each.is_visible && each.name == word);
    // The message has the name after the kind of object: `relation "t" does not exist`.
    let name = error.message().split([' ', '"']).filter(|word| !word.is_empty()).nth(1);
    if is_missing && name.is_some_and(is_meant) { tied_to_temporary() } else { error }
}

pub async fn temporary_ddl(
    ctx: &mut StatementCtx<'_>,
    statement: &Arc<Statement>,
    creates: bool,
    request: Request<'_>,
) -> Result<Outcome> {
    let (tokens, catalog) = (statement.tokens(), ctx.names.catalog.clone());
    let is_table = creates && is_about_table(tokens);
    let mut effects = catalog.effects_of_text(if is_table { "" } else { &statement.sql.text });
    strings(tokens).filter(|_| !is_table).for_each(|body| effects.absorb(&catalog.effects_of_text(&body)));
    let uses_placed = uses_placed(&catalog, &effects);
    if is_table {
        refuse_spread_defaults(&catalog, tokens)?;
    }
    let view = created_view(tokens);
    if uses_placed && view.is_none() {
        return Err(tied_to_temporary());
    }
    let needs_guard = uses_placed
        || effects.dynamic
        || temporaries_in(ctx.names.resolver(), tokens).any(|each| each.guarded_query.is_some());
    if view.is_some() {
        ctx.txn.open_implicit();
    }
    ctx.keep_home();
    ctx.txn.join_to_write(&ShardSet::one(ShardId::HOME)).await?;
    ctx.txn.top_level.coordinator = Some(ShardId::HOME);
    let outcome = relay(ctx, ShardId::HOME, Relayed::of(StatementSource::Statement(statement)), request).await?;
    let Some(view) = view else { return Ok(outcome) };
    // A name in the view's query that matched a temporary table may really be something else, such as a CTE.
    ctx.refresh().await?;
    ctx.names.resolver().temporary(&view).ok_or_else(tied_to_temporary)?;
    if needs_guard {
        guard_view(ctx, &format!("pg_temp.{}", quote_name(&view.name))).await?;
    }
    Ok(outcome)
}

fn refuse_spread_defaults(catalog: &Catalog, tokens: Tokens) -> Result<()> {
    let found =
        calls_in_defaults(tokens).into_iter().find(|name| needs_other_shards(catalog, &catalog.effects_of_call(name)));
    found.map_or(Ok(()), |name| {
        Err(SqlError::refusal(
            format!("function {name} would see one shard only in the definition of a temporary table"),
            "Call the function in the INSERT, or make the table permanent.",
        ))
    })
}

/// The proxy puts the view's query in the place of its name. The guard stops code that reads the view on the home shard.
async fn guard_view(ctx: &mut StatementCtx<'_>, name: &str) -> Result<()> {
    let sql = format!(
        "SELECT pg_catalog.pg_get_viewdef(oid), (SELECT ' WITH (' || pg_catalog.string_agg(setting, ', ') || ')' \
         FROM pg_catalog.unnest(reloptions) setting WHERE setting LIKE 'security%') \
         FROM pg_catalog.pg_class WHERE oid = {}::pg_catalog.regclass",
        quote_literal(name)
    );
    let rows = ctx.txn.rows_on(ShardId::HOME, &sql).await?;
    let query = rows.first().and_then(|row| row.text(0)).unwrap_or_default().trim_end_matches(';');
    let options = rows.first().and_then(|row| row.text(1)).unwrap_or_default();
    let sql = format!("CREATE OR REPLACE VIEW {name}{options} AS {}", guarded_query(query));
    ctx.txn.rows_on(ShardId::HOME, &sql).await?;
    ctx.keep_home();
    Ok(())
}
