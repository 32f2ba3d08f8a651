//! Reads a client's messages.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::io::AsyncRead;

use crate::cluster::{Activity, Cluster, Interrupt};
use crate::error::{Result, SqlError, SqlState};
use crate::wire::{Frame, FrameBuffer};

/// While a statement runs, up to this many bytes are read ahead in order to notice a disconnect.
const READ_AHEAD: usize = 64 << 10;

pub(super) type ClientSocket = Box<dyn AsyncRead + Send + Sync + Unpin>;

pub(super) struct Input {
    socket: ClientSocket,
    buffer: FrameBuffer,
    cluster: Arc<Cluster>,
    activity: Arc<Activity>,
    gone: bool,
    /// Applies to each [`Self::run_watching`].
    pub statement_timeout: Option<Duration>,
}

impl Input {
    pub fn new(socket: ClientSocket, cluster: Arc<Cluster>, activity: Arc<Activity>) -> Self {
        Self { socket, buffer: FrameBuffer::default(), cluster, activity, gone: false, statement_timeout: None }
    }

    /// Waits for input. Returns false if [`Activity::wakeup`] was notified first.
    pub async fn await_message(&mut self) -> bool {
        if !self.buffer.is_empty() {
            return true;
        }
        tokio::select! {
            biased;
            filled = self.buffer.fill(&mut self.socket) => self.gone = filled.is_err(),
            () = self.activity.wakeup.notified() => return false,
        }
        true
    }

    pub fn shrink(&mut self) {
        self.buffer.shrink();
    }

    /// The next message's type, if it has arrived.
    pub fn next_kind(&self) -> Option<u8> {
        self.buffer.peek().map(|(kind, _)| kind)
    }

    pub async fn await_kind(&mut self) -> Result<u8> {
        loop {
            if let Some(kind) = self.next_kind() {
                return Ok(kind);
            }
            self.fill().await?;
        }
    }

    async fn fill(&mut self) -> Result<()> {
        self.gone = self.gone || self.buffer.fill(&mut self.socket).await.is_err();
        if self.gone {
            Err(SqlError::new(SqlState::CONNECTION_FAILURE, "connection to client lost").severity("FATAL"))
        } else {
            Ok(())
        }
    }

    /// The next whole message. Errors are FATAL, since the start of the next message is then unknown.
    pub async fn frame(&mut self) -> Result<Frame> {
        loop {
            if let Some((kind, length)) = self.buffer.peek() {
                let limits = &self.cluster.config().limits;
                let (limit, name) = if matches!(kind, b'Q' | b'P') {
                    (limits.statement_size, "statement_size")
                } else {
                    (limits.message_size, "message_size")
                };
                if length > limit.saturating_add(6) {
                    let message = format!("a message of {length} bytes is larger than limits.{name}");
                    return Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message)
                        .hint("Send less at a time.")
                        .severity("FATAL"));
                }
            }
            match self.buffer.take().map_err(|error| error.severity("FATAL"))? {
                Some(frame) => return Ok(frame),
                None => self.fill().await?,
            }
        }
    }

    /// Runs `work` to its end while watching the socket. If the client disconnects or the statement's time is up,
    /// cancels the statement on the shards.
    pub async fn run_watching<T>(&mut self, work: Pin<&mut impl Future<Output = T>>) -> T {
        let timer = self.statement_timeout.map(|limit| {
            self.activity.set_untimed(false);
            Box::pin(self.activity.clone().time_out(self.cluster.clone(), limit))
        });
        let watch = async {
            while self.buffer.len() < READ_AHEAD && self.fill().await.is_ok() {}
            // Messages that the client sent before closing its side still run, so cancel only if none is left.
            if self.gone && self.next_kind().is_none_or(|kind| kind == b'X') {
                let (activity, cluster) = (self.activity.clone(), self.cluster.clone());
                tokio::spawn(async move { activity.halt(&cluster, Interrupt::Abandoned).await });
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            done = work => done,
            never = watch => never,
            Some(never) = OptionFuture::from(timer) => match never {},
        }
    }
}
