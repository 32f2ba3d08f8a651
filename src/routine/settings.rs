//! What holds for the length of one call: the `SET` clauses, and the owner's rights under `SECURITY DEFINER`.

use std::sync::Arc;

use super::definition::Routine;
use super::value::unsupported;
use crate::error::Result;
use crate::statement::StatementCtx;
use crate::txn::{OuterSetting, Transaction, check_setting};

/// What the caller had.
pub struct CallSettings {
    settings: Vec<OuterSetting>,
    definer: Option<Option<Arc<str>>>,
}

impl CallSettings {
    /// Call [`Self::restore`] afterwards, whether or not the call fails.
    pub async fn apply(ctx: &mut StatementCtx<'_>, routine: &Routine) -> Result<Self> {
        ctx.refresh().await?;
        let owner = routine.definer.as_deref().filter(|&owner| owner != ctx.names.role);
        if owner.is_some() && !routine.may_become_definer && !routine.may_borrow_definer {
            let reason = format!("{} is SECURITY DEFINER, and neither login is a member of its owner", routine.name);
            return Err(unsupported(reason).hint("Grant the owner's role to pgweave's own login, and restart a proxy."));
        }
        // The shards' connections are logged in as the client, and can take only the roles that the client can.
        let (role, borrowed) = if routine.may_become_definer { (owner, None) } else { (None, owner) };
        let clauses = routine.settings.iter().filter_map(|clause| clause.split_once('='));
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
