//! Materialized views. Their rows are on the home shard, where only `REFRESH` can write them.
//!
//! So a view of distributed tables is defined with a second branch, which reads rows from a setting. The proxy runs the
//! view's query across the shards, leaves the answer in that setting, and then lets Postgres refresh.

use std::sync::Arc;

use crate::catalog::{Catalog, Effects, Placement, RelationKind, Table};
use crate::cluster::lock;
use crate::error::{Result, SqlError};
use crate::exec::fanout::rows::Sink;
use crate::exec::relay::Relayed;
use crate::exec::{Describe, Executor, Progress, Request, Statement, Subject};
use crate::placement::{ShardId, ShardSet};
use crate::sql::command::Command;
use crate::sql::quote_name;
use crate::sql::tree::Name;
use crate::wire::{Arguments, Formats};

const HELD: &str = "nullif(pg_catalog.current_setting('pgweave.rows', true), '')";
const HELD_ALIAS: &str = "pgweave_held";

impl Executor {
    /// Makes a new view again with its second branch, if it needs one. `head` is its `CREATE` up to the query.
    pub async fn make_fillable(&mut self, view: &Table, head: &str, quiet: Request<'_>) -> Result<()> {
        if spread_effects(&self.scope.catalog, view).is_none() {
            return Ok(());
        }
        let names: Vec<String> = view.columns.iter().map(|column| quote_name(&column.name)).collect();
        let cast = |(index, column): (usize, &crate::catalog::Column)| {
            format!("CAST(({HELD_ALIAS}::pg_catalog.text[])[{}] AS {})", index + 1, column.sql_type)
        };
        let create = format!(
            "{head} SELECT * FROM ({}) query ({}) WHERE {HELD} IS NULL UNION ALL \
             SELECT {} FROM pg_catalog.unnest({HELD}::pg_catalog.text[]) {HELD_ALIAS} WITH NO DATA",
            view.definition.as_deref().unwrap_or_default(),
            names.join(", "),
            Vec::from_iter(view.columns.iter().enumerate().map(cast)).join(", ")
        );
        for text in [format!("DROP MATERIALIZED VIEW {}", view.sql_name()), create] {
            let statement = self.statement(&text, &[]).await?;
            self.ddl(&statement, false, quiet).await.map_err(|error| error.without(b'P'))?;
        }
        Ok(())
    }

    /// Fills a new view, and counts its rows.
    pub async fn populate(&mut self, view: &str, quiet: Request<'_>) -> Result<u64> {
        let refresh = self.statement(&format!("REFRESH MATERIALIZED VIEW {view}"), &[]).await?;
        if let Command::Refresh { name, .. } = &refresh.command {
            self.refresh_view(&refresh, name, quiet).await?;
        }
        let count = format!("SELECT pg_catalog.count(*) FROM {view}");
        let rows = self.ask_on(ShardId::HOME, &count, &[], &Arguments::default(), &Formats::Text).await?;
        Ok(rows.first().and_then(|row| row.text(0)?.parse().ok()).unwrap_or(0))
    }

    pub async fn refresh_view(
        &mut self,
        statement: &Arc<Statement>,
        name: &Name,
        request: Request<'_>,
    ) -> Result<Progress> {
        let scope = self.scope.clone();
        let empties = matches!(statement.command, Command::Refresh { with_data: false, .. });
        let view = scope.names().table(name).filter(|view| view.kind == RelationKind::Materialized && !empties);
        let spread = view.and_then(|view| Some((view, spread_effects(&scope.catalog, view)?)));
        if let Some((view, effects)) = &spread {
            Box::pin(self.hold_rows(view, effects)).await?;
        }
        self.txn.join_to_write(&ShardSet::one(ShardId::HOME)).await?;
        let progress = self.relay(ShardId::HOME, Relayed::of(Subject::Statement(statement)), request).await?;
        if spread.is_some() {
            self.txn.rows_on(ShardId::HOME, "SET LOCAL pgweave.rows = ''").await?;
        }
        Ok(progress)
    }

    async fn hold_rows(&mut self, view: &Table, effects: &Effects) -> Result<()> {
        let definition = view.definition.as_deref().unwrap_or_default();
        let refuse = |why: &str, hint: &str| {
            Err(SqlError::refusal(format!("cannot refresh materialized view \"{}\", {why}", view.name), hint))
        };
        if !definition.contains(HELD_ALIAS) {
            return refuse("which was created before its tables were distributed", "Drop it and create it again.");
        }
        // It runs under SET ROLE, which such code could undo.
        if effects.changes || effects.dynamic || !effects.settings.is_empty() {
            return refuse("whose functions write, change settings or run dynamic SQL", "Use CREATE TABLE AS.");
        }
        self.txn.open_implicit();
        self.txn.join(ShardId::HOME).await?;
        // Refreshes take turns, so that an older answer never replaces a newer one.
        let connection = self.txn.request(ShardId::HOME)?;
        let turn = format!(
            "SELECT pgweave.assert_owner($1), pg_catalog.pg_advisory_xact_lock({}, {})",
            lock::REFRESH,
            view.oid as i32
        );
        connection.run_text(&turn, &[&view.sql_name()]);
        connection.finish().await.map_err(|error| error.without(b'W'))?;

        let saved = self.txn.settings.clone();
        self.txn.settings.set("role", Some(&view.owner), true);
        let values = view.columns.iter().map(|column| format!("pgweave.to_text(query.{})", quote_name(&column.name)));
        let hold = format!(
            "SELECT pgweave.hold_rows(ARRAY(SELECT ARRAY[{}]::pg_catalog.text FROM ({definition}) query))",
            Vec::from_iter(values).join(", ")
        );
        let (hold, arguments) = (self.statement(&hold, &[]).await?, &Arguments::default());
        let (subject, formats) = (Subject::Statement(&hold), &Formats::Text);
        let route = self.route(subject, arguments).await?;
        let planned = self.plan_for_home(&hold, &route, "", arguments).await?;
        let request = Request { arguments, formats, describe: Describe::No, max_rows: 0 };
        let mut rows = self.open(&planned, &route, subject, request, false).await?;
        rows.send(self, u64::MAX, Sink::Discard).await?;
        self.txn.settings = saved;
        Ok(())
    }
}

/// What the view's query does, if the home shard alone cannot answer it.
fn spread_effects(catalog: &Catalog, view: &Table) -> Option<Effects> {
    let effects = catalog.effects_of_text(view.definition.as_deref()?);
    let is_spread = |table: &Arc<Table>| matches!(table.placement, Placement::Distributed(_) | Placement::Undeclared);
    let spread = effects.tables().filter_map(|oid| catalog.table(oid)).any(is_spread)
        || effects.dynamic && catalog.tables().any(is_spread);
    spread.then_some(effects)
}
