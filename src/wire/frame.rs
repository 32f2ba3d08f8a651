//! Cuts a byte stream into messages.

use std::io;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::error::{Result, SqlError, SqlState};

const HEADER: usize = 5;
const SMALL_READ: usize = 4 << 10;
const LARGE_READ: usize = 128 << 10;
/// A session that streams rows yields to other tasks after about this many bytes.
pub const BYTES_PER_YIELD: usize = 32 << 10;

/// One whole message: type, length and body.
#[derive(Clone, Debug)]
pub struct Frame(Bytes);

impl Frame {
    pub(super) fn new(kind: u8, body: &[u8]) -> Self {
        Self([&[kind][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat().into())
    }

    pub fn kind(&self) -> u8 {
        self.0[0]
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn body(&self) -> &[u8] {
        &self.0[HEADER..]
    }

    pub fn fields(&self) -> Fields<'_> {
        Fields(self.body())
    }

    /// A slice of this frame, without a copy.
    pub fn share(&self, part: &[u8]) -> Bytes {
        self.0.slice_ref(part)
    }
}

/// Bytes read and not yet parsed. The buffer grows with the bytes that arrive, never with a length that a peer
/// announces.
#[derive(Default)]
pub struct FrameBuffer {
    bytes: BytesMut,
    last_read: usize,
}

impl FrameBuffer {
    pub fn holding(bytes: Vec<u8>) -> Self {
        Self { bytes: Bytes::from(bytes).into(), last_read: 0 }
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The next message's type and its length including the header, once the header has arrived.
    pub fn peek(&self) -> Option<(u8, usize)> {
        let &[kind, a, b, c, d] = self.bytes.first_chunk()?;
        Some((kind, u32::from_be_bytes([a, b, c, d]) as usize + 1))
    }

    pub fn take(&mut self) -> Result<Option<Frame>> {
        match self.peek() {
            Some((_, length)) if length < HEADER => Err(SqlError::protocol("invalid message length")),
            Some((_, length)) if length <= self.bytes.len() => {
                let frame = Frame(self.bytes.split_to(length).freeze());
                if length > LARGE_READ {
                    self.bytes = BytesMut::from(&self.bytes[..]);
                }
                Ok(Some(frame))
            }
            _ => Ok(None),
        }
    }

    /// Reads once. The end of the stream is an error.
    pub fn poll_fill(&mut self, cx: &mut Context<'_>, stream: &mut (impl AsyncRead + Unpin)) -> Poll<io::Result<()>> {
        let wanted = (self.last_read * 2).clamp(SMALL_READ, LARGE_READ);
        if self.bytes.capacity() - self.bytes.len() < wanted / 2 {
            self.bytes.reserve(wanted.max(self.bytes.len()));
        }
        self.last_read = ready!(pin!(stream.read_buf(&mut self.bytes)).poll(cx))?;
        Poll::Ready(if self.last_read == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) })
    }

    /// Reads once. Safe to cancel.
    pub async fn fill(&mut self, stream: &mut (impl AsyncRead + Unpin)) -> io::Result<()> {
        if self.last_read >= BYTES_PER_YIELD {
            tokio::task::yield_now().await;
        }
        std::future::poll_fn(|cx| self.poll_fill(cx, stream)).await
    }

    /// Frees the memory that a burst of traffic took.
    pub fn shrink(&mut self) {
        if self.bytes.is_empty() && self.last_read > SMALL_READ {
            *self = Self::default();
        }
    }
}

/// Reads a message's body from front to back.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(too_short)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk().ok_or_else(too_short)?;
        self.0 = rest;
        Ok(*first)
    }

    pub fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn i32(&mut self) -> Result<i32> {
        self.array().map(i32::from_be_bytes)
    }

    /// A value with a length prefix. `None` is NULL.
    pub fn value(&mut self) -> Result<Option<&'a [u8]>> {
        match self.i32()? {
            -1 => Ok(None),
            length => self.bytes(length as u32 as usize).map(Some),
        }
    }

    pub fn raw_string(&mut self) -> Result<&'a [u8]> {
        let end = memchr::memchr(0, self.0).ok_or_else(|| SqlError::protocol("invalid string in message"))?;
        Ok(&self.bytes(end + 1)?[..end])
    }

    pub fn string(&mut self) -> Result<&'a str> {
        let raw = self.raw_string()?;
        str::from_utf8(raw).map_err(|error| {
            let byte = raw[error.valid_up_to()];
            let message = format!("invalid byte sequence for encoding \"UTF8\": 0x{byte:02x}");
            SqlError::new(SqlState::CHARACTER_NOT_IN_REPERTOIRE, message)
        })
    }

    pub fn end(self) -> Result<()> {
        if self.0.is_empty() { Ok(()) } else { Err(SqlError::protocol("invalid message format")) }
    }
}

fn too_short() -> SqlError {
    SqlError::protocol("insufficient data left in message")
}
