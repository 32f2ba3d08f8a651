//! What holds for the length of one call: the `SET` clauses, and another role's rights.

use std::sync::Arc;

use super::ask::ask_any;
use super::context::StatementCtx;
use crate::error::{Result, SqlError};
use crate::txn::{OuterSetting, Transaction, check_setting};
use crate::wire::{Arguments, Formats};

/// What the caller had. Call [`Self::restore`] afterwards, whether or not the call fails.
pub struct CallSettings {
    settings: Vec<OuterSetting>,
    definer: Option<Option<Arc<str>>>,
}

impl CallSettings {
    /// Takes the rights that a shard has reported for a trigger, such as a table owner's during a cascade.
    pub async fn of_role(ctx: &mut StatementCtx<'_>, role: Option<&str>) -> Result<Self> {
        Self::of_role_with(ctx, role, &[]).await
    }

    /// Takes the role's rights, and a search path on which none of the client's objects are.
    pub async fn of_view_owner(ctx: &mut StatementCtx<'_>, owner: &str) -> Result<Self> {
        Self::of_role_with(ctx, Some(owner), &["search_path=pg_catalog, pg_temp".into()]).await
    }

    async fn of_role_with(ctx: &mut StatementCtx<'_>, role: Option<&str>, clauses: &[String]) -> Result<Self> {
        ctx.refresh().await?;
        let Some(role) = role.filter(|&role| role != ctx.names.role) else {
            return Self::with(ctx, None, clauses).await;
        };
        let (sql, given) = ("SELECT pgweave.may_become($1), pgweave.may_borrow($1)", Arguments::text(&[role]));
        let rows = ask_any(ctx, sql, &[], &given, &Formats::Text).await?;
        let may = |column| rows.first().and_then(|row| row.text(column)) == Some("t");
        ctx.call.is_definer = true;
        Self::with(ctx, Some((role, may(0), may(1))), clauses).await
    }

    /// `owner` is a role, whether the client could `SET ROLE` to it, and whether the shards can lend its rights.
    pub async fn with(
        ctx: &mut StatementCtx<'_>,
        owner: Option<(&str, bool, bool)>,
        clauses: &[String],
    ) -> Result<Self> {
        ctx.refresh().await?;
        let (owner, role, borrowed) = match owner.filter(|&(owner, ..)| owner != ctx.names.role) {
            None => (None, None, None),
            // The shards' connections are logged in as the client, and can take only the roles that the client can.
            Some((owner, true, _)) => (Some(owner), Some(owner), None),
            Some((owner, _, true)) => (Some(owner), None, Some(owner)),
            Some((owner, ..)) => {
                let reason = format!(
                    "the statement needs the rights of \"{owner}\", and neither login is a member of that role"
                );
                return Err(SqlError::refusal(reason, "Grant that role to pgweave's own login, and restart a proxy."));
            }
        };
        let clauses = clauses.iter().filter_map(|clause| clause.split_once('='));
        let changes = role.map(|role| ("role", role)).into_iter().chain(clauses);
        let changes = Vec::from_iter(changes.map(|(name, value)| (name.to_lowercase(), value)));
        changes.iter().try_for_each(|(name, value)| check_setting(name, value))?;
        let settings = changes.iter().map(|(name, value)| ctx.txn.settings.set_for_call(name, value)).collect();
        Ok(Self { settings, definer: owner.map(|_| ctx.txn.replace_definer(borrowed.map(Arc::from))) })
    }

    pub fn restore(self, txn: &mut Transaction) {
        self.settings.into_iter().rev().for_each(|each| each.restore(&mut txn.settings));
        if let Some(definer) = self.definer {
            txn.replace_definer(definer);
        }
    }
}
