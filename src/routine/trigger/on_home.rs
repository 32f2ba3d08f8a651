//! Runs a trigger that uses no distributed table, such as an audit trigger, for many rows in one step: as a `DO` block on
//! the home shard, which loops over the rows.

use super::events::RowChange;
use crate::bind::{function_name, groups_used};
use crate::catalog::{Catalog, Trigger};
use crate::error::Result;
use crate::placement::ShardId;
use crate::plan::{with_clock_defaults, with_shared_clock};
use crate::routine::definition::Routine;
use crate::sql::trigger_body::{ROW_LABEL, calls_built_in, exiting_to, is_used_as_label, with_inserts_edited};
use crate::sql::{nullable_array_text, quote_literal};
use crate::statement::StatementCtx;
use crate::txn::share_clock;

/// A special variable of a trigger function: its name, its type as SQL, and its value.
pub type SpecialVariable = (&'static str, &'static str, Option<String>);

/// These would describe the block, and not the client's statement.
const STATEMENT_FUNCTIONS: [&str; 2] = ["current_query", "statement_timestamp"];

pub fn may_run_on_home(catalog: &Catalog, trigger: &Trigger, routine: &Routine) -> bool {
    let effects = catalog.effects_of_call(&function_name(trigger));
    // The block ignores what the function returns, and a BEFORE STATEMENT trigger may return only NULL.
    !trigger.before
        && routine.is_volatile
        && !(effects.dynamic || effects.ddl || effects.fires_triggers)
        && groups_used(catalog, &effects).is_empty()
        && !is_used_as_label(&routine.source, &routine.name)
        && !STATEMENT_FUNCTIONS.iter().any(|function| calls_built_in(&routine.source, function))
}

pub async fn block_for_rows(
    ctx: &mut StatementCtx<'_>,
    source: &str,
    variables: &[SpecialVariable],
    changes: &[&RowChange],
) -> Result<String> {
    let (options, mut block) = exiting_to(source, ROW_LABEL);
    if !ctx.txn.has_own_clock(ShardId::HOME) {
        let with_defaults = with_inserts_edited(&block, |insert| with_clock_defaults(ctx.names.resolver(), insert));
        let clocked = with_shared_clock(&with_defaults);
        if clocked != block {
            share_clock(ctx.txn).await?;
            block = clocked;
        }
    }
    let declare = |(name, kind, value): &SpecialVariable| {
        format!("{name} {kind} := {}; ", value.as_deref().map_or("NULL".into(), quote_literal))
    };
    let (variables, count) = (String::from_iter(variables.iter().map(declare)), changes.len());
    let kind = changes.first().map(|change| change.table.sql_name()).unwrap_or_default();
    let olds = quote_literal(&nullable_array_text(changes.iter().map(|change| change.old.as_deref())));
    let news = quote_literal(&nullable_array_text(changes.iter().map(|change| change.new.as_deref())));
    let body = format!(
        "{options} DECLARE pgweave_olds {kind}[] := {olds}; pgweave_news {kind}[] := {news}; {variables}\
         BEGIN FOR pgweave_at IN 1..{count} LOOP <<{ROW_LABEL}>> \
         DECLARE old {kind} := pgweave_olds[pgweave_at]; new {kind} := pgweave_news[pgweave_at]; BEGIN found := false; {block}; \
         RAISE SQLSTATE '2F005' USING MESSAGE = 'control reached end of trigger procedure without RETURN'; END; END LOOP; END"
    );
    Ok(format!("DO {}", quote_literal(&body)))
}
