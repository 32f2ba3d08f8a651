//! `LISTEN`. A notification can come from any shard, so one connection to each shard listens for all of the proxy's
//! clients.
//!
//! Invariant: a client that may have missed a notification is disconnected, as it would have been by one Postgres.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::subscribers::Mailbox;
use super::{Activity, Cluster, GatePass, Role};
use crate::backend::Connection;
use crate::error::{Result, SqlError, SqlState};
use crate::placement::ShardId;
use crate::sql::quote_name;
use crate::wire::Frame;

const RETRY: Duration = Duration::from_millis(100);
/// The most catch-up requests that one round trip answers.
const BATCH: usize = 256;

/// The channels that one client listens on.
pub struct Subscription {
    cluster: Arc<Cluster>,
    mailbox: Arc<Mailbox>,
    channels: BTreeSet<String>,
}

impl Subscription {
    pub fn new(cluster: Arc<Cluster>, activity: Arc<Activity>) -> Self {
        Self { cluster, mailbox: Arc::new(Mailbox { activity, frames: Mutex::default() }), channels: BTreeSet::new() }
    }

    pub fn channels(&self) -> &BTreeSet<String> {
        &self.channels
    }

    /// The shards start to listen on new channels at the next [`Self::catch_up`].
    pub fn set_channels(&mut self, channels: &BTreeSet<String>) {
        let (id, mut by_channel) = (self.mailbox.activity.key.pid, self.cluster.subscribers.by_channel.lock());
        for gone in self.channels.difference(channels) {
            if by_channel.get_mut(gone).is_some_and(|clients| clients.remove(&id).is_some() && clients.is_empty()) {
                by_channel.remove(gone);
            }
        }
        for new in channels.difference(&self.channels) {
            by_channel.entry(new.clone()).or_default().insert(id, self.mailbox.clone());
        }
        self.channels.clone_from(channels);
    }

    /// Waits until each shard that is up listens on all channels, and has delivered the notifications committed so far.
    pub async fn catch_up(&self) {
        let cluster = &self.cluster;
        let ask = async |id| {
            let (listener, (done, answer)) = (listener(cluster, id), oneshot::channel());
            if listener.send(done).await.is_ok() && cluster.shard(id).lease.is_up() {
                answer.await.ok();
            }
        };
        join_all(cluster.shard_ids().map(ask)).await;
    }

    pub fn take(&self) -> Vec<Frame> {
        let (mut frames, _) = std::mem::take(&mut *self.mailbox.frames.lock());
        frames.retain(|frame| channel_of(frame).is_some_and(|channel| self.channels.contains(channel)));
        frames
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.set_channels(&BTreeSet::new());
    }
}

fn channel_of(frame: &Frame) -> Option<&str> {
    let mut fields = frame.fields();
    fields.i32().and_then(|_| fields.string()).ok()
}

/// The channel to the shard's listener task, which is started on first use.
fn listener(cluster: &Arc<Cluster>, id: ShardId) -> mpsc::Sender<oneshot::Sender<()>> {
    let start = || {
        let (sender, requests) = mpsc::channel(BATCH);
        let activity = Activity::register(cluster, Role::Own);
        tokio::spawn(Listener { cluster: cluster.clone(), id, activity, requests, has_gap: false }.run());
        sender
    };
    cluster.subscribers.listeners.lock().entry(id).or_insert_with(start).clone()
}

/// Starts a listener task for a shard that has been added, if any client has used `LISTEN`.
pub(super) fn listen_on_new_shard(cluster: &Arc<Cluster>, id: ShardId) {
    if !cluster.subscribers.listeners.lock().is_empty() {
        listener(cluster, id);
    }
}

struct Listener {
    cluster: Arc<Cluster>,
    id: ShardId,
    activity: Arc<Activity>,
    requests: mpsc::Receiver<oneshot::Sender<()>>,
    /// The connection was lost, so notifications may have been missed.
    has_gap: bool,
}

impl Listener {
    async fn run(mut self) {
        loop {
            let Err(error) = self.listen().await;
            tracing::debug!(shard = self.cluster.shard(self.id).name(), "cannot listen: {}", error.cause());
            self.has_gap = true;
            timeout(RETRY, async { while self.requests.recv().await.is_some() {} }).await.ok();
        }
    }

    async fn listen(&mut self) -> Result<std::convert::Infallible> {
        let cluster = self.cluster.clone();
        let (shard, by_channel) = (cluster.shard(self.id), &cluster.subscribers.by_channel);
        shard.lease.regain().await?;
        let mut connection = Connection::open(&shard.endpoint, &shard.endpoint.own_login(), 0).await?;
        if std::mem::take(&mut self.has_gap) {
            let message = format!("notifications from shard \"{}\" may have been missed", shard.name());
            let error = SqlError::new(SqlState::CONNECTION_FAILURE, message).hint("Connect and LISTEN again.");
            by_channel
                .lock()
                .values()
                .flat_map(HashMap::values)
                .for_each(|each| each.activity.terminate(error.clone()));
        }
        let (mut listening, mut asked, mut frames) = (BTreeSet::new(), Vec::new(), Vec::new());
        let mut sql = String::from("SET idle_session_timeout = 0;");
        loop {
            let wanted = BTreeSet::from_iter(by_channel.lock().keys().cloned());
            sql.extend(
                listening.difference(&wanted).map(|channel: &String| format!("UNLISTEN {};", quote_name(channel))),
            );
            sql.extend(wanted.difference(&listening).map(|channel| format!("LISTEN {};", quote_name(channel))));
            connection.query(&std::mem::take(&mut sql));
            listening = wanted;
            while connection.is_busy() || asked.is_empty() {
                // Deliver the notifications that have been read before waiting for more.
                let frame = match connection.buffered()? {
                    Some(frame) => frame,
                    None if !frames.is_empty() => {
                        self.deliver(&mut frames).await;
                        continue;
                    }
                    None if connection.is_busy() => connection.next().await?,
                    None => tokio::select! {
                        frame = connection.next() => frame?,
                        _ = self.requests.recv_many(&mut asked, BATCH) => break,
                    },
                };
                match frame.kind() {
                    b'A' => frames.push(frame),
                    b'E' => return Err(crate::wire::read_error(&frame)),
                    b'Z' => {
                        self.deliver(&mut frames).await;
                        asked.clear();
                    }
                    _ => {}
                }
            }
        }
    }

    /// Puts notifications in the clients' mailboxes. A notification is sent when the commit coordinator commits, so
    /// this first passes the gate, which waits until the other participants have committed too.
    async fn deliver(&self, frames: &mut Vec<Frame>) {
        let cluster = &self.cluster;
        if frames.is_empty() {
            return;
        }
        let others = cluster.shard_ids().filter(|&id| id != self.id && cluster.shard(id).lease.is_up()).collect();
        GatePass::await_commits(cluster, &others, &self.activity).await.ok();
        let (by_channel, most) = (cluster.subscribers.by_channel.lock(), cluster.config().limits.notification_backlog);
        for frame in frames.drain(..) {
            for mailbox in
                channel_of(&frame).and_then(|channel| by_channel.get(channel)).into_iter().flat_map(HashMap::values)
            {
                let (held, bytes) = &mut *mailbox.frames.lock();
                *bytes += frame.bytes().len();
                if *bytes <= most {
                    held.push(frame.clone());
                    mailbox.activity.wakeup.notify_one();
                } else {
                    let message = "more notifications wait for this client than limits.notification_backlog allows";
                    let error = SqlError::new(SqlState::CONFIGURATION_LIMIT_EXCEEDED, message);
                    mailbox
                        .activity
                        .terminate(error.hint("Keep a listener's transactions short, and read what it is sent."));
                }
            }
        }
    }
}
