//! The definitions of functions and procedures, as a shard reports them.

use std::sync::Arc;

use serde::Deserialize;

use crate::error::{Result, SqlError};
use crate::sql::tree::Name;
use crate::statement::{StatementCtx, ask_any};
use crate::wire::{Arguments, Formats};

/// A row of `pg_proc`, as `pgweave.read_routines` reports it. Types are SQL.
#[derive(Clone, Deserialize)]
pub struct Routine {
    pub name: String,
    pub signature: String,
    /// `pg_proc.prokind`.
    pub kind: char,
    pub language: String,
    pub source: String,
    /// Each `SET` clause, as `name=value`.
    pub settings: Vec<String>,
    pub is_volatile: bool,
    pub is_strict: bool,
    pub may_execute: bool,
    /// Every role may execute it.
    is_public: bool,
    /// The owner, under `SECURITY DEFINER`.
    pub definer: Option<String>,
    /// The client could `SET ROLE` to the owner.
    pub may_become_definer: bool,
    /// The shards have the function through which the proxy can act as the owner.
    pub may_borrow_definer: bool,
    pub returns_set: bool,
    pub returns: String,
    pub parameters: Vec<RoutineParameter>,
}

#[derive(Clone, Deserialize)]
pub struct RoutineParameter {
    pub name: String,
    /// As in `pg_proc.proargmodes`.
    mode: char,
    pub kind: String,
    pub default: Option<String>,
}

impl Routine {
    /// Each function or procedure that the name can mean.
    pub async fn all_named(ctx: &mut StatementCtx<'_>, name: &Name) -> Result<Arc<Vec<Arc<Self>>>> {
        ctx.refresh().await?;
        let schema = name.schema.as_deref().unwrap_or_default();
        let lasting = format!("{schema}\0{}", name.name);
        // A role's memberships can change without a new catalog, so a right that rests on them holds for one transaction.
        let passing = format!("{lasting}\0{} {}", ctx.txn.activity.key.pid, ctx.txn.epoch);
        if let Some(known) = [&lasting, &passing].into_iter().find_map(|key| ctx.shared.memos.get(ctx.names, key)) {
            return Ok(known);
        }
        let given = Arguments::text(&[&name.name, schema]);
        let rows = ask_any(ctx, "SELECT pgweave.read_routines($1, $2)", &[], &given, &Formats::Text).await?;
        let texts = || rows.iter().map(|row| row.value(0).unwrap_or_default());
        let read = |text| serde_json::from_slice(text).map_err(SqlError::internal);
        let routines: Vec<Arc<Self>> = texts().map(read).collect::<Result<_>>()?;
        let key = if routines.iter().all(|routine| routine.is_public && routine.definer.is_none()) {
            lasting
        } else {
            passing
        };
        Ok(ctx.shared.memos.keep(ctx.names, &key, routines, texts().map(<[u8]>::len).sum()))
    }

    /// Whether it is a compiled function that runs the query in its input parameter number `at`.
    pub fn takes_query(&self, at: usize) -> bool {
        let is_compiled = ["c", "internal"].contains(&self.language.as_str());
        is_compiled
            && match self.source.as_str() {
                "ts_stat1" | "ts_stat2" | "query_to_xml" | "crosstab" => at == 0,
                "crosstab_hash" => at < 2,
                _ => false,
            }
    }

    pub fn is_procedure(&self) -> bool {
        self.kind == 'p'
    }
}

impl RoutineParameter {
    pub fn is_input(&self) -> bool {
        matches!(self.mode, 'i' | 'b' | 'v')
    }

    pub fn is_output(&self) -> bool {
        matches!(self.mode, 'o' | 'b' | 't')
    }

    pub fn is_variadic(&self) -> bool {
        self.mode == 'v'
    }
}
