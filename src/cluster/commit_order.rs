//! Orders one proxy's commits and snapshots in memory. On a shard that only this proxy uses, that spares a routed read
//! and a one-shard commit any extra SQL. With several proxies, the shards enforce the same order (see `commit.sql`).
//!
//! Each request waits only for the [`Turn`]s that began before it, so none starves and no waits form a cycle:
//! - A commit waits for snapshots of several shards. Such a snapshot therefore never shows a commit that began after it.
//! - A statement waits for decided two-phase commits, which a reader may have seen on another shard.
//! - A snapshot does not wait for commits in flight, since a statement that commits by itself may run for long. If
//!   commits are in flight on two of its shards, it may see either without the other. Later readers of those shards
//!   then wait for it, so that none of them sees the two in the opposite order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::placement::{ShardId, ShardSet};

/// After this long, a statement stops waiting here for a decided commit, and waits on its shard. Recovery can release
/// it there.
const USUAL_COMMIT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct CommitOrder {
    state: Mutex<OrderState>,
    /// The number of obstacles, so that a routed read usually takes no lock.
    obstacle_count: AtomicUsize,
}

/// A moment in the order of turns.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

#[derive(Default)]
struct OrderState {
    latest: Ticket,
    obstacles: BTreeMap<Ticket, (Obstacle, CancellationToken)>,
    /// Indexed by shard.
    commits: Vec<ShardCommits>,
}

#[derive(Clone, Copy, Default)]
struct ShardCommits {
    in_flight: usize,
    last_ended: Ticket,
}

/// A turn that later requests may have to wait for.
enum Obstacle {
    /// `racing` has the shards with commits in flight, if there are several. `client` does not wait for itself.
    Snapshot {
        shards: ShardSet,
        racing: ShardSet,
        /// The commits that began before the snapshot and are still in flight, counted on each of its shards.
        earlier_commits: usize,
        client: i32,
    },
    Decided {
        prepared: ShardSet,
        since: Instant,
    },
}

/// A commit or a snapshot that is under way. It ends when this value is dropped.
pub struct Turn {
    order: Arc<CommitOrder>,
    ticket: Ticket,
    commits_on: ShardSet,
    earlier: Vec<CancellationToken>,
}

impl CommitOrder {
    /// Starts a commit on one shard. Send it after [`Turn::ready`].
    pub fn commit(self: &Arc<Self>, shard: ShardId) -> Turn {
        let mut state = self.state.lock();
        let earlier = state.ends_of(|each| matches!(each, Obstacle::Snapshot { shards, .. } if shards.contains(shard)));
        self.start(&mut state, ShardSet::one(shard), None, earlier)
    }

    /// Call before the decision of a two-phase commit is sent. Keep the turn until the `prepared` shards have applied it.
    pub fn decide(self: &Arc<Self>, prepared: &ShardSet) -> Turn {
        let obstacle = Obstacle::Decided { prepared: prepared.clone(), since: Instant::now() };
        self.start(&mut self.state.lock(), prepared.clone(), Some(obstacle), Vec::new())
    }

    /// Starts a snapshot of several shards, whose gates the caller holds. Take it after [`Turn::ready`].
    pub(super) fn snapshot(self: &Arc<Self>, shards: &ShardSet, client: i32) -> Turn {
        let mut state = self.state.lock();
        let racing: ShardSet = shards.iter().filter(|&shard| state.commits_on(shard).in_flight > 0).collect();
        let racing = if racing.len() > 1 { racing } else { ShardSet::default() };
        let earlier = state.ends_of(|each| shards.iter().any(|shard| each.holds_back_reads(shard, client)));
        let earlier_commits = shards.iter().map(|shard| state.commits_on(shard).in_flight).sum();
        let obstacle = Obstacle::Snapshot { shards: shards.clone(), racing, earlier_commits, client };
        self.start(&mut state, ShardSet::default(), Some(obstacle), earlier)
    }

    fn start(
        self: &Arc<Self>,
        state: &mut OrderState,
        commits_on: ShardSet,
        obstacle: Option<Obstacle>,
        earlier: Vec<CancellationToken>,
    ) -> Turn {
        let ticket = state.next_ticket();
        commits_on.iter().for_each(|shard| state.commits_on(shard).in_flight += 1);
        if let Some(obstacle) = obstacle {
            state.obstacles.insert(ticket, (obstacle, CancellationToken::new()));
            self.obstacle_count.store(state.obstacles.len(), Ordering::SeqCst);
        }
        Turn { order: self.clone(), ticket, commits_on, earlier }
    }

    /// Whether any statement may take its snapshot at once.
    pub fn is_clear(&self) -> bool {
        self.obstacle_count.load(Ordering::SeqCst) == 0
    }

    /// Waits until a statement may take its snapshot on the shard. False if a decided commit is still unfinished there.
    pub async fn admit_read(&self, shard: ShardId, client: i32) -> bool {
        let wait = |(obstacle, end): &(Obstacle, CancellationToken)| match obstacle {
            Obstacle::Decided { prepared, since } => {
                prepared.contains(shard).then(|| (end.clone(), Some(*since + USUAL_COMMIT)))
            }
            snapshot => snapshot.holds_back_reads(shard, client).then(|| (end.clone(), None)),
        };
        let earlier = Vec::from_iter(self.state.lock().obstacles.values().filter_map(wait));
        let mut is_finished = true;
        for (end, deadline) in earlier {
            match deadline {
                Some(deadline) => is_finished &= timeout_at(deadline, end.cancelled()).await.is_ok(),
                None => end.cancelled().await,
            }
        }
        is_finished
    }

    pub fn now(&self) -> Ticket {
        self.state.lock().next_ticket()
    }

    /// Whether this proxy has had no commit in flight on the shard from `since` until now.
    pub fn is_unchanged(&self, shard: ShardId, since: Ticket) -> bool {
        let ShardCommits { in_flight, last_ended } = *self.state.lock().commits_on(shard);
        in_flight == 0 && last_ended < since
    }
}

impl OrderState {
    fn next_ticket(&mut self) -> Ticket {
        self.latest.0 += 1;
        self.latest
    }

    fn commits_on(&mut self, shard: ShardId) -> &mut ShardCommits {
        self.commits.resize(self.commits.len().max(shard.index() + 1), ShardCommits::default());
        &mut self.commits[shard.index()]
    }

    fn ends_of(&self, is_wanted: impl Fn(&Obstacle) -> bool) -> Vec<CancellationToken> {
        self.obstacles.values().filter(|(obstacle, _)| is_wanted(obstacle)).map(|(_, end)| end.clone()).collect()
    }
}

impl Obstacle {
    fn holds_back_reads(&self, shard: ShardId, reader: i32) -> bool {
        matches!(self, Self::Snapshot { racing, client, .. } if racing.contains(shard) && *client != reader)
    }
}

impl Turn {
    /// Waits for the earlier turns that this one must follow.
    pub async fn ready(&self) {
        for end in &self.earlier {
            end.cancelled().await;
        }
    }

    /// Whether a commit that began before this snapshot is still in flight on one of its shards.
    pub(super) fn has_earlier_commits(&self) -> bool {
        let state = self.order.state.lock();
        matches!(state.obstacles.get(&self.ticket), Some((Obstacle::Snapshot { earlier_commits: 1.., .. }, _)))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut state = self.order.state.lock();
        let last_ended = state.next_ticket();
        for shard in self.commits_on.iter() {
            let commits = state.commits_on(shard);
            *commits = ShardCommits { in_flight: commits.in_flight - 1, last_ended };
        }
        for (_, (obstacle, _)) in state.obstacles.range_mut(self.ticket..) {
            if let Obstacle::Snapshot { shards, earlier_commits, .. } = obstacle {
                *earlier_commits -= self.commits_on.iter().filter(|&shard| shards.contains(shard)).count();
            }
        }
        if let Some((_, end)) = state.obstacles.remove(&self.ticket) {
            self.order.obstacle_count.store(state.obstacles.len(), Ordering::SeqCst);
            drop(state);
            end.cancel();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const A: ShardId = ShardId(1);
    const B: ShardId = ShardId(2);

    fn both() -> ShardSet {
        [A, B].into_iter().collect()
    }

    fn is_ready(turn: &Turn) -> bool {
        turn.ready().now_or_never().is_some()
    }

    #[test]
    fn a_commit_waits_only_for_earlier_snapshots_of_its_shard() {
        let order = Arc::<CommitOrder>::default();
        let earlier = order.snapshot(&both(), 1);
        let (commit, elsewhere) = (order.commit(A), order.commit(ShardId::HOME));
        let later = order.snapshot(&both(), 2);
        assert_eq!([&commit, &elsewhere, &later].map(is_ready), [false, true, true]);
        drop(earlier);
        assert!(is_ready(&commit));
    }

    #[test]
    fn a_snapshot_that_races_two_commits_holds_back_other_readers() {
        let order = Arc::<CommitOrder>::default();
        let _commits = [order.commit(A), order.commit(B)];
        let first = order.snapshot(&both(), 1);
        let admits = |client| order.admit_read(A, client).now_or_never();
        assert_eq!([admits(1), admits(2)], [Some(true), None]);
        let second = order.snapshot(&both(), 2);
        assert!(is_ready(&first) && !is_ready(&second));
        drop(first);
        assert!(is_ready(&second));
    }

    #[test]
    fn a_snapshot_knows_when_the_commits_before_it_have_ended() {
        let order = Arc::<CommitOrder>::default();
        let (earlier, _elsewhere) = (order.decide(&both()), order.commit(ShardId::HOME));
        let snapshot = order.snapshot(&both(), 1);
        let (_waiting, cancelled) = (order.commit(A), order.commit(B));
        drop(cancelled);
        assert!(snapshot.has_earlier_commits());
        drop(earlier);
        assert!(!snapshot.has_earlier_commits());
    }

    #[test]
    fn a_shard_is_unchanged_only_if_no_commit_overlaps_the_period() {
        let order = Arc::<CommitOrder>::default();
        drop(order.commit(A));
        let (commit, since) = (order.commit(B), order.now());
        assert_eq!([A, B].map(|shard| order.is_unchanged(shard, since)), [true, false]);
        drop(commit);
        assert!(!order.is_unchanged(B, since));
    }
}
