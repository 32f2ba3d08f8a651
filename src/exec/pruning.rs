//! Runs [`Plan::CompareRanges`](crate::plan::Plan::CompareRanges) and
//! [`Plan::IndexLookup`](crate::plan::Plan::IndexLookup), which prune shards by asking Postgres.
//!
//! An index and its table are read at different moments. That is sound if the sought row is found, or if the index
//! gives the same answer again while the statement takes its snapshots.

use std::cmp::Ordering;
use std::sync::Arc;

use super::execution::Execution;
use crate::backend::Settings;
use crate::bind::IndexLookup;
use crate::error::{Result, SqlError};
use crate::index::shards_with;
use crate::placement::Keys;
use crate::plan::{ActivePolicies, Delivery, PruningStage, RangeComparison, SettingValues};
use crate::statement::{StatementCtx, ask_any, describe_statement, resolve_statement};
use crate::txn::share_clock;
use crate::wire::{Arguments, Formats};

const ACTIVE_POLICIES_SQL: &str = "SELECT pg_catalog.json_build_array(nspname, relname, polname, polpermissive)
    FROM pg_catalog.pg_policy JOIN pg_catalog.pg_class c ON c.oid = polrelid JOIN pg_catalog.pg_namespace s ON s.oid = relnamespace
    WHERE pg_catalog.row_security_active(polrelid)
        AND EXISTS (SELECT FROM pg_catalog.unnest(polroles) r WHERE CASE r WHEN 0 THEN true ELSE pg_catalog.pg_has_role(r, 'USAGE') END)";

impl SettingValues for Settings {
    fn custom(&self, name: &str) -> Option<&str> {
        self.get(name).filter(|_| Self::is_custom(name))
    }
}

/// Lets the session's custom settings prune shards, unless one may change before the statement has ended.
pub async fn prune_by_settings(
    ctx: &mut StatementCtx<'_>,
    query: &mut Execution<'_>,
    delivery: Delivery<'_>,
) -> Result<()> {
    let (effects, current) = (&query.route.effects, &ctx.txn.settings.current);
    let (catalog, setters, changes) = (&ctx.names.catalog, &ctx.names.setters, &effects.settings);
    // A cursor's query runs when it is fetched from.
    if !current.names().any(Settings::is_custom)
        || query.ignores_settings
        || matches!(delivery, Delivery::Cursor { .. })
        || changes.is_opaque
        || !(changes.calls.is_empty() && changes.by_code.is_empty() && setters.anywhere.is_empty())
        || effects.written.iter().any(|&table| setters.of_defaults(catalog, table).is_some())
    {
        return Ok(());
    }
    query.pruning.settings = Some(current.clone());
    if current.definer.is_none()
        && effects.tables.iter().any(|&oid| catalog.table(oid).is_some_and(|it| it.row_security))
    {
        query.pruning.policies = Some(match ctx.shared.memos.get(ctx.names, "") {
            Some(known) => known,
            None => Box::pin(read_active_policies(ctx)).await?,
        });
    }
    Ok(())
}

async fn read_active_policies(ctx: &mut StatementCtx<'_>) -> Result<Arc<ActivePolicies>> {
    let rows = ask_any(ctx, ACTIVE_POLICIES_SQL, &[], &Arguments::default(), &Formats::Text).await?;
    let mut active = ActivePolicies::default();
    for row in &rows {
        let (schema, table, name, is_permissive): (String, String, String, bool) =
            serde_json::from_slice(row.value(0).unwrap_or_default()).map_err(SqlError::internal)?;
        if let Some(table) = ctx.names.catalog.tables().find(|it| it.name == table && it.schema == schema) {
            active.0.entry(table.oid).or_default().insert(name, is_permissive);
        }
    }
    Ok(ctx.shared.memos.keep(ctx.names, "", active, 128 * rows.len()))
}

pub async fn look_up_shards(
    ctx: &mut StatementCtx<'_>,
    lookups: &[(&IndexLookup, Keys)],
    query: &mut Execution<'_>,
) -> Result<()> {
    for (lookup, keys) in lookups {
        if let Some(shards) = shards_with(ctx, &lookup.index, lookup.is_indirect, keys).await? {
            query.pruning.found.push((lookup.index.id, keys.clone(), shards));
        }
    }
    query.pruning.stage = PruningStage::IndexesRead;
    Ok(())
}

pub async fn compare_ranges(
    ctx: &mut StatementCtx<'_>,
    questions: &[RangeComparison],
    query: &mut Execution<'_>,
) -> Result<()> {
    let statement = resolve_statement(ctx, query.source).await?;
    let description = describe_statement(ctx, &statement).await?;
    if query.route.effects.clock.is_read {
        share_clock(ctx.txn).await?;
    }
    let sql = format!("SELECT {}", Vec::from_iter(questions.iter().map(RangeComparison::sql)).join(", "));
    let rows = ask_any(ctx, &sql, &description.parameters, query.request.arguments, &Formats::Text).await?;
    let order = |sign| match sign {
        '<' => Some(Ordering::Less),
        '=' => Some(Ordering::Equal),
        '>' => Some(Ordering::Greater),
        _ => None,
    };
    for (column, question) in questions.iter().enumerate() {
        let signs = rows.first().and_then(|row| row.text(column)).unwrap_or_default().chars();
        query.pruning.orders.push((question.clone(), signs.map(order).collect()));
    }
    query.pruning.stage = PruningStage::RangesCompared;
    Ok(())
}
