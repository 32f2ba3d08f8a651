//! The messages for a client. They are buffered until the client waits for them.

use std::mem::{replace, take};

use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::error::{Result, SqlError, SqlState};
use crate::wire::{Column, Formats, Frame, FrameBuffer, Transcoder, put, read_error};

/// With this many bytes buffered, the statement waits for the client to read, and so do the shards.
const FULL: usize = 64 << 10;
const FULL_IF_TENTATIVE: usize = 8 << 20;
const KEPT: usize = 4 << 10;
/// The SQLSTATE of `pgweave.started()`'s notice.
const STARTED: &str = "PW001";
/// The SQLSTATE of that notice if the write's snapshot is not the statement's.
const OVERTAKEN: &str = "PW011";
/// The SQLSTATE of `pgweave.cancel_client()`'s notice.
const CANCEL: &str = "PW003";
const MAX_CANCELS: usize = 1_000_000;

#[derive(Default)]
pub struct Output {
    pub buffer: Vec<u8>,
    /// `None` for pgweave's own work, and once the client has disconnected.
    socket: Option<Box<dyn AsyncWrite + Send + Sync + Unpin>>,
    flushed: usize,
    /// The statement's output may have to be withdrawn, so much more is buffered before a flush.
    pub is_tentative: bool,
    /// Output is discarded, and a flush without a socket is no error.
    is_muted: bool,
    /// While the proxy keeps a statement's answer for itself, how large that may get. Nothing is sent meanwhile.
    capture_limit: Option<usize>,
    /// Set if the client's encoding is not the proxy's. Messages are converted as they are sent.
    pub transcoder: Option<Box<Transcoder>>,
    /// The clients that the statement has asked to cancel, and whether to disconnect them.
    pub cancels: Vec<(i32, bool)>,
}

/// The output from before [`Output::start_capture`].
pub struct OuterOutput {
    buffer: Vec<u8>,
    flushed: usize,
    capture_limit: Option<usize>,
}

/// Whether a statement's answer starts with a RowDescription.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Describe {
    No,
    /// Only if the statement returns rows, as in the simple query protocol.
    IfRows,
    Yes,
}

impl Output {
    pub fn new(socket: Box<dyn AsyncWrite + Send + Sync + Unpin>) -> Self {
        Self { socket: Some(socket), ..Self::default() }
    }

    pub fn muted() -> Self {
        Self { is_muted: true, ..Self::default() }
    }

    pub fn sent(&self) -> usize {
        self.flushed + self.buffer.len()
    }

    pub fn is_full(&self) -> bool {
        self.buffer.len() >= self.capture_limit.unwrap_or(if self.is_tentative { FULL_IF_TENTATIVE } else { FULL })
    }

    pub fn start_capture(&mut self, limit: usize) -> OuterOutput {
        OuterOutput {
            buffer: take(&mut self.buffer),
            flushed: take(&mut self.flushed),
            capture_limit: self.capture_limit.replace(limit),
        }
    }

    /// Returns the captured messages, apart from notices, which are for the client.
    pub fn end_capture(&mut self, outer: OuterOutput) -> Vec<Frame> {
        let mut captured = FrameBuffer::holding(replace(&mut self.buffer, outer.buffer));
        self.capture_limit = outer.capture_limit;
        if replace(&mut self.flushed, outer.flushed) > 0 {
            self.forbid_rewind();
        }
        let (notices, rest): (Vec<_>, _) =
            std::iter::from_fn(|| captured.take().ok()?).partition(|frame| frame.kind() == b'N');
        notices.iter().for_each(|notice| self.relay(notice));
        rest
    }

    /// Ends a capture by making its messages part of the output, or by discarding them all.
    pub fn end_tentative_capture(&mut self, outer: OuterOutput, keeps: bool) {
        let captured = replace(&mut self.buffer, outer.buffer);
        (self.capture_limit, self.flushed) = (outer.capture_limit, outer.flushed);
        if keeps {
            self.buffer.extend(captured);
        }
    }

    /// Makes [`Self::rewind`] fail for every position that [`Self::sent`] has returned so far.
    pub fn forbid_rewind(&mut self) {
        self.flushed = self.sent() + 1;
    }

    /// Withdraws the output added since [`Self::sent`] returned `sent`. Returns false if the client already has some of
    /// it.
    pub fn rewind(&mut self, sent: usize) -> bool {
        sent.checked_sub(self.flushed).map(|kept| self.buffer.truncate(kept)).is_some()
    }

    /// Sends a notice at once, to report the progress of a long job.
    pub async fn report(&mut self, message: &str) {
        self.put_notice("NOTICE", SqlState::SUCCESSFUL_COMPLETION, message);
        self.flush().await.ok();
    }

    pub async fn flush(&mut self) -> Result<()> {
        match self.capture_limit {
            Some(_) if self.is_full() => {
                let message = "a statement of a function returns more than limits.gather_size allows";
                return Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).hint("Select fewer rows."));
            }
            Some(_) => return Ok(()),
            None => {}
        }
        let length = self.buffer.len();
        let converted = self.transcoder.as_mut().map_or(Ok(()), |it| it.encode_messages(&mut self.buffer));
        let written = match &mut self.socket {
            Some(socket) => socket.write_all(&self.buffer).await.is_ok() && socket.flush().await.is_ok(),
            None => self.is_muted,
        };
        self.flushed += length;
        self.buffer.clear();
        self.socket.take_if(|_| !written);
        if written { converted } else { Err(SqlError::new(SqlState::CONNECTION_FAILURE, "connection to client lost")) }
    }

    /// Shuts the socket down, which for TLS sends `close_notify`.
    pub async fn close(&mut self) {
        if let Some(mut socket) = self.socket.take() {
            socket.shutdown().await.ok();
        }
    }

    pub async fn flush_if_full(&mut self) -> Result<()> {
        if self.is_full() { self.flush().await } else { Ok(()) }
    }

    /// Frees the memory that a large answer took.
    pub fn shrink(&mut self) {
        self.buffer.shrink_to(KEPT);
    }

    pub fn relay(&mut self, frame: &Frame) {
        self.buffer.extend_from_slice(frame.bytes());
    }

    pub fn notice(&mut self, frame: &Frame) {
        let notice = read_error(frame);
        match notice.field(b'C') {
            Some(STARTED) => {}
            Some(CANCEL) => {
                let asked =
                    notice.message().split_once(' ').and_then(|(id, ends)| Some((id.parse().ok()?, ends == "t")));
                self.cancels.extend(asked.filter(|_| self.cancels.len() < MAX_CANCELS));
            }
            _ => self.relay(frame),
        }
    }

    pub fn put_notice(&mut self, severity: &str, code: SqlState, message: &str) {
        put::report(&mut self.buffer, b'N', &SqlError::new(code, message).severity(severity));
    }

    pub fn error(&mut self, error: &SqlError) {
        put::report(&mut self.buffer, b'E', error);
    }

    pub fn describe(&mut self, how: Describe, columns: Option<&[Column]>, formats: &Formats) {
        match columns {
            Some(columns) if how != Describe::No => put::row_description(&mut self.buffer, columns, formats),
            None if how == Describe::Yes => put::empty(&mut self.buffer, b'n'),
            _ => {}
        }
    }
}

pub fn is_started(frame: &Frame) -> bool {
    frame.kind() == b'N' && read_error(frame).field(b'C') == Some(STARTED)
}

pub fn is_overtaken(notice: &Frame) -> bool {
    read_error(notice).field(b'C') == Some(OVERTAKEN)
}
