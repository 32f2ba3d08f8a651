//! What holds for the length of one call: the `SET` clauses, and the owner's rights under `SECURITY DEFINER`.

use std::sync::Arc;

use super::definition::Routine;
use super::value::unsupported;
use crate::error::Result;
use crate::statement::{StatementCtx, ask_any};
use crate::txn::{OuterSetting, Transaction, check_setting};
use crate::wire::{Arguments, Formats};

/// What the caller had.
pub struct CallSettings {
    settings: Vec<OuterSetting>,
    definer: Option<Option<Arc<str>>>,
}

impl CallSettings {
    /// Call [`Self::restore`] afterwards, whether or not the call fails.
    pub async fn apply(ctx: &mut StatementCtx<'_>, routine: &Routine) -> Result<Self> {
        let owner =
            routine.definer.as_deref().map(|owner| (owner, routine.may_become_definer, routine.may_borrow_definer));
        Self::with(ctx, owner, &routine.settings).await
    }

    /// Takes the rights that a shard has reported for a trigger, such as a table owner's during a cascade.
    pub async fn of_role(ctx: &mut StatementCtx<'_>, role: Option<&str>) -> Result<Self> {
        ctx.refresh().await?;
        let Some(role) = role.filter(|&role| role != ctx.names.role) else { return Self::with(ctx, None, &[]).await };
        let (sql, given) = ("SELECT pgweave.may_become($1), pgweave.may_borrow($1)", Arguments::text(&[role]));
        let rows = ask_any(ctx, sql, &[], &given, &Formats::Text).await?;
        let may = |column| rows.first().and_then(|row| row.text(column)) == Some("t");
        ctx.call.is_definer = true;
        Self::with(ctx, Some((role, may(0), may(1))), &[]).await
    }

    /// `owner` is a role, whether the client could `SET ROLE` to it, and whether the shards can lend its rights.
    async fn with(ctx: &mut StatementCtx<'_>, owner: Option<(&str, bool, bool)>, clauses: &[String]) -> Result<Self> {
        ctx.refresh().await?;
        let (owner, role, borrowed) = match owner.filter(|&(owner, ..)| owner != ctx.names.role) {
            None => (None, None, None),
            // The shards' connections are logged in as the client, and can take only the roles that the client can.
            Some((owner, true, _)) => (Some(owner), Some(owner), None),
            Some((owner, _, true)) => (Some(owner), None, Some(owner)),
            Some((owner, ..)) => {
                let reason = format!("it needs the rights of \"{owner}\", and neither login is a member of that role");
                return Err(unsupported(reason).hint("Grant that role to pgweave's own login, and restart a proxy."));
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
