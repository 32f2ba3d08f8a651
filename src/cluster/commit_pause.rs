//! Keeps the commit gates for longer than one snapshot, so that a later snapshot shows the same commits.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::gate::GatePass;

/// Commits go on after this long, whatever the statement is doing.
pub const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Ends at the latest when its last copy is dropped.
#[derive(Clone, Default)]
pub struct CommitPause(Arc<Mutex<Option<GatePass>>>);

impl CommitPause {
    /// Call before the first snapshot. There is no pause if a commit that is already in flight does not end soon.
    pub async fn start(&self, pass: &GatePass) {
        if !pass.outlasts_earlier_commits().await {
            return;
        }
        *self.0.lock() = Some(pass.clone());
        let pause = Arc::downgrade(&self.0);
        tokio::spawn(async move {
            tokio::time::sleep(LONGEST_PAUSE).await;
            pause.upgrade().map(Self).inspect(Self::end);
        });
    }

    /// While the pause lasts, a pass that proves that nothing has committed since its start.
    pub fn pass(&self) -> Option<GatePass> {
        self.0.lock().clone()
    }

    pub fn end(&self) {
        self.0.lock().take();
    }
}
