//! The role and the settings that a trigger's code runs with.

use crate::error::Result;
use crate::routine::definition::Routine;
use crate::statement::StatementCtx;
use crate::txn::{OuterSetting, check_setting};

pub struct TriggerRights(Vec<OuterSetting>);

impl TriggerRights {
    pub async fn of_routine(ctx: &mut StatementCtx<'_>, routine: &Routine) -> Result<Self> {
        ctx.call.enter(routine.is_volatile, false);
        let mut entered = Self::of_role(ctx, routine.definer.as_deref()).await?;
        for (name, value) in routine.settings.iter().filter_map(|clause| clause.split_once('=')) {
            check_setting(&name.to_lowercase(), value)?;
            entered.0.push(ctx.txn.settings.set_for_call(&name.to_lowercase(), value));
        }
        Ok(entered)
    }

    pub async fn of_role(ctx: &mut StatementCtx<'_>, role: Option<&str>) -> Result<Self> {
        ctx.refresh().await?;
        let role = role.filter(|&role| role != ctx.names.role);
        ctx.call.is_definer |= role.is_some();
        Ok(Self(Vec::from_iter(role.map(|role| ctx.txn.settings.set_for_call("role", role)))))
    }

    pub fn restore(self, ctx: &mut StatementCtx<'_>) {
        self.0.into_iter().rev().for_each(|each| each.restore(&mut ctx.txn.settings));
    }
}
