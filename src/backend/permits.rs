//! Limits how many of a pool's connections are checked out: each needs a permit.
//!
//! Invariant: waiting for a permit never causes a deadlock. A transaction that holds a connection to another shard may
//! be what all of this pool's users are waiting for, through a pool or through a lock. So if no permit reaches such a
//! transaction, it gets an extra one. Each extra permit in use delays the next, so a pool that is merely busy stays
//! near its size.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::config::PoolConfig;

const FIRST_EXTRA_AFTER: Duration = Duration::from_millis(5);
/// The wait for an extra permit is at least this, times the square of the number of extra permits in use.
const EXTRA_SLOWDOWN: Duration = Duration::from_micros(500);

#[derive(Default)]
pub struct Permits {
    state: Mutex<PermitState>,
    /// Held by the waiter that is next in line for an extra permit.
    next_extra: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct PermitState {
    size: usize,
    max_dedicated: usize,
    /// The permits in use, indexed by [`PermitKind`].
    out: [usize; 3],
    /// The oldest transaction is first, so that running transactions finish before new ones start.
    queue: BTreeMap<QueueKey, oneshot::Sender<()>>,
    arrivals: u64,
}

type QueueKey = (Instant, u64);

#[derive(Clone, Copy, PartialEq, Eq)]
enum PermitKind {
    Regular,
    Extra,
    /// Held by a session that keeps its connection between transactions.
    Dedicated,
}

/// The right to hold one connection.
pub struct Permit {
    permits: Arc<Permits>,
    kind: PermitKind,
}

#[derive(Clone, Copy)]
pub struct Waiter {
    /// When the waiter's transaction began.
    pub since: Instant,
    /// The waiter holds another connection, so other transactions may be waiting for it. It may get an extra permit.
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
    /// If the pool shrinks, the surplus permits are withdrawn as they are released.
    pub fn resize(&self, config: &PoolConfig) {
        let mut state = self.state.lock();
        (state.size, state.max_dedicated) = (config.size, config.dedicated);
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

    /// How many regular permits are available.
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

/// If the waiter is cancelled, removes it from the queue, or releases the permit that it had just been given.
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

    /// Frees this permit's place in the pool, unless `pool.dedicated` sessions have already done so.
    pub fn dedicate(&mut self) {
        let mut state = self.permits.state.lock();
        if self.kind != PermitKind::Dedicated && state.out[PermitKind::Dedicated as usize] < state.max_dedicated {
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
    async fn the_oldest_transaction_goes_first_and_one_that_gives_up_passes_its_permit_on() {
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
    async fn an_extra_permit_is_not_passed_on() {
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
