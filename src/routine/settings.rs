//! A routine's `SET` clauses, and its owner's rights under `SECURITY DEFINER`.

use super::definition::Routine;
use crate::error::Result;
pub use crate::statement::CallSettings;
use crate::statement::StatementCtx;

impl CallSettings {
    pub async fn apply(ctx: &mut StatementCtx<'_>, routine: &Routine) -> Result<Self> {
        let owner =
            routine.definer.as_deref().map(|owner| (owner, routine.may_become_definer, routine.may_borrow_definer));
        Self::with(ctx, owner, &routine.settings).await
    }
}
