//! Who may hold one of a pool's connections.
//!
//! Invariant: waiting for a turn never closes a cycle. A transaction that holds a connection elsewhere may be what all
//! of this pool's users wait for, through a pool or through a lock. So when no turn reaches it, it gets an extra one.
//! Each extra turn that is out makes the next one slower to come, so that a merely busy pool stays near its size.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::config::PoolConfig;

const FIRST_EXTRA_AFTER: Duration = Duration::from_millis(5);
/// Times the square of the extra turns that are out.
const EXTRA_SLOWDOWN: Duration = Duration::from_micros(500);

#[derive(Default)]
pub struct Permits {
    state: Mutex<PermitState>,
    /// Held by the waiter who is next in line for an extra turn.
    next_extra: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct PermitState {
    size: usize,
    most_dedicated: usize,
    /// By [`PermitKind`].
    out: [usize; 3],
    /// The oldest transaction is first, so that those under way finish before new ones start.
    queue: BTreeMap<QueueKey, oneshot::Sender<()>>,
    arrivals: u64,
}

type QueueKey = (Instant, u64);

#[derive(Clone, Copy, PartialEq, Eq)]
enum PermitKind {
    Regular,
    Extra,
    /// Of a session that keeps its connection between transactions.
    Dedicated,
}

/// The right to hold one connection.
pub struct Permit {
    permits: Arc<Permits>,
    kind: PermitKind,
}

#[derive(Clone, Copy)]
pub struct Waiter {
    /// When its transaction began.
    pub since: Instant,
    /// Others may be waiting for it.
    pub holds_another: bool,
}

impl PermitState {
    fn serve_queue(&mut self) {
        while self.out[PermitKind::Regular as usize] < self.size
            && let Some((_, waiter)) = self.queue.pop_first()
        {
            self.out[PermitKind::Regular as usize] += 1;
            waiter.send(()).ok();
        }
    }

    fn release(&mut self, kind: PermitKind) {
        self.out[kind as usize] -= 1;
        self.serve_queue();
    }
}

impl Permits {
    /// A smaller pool takes its turns back as they come free.
    pub fn resize(&self, config: &PoolConfig) {
        let mut state = self.state.lock();
        (state.size, state.most_dedicated) = (config.size, config.dedicated);
        state.serve_queue();
    }

    pub fn lent(&self) -> usize {
        self.state.lock().out.iter().sum()
    }

    pub fn waiting(&self) -> usize {
        self.state.lock().queue.len()
    }

    pub fn size(&self) -> usize {
        self.state.lock().size
    }

    /// Regular turns that nobody has.
    pub fn free(&self) -> usize {
        let state = self.state.lock();
        state.size.saturating_sub(state.out[PermitKind::Regular as usize])
    }

    pub fn try_take(self: &Arc<Self>) -> Option<Permit> {
        let mut state = self.state.lock();
        (state.out[PermitKind::Regular as usize] < state.size).then(|| self.issue(&mut state, PermitKind::Regular))
    }

    /// Safe to cancel.
    pub async fn take(self: &Arc<Self>, waiter: Waiter) -> Permit {
        tokio::select! {
            biased;
            permit = self.regular(waiter.since) => permit,
            permit = self.extra(), if waiter.holds_another => permit,
        }
    }

    fn issue(self: &Arc<Self>, state: &mut PermitState, kind: PermitKind) -> Permit {
        state.out[kind as usize] += 1;
        Permit { permits: self.clone(), kind }
    }

    async fn regular(self: &Arc<Self>, since: Instant) -> Permit {
        let (sender, served) = oneshot::channel();
        let place = {
            let mut state = self.state.lock();
            state.arrivals += 1;
            let key = (since, state.arrivals);
            state.queue.insert(key, sender);
            state.serve_queue();
            QueuePlace { permits: self, key }
        };
        served.await.ok();
        std::mem::forget(place);
        Permit { permits: self.clone(), kind: PermitKind::Regular }
    }

    async fn extra(self: &Arc<Self>) -> Permit {
        let (_next, since) = (self.next_extra.lock().await, Instant::now());
        loop {
            tokio::time::sleep(FIRST_EXTRA_AFTER).await;
            let mut state = self.state.lock();
            let out = state.out[PermitKind::Extra as usize] as u32;
            if since.elapsed() >= EXTRA_SLOWDOWN.saturating_mul(out.saturating_mul(out)) {
                return self.issue(&mut state, PermitKind::Extra);
            }
        }
    }
}

/// Leaves the queue if its waiter gives up, and passes on a turn that came too late.
struct QueuePlace<'a> {
    permits: &'a Permits,
    key: QueueKey,
}

impl Drop for QueuePlace<'_> {
    fn drop(&mut self) {
        let mut state = self.permits.state.lock();
        if state.queue.remove(&self.key).is_none() {
            state.release(PermitKind::Regular);
        }
    }
}

impl Permit {
    pub fn is_extra(&self) -> bool {
        self.kind == PermitKind::Extra
    }

    /// Frees its place in the pool, unless `pool.dedicated` sessions have done so.
    pub fn dedicate(&mut self) {
        let mut state = self.permits.state.lock();
        if self.kind != PermitKind::Dedicated && state.out[PermitKind::Dedicated as usize] < state.most_dedicated {
            state.out[PermitKind::Dedicated as usize] += 1;
            state.release(std::mem::replace(&mut self.kind, PermitKind::Dedicated));
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.permits.state.lock().release(self.kind);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, poll};

    use super::*;

    fn permits(size: usize, dedicated: usize) -> Arc<Permits> {
        let permits = Arc::<Permits>::default();
        permits.resize(&PoolConfig { size, dedicated, ..PoolConfig::default() });
        permits
    }

    #[tokio::test]
    async fn the_oldest_transaction_goes_first_and_one_that_gives_up_passes_its_turn_on() {
        let (permits, now) = (permits(1, 0), Instant::now());
        let held = permits.try_take();
        let wait = |seconds| permits.take(Waiter { since: now + Duration::from_secs(seconds), holds_another: false });
        let (mut young, mut old) = (Box::pin(wait(2)), Box::pin(wait(1)));
        assert!(poll!(&mut young).is_pending() && poll!(&mut old).is_pending());
        drop(held);
        assert!(poll!(&mut young).is_pending());
        drop(old);
        assert!(young.now_or_never().is_some());
        assert_eq!((permits.lent(), permits.waiting()), (0, 0));
    }

    #[tokio::test]
    async fn an_extra_turn_is_not_passed_on() {
        let permits = permits(1, 0);
        let _held = permits.try_take();
        let extra = permits.take(Waiter { since: Instant::now(), holds_another: true }).await;
        assert_eq!((permits.lent(), permits.waiting()), (2, 0));
        drop(extra);
        assert!(permits.try_take().is_none());
    }

    #[test]
    fn only_so_many_sessions_leave_the_pool() {
        let permits = permits(1, 1);
        let held = [(); 2].map(|()| permits.try_take().map(|mut permit| (permit.dedicate(), permit)));
        assert!(held.iter().all(Option::is_some) && permits.try_take().is_none());
    }
}
