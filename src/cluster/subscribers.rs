//! Which clients listen on which channels, and the notifications that wait for each client.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::Activity;
use crate::placement::ShardId;
use crate::wire::Frame;

#[derive(Default)]
pub(super) struct Subscribers {
    /// The listening clients, by channel and then by client id.
    pub by_channel: Mutex<HashMap<String, HashMap<i32, Arc<Mailbox>>>>,
    /// Asks a shard's listener task to catch up. The task drops the inner sender when it has.
    pub listeners: Mutex<HashMap<ShardId, mpsc::Sender<oneshot::Sender<()>>>>,
}

pub(super) struct Mailbox {
    pub activity: Arc<Activity>,
    /// The undelivered notifications, and their total size in bytes.
    pub frames: Mutex<(Vec<Frame>, usize)>,
}
